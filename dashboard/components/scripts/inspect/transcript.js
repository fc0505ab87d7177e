// Every step as a row, grouped in rounds. The rows arrive a window at a time, when the window is about to come into view.

const HEIGHTS = { head: 24, folded: 28, routing: 21, row: 43 }; // as in transcript.css

class Transcript {
  constructor() {
    const label = "Find or trace a value";
    this.input = el("input", { type: "search", placeholder: label, "aria-label": label, oninput: () => this.search(this.input.value, false) });
    this.input.onkeydown = (event) => {
      if (event.key === "Escape") (event.preventDefault(), this.list.focus());
      if (event.key !== "Enter") return;
      if (this.visited === this.input.value) this.stepHit(event.shiftKey ? -1 : 1);
      else this.search(this.input.value, true);
    };
    const style = "max-height: 100vh; overflow-y: auto"; // the style sheet may come later, and every window would be in view
    this.list = el(".ms-rows", { role: "listbox", tabindex: 0, "aria-label": "Transcript", style });
    this.list.onclick = ({ target }) => {
      const row = target.closest("[data-step]");
      if (row) go({ step: Number(row.dataset.step) });
    };
    this.list.onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      this.rows[this.step]?.parentElement.classList.toggle("folded");
    };
    this.status = el(".ms-found", { role: "status" });
    this.folder = el("button.ms-link", { onclick: () => ((this.stayAt = undefined), this.foldAll(!bus.folded)) });
    const arrow = (sign, title, by) => iconButton(sign, title, () => this.stepHit(by));
    const search = el(".ms-search", null, this.input, arrow("↑", "Previous hit (N)", -1), arrow("↓", "Next hit (n)", 1));
    this.root = el(".ms-transcript", null, search, el(".ms-search-note", null, this.status, this.folder), this.list);
    this.watcher = new IntersectionObserver((entries) => this.onScroll(entries), { root: this.list, rootMargin: "500px" });
    new ResizeObserver(() => this.reveal()).observe(this.list);
  }

  update() {
    if (this.stamp !== page.stamp) this.reset();
    const arrived = Object.entries(fed("rows") ?? {}).filter(([number]) => !this.windows[number].rounds);
    const wasWaiting = !this.rows[this.step];
    for (const [number, data] of arrived) this.fillWindow(this.windows[number], data);
    const [marks, { step, until }] = [fed("marks"), page.cursor];
    if (marks && (marks !== this.marks || arrived.length)) this.mark(marks);
    if (until !== this.until || arrived.length) this.hideAfter(until);
    if (step !== this.step || (wasWaiting && this.rows[step])) this.select(step);
    if (this.jumpFor != null && this.jumpFor === this.marks?.query) this.jumpToFirst();
    if (arrived.length) this.ask();
  }

  reset() {
    const { length, size, windows } = page.run.outline;
    const { scrollTop } = this.list;
    this.stayAt = this.run === page.cursor.opened_as ? this.step : undefined; // a run that grows keeps its scroll position
    if (this.run !== page.cursor.opened_as) Object.assign(this, { run: page.cursor.opened_as, typed: undefined, visited: null, jumpFor: null });
    Object.assign(this, { stamp: page.stamp, size, rows: [], texts: [], marked: [], hits: [], waiting: [], marks: null, step: undefined, until: null, asked: "" });
    this.watcher.disconnect();
    this.windows = windows.map(([heads, routing], number) => {
      const steps = Math.min(size, length - number * size);
      const node = el(".ms-window", { role: "none", "data-window": number });
      this.watcher.observe(node);
      return { node, number, first: number * size, heads, height: heads * HEIGHTS.head + routing * HEIGHTS.routing + (steps - routing) * HEIGHTS.row };
    });
    this.list.replaceChildren(...this.windows.map(({ node }) => node));
    this.foldAll(bus.folded);
    if (this.stayAt !== undefined) this.list.scrollTop = scrollTop;
  }

  onScroll(entries) {
    for (const { target, isIntersecting } of entries) if (target.isConnected) this.windows[target.dataset.window].isNear = isIntersecting;
    this.ask();
  }

  /** Ask the server for the windows that are wanted and missing. */
  ask() {
    const windows = this.windows.filter(({ isNear, isWanted, rounds }) => (isNear || isWanted) && !rounds).map(({ number }) => number);
    if (windows.length && String(windows) !== this.asked) setTimeout(() => page.transcript === this && go({ windows }, 60));
    this.asked = String(windows);
  }

  fillWindow(part, { rounds, rows }) {
    rows.forEach((row, offset) => {
      this.texts[part.first + offset] = row;
      this.rows[part.first + offset] = transcriptRow(part.first + offset, row);
    });
    part.rounds = rounds.map(([first, last, lead]) => {
      const flags = [...new Set(this.texts.slice(first, last + 1).flatMap((row) => row[4]))];
      const head = el(
        ".ms-round-head",
        { onclick: () => node.classList.toggle("folded"), title: "Fold or unfold this round (Space)" },
        el("span.ms-range", null, first === last ? `Step ${first}` : `Steps ${first}–${last}`),
        el("span.ms-gist", null, this.texts[lead][3]),
        el("span.ms-tags", null, flags.map(signalTag)),
      );
      const attributes = { role: "group", "aria-label": `Steps ${first} to ${last}` };
      const node = el(`.ms-round.${bus.folded ? "folded" : ""}`, attributes, head, this.rows.slice(first, last + 1));
      return { node, first, last };
    });
    part.node.style.height = "";
    fill(part.node, part.rounds.map(({ node }) => node));
    this.waiting = this.waiting.filter((complete) => !complete());
  }

  /** A step's agent and text, as elements that are filled in if its window has yet to arrive. */
  describe(step) {
    const [agent, text] = [el("span"), el("span", null, "…")];
    const complete = () => this.texts[step] && (fill(agent, this.texts[step][0]), fill(text, this.texts[step][3]), true);
    if (!complete()) {
      this.waiting.push(complete);
      this.windows[Math.floor(step / this.size)].isWanted = true;
      this.ask();
    }
    return [agent, text];
  }

  /** A window that has not arrived takes the height that it will have, so that nothing jumps. */
  foldAll(folded) {
    bus.folded = folded;
    this.folder.textContent = folded ? "Unfold rounds" : "Fold rounds";
    for (const { node, rounds, heads, height } of this.windows) {
      if (!rounds) node.style.height = `${folded ? heads * HEIGHTS.folded : height}px`;
      for (const round of rounds ?? []) round.node.classList.toggle("folded", Boolean(folded));
    }
    if (this.step !== undefined) this.select(this.step);
  }

  select(step) {
    const [previous, row] = [this.rows[this.step], this.rows[step]];
    this.step = step;
    if (step !== this.stayAt) this.stayAt = undefined;
    previous?.setAttribute("aria-selected", false);
    if (bus.folded) previous?.parentElement.classList.add("folded");
    if (!row) return;
    row.setAttribute("aria-selected", true);
    row.parentElement.classList.remove("folded");
    this.list.setAttribute("aria-activedescendant", row.id);
    if (this.stayAt === undefined) this.reveal();
  }

  reveal() {
    const [box, frame] = [this.rows?.[this.step]?.getBoundingClientRect(), this.list.getBoundingClientRect()];
    if (box?.height && (box.top < frame.top || box.bottom > frame.bottom)) this.list.scrollTop += box.top - frame.top - (frame.height - box.height) / 2;
  }

  hideAfter(until) {
    if (until === null && this.until === null) return;
    this.until = until;
    const isLater = (step) => until !== null && step > until;
    this.rows.forEach((row, step) => (row.hidden = isLater(step)));
    for (const { node, first, rounds } of this.windows) {
      node.hidden = isLater(first);
      for (const round of rounds ?? []) {
        round.node.hidden = isLater(round.first);
        round.node.classList.toggle("unfinished", isLater(round.last));
      }
    }
  }

  search(query, jump) {
    this.input.value = this.typed = query;
    this.jumpFor = jump ? query : null;
    go({ find: query }, jump ? 0 : 300);
  }

  jumpToFirst() {
    Object.assign(this, { visited: this.jumpFor, jumpFor: null });
    if (this.hits.length) go({ step: this.hits[0] });
  }

  stepHit(by) {
    const ahead = by > 0 ? this.hits.find((step) => step > this.step) : this.hits.findLast((step) => step < this.step);
    const step = ahead ?? this.hits.at(by > 0 ? 0 : -1);
    if (step !== undefined) go({ step, find: this.marks.query }, 120);
  }

  mark(marks) {
    this.marks = marks;
    this.hits = marks.hits.map(([step]) => step);
    for (const undo of this.marked.splice(0)) undo();
    const tag = (step, node, onRound = false) => {
      const row = this.rows[step];
      for (const holder of row ? [row, ...(onRound ? [row.parentElement] : [])] : []) {
        const copy = node.cloneNode(true);
        holder.querySelector(".ms-tags").prepend(copy);
        this.marked.push(() => copy.remove());
      }
    };
    marks.hits.forEach(([step, times, excerpt], position) => {
      if (!this.rows[step]) return;
      tag(step, el("span.ms-tag.hit", null, position === 0 ? "first hit" : times > 1 ? `${times} hits` : "hit"), position === 0);
      if (!excerpt) return;
      const preview = this.rows[step].querySelector(".ms-preview");
      fill(preview, excerpt[0], el("mark.hit", null, excerpt[1]), excerpt[2]);
      this.marked.push(() => fill(preview, this.texts[step][3]));
    });
    for (const step of marks.condition?.mentions ?? []) tag(step, el("span.ms-tag.mention", null, "mentions it"));
    if (marks.condition?.dropped != null) tag(marks.condition.dropped, el("span.ms-tag.mention", null, "gone from here"), true);
    for (const pick of onePerKind(marks.picks.toReversed())) {
      tag(pick.step, pickTag(pick), true);
      const row = pick.kind === "verdict" && this.rows[pick.step];
      if (row) (row.classList.add("blamed"), this.marked.push(() => row.classList.remove("blamed")));
    }

    if (this.typed === marks.query) this.typed = undefined;
    if (this.typed === undefined) this.input.value = marks.query;
    const [first] = this.hits;
    const total = `In ${this.hits.length} step${this.hits.length === 1 ? "" : "s"}, `;
    const jump = () => go({ step: first, find: marks.query });
    const found = first === undefined ? "In no step" : [total, el("button.ms-link", { onclick: jump }, `first at ${first}`)];
    fill(this.status, marks.query.trim() ? found : "Press / to find a value");
  }
}

function transcriptRow(index, [agent, recipient, kind, preview, flags, depth]) {
  const attributes = { role: "option", id: `ms-step-${index}`, "data-step": index, "aria-selected": false, style: depth ? `--depth: ${depth}` : null };
  return el(
    `.ms-row.${kind}`,
    attributes,
    el("span.ms-number", null, index),
    el("span.ms-who", null, agent, recipient && dim(` → ${recipient}`)),
    el("span.ms-tags", null, flags.map(signalTag)),
    el("span.ms-preview", null, preview || "(empty)"),
  );
}
