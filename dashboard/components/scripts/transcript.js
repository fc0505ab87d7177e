// Every step as a row, grouped in rounds. The rows are built once a run; selection and marks only touch them.

// The browser lays out only the stretches of rounds that are in view, and checks each of them on every frame.
const STRETCH_STEPS = 40;
const HEIGHTS = { head: 24, folded: 28, routing: 21, row: 43 }; // as in transcript.css, for stretches out of view

export default function ({ data, parentElement }) {
  const root = rootOf(parentElement, "transcript");
  const text = new TextDecoder().decode(data);
  if (isNew(root, text)) root.view = build(root, JSON.parse(text));
  const view = root.view;
  return watch("transcript", (feed) => {
    const { cursor, marks } = bus.feeds;
    if (!cursor || !view.run.startsWith(cursor.run)) return;
    if (marks?.run === view.run && marks !== view.marks) applyMarks(view, marks);
    if (feed === "trace") search(view, bus.feeds.trace, true);
    if (feed === "key" && bus.feeds.key === "/") view.input.select();
    else if (feed === "key" && "nN".includes(bus.feeds.key)) stepHit(view, bus.feeds.key === "n" ? 1 : -1);
    if (cursor.until !== view.until) hideAfter(view, cursor.until);
    if (cursor.step !== view.step) select(view, cursor.step);
  });
}

function build(root, data) {
  const view = { run: data.run, data, rows: [], rounds: [], marked: [], hits: [], until: null };
  view.list = el(".ms-rows", { role: "listbox", tabindex: 0, "aria-label": "Transcript" });
  let nextStretch = 0;
  for (const [first, last, lead] of data.rounds) {
    const steps = data.rows.slice(first, last + 1);
    const rows = steps.map((step, offset) => buildRow(first + offset, step));
    const flags = [...new Set(steps.flatMap((step) => step[4]))];
    const head = el(
      ".ms-round-head",
      { onclick: () => fold(round), title: "Fold or unfold this round (Space)" },
      el("span.ms-range", null, first === last ? `Step ${first}` : `Steps ${first}–${last}`),
      el("span.ms-gist", null, data.rows[lead][3]),
      el("span.ms-tags", null, flags.map(signalTag)),
    );
    const round = el(".ms-round", { role: "group", "aria-label": `Steps ${first} to ${last}` }, head, rows);
    if (first >= nextStretch) {
      view.list.append(el(".ms-stretch", { role: "none" }));
      nextStretch = first + STRETCH_STEPS;
    }
    view.list.lastChild.append(round);
    for (const row of rows) view.rows.push(row);
    view.rounds.push(round);
  }
  view.list.onclick = ({ target }) => {
    const row = target.closest("[data-step]");
    if (row) go({ step: Number(row.dataset.step) });
  };
  view.list.onkeydown = (event) => {
    if (event.key !== " ") return;
    event.preventDefault();
    fold(view.rows[view.step].parentElement);
  };
  view.input = el("input", { type: "search", placeholder: "Find or trace a value", "aria-label": "Find or trace a value" });
  view.input.oninput = () => search(view, view.input.value, false);
  view.input.onkeydown = (event) => {
    if (event.key === "Escape") view.list.focus();
    if (event.key !== "Enter") return;
    if (view.visited === view.input.value) stepHit(view, event.shiftKey ? -1 : 1);
    else search(view, view.input.value, true);
  };
  view.status = el(".ms-found", { role: "status" });
  const arrow = (sign, title, by) => el("button.ms-icon", { title, "aria-label": title, onclick: () => stepHit(view, by) }, sign);
  const folder = el("button.ms-link", { onclick: () => foldAll(view, folder, !bus.folded) });
  fill(
    root,
    el(".ms-search", null, view.input, arrow("↑", "Previous hit (N)", -1), arrow("↓", "Next hit (n)", 1)),
    el(".ms-search-note", null, view.status, folder),
    view.list,
  );
  foldAll(view, folder, bus.folded);
  return view;
}

function buildRow(index, [agent, recipient, kind, preview, flags, depth]) {
  const attributes = { role: "option", id: `ms-step-${index}`, "data-step": index, "aria-selected": false, style: depth ? `--depth: ${depth}` : null };
  return el(
    `.ms-row.${kind}`,
    attributes,
    el("span.ms-number", null, index),
    el("span.ms-who", null, agent, recipient && el("span.ms-dim", null, ` → ${recipient}`)),
    el("span.ms-tags", null, flags.map(signalTag)),
    el("span.ms-preview", null, preview || "(empty)"),
  );
}

/** Tell the browser how tall a stretch would be, so that nothing jumps when it comes into view. */
function reserveHeight(stretch) {
  let height = 0;
  for (const round of stretch.children) {
    if (round.hidden) continue;
    const [, ...rows] = round.children;
    const open = (sum, row) => sum + (row.hidden ? 0 : HEIGHTS[row.classList.contains("routing") ? "routing" : "row"]);
    height += round.classList.contains("folded") ? HEIGHTS.folded : rows.reduce(open, HEIGHTS.head);
  }
  stretch.style.containIntrinsicHeight = `${height}px`;
}

