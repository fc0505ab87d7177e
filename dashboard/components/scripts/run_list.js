// A page of runs. Sorting and paging happen in the database, so a heading only reports the click.

function show({ data, parentElement, setTriggerValue }) {
  const classes = (column) => `.${column.classes}`;

  const heading = (column) => {
    const sorted = column.sort === data.sort && column.sort !== "opened";
    const button = el("button", { onclick: () => setTriggerValue("sort", column.sort) }, column.title, sorted && (data.descending ? " ↓" : " ↑"));
    return el(`th${classes(column)}`, { scope: "col", "aria-sort": sorted ? (data.descending ? "descending" : "ascending") : null }, button);
  };

  const row = ({ id, cells }) => {
    const cell = ({ text, under, title, tone = "" }, position) => {
      const main = position ? text : el("a", { href: runAddress(id) }, text);
      return el(`td${classes(data.columns[position])}`, { title: title || null }, el(`.main.${tone}`, null, main), under && el(".ms-dim", null, under));
    };
    const remove = (event) => {
      event.stopPropagation();
      setTriggerValue("remove", id);
    };
    const cross = el("button", { onclick: remove, title: "Remove this run", "aria-label": `Remove ${cells[0].text}` }, "✕");
    return el("tr", { onclick: onPlainClick(() => setTriggerValue("open", id)) }, cells.map(cell), el("td.remove", null, cross));
  };

  const head = el("thead", null, el("tr", null, data.columns.map(heading), el("td")));
  fill(rootOf(parentElement, "run-list"), withArrowKeys(el("table", null, head, el("tbody", null, data.rows.map(row)))));
}
