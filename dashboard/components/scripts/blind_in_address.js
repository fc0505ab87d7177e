// Keeps blind mode in the address, and in a short-lived cookie by which a new tab starts blind while this one is open.

const COOKIE_SECONDS = 90;

function show({ data: blind }) {
  const setCookie = (seconds) => (document.cookie = `misstep-blind=${location.host}; max-age=${seconds}; path=/; samesite=strict`);
  if (blind || bus.blind) setCookie(blind ? COOKIE_SECONDS : 0);
  clearInterval(bus.cookieTimer);
  if (blind) bus.cookieTimer = setInterval(setCookie, 20_000, COOKIE_SECONDS);
  bus.blind = blind;
  amendAddress({ blind: blind ? "1" : null });
  // Back can lead to an address from before, whose step is the blamed one.
  window.onpopstate = () => bus.blind && !new URLSearchParams(location.search).has("blind") && amendAddress({ blind: "1", step: null });
}
