// Go to an address of this app as the Back button would, with one entry in the history and no reload.

function show({ data }) {
  const address = new URL(data, location.href);
  if (address.href === location.href) return;
  history.pushState({}, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
