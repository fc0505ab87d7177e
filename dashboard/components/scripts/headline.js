function show({ data, parentElement }) {
  fill(rootOf(parentElement, "headline"), el("strong", null, data.text), " ", el("span.ms-dim", null, data.aside));
}
