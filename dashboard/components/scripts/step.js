const VIEWS = { text: "Text", raw: "Raw", diff: "Diff", given: "Given", graph: "Graph" };
const HINTS = {
  text: "The step, with noise folded",
  raw: "Exactly as read from the log",
  diff: "Against the step that it repeats",
  given: "What its model was given",
  graph: "What it depends on",
};

export default function ({ data, parentElement }) {
  const root = rootOf(parentElement, "step");
  if (!isNew(root, data)) return;

  const body = data.view !== "graph" && el(".ms-step-body", { tabindex: 0, "aria-label": "Step text" }, content(data));
  root.classList.toggle("with-graph", !body);
  fill(root, head(data), body, data.view === "text" && links(data));

  const target = root.querySelector("mark.target");
  if (target) {
    const fold = target.closest("details");
    if (fold) fold.open = true;
    const below = target.getBoundingClientRect().top - body.getBoundingClientRect().top;
    if (below > body.clientHeight - 60) body.scrollTop = below - body.clientHeight / 2;
  }
}

function head(data) {
  const move = (sign, title, by) => {
    const onclick = () => go({ step: bus.feeds.cursor.step + by }, 120);
    return el("button.ms-icon", { title, "aria-label": title, onclick }, sign);
  };
  const tab = (view) => {
    const attributes = { "aria-pressed": view === data.view, title: HINTS[view] };
    return el("button.ms-tab", { ...attributes, onclick: () => go({ view }) }, VIEWS[view]);
  };
  return el(
    ".ms-step-head",
    null,
    el(
      ".ms-step-title",
      null,
      el("h2", null, `Step ${data.step}`),
      el("span.ms-who", { title: data.agent }, data.agent, data.recipient && el("span.ms-dim", null, ` → ${data.recipient}`)),
      el("span.ms-tags", null, onePerKind(data.picks).map(pickTag)),
      move("←", "Previous step (k)", -1),
      move("→", "Next step (j)", 1),
    ),
    el(
      ".ms-tabs",
      null,
      Object.keys(VIEWS).filter((view) => view !== "diff" || data.repeats !== null).map(tab),
      el("span.ms-dim", null, data.time),
    ),
  );
}

function content(data) {
  if (data.view === "diff") {
    const key = [el("mark.removed", null, "only there"), " ", el("mark.added", null, "only here")];
    const differs = data.diff.some(([, kind]) => kind);
    return [el("p.ms-dim", null, "Against step ", stepButton(data.repeats), ": ", differs ? key : "word for word the same"), el(".ms-text", null, marked(data.diff))];
  }
  if (data.view === "given") return given(data.given);
  return [
    data.asked && context(data.asked, data.asked.called ? "Called in step" : "In reply to step"),
    (data.signals ?? []).map(signal),
    data.blocks.length ? blocks(data.blocks) : el("p.ms-dim", null, "This step has no text."),
  ];
}

function context({ step, agent, text }, lead) {
  const where = el("span.ms-dim", null, `${lead} ${step}, ${agent}: `);
  return el("button.ms-context", { onclick: () => go({ step }) }, where, text);
}

function signal({ name, kind, detail, other }) {
  const diff = el("button.ms-link", { onclick: () => go({ view: "diff" }) }, "Compare the two");
  const see = el("button.ms-link", { onclick: () => go({ step: other }) }, `See step ${other}`);
  return el("p.ms-signal", null, signalTag(name), " ", detail, " ", kind === "repeat" ? diff : other !== null && see);
}

const marked = (parts) => parts.map(([text, kinds]) => (kinds ? el(`mark.${kinds.replaceAll(" ", ".")}`, null, text) : text));

/** Outputs with only folded noise between them share one box. A short request stays in view while its output scrolls by. */
function blocks(all) {
  const drawn = [];
  for (const item of all) {
    const at = drawn.findLastIndex((node) => !node.matches(".ms-fold"));
    if (item.kind === "output" && drawn[at]?.matches(".output") && drawn[at].dataset.label === (item.label || undefined)) {
      drawn[at].append(...drawn.splice(at + 1), el("div", null, marked(item.parts)));
    } else drawn.push(block(item));
  }
  const output = all.findIndex((item) => item.kind === "output");
  if (output === 1 && all[0].kind !== "noise" && all[0].size < 240) drawn[0].classList.add("request");
  return drawn;
}

/** A file in a call's JSON arguments reads line by line, and its escapes stay as written. */
const breakLine = (escape) => (escape === "\\n" ? "\\n\n" : escape);

function block({ kind, label, size, parts }) {
  if (kind === "note") return el("p.ms-dim", null, marked(parts));
  if (label === "tool call") parts = parts.map(([text, kinds]) => [text.replace(/\\./g, breakLine), kinds]);
  if (kind !== "noise") return el(`.ms-text.${kind}`, { "data-label": label || null }, marked(parts));
  const hits = parts.some(([, kinds]) => kinds) ? ", with a match" : "";
  const summary = el("summary", null, `${label} (${size.toLocaleString("en")} characters${hits})`);
  return el("details.ms-fold", null, summary, el(".ms-text.code", null, marked(parts)));
}

function given({ isAgent, prompt, steps }) {
  if (!isAgent) return el("p.ms-dim", null, "No model wrote this step.");
  return [
    prompt ? el(".ms-text.output", { "data-label": "role or system prompt" }, prompt) : el("p.ms-dim", null, "The log has no system prompt for this agent."),
    steps ? steps.map((step) => context(step, "Step")) : el("p.ms-dim", null, "The log does not record which earlier steps this model was given."),
  ];
}

function links({ sources, uses }) {
  const group = (title, edges) => {
    const phrase = (step, relation) => (edges === sources ? `${relation} ${step}` : `${step} ${relation} it`);
    const chip = ([step, relation, why]) => stepButton(step, relation === "depends_on" ? step : phrase(step, relation), why, relation);
    return edges.length > 0 && el("span", null, el("span.ms-key", null, title), edges.map(chip));
  };
  return sources.length + uses.length > 0 && el(".ms-step-links", null, group("Sources", sources), group("Used by", uses));
}
