// Two runs side by side, a row for each pair of steps.

export default function ({ data, parentElement, setTriggerValue }) {
  const open = (run, step) => () => setTriggerValue("click", step == null ? { run: run.id } : { run: run.id, step });

  const heading = (run) =>
    el("div", null, el("button.ms-who", { onclick: open(run) }, run.name), el("p.ms-dim", null, run.facts));

  const side = (shown, position) => {
    if (!shown) return el(".gap.ms-dim", null, "no such step");
    const run = data.runs[position];
    const picks = run.picks.filter((pick) => pick.step === shown.step);
    const tags = onePerKind(picks).map(pickTag);
    const name = el("button", { title: "Open this step", onclick: open(run, shown.step) }, el("span.ms-dim", null, shown.step), " ", el("b", null, shown.agent));
    const words = shown.parts.map(([text, mark]) => (mark ? el("mark.changed", null, text) : text));
    return el("div", null, el(".ms-tags", null, name, tags), el("p", null, words));
  };

  const row = ({ sides, same, diverges }) => [
    diverges && el(".divergence", null, "First divergence"),
    el(`.row.${same ? "same" : ""}`, null, sides.map(side)),
  ];

  const summary = el("p.summary", null, el("strong", null, data.summary), " ", el("a.ms-link", { href: data.link, target: "_blank" }, "Link to this pair"));
  const skipped = data.skipped > 0 && el(".skipped.ms-dim", null, `The first ${data.skipped === 1 ? "step is" : `${data.skipped} steps are`} the same in both.`);
  const frame = el(".frame", null, el(".row.head", null, data.runs.map(heading)), skipped, data.rows.map(row));
  fill(rootOf(parentElement, "pair"), summary, frame);
}
