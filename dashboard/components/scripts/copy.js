function show({ data, parentElement }) {
  fill(rootOf(parentElement, "copy"), el("button.ms-button.primary", { onclick: (click) => copyText(click, data.text) }, data.label));
}
