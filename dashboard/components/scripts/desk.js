// One run of the review queue. Choosing happens here; the server hears only of a save, a skip or an undo.

export default function ({ data, parentElement, setTriggerValue }) {
  const root = rootOf(parentElement, "desk");
  root.send = setTriggerValue;
  root.waiting = false;
  if (isNew(root, data)) draw(root, data);
  const listener = (event) => root.onKey(event);
  document.removeEventListener("keydown", root.listener);
  document.addEventListener("keydown", (root.listener = listener));
  return () => document.removeEventListener("keydown", listener);
}

function draw(root, data) {
  // New verdicts may arrive while a call is half made.
  const typingIn = root.draft?.run === data.run && root.querySelector("input:focus")?.type;
  const draft = root.draft?.run === data.run ? root.draft : { run: data.run, call: null, step: null, mode: "", reason: "" };
  root.draft = draft;
  const key = (name) => el("kbd", null, name);

  const act = (what) => {
    if (root.waiting || (what === "undo" && !data.last)) return;
    if (what === "save" && !draft.call) return fill(hint, "Choose a step first, or say that none is to blame.");
    root.waiting = true; // a second press must not fall on a run that has not been seen
    setTimeout(() => (root.waiting = false), 3000);
    root.send("act", { do: what, ...draft });
  };
  const open = () => root.send("open", draft.step == null ? { run: data.run } : { run: data.run, step: draft.step });

  const choose = (call, step = null) => {
    const suggested = data.choices.find((choice) => choice.step === step)?.mode ?? "";
    Object.assign(draft, { call, step, mode: suggested });
    show();
    root.querySelector(".choice[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  };

  const saying = ({ kind, name, aside, reason }) =>
    el("span.says", null, el(`span.ms-tag.${kind}`, null, `${PICK_SIGNS[kind] ?? ""} ${name}`), " ", el("span.ms-dim", null, aside, aside && reason && " ·"), " ", reason);

  const choices = data.choices.map(({ step, agent, text, signals, says }, position) =>
    el(
      "button.choice",
      { onclick: () => choose("blame", step) },
      el("span.ms-tags", null, key(position + 1), el("b", null, `${agent}, step ${step}`), signals.map(signalTag)),
      el("span.excerpt", null, text),
      says.map(saying),
    ),
  );

  const other = el("input", { type: "number", min: 0, max: data.length - 1, "aria-label": "Another step", placeholder: `0–${data.length - 1}` });
  other.oninput = () => (other.value !== "" && other.validity.valid ? choose("blame", other.valueAsNumber) : choose(null));
  const calls = Object.entries({ not_agent: ["N", "Not an agent's fault"], unsure: ["U", "Unsure"] }).map(([call, [letter, text]]) =>
    el("button.plain", { "data-call": call, onclick: () => choose(call) }, key(letter), text),
  );
  const reason = el("input", { type: "text", "aria-label": "Reason", placeholder: "Reason (W to write)", value: draft.reason });
  reason.oninput = () => (draft.reason = reason.value);
  const mode = el("select", { "aria-label": "Failure mode" }, [["", "No failure mode"], ...data.modes].map(([value, name]) => el("option", { value }, name)));
  mode.onchange = () => ((draft.mode = mode.value), show());
  const save = el("button.primary", { onclick: () => act("save") });
  const hint = el("span.ms-dim", { role: "status" });

  function show() {
    const chosen = data.choices.find((choice) => draft.call === "blame" && choice.step === draft.step);
    choices.forEach((button, position) => button.setAttribute("aria-pressed", data.choices[position] === chosen));
    calls.forEach((button) => button.setAttribute("aria-pressed", button.dataset.call === draft.call));
    if (other.valueAsNumber !== draft.step && document.activeElement !== other) other.value = "";
    Object.assign(mode, { value: draft.mode, disabled: draft.call !== "blame" });
    const label = data.choices.find((choice) => choice.says.some(({ kind }) => kind === "label"));
    const notes = [
      draft.mode && draft.mode === chosen?.mode && "The failure mode is a method's suggestion.",
      draft.call && label && label !== chosen && `This disputes the label, step ${label.step}.`,
    ];
    fill(hint, notes.filter(Boolean).join(" "));
    fill(save, draft.call === "blame" ? `Save step ${draft.step}, next` : "Save, next", key("Enter"));
  }

  root.onKey = (event) => {
    const target = event.composedPath()[0];
    const ours = root.contains(target);
    if (event.altKey || event.repeat || event.isComposing || target.closest?.("[role=dialog]")) return;
    if (event.key === "Enter") {
      const chosen = target.matches("[aria-pressed=true]") || (draft.call && target.matches(".ms-sheets [aria-current] *, [role=tab][aria-selected=true]"));
      const elsewhere = target.matches(ours ? "button" : "button, a, input, textarea, [role=tab]");
      if (elsewhere && !chosen && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      return act("save");
    }
    if (event.key === "Escape" && ours) return target.blur();
    if (event.ctrlKey || event.metaKey || isTyping(target)) return;
    const numbered = data.choices[Number(event.key) - 1];
    const actions = { n: () => choose("not_agent"), u: () => choose("unsure"), o: () => other.focus(), w: () => reason.focus(), s: () => act("skip"), z: () => act("undo"), i: open };
    const action = numbered ? () => choose("blame", numbered.step) : actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    target.blur?.(); // Enter should then save, and not press whatever was clicked last
    action();
  };

  fill(
    root,
    el("header", null, el("h2", null, data.name), el("span.ms-dim", null, data.about), el("button.plain", { onclick: open }, key("I"), "Open in Inspect")),
    el("dl", null, data.facts.map(([name, text]) => [el("dt.ms-key", null, name), el("dd", { title: text }, text)])),
    el(".choices", null, choices.length ? choices : el("p.ms-dim", null, "No method has answered on this run. Open it in Inspect, or name a step.")),
    el(".line", null, el("label", null, key("O"), "Another step", other), calls, hint),
    el(".line", null, reason, mode, save, el("button.plain", { onclick: () => act("skip") }, key("S"), "Skip")),
    el("p.last", { role: "status" }, data.last && [data.last, el("button.plain", { onclick: () => act("undo") }, key("Z"), "Undo")]),
  );
  if (draft.step !== null && !data.choices.some(({ step }) => step === draft.step)) other.value = draft.step;
  if (typingIn) root.querySelector(`input[type=${typingIn}]`).focus(); // or the rest of the words would act as keys
  show();
}
