export default function ({ data, parentElement }) {
  const root = rootOf(parentElement, "verdicts");
  const drawn = JSON.stringify(data);
  if (root.drawn !== drawn) fill(root, data.summary && el("p.ms-summary", null, data.summary), data.cards.map(card));
  root.drawn = drawn;
}

function card({ kind, name, title, step, confidence, aside, reason, quotes = [], notes = [], others }) {
  const sure = confidence != null && `${Math.round(confidence * 100)}% sure`;
  const heading = step == null ? title : el("button", { title: "Go to this step", onclick: () => go({ step }) }, title);
  return el(
    `section.ms-card.${kind}`,
    { "aria-label": name },
    el(".ms-card-head", null, el("span.ms-source", null, `${PICK_SIGNS[kind]} ${name}`), el("span.ms-dim", null, aside || sure)),
    el("h3", null, heading),
    reason && el("p.ms-reason", null, reason),
    quotes.map(quote),
    notes.length > 0 && el("p", null, notes.map((note) => el("span.ms-tag.note", null, note))),
    others?.steps && el("p.ms-others", null, el("span.ms-dim", null, others.title), others.steps.map((o) => stepButton(o.step, o.text, o.title))),
  );
}

function quote({ step, text, shown }) {
  const onclick = () => go({ step, quote: text, view: "text" });
  return el("button.ms-quote", { title: "Show this passage in the log", onclick }, el("span.ms-dim", null, `${step}`), el("q", null, shown));
}
