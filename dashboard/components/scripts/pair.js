// Two runs side by side, a row for each pair of actions.

function show({ data, parentElement, setTriggerValue }) {
  const open = (run, step) => () => setTriggerValue("click", step == null ? { run: run.id } : { run: run.id, step });
  const marked = (parts) => parts.map(([text, mark]) => (mark && mark !== "omitted" ? el("mark.changed", null, text) : text));

  const heading = (run) => {
    const outcome = run.outcome && el(`span.ms-tag.${run.outcome === "passed" ? "repairs" : "contradicts"}`, null, run.outcome);
    return el("div", null, el("p", null, outcome, " ", el("button.ms-who", { onclick: open(run) }, run.name)), el("p.ms-dim", null, run.facts));
  };

  const argument = ({ name, value, differs }) =>
    el(`.argument.${differs ? "differs" : ""}`, null, el("span.ms-dim", null, marked(name)), el("span", null, value ? marked(value) : el("i", null, "not given")));

  const call = (shown, relation) =>
    el(
      ".call",
      null,
      el("p", null, el(relation === "call" ? "mark.changed" : "b", null, shown.tool), relation === "order" && el("i.ms-dim", null, " in another order")),
      shown.arguments.map(argument),
      (shown.result || shown.failed) && el(`p.result.${shown.failed ? "failed" : ""}`, null, `→ ${shown.failed ? "Failed. " : ""}${shown.result}`),
    );

  const side = (relation) => (shown, position) => {
    if (!shown) return el(".gap.ms-dim", null, relation === "call" ? "no such call" : "");
    const run = data.runs[position];
    const picks = run.picks.filter((pick) => pick.step === shown.step);
    const tags = onePerKind(picks).map(pickTag);
    const name = el("button", { title: "Open this step", onclick: open(run, shown.step) }, el("span.ms-dim", null, shown.step), " ", el("b", null, shown.agent));
    return el("div", null, el(".ms-tags", null, name, tags), el("p", null, marked(shown.parts)), shown.call && call(shown.call, relation));
  };

  const row = ({ sides, relation, first }) => [
    first && el(".divergence", null, "First difference"),
    el(`.row.${relation}-row`, null, sides.map(side(relation))),
  ];

  const summary = el("p.summary", null, el("strong", null, data.summary), " ", el("a.ms-link", { href: data.link, target: "_blank" }, "Link to this pair"));
  const skipped = data.skipped && el(".skipped", null, el("button.ms-link", { onclick: () => setTriggerValue("click", { earlier: true }) }, data.skipped));
  const frame = el(".frame", null, el(".row.head", null, data.runs.map(heading)), skipped, data.rows.map(row));
  const root = rootOf(parentElement, "pair");
  if (isNew(root, data)) fill(root, summary, frame);
}
