// The one selected step: keys, clicks on the timeline, and messages to and from the server.

const sent = (bus.sent ??= { number: 0, at: 0, changes: {}, timer: null });

export default function ({ data, parentElement, setTriggerValue }) {
  // While a move of ours is on its way, the server's idea of the cursor is out of date.
  const sameRun = bus.feeds.cursor?.run === data.cursor.run;
  if (!sameRun || data.heard >= sent.number || Date.now() - sent.at > 10_000) sent.changes = {};
  sent.number = Math.max(sent.number, data.heard);

  const announce = () => {
    const cursor = { ...data.cursor, ...sent.changes };
    bus.publish("cursor", { ...cursor, until: data.until === null ? null : Math.max(data.until, cursor.step) });
  };

  bus.go = (changes, delay) => {
    if ("step" in changes) {
      changes = { quote: null, ...changes, step: Math.min(Math.max(changes.step, 0), data.length - 1) };
    }
    Object.assign(sent.changes, changes);
    sent.number += 1;
    sent.at = Date.now();
    announce();
    clearTimeout(sent.timer);
    const message = { number: sent.number, run: data.cursor.run, changes: { ...sent.changes } };
    sent.timer = setTimeout(() => setTriggerValue("message", message), delay);
  };

  document.onkeydown = (event) => onKey(event, data);
  const background = getComputedStyle(parentElement).getPropertyValue("--st-background-color");
  document.documentElement.style.setProperty("--ms-page", background);
  announce();

  // The chart is drawn some time after this runs, and again on every resize.
  const follow = () => (fitPanes(), markTimeline());
  clearInterval(bus.follower);
  bus.follower = setInterval(follow, 120);
  const stop = watch("cursor", follow);
  return () => {
    stop();
    clearInterval(bus.follower);
    document.onkeydown = bus.go = null;
  };
}

function onKey(event, data) {
  const target = event.composedPath()[0];
  const typing = target.isContentEditable || target.matches?.("textarea, select, input:not([type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.startsWith("Arrow") && target.closest?.("[role=radiogroup], [role=menu], [role=dialog]")) return;
  const { step } = bus.feeds.cursor;
  const steps = { j: step + 1, ArrowRight: step + 1, k: step - 1, ArrowLeft: step - 1, b: data.blamed };
  if (target.closest?.("[role=listbox]")) {
    Object.assign(steps, { ArrowDown: step + 1, ArrowUp: step - 1, Home: 0, End: data.length - 1 });
  }
  // Reporting every one of several quick presses would make Streamlit drop some.
  if (steps[event.key] != null) go({ step: steps[event.key] }, 160);
  else if ("/nN".includes(event.key)) bus.publish("key", event.key);
  else return;
  event.preventDefault();
}

/** Let the three panes reach the bottom of the window, so that the page itself need not scroll. */
function fitPanes() {
  const panes = document.querySelector(".st-key-panes");
  if (!panes) return;
  const top = panes.getBoundingClientRect().top + (panes.closest("section")?.scrollTop ?? 0);
  const height = `${Math.max(420, Math.floor(innerHeight - top - 14))}px`;
  const style = document.documentElement.style;
  if (style.getPropertyValue("--ms-pane") !== height) style.setProperty("--ms-pane", height);
}

/** The selection is a band laid over the chart: moving it inside the figure would redraw every point. */
function markTimeline() {
  const chart = document.querySelector(".st-key-timeline .js-plotly-plot");
  const area = chart?.querySelector(".nsewdrag")?.getBoundingClientRect();
  if (!area || !chart.on) return;
  chart.removeAllListeners("plotly_click"); // a redraw may or may not have dropped ours
  chart.on("plotly_click", ({ points }) => go({ step: points[0].customdata }));
  const band = chart.querySelector(".ms-band") ?? chart.appendChild(el(".ms-band"));
  const [first, last] = chart.layout.xaxis.range;
  const { step } = bus.feeds.cursor;
  const frame = chart.getBoundingClientRect();
  const unit = area.width / (last - first);
  const width = Math.min(unit, 34);
  band.hidden = step < first || step > last;
  Object.assign(band.style, {
    left: `${area.left - frame.left + (step - first) * unit - width / 2}px`,
    top: `${area.top - frame.top}px`,
    width: `${width}px`,
    height: `${area.height}px`,
  });
}
