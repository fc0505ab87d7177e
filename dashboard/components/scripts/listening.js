function show({ data, parentElement }) {
  const root = rootOf(parentElement, "listening");
  const problem = data.problem ? [el("span.problem", { title: data.problem }, data.problem)] : [];
  fill(root, [el("span.address", null, `Listening at ${data.address}`), el("span.received", null, data.received), ...problem]);
}
