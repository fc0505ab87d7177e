export default function ({ data, parentElement }) {
  fill(rootOf(parentElement, "line"), el(data.good ? "p.ms-good" : "p.ms-dim", null, data.text));
}
