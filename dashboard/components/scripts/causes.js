// The causes, largest first. The opened one's details follow its row, and a wide window shows them beside the list.

const OUTCOME_COUNTS = { failed: "failed", succeeded: "passed", unknown: "with no outcome" };
const STATUSES = { open: "Open", fixed: "Fixed", ignored: "Ignored" };
const NO_CAUSE = "none";

function show({ data, parentElement, setTriggerValue }) {
  const root = rootOf(parentElement, "causes");
  const { rows, opened, versions, counts, ungraded } = data;
  const figure = (number) => number.toLocaleString("en");
  const send = (click) => (event) => {
    event.stopPropagation();
    setTriggerValue("click", click);
  };
  const button = (classes, text, click, attributes) => el(`button.${classes}`, { onclick: send(click), ...attributes }, text);
  const count = (classes, number, what, click, text = figure(number)) =>
    number
      ? button(`count.${classes}`, text, { do: "runs", ...click }, { "aria-label": `${figure(number)} ${what}`, title: `List the runs: ${figure(number)} ${what}` })
      : el(`span.${classes}`, null, text);
  const part = (title, ...children) => el("div", null, el("h3.ms-key", null, title), children);

  const head = () => {
    const outcomes = Object.entries(OUTCOME_COUNTS).filter(([outcome]) => counts[outcome]);
    const graded = counts.failed + counts.succeeded > 0;
    const advice = ungraded
      ? [ungraded.warning, " ", graded && button("text", "Back to the graded runs", { do: "outcome", outcome: "failed" })]
      : counts.unknown > 0 && ["Runs with no outcome are counted apart. ", button("text", "See what was found in them", { do: "outcome", outcome: "unknown" })];
    return el(
      "header",
      null,
      el("h1", null, data.headline),
      el("p.coverage", null, data.coverage),
      graded && el("p.outcomes", null, outcomes.map(([outcome, words]) => count(outcome, counts[outcome], words, { outcome }, `${figure(counts[outcome])} ${words}`))),
      advice && el("p.advice.ms-dim", null, advice),
    );
  };

  const change = ({ id, before, after, change }) =>
    change && [
      count("before", before, `in ${versions[0]}`, { cause: id, version: 0 }),
      " → ",
      count("after", after, `in ${versions[1]}`, { cause: id, version: 1 }),
      " ",
      el(`b.${after > before ? "verdict" : after < before ? "correction" : ""}`, null, change),
    ];

  const row = (cause) => {
    const { id, number, title, runs, tasks } = cause;
    const open = { do: "open", cause: id };
    const bar = el("span.ms-bar", null, el(`i.${id === NO_CAUSE ? "" : "verdict"}`, { style: `width: ${(100 * runs) / Math.max(...rows.map((one) => one.runs))}%` }));
    const suspect = cause.basis === "rule" && el("span.ms-tag.signal", { title: "A rule found it. No grader, model or person has confirmed it." }, "suspect");
    const last =
      id === NO_CAUSE
        ? el(".ask", null, button("action", "Ask a model…", { do: "ask", cause: id }))
        : [
            el(".tasks", null, count("", tasks, tasks === 1 ? "task" : "tasks", { cause: id })),
            versions && el(".change", null, change(cause)),
            el(`.status.${cause.regressed ? "back" : cause.status}`, null, cause.statusWords),
          ];
    return el(
      `.row.${cause.status ?? ""}`,
      { "data-cause": id, "aria-current": id === opened?.id || null, onclick: send(open) },
      el(".number.ms-dim", null, number),
      el(".name", null, button("title", title, open, { "aria-expanded": id === opened?.id }), " ", suspect),
      el(".runs", null, count("", runs, runs === 1 ? "run" : "runs", { cause: id }), bar),
      last,
    );
  };

  /** `cause` is the one whose runs Inspect then steps through. */
  const runLink = (run, step, text, cause) => {
    const at = step == null ? { run } : { run, step };
    return el("a", { href: runAddress(run, step), onclick: onPlainClick(() => setTriggerValue("click", { do: "inspect", cause, at })) }, text);
  };

  /** What the logs alone show of the runs with no outcome, and what would tell more. */
  const findings = ({ endings, troubles, runs, troubled, order, outcomes, model }) => {
    const tallies = (title, texts, first) =>
      texts.length > 0 && el("p.tallies", null, el("span.ms-key", null, title), texts.map((text, at) => button("count", text, { do: "runs", tally: first + at })));
    const run = ({ key, source, name, task, leads }) =>
      el(
        "li",
        null,
        el("p.where", null, runLink(key, leads[0][1], task || "(no task)"), el("span.ms-dim", { title: source }, name)),
        el("p.leads", null, leads.map(([text, step]) => runLink(key, step, text))),
      );
    const offer = (text, label, click) => [el("p", null, text), button("action", label, click)];
    const all = troubled > runs.length && count("all", troubled, "runs", { troubled: true }, `All ${figure(troubled)} runs with a lead`);
    return el(
      "section.findings",
      { "aria-label": "What the logs show" },
      el(
        ".known",
        null,
        el("div", null, tallies("How they ended", endings, 0), tallies("On the way", troubles, endings.length)),
        runs.length > 0 ? part("Look at these first", el("ol.examples", null, runs.map(run)), all, el("p.order.ms-dim", null, order)) : el("p", null, order),
      ),
      el("aside", null, el("h3.ms-key", null, "What would tell more"), offer(outcomes, "Add outcomes…", { do: "outcomes" }), offer(model, "Ask a model…", { do: "ask" })),
    );
  };

  const example = ({ key, name, task, step, agent, reason }) => {
    const link = runLink(key, step, step == null ? "Open the run" : `Step ${step}${agent ? `, ${agent}` : ""}`, opened.id);
    const move = button("text", "Move…", { do: "move", run: key }, { "aria-label": `Move ${name} to another cause` });
    return el("li", null, el("p.where", null, link, el("span.ms-dim", { title: name }, name), move), el("p.task.ms-dim", { title: task }, task), reason && el("p.reason", { title: reason }, reason));
  };

  const fix = () =>
    el(
      ".fix",
      null,
      el("h3.ms-key", null, "Suggested change"),
      el("p", null, opened.fix, opened.fixBy && el("span.ms-dim", null, ` Written by ${opened.fixBy}.`)),
      el(
        ".buttons",
        null,
        el("button.action.primary", { onclick: (click) => copyText(click, opened.prompt), title: "For a coding agent: the cause, its examples and the commands that verify a fix. Credentials are masked." }, "Copy fix prompt"),
        button("action", "Export as cases…", { do: "cases", cause: opened.id }),
        !opened.fixBy && button("action", "Ask a model for an edit…", { do: "name" }),
      ),
    );

  const edits = ({ id, status, back }) => {
    const choice = ([name, text]) => button("action", name === "fixed" && back ? "Fixed again" : text, { do: "status", cause: id, status: name }, { "aria-pressed": name === status && !back });
    return el(
      ".buttons.edits",
      null,
      el(".statuses", { role: "group", "aria-label": "Status" }, Object.entries(STATUSES).map(choice)),
      button("action", "Rename…", { do: "rename", cause: id }),
      button("action", "Merge…", { do: "merge", cause: id }, { disabled: rows.filter((one) => one.number).length < 2 || null }),
    );
  };

  const details = (cause) => {
    const { id, runs } = cause;
    const { passing, traits, examples, merged = [] } = opened;
    const trait = ({ text, trait, runs: number }) =>
      el("li", null, `${text}: `, count("", number, "runs", { cause: id, trait, text }, number === runs ? `all ${figure(runs)}` : `${figure(number)} of ${figure(runs)}`));
    const split = ([other, title]) => el("li", null, title, " ", button("text", "Split off", { do: "split", cause: other }));
    const inPassing = passing ? count("passing", passing.runs, "passing runs", { cause: id, passing: true }, passing.text) : el("span.ms-dim", null, opened.untold);
    const unexplained = "No check or rule explains these runs, and a guess is not counted as a cause. A model can read them, or you can correct them on Inspect.";
    return el(
      "section.details",
      { "aria-label": cause.title },
      el("h2", null, cause.title),
      id === NO_CAUSE ? el("p", null, unexplained) : [el("p.evidence", null, opened.basis, " ", inPassing), fix()],
      part("Examples", el("ol.examples", null, examples.map(example)), runs > examples.length && count("all", runs, "runs", { cause: id }, `All ${figure(runs)} runs`)),
      traits.length > 0 && part("What they share", el("ul.traits", null, traits.map(trait))),
      merged.length > 0 && part("Merged into it", el("ul", null, merged.map(split))),
      id !== NO_CAUSE && edits(cause),
    );
  };

  const list = () => {
    const since = versions && el(".change", { title: `Runs in ${versions[0]}, then in ${versions[1]}` }, `Since ${versions[0]}`);
    const headings = el(".row.headings", { "aria-hidden": true }, el(".number", null, "#"), el(".name", null, ungraded ? "Fault found" : "Cause"), el(".runs", null, "Runs"), el(".tasks", null, "Tasks"), since, el(".status", null, "Status"));
    const lines = rows.map((cause) => [row(cause), cause.id === opened?.id && details(cause)]);
    if (data.more) lines.splice(rows.filter((one) => one.number).length, 0, [el(".more", null, button("text", data.more, { do: "more" }))]);
    const style = `--lines: ${lines.length + 1}`;
    return el(`.list.${versions ? "versions" : ""}`, { style, onkeydown: moveBetweenRows }, headings, lines);
  };

  if (!isNew(root, data)) return;
  const wasOpen = root.querySelector("[aria-current]")?.dataset.cause;
  fill(root, head(), ungraded && findings(ungraded), rows.length > 0 && list());
  if (wasOpen && wasOpen !== opened?.id) root.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function moveBetweenRows(event) {
  const titles = [...event.currentTarget.querySelectorAll("button.title")];
  const at = titles.indexOf(event.target.closest(".row")?.querySelector("button.title"));
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: titles.length - 1 }[event.key];
  if (at < 0 || to === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  titles[to]?.focus();
}
