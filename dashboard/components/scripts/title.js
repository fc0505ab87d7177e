const KEYS = [
  ["j →", "Next step"],
  ["k ←", "Previous step"],
  ["b", "The blamed step"],
  ["/", "Find a value; Esc leaves the box"],
  ["n N", "Next hit, previous hit"],
  ["↓ ↑ Home End", "Move in the transcript"],
  ["Space", "Fold or unfold a round in the transcript"],
  ["w", "Write the reason for your call"],
  ["Ctrl+Enter", "Save your call, and open the next run without one"],
  ["] [", "Next run, previous run"],
  ["?", "This list"],
];

export default function ({ data, parentElement }) {
  const root = rootOf(parentElement, "title");
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(location.href);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy link"), 1500);
  };
  const line = ([keys, does]) => [el("dt", null, keys.split(" ").map((key) => el("kbd", null, key))), el("dd", null, does)];
  const showKeys = () => showDialog(root, "Keys", el("b", null, "Keys"), el("dl.ms-keys", null, KEYS.map(line)));
  if (isNew(root, data)) {
    fill(
      root,
      el("h1", { title: data.source }, data.name),
      el("span.ms-dim", null, data.facts),
      el("button.ms-link", { onclick: copy, title: "A link to this run and step" }, "Copy link"),
      el("button.ms-link", { onclick: showKeys, title: "What the keys do (?)" }, "Keys"),
    );
  }
  return watch("title", (feed) => feed === "key" && bus.feeds.key === "?" && showKeys());
}
