// The buttons that open and close the sidebar vanish when pressed, which would drop the focus.

const NEXT_FOCUS = { stExpandSidebarButton: ".st-key-setting-model input", stSidebarCollapseButton: "[data-testid=stExpandSidebarButton]" };

export default function () {
  const listener = ({ target, detail: clicks }) => {
    const pressed = Object.keys(NEXT_FOCUS).find((name) => target.closest(`[data-testid=${name}]`));
    if (pressed && !clicks) setTimeout(() => document.querySelector(NEXT_FOCUS[pressed])?.focus({ preventScroll: true }), 100);
  };
  document.addEventListener("click", listener, true);
  return () => document.removeEventListener("click", listener, true);
}
