// One run of the review queue. Choosing happens here; only a save, a skip or an undo goes to the server.

export default function ({ data, parentElement, setTriggerValue }) {
  const root = rootOf(parentElement, "review-card");
  root.send = setTriggerValue;
  root.waiting = false;
  if (isNew(root, data)) draw(root, data);
  const listener = (event) => root.onKey(event);
  document.removeEventListener("keydown", root.listener);
  document.addEventListener("keydown", (root.listener = listener));
  return () => document.removeEventListener("keydown", listener);
}

function draw(root, data) {
  // New verdicts may arrive while the user is filling in the form, which must keep its values.
  const typingIn = root.form?.run === data.run && root.querySelector("input:focus")?.type;
  const form = root.form?.run === data.run ? root.form : { run: data.run, call: null, step: null, mode: "", reason: "" };
  root.form = form;
  const key = (name) => el("kbd", null, name);

  const submit = (type) => {
    if (root.waiting || (type === "undo" && !data.last)) return;
    if (type === "save" && !form.call) return fill(hint, "Choose a step first, or say that none is to blame.");
    root.waiting = true; // a second press must not apply to the next run before it is shown
    setTimeout(() => (root.waiting = false), 3000);
    root.send("action", { type, ...form });
  };
  const open = () => root.send("open", form.step == null ? { run: data.run } : { run: data.run, step: form.step });

  const choose = (call, step = null) => {
    const suggested = data.choices.find((choice) => choice.step === step)?.mode ?? "";
    Object.assign(form, { call, step, mode: suggested });
    update();
    root.querySelector(".choice[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  };

  const statement = ({ kind, name, aside, reason }) =>
    el("span.statement", null, el(`span.ms-tag.${kind}`, null, `${PICK_SIGNS[kind] ?? ""} ${name}`), " ", el("span.ms-dim", null, aside, aside && reason && " ·"), " ", reason);

  const choices = data.choices.map(({ step, agent, text, signals, statements }, position) =>
    el(
      "button.choice",
      { onclick: () => choose("blame", step) },
      el("span.ms-tags", null, key(position + 1), el("b", null, `${agent}, step ${step}`), signals.map(signalTag)),
      el("span.excerpt", null, text),
      statements.map(statement),
    ),
  );

  const other = el("input", { type: "number", min: 0, max: data.length - 1, "aria-label": "Another step", placeholder: `0–${data.length - 1}` });
  other.oninput = () => (other.value !== "" && other.validity.valid ? choose("blame", other.valueAsNumber) : choose(null));
  const calls = Object.entries({ not_agent: ["N", "Not an agent's fault"], unsure: ["U", "Unsure"] }).map(([call, [letter, text]]) =>
    el("button.plain", { "data-call": call, onclick: () => choose(call) }, key(letter), text),
  );
  const reason = el("input", { type: "text", "aria-label": "Reason", placeholder: "Reason (W to write)", value: form.reason });
  reason.oninput = () => (form.reason = reason.value);
  const mode = el("select", { "aria-label": "Failure mode" }, [["", "No failure mode"], ...data.modes].map(([value, name]) => el("option", { value }, name)));
  mode.onchange = () => ((form.mode = mode.value), update());
  const save = el("button.primary", { onclick: () => submit("save") });
  const hint = el("span.ms-dim", { role: "status" });

  function update() {
    const chosen = data.choices.find((choice) => form.call === "blame" && choice.step === form.step);
    choices.forEach((button, position) => button.setAttribute("aria-pressed", data.choices[position] === chosen));
    calls.forEach((button) => button.setAttribute("aria-pressed", button.dataset.call === form.call));
    if (other.valueAsNumber !== form.step && document.activeElement !== other) other.value = "";
    Object.assign(mode, { value: form.mode, disabled: form.call !== "blame" });
    const label = data.choices.find((choice) => choice.statements.some(({ kind }) => kind === "label"));
    const notes = [
      form.mode && form.mode === chosen?.mode && "The failure mode is a method's suggestion.",
      form.call && label && label !== chosen && `This disputes the label, step ${label.step}.`,
    ];
    fill(hint, notes.filter(Boolean).join(" "));
    fill(save, form.call === "blame" ? `Save step ${form.step}, next` : "Save, next", key("Enter"));
  }

  root.onKey = (event) => {
    const target = event.composedPath()[0];
    const inCard = root.contains(target);
    if (event.altKey || event.repeat || event.isComposing || target.closest?.("[role=dialog]")) return;
    if (event.key === "Enter") {
      const chosen = target.matches("[aria-pressed=true]") || (form.call && target.matches(".ms-tables [aria-current] *, [role=tab][aria-selected=true]"));
      const elsewhere = target.matches(inCard ? "button" : "button, a, input, textarea, [role=tab]");
      if (elsewhere && !chosen && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      return submit("save");
    }
    if (event.key === "Escape" && inCard) return target.blur();
    if (event.ctrlKey || event.metaKey || isTyping(target)) return;
    const numbered = data.choices[Number(event.key) - 1];
    const actions = { n: () => choose("not_agent"), u: () => choose("unsure"), o: () => other.focus(), w: () => reason.focus(), s: () => submit("skip"), z: () => submit("undo"), i: open };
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
    el(".line", null, reason, mode, save, el("button.plain", { onclick: () => submit("skip") }, key("S"), "Skip")),
    el("p.last", { role: "status" }, data.last && [data.last, el("button.plain", { onclick: () => submit("undo") }, key("Z"), "Undo")]),
  );
  if (form.step !== null && !data.choices.some(({ step }) => step === form.step)) other.value = form.step;
  if (typingIn) root.querySelector(`input[type=${typingIn}]`).focus(); // or the rest of the words would act as shortcuts
  update();
}
