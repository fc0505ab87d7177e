from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import Dashboard, find_chromium, launch
from tests.support import missing

PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        missing("Browser tests need Chromium or Chrome. Install one, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    """A tab that fails its test if it asks for anything beyond loopback, or if a script throws."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(PATIENCE)
    page, asked, errors = context.new_page(), [], []
    context.on("request", lambda request: asked.append(urlsplit(request.url)))
    page.on("websocket", lambda socket: asked.append(urlsplit(socket.url)))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    context.close()
    assert [url.geturl() for url in asked if url.hostname not in (None, "127.0.0.1")] == []
    assert errors == []


@pytest.fixture
def dashboard():
    """Call it with the arguments of `misstep ui`."""
    started = []

    def start(*arguments, **options):
        started.append(Dashboard(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        if server.process.poll() is None:
            server.stop()
