// Tables. A cell has `text`, and may have `aside` and `under` (dimmed text beside and beneath it), `title`, `tone`,
// `share` with an `interval` (a scale), `bar` (shares laid end to end), `heat`, and `click`, which a click sends to the server.

function show({ data, parentElement, setTriggerValue }) {
  const percent = (share) => `${100 * share}%`;

  const scale = ({ share, interval: [low, high] }) => {
    const range = el("i", { style: `left: ${percent(low)}; width: ${percent(high - low)}` });
    return el("span.ms-scale", null, range, el("b", { style: `left: ${percent(share)}` }));
  };

  const bar = (parts) =>
    el("span.ms-bar", null, parts.map(([share, tone]) => el(`i.${tone}`, { style: `width: ${percent(share)}` })));

  const sendClick = (click) => (event) => {
    event.stopPropagation();
    if (click.run && event.target.closest("a") && wantsNewTab(event)) return;
    event.preventDefault();
    setTriggerValue("click", click);
  };

  const cell = (spec) => {
    const { text, aside, under, title, click, link, heat, tone = "" } = spec;
    const line = el("span.line", null, el(`span.main.${tone}`, null, text), aside && el("span.ms-dim", null, aside));
    const inside = [spec.bar ? bar(spec.bar) : line, spec.interval && scale(spec), under && el("span.ms-dim.under", null, under)];
    const target = link ? el("a.cell", { href: runAddress(click.run) }, inside) : el(click ? "button.cell" : ".cell", null, inside);
    if (click) target.onclick = sendClick(click);
    return el("td", { title, style: heat == null ? null : `--heat: ${percent(heat * 0.45)}` }, target);
  };

  const row = ({ cells, dim, click }) =>
    el(`tr.${dim ? "dim" : ""}.${click ? "clickable" : ""}`, { onclick: click ? sendClick(click) : null }, cells.map(cell));

  const table = ({ headings, rows }) => {
    const head = headings && el("thead", null, el("tr", null, headings.map((text) => el("th", { scope: "col" }, text))));
    return withArrowKeys(el("table", null, head, el("tbody", null, rows.map(row))));
  };

  const section = ({ title, headings, rows, note, classes = "" }) =>
    el(
      `section.${classes.split(" ").join(".")}`,
      { "aria-label": title || headings?.[0] || null },
      title && el("h2", null, title),
      rows.length > 0 && el(".frame", null, table({ headings, rows })),
      note && el("p.ms-dim", null, note),
    );

  const root = rootOf(parentElement, "tables");
  if (isNew(root, data)) fill(root, data.map(section));
}
