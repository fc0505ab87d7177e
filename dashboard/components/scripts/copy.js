export default function ({ data, parentElement }) {
  const onclick = async () => {
    await navigator.clipboard.writeText(data.text);
    button.textContent = "Copied";
  };
  const button = el("button.ms-copy-button", { onclick }, data.label);
  fill(rootOf(parentElement, "copy"), button);
}
