// Put before every component's script: the page-wide channel between them, and a safe way to build elements.

const bus = (window.misstep ??= { feeds: {}, outbox: [], lastId: 0 });

/** A component that is given its data without the list that `mount` in __init__.py puts around it. */
const withData = (show) => (component) => show({ ...component, data: Array.isArray(component.data) ? component.data[0] : component.data });

/** Send an action to dashboard/actions.py. Resolves to its answer, however long that takes. */
function post(action) {
  bus.lastId = Math.max(Date.now(), bus.lastId + 1);
  return new Promise((resolve) => {
    bus.outbox.push({ action: { ...action, id: bus.lastId }, resolve });
    bus.flush?.();
  });
}

/** Read or write a value that lasts as long as the tab, reloads included. */
const stored = (name) => JSON.parse(sessionStorage.getItem(`misstep-${name}`));
const store = (name, value) => sessionStorage[value == null ? "removeItem" : "setItem"](`misstep-${name}`, JSON.stringify(value));

/** Set or remove parts of the address in place. The server can only add to the history, which would break Back. */
function amendAddress(parts) {
  const address = new URL(location.href);
  for (const [name, value] of Object.entries(parts)) {
    if (value === null || value === "") address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  if (address.href !== location.href) history.replaceState(history.state, "", address);
}

// Control characters and direction overrides would be invisible, or reorder what is around them.
const HIDDEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const spell = (code) => (code < 256 ? "\\x" + code.toString(16).padStart(2, "0") : "\\u" + code.toString(16));
const visible = (text) => String(text).replace(HIDDEN, (character) => spell(character.charCodeAt(0)));

/** Build an element: `el("p.note", {title}, "text", child)`. Strings only ever become text nodes. */
function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ").trim();
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...nodes(children));
  return node;
}

function nodes(children) {
  const present = children.flat(2).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : visible(child)));
}

/** The component's own element, made on first use. */
function rootOf(parent, name) {
  return parent.querySelector(`.ms-${name}`) ?? parent.appendChild(el(`.ms.ms-${name}`));
}

const CONTROLS = "button, a[href], input, select, summary, [tabindex]";

/** Replace what is in a node. The focus stays on the control with the same class and text, or else on the nearest. */
function fill(node, ...children) {
  const controls = () => [...node.querySelectorAll(CONTROLS)];
  const focused = document.activeElement;
  const position = node.contains(focused) ? controls().indexOf(focused) : -1;
  node.replaceChildren(...nodes(children));
  if (position < 0 || focused.matches("input")) return; // a field that took the focus back would swallow the page's keys
  const now = controls();
  const alike = (control) => control?.className === focused.className && control.textContent === focused.textContent;
  (alike(now[position]) ? now[position] : (now.find(alike) ?? now[position] ?? now.at(-1)))?.focus({ preventScroll: true });
}

/** Whether the data differs from what was last drawn. Drawing the same again would lose scrolling and open folds. */
function isNew(root, data) {
  const before = root.drawn;
  root.drawn = JSON.stringify(data);
  return root.drawn !== before;
}

const isTyping = (target) => target.matches?.("textarea, select, input:not([type=checkbox])");
const isInDialog = (target) => Boolean(target.closest?.("dialog, [role=dialog]"));
const wantsNewTab = (click) => click.ctrlKey || click.metaKey || click.shiftKey;
const runAddress = (run, step) => `./?run=${run}${step == null ? "" : `&step=${step}`}${bus.blind ? "&blind=1" : ""}`;

/** A link's handler, which leaves a click that asks for a new tab to the browser. */
const onPlainClick = (action) => (click) => {
  if (wantsNewTab(click)) return;
  click.preventDefault();
  action();
};

/** The clicked button says that the text was copied. If the browser refuses, a dialog shows the text. */
async function copyText({ currentTarget: button }, text) {
  try {
    await navigator.clipboard.writeText(text);
    button.dataset.label ??= button.textContent;
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = button.dataset.label), 3000);
  } catch {
    showDialog(button.closest(".ms"), "Text to copy", el("b", null, "The browser refused to copy. Select the text here."), el("textarea.ms-to-copy", { readonly: "" }, text));
  }
}

/** Make a table one stop for Tab, within which the arrow keys, Home and End move. */
function withArrowKeys(table) {
  const controls = [...table.querySelectorAll(CONTROLS)];
  const stopAt = (stop) => controls.forEach((control) => (control.tabIndex = control === stop ? 0 : -1));
  stopAt(controls.find((control) => control.closest("[aria-current]")) ?? controls[0]);
  table.addEventListener("focusin", ({ target }) => controls.includes(target) && stopAt(target));
  table.onkeydown = (event) => {
    if (event.altKey || event.metaKey || isTyping(event.target)) return;
    const at = controls.indexOf(event.target);
    const [row, column] = [(control) => control.closest("tr"), (control) => control.closest("td, th").cellIndex];
    const gap = (control) => Math.abs(column(control) - column(event.target));
    const inNextRow = (ahead) => {
      const next = ahead.find((control) => row(control) !== row(event.target));
      return next && ahead.filter((control) => row(control) === row(next)).sort((a, b) => gap(a) - gap(b))[0];
    };
    const moves = {
      ArrowRight: () => controls[at + 1],
      ArrowLeft: () => controls[at - 1],
      ArrowDown: () => inNextRow(controls.slice(at)),
      ArrowUp: () => inNextRow(controls.slice(0, at).reverse()),
      Home: () => controls[0],
      End: () => controls.at(-1),
    };
    if (!moves[event.key]) return;
    event.preventDefault();
    moves[event.key]()?.focus();
  };
  return table;
}

/** Give a page's component the focus when the page opens, so that its keys work at once. */
function takeFocus(root) {
  root.tabIndex = -1;
  if (document.activeElement.matches("body, [data-testid=stTopNavLink]")) root.focus({ preventScroll: true });
}

/** Keep `--room` at the height that is left for the root, down to the bottom of the window. */
function fillWindow(root, signal) {
  const main = root.closest("[data-testid=stMain]");
  const fit = () => root.style.setProperty("--room", `${Math.floor(innerHeight - root.getBoundingClientRect().top - main.scrollTop - 10)}px`);
  const observer = new ResizeObserver(() => requestAnimationFrame(fit));
  for (const node of [main, main.firstElementChild]) observer.observe(node);
  signal.addEventListener("abort", () => observer.disconnect());
  fit();
}

/** Show a modal dialog. Escape, a click outside it or any button in it closes it. */
function showDialog(root, label, heading, ...children) {
  const top = el(".ms-dialog-top", null, heading, el("button.ms-chip", null, "Close"));
  const onclick = ({ target }) => (target === dialog || target.closest("button")) && dialog.close();
  const dialog = el("dialog.ms-dialog", { "aria-label": label, onclick, onclose: () => dialog.remove() }, top, children);
  root.appendChild(dialog).showModal();
}

const PICK_SIGNS = { verdict: "▲", guess: "△", label: "◆", correction: "★" };
const pickTag = ({ kind, name, word }) =>
  el(`span.ms-tag.${kind}`, { title: name }, PICK_SIGNS[kind], el("span", null, ` ${word ?? (kind === "verdict" ? "blamed" : name)}`));
const onePerKind = (picks) => [...new Map(picks.map((pick) => [`${pick.step} ${pick.kind}`, pick])).values()];
const signalTag = (name) => el("span.ms-tag.signal", null, name);
