// Where Streamlit would leave the keyboard behind: a menu opens at the end of the page, and the sidebar's buttons vanish.

const MENU = "[data-testid=stPopoverBody]";
const LEADS_TO = {
  "[data-testid=stPopoverButton][aria-expanded=false]": `${MENU} :is(input, button):enabled:not([aria-label^=Help])`,
  "[data-testid=stExpandSidebarButton]": ".st-key-setting-model input",
  "[data-testid=stSidebarCollapseButton]": "[data-testid=stExpandSidebarButton]",
};

export default function () {
  if (bus.leadsFocus) return;
  bus.leadsFocus = true;
  document.addEventListener("keydown", onKey, true);
}

function onKey(event) {
  const pressed = Object.keys(LEADS_TO).find((selector) => event.target.closest?.(selector));
  if (pressed && ["Enter", " "].includes(event.key)) focusOnceThere(LEADS_TO[pressed], event.target);
  const menu = event.key === "Tab" && event.target.closest?.(MENU);
  if (!menu) return;
  const stops = [...menu.querySelectorAll(CONTROLS)].filter((stop) => stop.tabIndex >= 0 && !stop.disabled && stop.checkVisibility());
  const [from, to] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.target !== from) return;
  event.preventDefault();
  to.focus();
}

/** It gives up if the user moves on first. */
function focusOnceThere(selector, from, tries = 200) {
  setTimeout(() => {
    if (![from, document.body].includes(document.activeElement) || !tries) return;
    const target = document.querySelector(selector);
    target?.focus({ preventScroll: true });
    if (document.activeElement !== target) focusOnceThere(selector, from, tries - 1);
  }, 50);
}
