export default function ({ data, parentElement }) {
  const root = rootOf(parentElement, "verdicts");
  if (!isNew(root, data)) return;
  const wide = data.cards.length > 1 && el("button.ms-link", { onclick: () => sideBySide(root, data) }, "Side by side");
  const top = (data.summary || wide) && el(".ms-verdicts-top", null, el("p.ms-summary", null, data.summary), wide);
  const wasWide = root.querySelector("dialog[open]");
  fill(root, top, data.cards.map(card));
  if (wasWide) sideBySide(root, data);
}

function sideBySide(root, data) {
  const cards = el(".ms-wide-cards", { style: `--cards: ${Math.min(4, data.cards.length)}` }, data.cards.map(card));
  showDialog(root, "Verdicts side by side", el("p.ms-summary", null, data.summary), cards);
}

function card({ run, kind, name, title, step, failed, confidence, aside, reason, fix, modes, usage, others, ...lists }) {
  const { quotes = [], notes = [], working = [] } = lists;
  const sure = confidence != null && `${Math.round(confidence * 100)}% sure`;
  const heading = step == null ? title : el("button", { title: "Go to this step", onclick: () => go({ step }) }, title);
  const fact = (key, text) => text && el("p.ms-reason", null, el("span.ms-key", null, key), " ", text);
  const small = [...notes, usage].filter(Boolean).join(" · ");
  return el(
    `section.ms-card.${failed ? "signal" : kind}`,
    { "aria-label": name },
    el(".ms-card-head", null, el("span.ms-source", null, `${failed ? "△" : PICK_SIGNS[kind]} ${name}`), el("span.ms-dim", null, aside || sure)),
    el("h3", null, heading),
    reason && el("p.ms-reason", null, reason),
    quotes.map(quote),
    fact("Suggested fix", fix),
    fact("Suggested mode", modes),
    others?.steps && el("p.ms-others", null, el("span.ms-dim", null, others.title), others.steps.map((o) => stepButton(o.step, o.text, o.title))),
    working.length > 0 && el("details.ms-working", null, el("summary", null, "Working"), working.map((part) => stage(part, run))),
    small && el("p.ms-small", null, small),
  );
}

function stage({ title, leads }, original) {
  const lead = ({ step, text, dropped, run }) =>
    el(
      `p.ms-lead${dropped ? ".dropped" : ""}`,
      null,
      step != null && [stepButton(step), " "],
      text,
      dropped && el("em", null, ` Dropped: ${dropped}.`),
      run && [" ", el("a.ms-link", { href: `compare?${new URLSearchParams({ run: original, beside: run })}` }, "Open beside the original")],
    );
  return el("div", null, el("p.ms-key", null, title), leads.length > 0 ? leads.map(lead) : el("p.ms-dim", null, "None."));
}

function quote({ step, text, shown }) {
  const onclick = () => go({ step, quote: text, view: "text" });
  return el("button.ms-quote", { title: "Show this passage in the log", onclick }, el("span.ms-dim", null, `${step}`), el("q", null, shown));
}
