function show({ data, parentElement }) {
  const root = rootOf(parentElement, "notice");
  root.setAttribute("role", "alert");
  fill(root, data.map((line) => el("p", null, line)));
}
