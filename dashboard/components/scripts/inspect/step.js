// The selected step in context: what it answers, what it says, its sources and its later uses.

const VIEWS = {
  text: ["Text", "The step, with noise folded"],
  raw: ["Raw", "Exactly as read from the log"],
  diff: ["Diff", "Against the step that it repeats"],
  given: ["Given", "What its model was given"],
};

class StepPane {
  constructor() {
    const onchange = ({ target }) => go({ until: target.checked ? page.cursor.step : null });
    this.replay = el("input", { type: "checkbox", onchange });
    this.title = el(".ms-step-title");
    this.tabs = el(".ms-tabs");
    this.body = el(".ms-step-body", { tabindex: 0, "aria-label": "Step text" });
    this.links = el(".ms-step-links");
    const replay = el("label.ms-replay", { title: "Hide all that comes after the selected step. Step on to reveal it." }, this.replay, "Replay to here");
    this.root = el(".ms-step", null, el(".ms-step-head", null, this.title, el(".ms-step-views", null, this.tabs, replay)), this.body);
  }

  update() {
    const data = fed("selection").step;
    this.replay.checked = page.cursor.until !== null;
    const edges = (data.view === "text" && fed("edges")) || null;
    if (isNew(this.links, edges)) fill(this.links, edges && stepLinks(edges));
    if (data === this.data) return;
    this.data = data;
    if (!isNew(this.root, data)) return;
    const move = (sign, title, by) => iconButton(sign, title, () => go({ step: page.cursor.step + by }, 120));
    const tab = ([view, [name, title]]) => el("button.ms-tab", { "aria-pressed": view === data.view, title, onclick: () => go({ view }) }, name);
    fill(
      this.title,
      el("h2", null, `Step ${data.step}`),
      el("span.ms-who", { title: data.agent }, data.agent, data.recipient && dim(` → ${data.recipient}`)),
      el("span.ms-tags", null, onePerKind(data.picks).map(pickTag)),
      move("←", "Previous step (k)", -1),
      move("→", "Next step (j)", 1),
    );
    fill(this.tabs, Object.entries(VIEWS).filter(([view]) => view !== "diff" || data.repeats !== null).map(tab), el("span.ms-dim", { title: data.time }, data.time));
    fill(this.body, stepContent(data), this.links);

    this.body.scrollTop = 0;
    const target = StepDetails.reveal(this.body);
    const below = target ? target.getBoundingClientRect().top - this.body.getBoundingClientRect().top : 0;
    if (below > this.body.clientHeight - 40) this.body.scrollTop = below - this.body.clientHeight / 3;
  }
}

function stepContent(data) {
  if (data.view === "diff") {
    const key = [el("mark.removed", null, "only there"), " ", el("mark.added", null, "only here")];
    const differs = data.diff.some(([, kind]) => kind);
    return [el("p.ms-dim", null, "Against step ", stepButton(data.repeats), ": ", differs ? key : "word for word the same"), el(".ms-d-text", null, StepDetails.marked(data.diff))];
  }
  if (data.view === "given") return given(data.given);
  return [
    data.asked && context(data.asked, data.asked.called ? "Called in step" : "In reply to step"),
    (data.signals ?? []).map(signalLine),
    StepDetails.draw(data.details, { onStep: (step) => go({ step }) }),
  ];
}

function context({ step, agent, text }, lead) {
  const where = el("span.ms-dim", null, `${lead} ${step}, ${agent}: `);
  return el("button.ms-context", { title: text, onclick: () => go({ step }) }, el("span", null, where, text));
}

function signalLine({ name, kind, detail, other }) {
  const diff = el("button.ms-link", { onclick: () => go({ view: "diff" }) }, "Compare the two");
  const see = el("button.ms-link", { onclick: () => go({ step: other }) }, `See step ${other}`);
  return el("p.ms-signal", null, signalTag(name), " ", detail, " ", kind === "repeat" ? diff : other !== null && see);
}

function given({ isAgent, prompt, steps }) {
  if (!isAgent) return el("p.ms-dim", null, "No model wrote this step.");
  return [
    prompt ? el(".ms-d-text.output", { "data-label": "role or system prompt" }, prompt) : el("p.ms-dim", null, "The log has no system prompt for this agent."),
    steps ? steps.map((step) => context(step, "Step")) : el("p.ms-dim", null, "The log does not record which earlier steps this model was given."),
  ];
}

function stepLinks({ sources, uses }) {
  const group = (title, edges) => {
    const phrase = (step, relation) => (edges === sources ? `${relation} ${step}` : `${step} ${relation} it`);
    const chip = ([step, relation, why]) => stepButton(step, relation === "depends_on" ? step : phrase(step, relation), why, relation);
    return edges.length > 0 && el("span", null, el("span.ms-key", null, title), edges.map(chip));
  };
  return [group("Sources", sources), group("Used by", uses)];
}
