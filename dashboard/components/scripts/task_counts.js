// How many tasks changed in each way between two versions. A count lists its tasks.

function show({ data, parentElement, setTriggerValue }) {
  const tile = ({ change, title, tasks, empty, chosen }) =>
    el(
      `button.${change}`,
      { "aria-pressed": chosen, disabled: empty || null, onclick: () => setTriggerValue("choose", change) },
      el("b", null, tasks),
      " ",
      el("span", null, title),
    );
  fill(rootOf(parentElement, "task-counts"), data.map(tile));
}
