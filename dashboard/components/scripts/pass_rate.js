// The head of the Runs page: the pass rate, how many runs have each outcome, and what they took in all.

function show({ data, parentElement }) {
  const { title, aside, advice, outcomes, totals } = data;
  const share = ({ name, runs }) => runs > 0 && el(`i.${name}`, { style: `flex: ${runs}` });
  fill(
    rootOf(parentElement, "pass-rate"),
    el("p", null, el("strong", null, title), " ", el("span.ms-dim", null, aside)),
    advice && el("p.advice", null, advice),
    outcomes.length > 0 && el(".shares", { "aria-hidden": true }, outcomes.map(share)),
    outcomes.length > 0 && el("p.counts", null, outcomes.map(({ name, text }) => [el(`span.${name}`, null, text), " "])),
    totals && el("p.totals.ms-dim", null, totals),
  );
}
