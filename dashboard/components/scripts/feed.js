// Hands one value to the Inspect component, and takes it back when the page is left.

function show({ data }) {
  const text = new TextDecoder().decode(data);
  const feed = { ...JSON.parse(text), text };
  const isSame = bus.feeds[feed.name]?.text === text;
  if (isSame) feed.value = bus.feeds[feed.name].value;
  bus.feeds[feed.name] = feed;
  if (!isSame) bus.onFeed?.();
  return () => bus.feeds[feed.name] === feed && delete bus.feeds[feed.name];
}
