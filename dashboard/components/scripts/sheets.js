// Tables. A cell has `text`, and may have `aside` and `under` (quieter, beside and beneath), `title`, `tone`,
// `share` with an `interval` (a scale), `bar` (shares laid end to end), `heat`, and `pick`, which a click reports.

export default function ({ data, parentElement, setTriggerValue }) {
  const percent = (share) => `${100 * share}%`;

  const scale = ({ share, interval: [low, high] }) =>
    el(
      "span.ms-scale",
      null,
      el("i", { style: `left: ${percent(low)}; width: ${percent(high - low)}` }),
      el("b", { style: `left: ${percent(share)}` }),
    );

  const bar = (parts) =>
    el("span.ms-bar", null, parts.map(([share, tone]) => el(`i.${tone}`, { style: `width: ${percent(share)}` })));

  const report = (pick) => (event) => {
    event.stopPropagation();
    if (pick.run && event.target.closest("a") && wantsNewTab(event)) return;
    event.preventDefault();
    setTriggerValue("pick", pick);
  };

  const cell = (made) => {
    const { text, aside, under, title, pick, link, heat, tone = "" } = made;
    const line = el("span.line", null, el(`span.main.${tone}`, null, text), aside && el("span.ms-dim", null, aside));
    const inside = [made.bar ? bar(made.bar) : line, made.interval && scale(made), under && el("span.ms-dim.under", null, under)];
    const target = link ? el("a.cell", { href: runAddress(pick.run) }, inside) : el(pick ? "button.cell" : ".cell", null, inside);
    if (pick) target.onclick = report(pick);
    return el("td", { title, style: heat == null ? null : `--heat: ${percent(heat * 0.45)}` }, target);
  };

  const row = ({ cells, dim, current, pick }) =>
    el(`tr.${dim ? "dim" : ""}.${pick ? "picks" : ""}`, { "aria-current": current || null, onclick: pick ? report(pick) : null }, cells.map(cell));

  const table = ({ headings, rows }) => {
    const head = headings && el("thead", null, el("tr", null, headings.map((text) => el("th", { scope: "col" }, text))));
    return withArrowKeys(el("table", null, head, el("tbody", null, rows.map(row))));
  };

  const sheet = ({ title, headings, rows, note, look = "" }) =>
    el(
      `section.${look.split(" ").join(".")}`,
      { "aria-label": title || headings?.[0] || null },
      title && el("h2", null, title),
      rows.length > 0 && el(".frame", null, table({ headings, rows })),
      note && el("p.ms-dim", null, note),
    );

  const root = rootOf(parentElement, "sheets");
  if (isNew(root, data)) fill(root, data.map(sheet));
}
