function show({ data, parentElement }) {
  const row = (tag) => (cells) => el("tr", null, cells.map((cell) => el(tag, null, cell)));
  const table = el("table", null, row("th")(data.head), data.rows.map(row("td")), data.total && row("th")(data.total));
  fill(rootOf(parentElement, "estimate"), data.rows.length > 0 && table, data.lines.map((line) => el("p", null, line)));
}
