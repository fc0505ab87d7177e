// The review queue, and the run that is under review with every step that someone blames.
// include: correction_form

function show({ data, parentElement, setTriggerValue }) {
  const root = rootOf(parentElement, "review");
  if (!root.review || root.review.listeners.signal.aborted) root.review = new Review(root);
  const { review } = root;
  const turn = (review.turn = {});
  review.inspect = (run, step) => setTriggerValue("open", step == null ? { run } : { run, step });
  review.show(data);
  return () => review.turn === turn && review.listeners.abort();
}

const keyCap = (name) => el("kbd", null, name);
const reviewRun = (run) => run && post({ type: "open", review: run });

class Review {
  step = null;
  listeners = new AbortController();

  constructor(root) {
    this.root = root;
    this.form = new CorrectionForm("review", () => this.step, () => this.leaveBox());
    this.other = el("input", { type: "number", min: 0, "aria-label": "Another step" });
    this.other.oninput = () => this.choose(this.other.value !== "" && this.other.validity.valid ? this.other.valueAsNumber : null);
    this.other.onkeydown = (event) => this.form.onKey(event, () => this.leaveBox());
    Object.assign(this, { queue: el("nav.ms-queue", { "aria-label": "Queue" }), about: el(".about"), choices: el(".choices") });
    const skip = el("button.ms-button", { onclick: () => reviewRun(this.data.form.next) }, keyCap("S"), "Skip");
    const line = el(".line", null, el("label", null, keyCap("O"), "Another step", this.other), el("span.ms-dim.keys", null, "N: not an agent. U: unsure. W: write the reason. Enter: save."), skip);
    this.card = el(".ms-review-card", null, this.about, this.choices, line);
    fill(root, el(".ms-review-body", null, this.queue, this.card), this.form.root);
    document.addEventListener("keydown", (event) => this.onKey(event), { signal: this.listeners.signal });
    fillWindow(root, this.listeners.signal);
    takeFocus(root);
  }

  show(data) {
    const isAnother = data.form?.run !== this.data?.form?.run;
    this.data = data;
    this.root.classList.toggle("no-card", !data.card);
    this.root.classList.toggle("empty", !data.queue.rows.length);
    if (isNew(this.queue, data.queue)) this.drawQueue(data.queue);
    if (data.card && isNew(this.card, data.card)) this.drawCard(data.card);
    if (isAnother && data.form) {
      this.step = stored(`draft-${data.form.draft}`)?.step ?? null;
      this.other.value = data.card.choices.some(({ step }) => step === this.step) ? "" : (this.step ?? "");
    }
    // With no run left, the form shows only its last save, which can still be undone.
    this.form.show(data.form ?? { run: "", draft: "", agents: [], modes: {}, suggestedModes: {} });
    this.markChoice();
    if (isAnother && (this.form.root.contains(document.activeElement) || document.activeElement === this.other)) this.leaveBox();
  }

  drawQueue({ rows, caption, earlier, later, current, blind }) {
    const row = ({ run, name, under, source }) => {
      const onclick = onPlainClick(() => (blind ? this.inspect(run) : reviewRun(run)));
      const link = el("a", { href: runAddress(run), title: source, onclick }, el("b", null, name), el("span.ms-dim", null, under));
      return el("tr", { "aria-current": run === current || null }, el("td", null, link));
    };
    const turn = (name, run) => run && el("button.ms-link", { onclick: () => reviewRun(run) }, name);
    const list = el(".rows", null, withArrowKeys(el("table", null, el("tbody", null, rows.map(row)))));
    const scrolled = this.queue.querySelector(".rows")?.scrollTop ?? 0;
    fill(this.queue, list, el("p", null, el("span.ms-dim", null, caption), turn("Previous page", earlier), turn("Next page", later)));
    list.scrollTop = scrolled;
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  drawCard({ name, about, facts, choices, length }) {
    const statement = ({ kind, name, aside, reason }) =>
      el("span.statement", null, el(`span.ms-tag.${kind}`, null, `${PICK_SIGNS[kind] ?? ""} ${name}`), " ", el("span.ms-dim", null, aside, aside && reason && " ·"), " ", reason);
    const choice = ({ step, agent, text, signals, statements }, position) =>
      el(
        "button.choice",
        { "data-choice": step, onclick: () => this.choose(step) },
        el("span.ms-tags", null, keyCap(position + 1), el("b", null, `${agent}, step ${step}`), signals.map(signalTag)),
        el("span.excerpt", null, text),
        statements.map(statement),
      );
    const open = el("button.ms-button", { onclick: () => this.inspect(this.data.form.run, this.step) }, keyCap("I"), "Open in Inspect");
    fill(
      this.about,
      el("header", null, el("h2", null, name), el("span.ms-dim", null, about), open),
      el("dl", null, facts.map(([title, text]) => [el("dt.ms-key", null, title), el("dd", { title: text }, text)])),
    );
    fill(this.choices, choices.length ? choices.map(choice) : el("p.ms-dim", null, "No method has answered on this run. Open it in Inspect, or name a step."));
    Object.assign(this.other, { max: length - 1, placeholder: `0–${length - 1}` });
  }

  choose(step, call = "blame") {
    this.step = step;
    if (document.activeElement !== this.other) this.other.value = "";
    this.form.change({ call, step });
    this.markChoice()?.scrollIntoView({ block: "nearest" });
  }

  markChoice() {
    const buttons = [...this.choices.querySelectorAll(".choice")];
    for (const button of buttons) button.setAttribute("aria-pressed", this.step !== null && Number(button.dataset.choice) === this.step);
    return this.choices.querySelector("[aria-pressed=true]");
  }

  leaveBox() {
    this.root.focus({ preventScroll: true });
  }

  /** Letters and digits also work from the page's tabs, and bring the focus here. Enter saves only from here. */
  onKey(event) {
    const { target } = event;
    const isInside = this.root.contains(target);
    if (event.defaultPrevented || event.altKey || event.repeat || isTyping(target) || isInDialog(target)) return;
    if (!isInside && !target.matches("body, [role=tab]")) return;
    const isModified = event.ctrlKey || event.metaKey;
    if (event.key === "Enter") {
      const isFree = target === this.root || target.matches("[aria-pressed=true]") || (isModified && !target.matches("a"));
      if (isInside && isFree && this.data.card) (event.preventDefault(), this.form.save(event, true));
      return;
    }
    const numbered = this.data.card?.choices[Number(event.key) - 1];
    const onCard = {
      n: () => this.choose(null, "not_agent"),
      u: () => this.choose(null, "unsure"),
      o: () => this.other.focus(),
      w: () => this.form.reason.focus(),
      s: () => reviewRun(this.data.form.next),
      i: () => this.inspect(this.data.form.run, this.step),
    };
    const actions = { z: () => this.form.undo(), ...(this.data.card && onCard) };
    const action = numbered ? () => this.choose(numbered.step) : actions[event.key.toLowerCase()];
    if (!action || isModified) return;
    event.preventDefault();
    this.leaveBox(); // Enter should then save, and not press whatever was clicked last
    action();
  }
}
