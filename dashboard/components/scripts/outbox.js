// Sends the posted actions to the server, again and again until each is answered. Saves also outlast a reload.

const FIRST_WAIT = 1000;
const LONGEST_WAIT = 5000;

function show({ data: answers, parentElement, setTriggerValue }) {
  const root = rootOf(parentElement, "outbox");
  const remember = () => store("outbox", bus.outbox.map(({ action }) => action).filter(({ type }) => ["save", "symptom"].includes(type)));
  const send = (wait = FIRST_WAIT) => {
    clearInterval(bus.resend);
    remember();
    if (!bus.outbox.length) return;
    // Streamlit sends the address along, which an earlier move may be about to change. It is news only after Back.
    const ignoreAddress = Boolean(document.querySelector(".ms-inspect")) && !bus.wentBack;
    bus.wentBack = false;
    setTriggerValue("actions", { actions: bus.outbox.map(({ action }) => action), ignoreAddress });
    // A message restarts the page's script, so none is repeated while that is running.
    const resend = () => document.querySelector("[data-test-script-state=running]") || bus.flush(Math.min(2 * wait, LONGEST_WAIT));
    bus.resend = setInterval(resend, wait);
  };

  const isFirst = !bus.flush;
  bus.flush = send;
  if (isFirst) {
    addEventListener("popstate", () => (bus.wentBack = true));
    bus.outbox.unshift(...(stored("outbox") ?? []).map((action) => ({ action })));
    return send();
  }
  const answered = bus.outbox.filter(({ action }) => action.id in answers);
  if (!answered.length) return;
  bus.outbox = bus.outbox.filter((entry) => !answered.includes(entry));
  remember();
  const isShownByForm = ({ action, resolve }) => resolve && action.type !== "symptom" && document.querySelector(".ms-form");
  const errors = answered.filter((entry) => !isShownByForm(entry)).flatMap(({ action }) => answers[action.id].error ?? []);
  fill(root, errors.length > 0 && el(".ms-notice", { role: "alert" }, errors.map((error) => el("p", null, error))));
  for (const { action, resolve } of answered) resolve?.(answers[action.id]);
}
