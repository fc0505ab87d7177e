// Moves the focus where Streamlit does not: into a menu that opens, and on from a sidebar button that disappears.
// Escape also closes a dialog that has lost the focus, as one does when its download button is pressed.

const MENU = "[data-testid=stPopoverBody]";
const FOCUS_AFTER = {
  "[data-testid=stPopoverButton][aria-expanded=false]": `${MENU} :is(input, button):enabled:not([aria-label^=Help])`,
  "[data-testid=stExpandSidebarButton]": ".st-key-setting-model input",
  "[data-testid=stSidebarCollapseButton]": "[data-testid=stExpandSidebarButton]",
};

function show() {
  if (bus.managesFocus) return;
  bus.managesFocus = true;
  document.addEventListener("keydown", onKey, true);
}

function onKey(event) {
  if (event.key === "Escape" && event.target === document.body) document.querySelector("[data-testid=stDialog] button[aria-label=Close]")?.click();
  const pressed = Object.keys(FOCUS_AFTER).find((selector) => event.target.closest?.(selector));
  if (pressed && ["Enter", " "].includes(event.key)) focusWhenPresent(FOCUS_AFTER[pressed], event.target);
  const menu = event.key === "Tab" && event.target.closest?.(MENU);
  if (!menu) return;
  const stops = [...menu.querySelectorAll(CONTROLS)].filter((stop) => stop.tabIndex >= 0 && !stop.disabled && stop.checkVisibility());
  const [from, to] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.target !== from) return;
  event.preventDefault();
  to.focus();
}

/** Gives up if the user moves the focus first. */
function focusWhenPresent(selector, from, tries = 200) {
  setTimeout(() => {
    if (![from, document.body].includes(document.activeElement) || !tries) return;
    const target = document.querySelector(selector);
    target?.focus({ preventScroll: true });
    if (document.activeElement !== target) focusWhenPresent(selector, from, tries - 1);
  }, 50);
}
