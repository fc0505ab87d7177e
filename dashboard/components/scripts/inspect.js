// The Inspect page. It has one state, `page`: the server's feeds, and the cursor with the moves that are on their way.
// include: story step_details correction_form
// include: inspect/header inspect/graph inspect/timeline inspect/overview inspect/transcript inspect/step inspect/verdicts

const KEYS = [
  ["j →", "Next step"],
  ["k ←", "Previous step"],
  ["b", "The blamed step"],
  ["/", "Find a value; Esc leaves the box"],
  ["n N", "Next hit, previous hit"],
  ["↓ ↑ Home End", "Move in the transcript"],
  ["Space", "Fold or unfold a round in the transcript"],
  ["w", "Write the reason for your call; Enter then leads to “Save, next”"],
  ["Ctrl+Enter", "Outside a text box: save your call, and open the next run without one"],
  ["z", "Undo the call that you just saved"],
  ["] [", "Next run, previous run"],
  ["?", "This list"],
];

let page = null;

function show({ parentElement }) {
  const root = rootOf(parentElement, "inspect");
  if (page?.root !== root || page.listeners.signal.aborted) build(root);
  const [mine, turn] = [page, (page.turn = {})];
  bus.onFeed = () => render();
  render(true); // this function also runs when the theme changes
  return () => {
    if (mine.turn !== turn) return;
    mine.listeners.abort();
    mine.header.saveSymptom();
    if (page === mine) bus.onFeed = null;
  };
}

function build(root) {
  page?.listeners.abort();
  page = { root, moves: {}, lastMove: 0, listeners: new AbortController() };
  const { signal } = page.listeners;
  Object.assign(page, { header: new Header(), overview: new Overview(), transcript: new Transcript(), step: new StepPane(), verdicts: new VerdictPane() });
  page.form = new CorrectionForm("inspect", () => page.cursor.step, leaveBox);
  const panes = el(".ms-panes", null, page.transcript.root, page.step.root, page.verdicts.root);
  fill(root, page.header.root, page.overview.root, panes, page.form.root);
  root.classList.add("waiting");
  document.addEventListener("keydown", onKey, { signal });
  fillWindow(root, signal);
}

/** A feed's value, unless it is left over from another run. */
const fed = (name) => (bus.feeds[name]?.stamp === page.stamp ? bus.feeds[name].value : undefined);

function render(restyled = false) {
  const { run, selection } = bus.feeds;
  if (!run || run.stamp !== selection?.stamp || page.listeners.signal.aborted) return;
  const isFirst = !page.cursor;
  const { cursor, lastMove } = selection.value;
  // While a move is on its way, the server's cursor is out of date.
  if (lastMove >= page.lastMove || cursor.opened_as !== page.cursor?.opened_as) page.moves = {};
  Object.assign(page, { stamp: run.stamp, run: run.value, cursor: { ...cursor, ...page.moves } });
  if (page.cursor.until !== null) page.cursor.until = Math.max(page.cursor.until, page.cursor.step);
  if (page.addressed !== selection) amendAddress({ run: cursor.run, step: cursor.step, find: cursor.find, blind: bus.blind ? "1" : null });
  page.addressed = selection;

  page.root.classList.remove("waiting");
  page.header.update();
  page.overview.update(restyled);
  for (const part of [page.transcript, page.step, page.verdicts]) part.update();
  page.form.show(page.run.form);
  if (isFirst) takeFocus(page.root);
}

/** Move the cursor. The page answers at once, and tells the server after `delay` milliseconds without another move. */
function go(changes, delay = 0) {
  if ("step" in changes) changes = { quote: null, ...changes, step: Math.min(Math.max(changes.step, 0), page.run.outline.length - 1) };
  const moves = Object.assign(page.moves, changes);
  const [mine, run] = [page, page.cursor.opened_as];
  page.lastMove = Infinity;
  clearTimeout(page.timer);
  page.timer = setTimeout(() => {
    post({ type: "move", run, changes: { ...moves } });
    mine.lastMove = bus.lastId;
  }, delay);
  render();
}

const openRun = (run) => run && post({ type: "open", inspect: run });
const press = (name) => post({ type: "press", name });
const leaveBox = () => page.root.focus({ preventScroll: true });

const stepButton = (step, text = step, title = null, tone = "") =>
  el(`button.ms-chip.${tone}`, { title: title ?? `Go to step ${step}`, onclick: () => go({ step }) }, text);
const iconButton = (sign, title, onclick, more) => el("button.ms-icon", { title, "aria-label": title, onclick, ...more }, sign);

/** Keys act on the page only while the focus is in it or nowhere, and never in a box. Those that save need it in the page. */
function onKey(event) {
  const { target, key } = event;
  const isInside = page.root.contains(target);
  if (!page.cursor || event.defaultPrevented || event.altKey || isTyping(target) || isInDialog(target)) return;
  if (!isInside && target !== document.body) return;
  const { step } = page.cursor;
  const steps = { j: step + 1, ArrowRight: step + 1, k: step - 1, ArrowLeft: step - 1, b: page.run.verdicts.blamed };
  if (target.closest("[role=listbox]")) Object.assign(steps, { ArrowDown: step + 1, ArrowUp: step - 1, Home: 0, End: Infinity });
  const actions = {
    "/": () => page.transcript.input.select(),
    n: () => page.transcript.stepHit(1),
    N: () => page.transcript.stepHit(-1),
    w: () => page.form.reason.focus(),
    z: () => isInside && page.form.undo(),
    "[": () => openRun(page.run.title.previous),
    "]": () => openRun(page.run.title.next),
    "?": showKeys,
  };
  if (event.ctrlKey || event.metaKey) {
    if (key !== "Enter" || !isInside || target.matches("a")) return;
    page.form.save(event, true);
  } else if (steps[key] != null) go({ step: steps[key] }, 160);
  else if (actions[key]) actions[key]();
  else return;
  event.preventDefault();
}

function showKeys() {
  const line = ([keys, does]) => [el("dt", null, keys.split(" ").map((key) => el("kbd", null, key))), el("dd", null, does)];
  showDialog(page.root, "Keys", el("b", null, "Keys"), el("dl.ms-keys", null, KEYS.map(line)));
}
