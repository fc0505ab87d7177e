// The run's name and outcome, the task with its conditions, the result, and the user's words on what went wrong.

class Header {
  constructor() {
    const label = "What went wrong, in your words";
    const onkeydown = ({ key }) => key === "Escape" && leaveBox();
    const title = "Methods that ask a model are told this";
    this.symptom = el("textarea", { placeholder: label, "aria-label": label, title, rows: 2, onkeydown, onblur: () => this.saveSymptom() });
    this.symptom.oninput = () => (this.typedFor = page.cursor.run);
    this.title = el(".ms-title");
    this.facts = el(".ms-case");
    this.problems = el(".ms-notice", { role: "alert" });
    this.more = el("button.ms-link", { onclick: () => this.open(!this.isOpen) });
    this.switcher = el(".ms-switcher");
    const top = el(".ms-header-top", null, this.title, this.switcher);
    this.root = el(".ms-header", null, top, el(".ms-header-body", null, this.facts, this.symptom), this.problems);
    new ResizeObserver(() => this.offerMore()).observe(this.facts);
  }

  update() {
    const { title, header, problems } = page.run;
    if (this.run !== page.cursor.opened_as) {
      this.saveSymptom();
      this.open(false);
      this.symptom.drawn = null;
    }
    this.run = page.cursor.opened_as;
    if (isNew(this.title, title)) fill(this.title, titleParts(title));
    const facts = { ...header, ...fed("conditions") };
    if (isNew(this.facts, facts)) this.drawFacts(facts);
    if (isNew(this.symptom, header.symptom) && !this.typedFor) this.symptom.value = header.symptom;
    if (isNew(this.problems, problems)) fill(this.problems, problems.map((line) => el("p", null, line)));
    this.problems.hidden = !problems.length;
  }

  saveSymptom() {
    if (this.typedFor) post({ type: "symptom", run: this.typedFor, text: this.symptom.value });
    this.typedFor = null;
  }

  drawFacts(data) {
    const task = el(".ms-task", null, data.task ? (data.parts?.map((part) => taskPart(part, data)) ?? data.task) : dim("The log gives no task."));
    fill(
      this.facts,
      el(".ms-fact", null, factName("Task"), task, this.more),
      data.tracked && el(".ms-fact", null, factName(""), el(".ms-tracked", { role: "status" }, data.tracked)),
      el(".ms-facts", null, failedChecks(data), gave(data), expected(data), ended(data)),
    );
    this.offerMore();
  }

  open(isOpen) {
    this.isOpen = this.facts.classList.toggle("open", isOpen);
    this.more.textContent = isOpen ? "less" : "more";
  }

  offerMore() {
    const isCut = (node) => node.scrollHeight > node.clientHeight + 2 || node.scrollWidth > node.clientWidth + 1;
    const needed = this.isOpen || this.facts.querySelector(".ms-other-check") || [...this.facts.querySelectorAll(".ms-task, .ms-value")].some(isCut);
    this.more.style.visibility = needed ? "visible" : "hidden";
  }
}

function titleParts({ name, source, outcome, facts, place, previous, next, links }) {
  const neighbour = (sign, title, run) => iconButton(sign, title, () => openRun(run), { "aria-disabled": !run });
  return [
    el("span.ms-place", null, neighbour("‹", "Previous run", previous), dim(place), neighbour("›", "Next run", next)),
    outcome && el(`span.ms-outcome.${outcome.name}`, { title: outcome.summary }, outcome.word),
    el("h1", { title: source }, name),
    el("span.ms-dim.ms-sizes", { title: facts }, facts),
    links.map(headerLink),
    el("button.ms-link", { onclick: (click) => copyText(click, location.href), title: "A link to this run and step" }, "Copy link"),
    el("button.ms-link.keys", { onclick: showKeys, title: "What the keys do (?)" }, "Keys"),
  ];
}

function headerLink([name, title, href, isPressed]) {
  const onclick = (click) => isPressed && !(href && wantsNewTab(click)) && (click.preventDefault(), press(name));
  return href ? el("a.ms-link", { href, title, onclick, target: "_blank", rel: "noreferrer" }, name) : el("button.ms-link", { title, onclick }, name);
}

const factName = (text) => el("span.ms-key", null, text);
const dim = (text) => el("span.ms-dim", null, text);

/** Spans, not buttons, so that a phrase wraps with the sentence around it. */
function inline(classes, title, action, text, pressed = null) {
  const onkeydown = (event) => ["Enter", " "].includes(event.key) && !event.ctrlKey && !event.metaKey && (event.preventDefault(), action());
  const attributes = { role: "button", tabindex: 0, title, onclick: action, onkeydown, "aria-pressed": pressed };
  return el(`span.${classes}`, attributes, text);
}

function taskPart({ text, number, dropped, firm }, data) {
  if (number === undefined) return text;
  const chosen = number === data.condition;
  const track = () => go(chosen ? { condition: null } : { condition: number, ...(dropped !== null && { step: dropped }) });
  return inline(`ms-condition.${firm ? "firm" : ""}`, "See where this condition is mentioned", track, text, chosen);
}

const traceable = (term) => inline("ms-term", "Trace to its first appearance", () => page.transcript.search(term, true), term);

/** A text with the values in it that can be traced made clickable. */
function withTerms({ text, terms }) {
  const parts = [];
  let rest = text;
  for (const term of terms.toSorted((a, b) => text.indexOf(a) - text.indexOf(b))) {
    const at = rest.indexOf(term);
    if (at < 0) continue;
    parts.push(rest.slice(0, at), traceable(term));
    rest = rest.slice(at + term.length);
  }
  return el(".ms-value", { title: text }, parts, rest);
}

/** A button that opens a patch or some calls in a dialog. */
function detailsButton(title, details) {
  const onclick = () => showDialog(page.root, title, el("b", null, title), el(".ms-dialog-details", null, StepDetails.draw(details, {})));
  return el("button.ms-link", { onclick }, title);
}

function gave({ answer, patch, replaying }) {
  const value = patch ? detailsButton(patch.summary, patch) : answer ? withTerms(answer) : dim(replaying ? "hidden in the replay" : "no answer");
  return el(`.ms-fact.gave.${answer && !patch ? "" : "short"}`, null, factName(answer && !answer.stated ? "Said" : "Gave"), value);
}

const expected = (data) => data.expected && el(".ms-fact.expected", null, factName("Expected"), withTerms(data.expected));

/** The first, and the others once the header is opened. */
function failedChecks({ checks: [first, ...others], missingCalls }) {
  const rest = others.map((line) => el(".ms-other-check", null, line));
  const missing = missingCalls && detailsButton("Calls never made", missingCalls);
  return first && el(".ms-fact.check", null, factName(`Failed check${others.length ? "s" : ""}`), el(".ms-value", { title: first }, first, rest), missing);
}

function ended({ ending }) {
  const link = ending && inline(`ms-term.${ending.bad ? "bad" : "quiet"}`, "Go there", () => go({ step: ending.step }), ending.text);
  return ending && el(".ms-fact.ended", null, factName("Ended"), el(".ms-value", null, link));
}
