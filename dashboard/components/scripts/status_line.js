function show({ data, parentElement }) {
  fill(rootOf(parentElement, "status-line"), el(data.good ? "p.ms-good" : "p.ms-dim", null, data.text));
}