/** Fold a round or unfold it; if not told which, do the other. */
function fold(round, folded) {
  round.classList.toggle("folded", folded);
  reserveHeight(round.parentElement);
}

function foldAll(view, button, folded) {
  bus.folded = folded;
  button.textContent = folded ? "Unfold rounds" : "Fold rounds";
  for (const round of view.rounds) round.classList.toggle("folded", !!folded);
  for (const stretch of view.list.children) reserveHeight(stretch);
  if (view.step !== undefined) select(view, view.step, true);
}

function select(view, step, recentre = false) {
  const [previous, row] = [view.rows[view.step], view.rows[step]];
  const first = view.step === undefined;
  view.step = step;
  previous?.setAttribute("aria-selected", false);
  if (bus.folded && previous) fold(previous.parentElement, true);
  row.setAttribute("aria-selected", true);
  fold(row.parentElement, false);
  view.list.setAttribute("aria-activedescendant", row.id);
  const reveal = () => {
    const [box, frame] = [row.getBoundingClientRect(), view.list.getBoundingClientRect()];
    if (recentre || box.top < frame.top || box.bottom > frame.bottom) view.list.scrollTop += box.top - frame.top - frame.height / 3;
  };
  reveal();
  // The pane's height settles a moment after the page is first drawn.
  for (const wait of first ? [50, 400] : [30]) setTimeout(() => view.step === step && reveal(), wait);
}

function hideAfter(view, until) {
  view.until = until;
  view.rows.forEach((row, index) => (row.hidden = until !== null && index > until));
  view.rounds.forEach((round, number) => {
    const [first, last] = view.data.rounds[number];
    round.hidden = until !== null && first > until;
    round.classList.toggle("unfinished", until !== null && last > until);
  });
  for (const stretch of view.list.children) reserveHeight(stretch);
}

function search(view, query, jump) {
  view.input.value = view.typed = query;
  view.jumpFor = jump ? query : null;
  go({ find: query }, jump ? 0 : 300);
  if (jump && view.marks?.query === query) jumpToFirst(view);
}

function jumpToFirst(view) {
  view.visited = view.jumpFor;
  view.jumpFor = null;
  if (view.hits.length) go({ step: view.hits[0] });
}

function stepHit(view, by) {
  const ahead = by > 0 ? view.hits.find((step) => step > view.step) : view.hits.findLast((step) => step < view.step);
  const step = ahead ?? view.hits.at(by > 0 ? 0 : -1);
  if (step !== undefined) go({ step, find: view.marks.query }, 120);
}

function applyMarks(view, marks) {
  view.marks = marks;
  view.hits = marks.hits.map(([step]) => step);
  for (const undo of view.marked.splice(0)) undo();
  const tag = (step, node, onRound = false) => {
    const row = view.rows[step];
    for (const [holder, copy] of onRound ? [[row, node], [row.parentElement, node.cloneNode(true)]] : [[row, node]]) {
      holder.querySelector(".ms-tags").prepend(copy);
      view.marked.push(() => copy.remove());
    }
  };
  const flag = (node, name) => {
    node.classList.add(name);
    view.marked.push(() => node.classList.remove(name));
  };

  marks.hits.forEach(([step, times, excerpt], position) => {
    const text = position === 0 ? "first hit" : times > 1 ? `${times} hits` : "hit";
    tag(step, el("span.ms-tag.hit", null, text), position === 0);
    if (!excerpt) return;
    const preview = view.rows[step].querySelector(".ms-preview");
    fill(preview, excerpt[0], el("mark.hit", null, excerpt[1]), excerpt[2]);
    view.marked.push(() => fill(preview, view.data.rows[step][3]));
  });
  for (const step of marks.condition?.mentions ?? []) tag(step, el("span.ms-tag.mention", null, "mentions it"));
  if (marks.condition?.dropped != null) tag(marks.condition.dropped, el("span.ms-tag.mention", null, "gone from here"), true);
  for (const pick of onePerKind(marks.picks).reverse()) {
    tag(pick.step, pickTag(pick), true);
    if (pick.kind === "verdict") flag(view.rows[pick.step], "blamed");
  }

  if (view.typed === marks.query) view.typed = undefined;
  if (view.typed === undefined) view.input.value = marks.query;
  const [first] = view.hits;
  const total = `In ${view.hits.length} step${view.hits.length === 1 ? "" : "s"}, `;
  const jump = () => go({ step: first, find: marks.query });
  const found = first === undefined ? "In no step" : [total, el("button.ms-link", { onclick: jump }, `first at ${first}`)];
  fill(view.status, marks.query.trim() ? found : "Press / to find a value");
  if (view.jumpFor === marks.query) jumpToFirst(view);
}
