export default function ({ data, parentElement }) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(location.href);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy link"), 1500);
  };
  fill(
    rootOf(parentElement, "title"),
    el("h1", { title: data.source }, data.name),
    el("span.ms-dim", null, data.facts),
    el("button.ms-link", { onclick: copy, title: "A link to this run and step" }, "Copy link"),
  );
}
