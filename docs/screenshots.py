"""Redraw the pictures in docs/images from the samples: `python -m docs.screenshots`. It needs Chromium."""

import io
import os
import tempfile

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from attribution import load_agent_log
from tests.browser.driver import Dashboard, launch, settle, show_picture, visit
from tests.support import ROOT, SAMPLES

IMAGES = ROOT / "docs/images"
WIDTH, HEIGHT = 1360, 860


def save(page: Page, name: str, top: str | None = None, bottom: str | None = None) -> None:
    """Keep the page from the top of one element to the bottom of another, in 256 colours."""
    page.mouse.move(WIDTH / 2, 5)
    page.evaluate("document.activeElement.blur()")
    settle(page)
    page.wait_for_timeout(1500)  # scrolling and the graph's framing have no end to wait for
    first = page.locator(top).bounding_box()["y"] - 6 if top else 0
    box = page.locator(bottom).bounding_box() if bottom else None
    last = box["y"] + box["height"] + 6 if box else HEIGHT
    picture = Image.open(io.BytesIO(page.screenshot(clip={"x": 0, "y": first, "width": WIDTH, "height": last - first})))
    picture = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=4, dither=Image.Dither.NONE)
    picture.save(IMAGES / f"{name}.png", optimize=True)
    print(IMAGES / f"{name}.png")


def take_pictures(page: Page, url: str) -> None:
    trip = load_agent_log(SAMPLES / "1-trip-budget.json").id
    page.goto(url)
    expect(page.locator(".ms-causes .details")).to_be_visible()
    save(page, "causes", bottom=".st-key-breakdown")

    visit(page, f"{url}/?run={trip}")
    save(page, "inspect")

    visit(page, f"{url}/?run={trip}&step=15&find=$168")
    show_picture(page, "All steps")
    save(page, "trace", top=".ms-overview", bottom=".ms-panes")

    page.goto(f"{url}/compare?tab=Methods")
    page.get_by_role("button", name="Run methods").click()
    page.locator(".st-key-method-ranker label").first.click()
    settle(page)
    page.get_by_role("button", name="Run on").click()
    expect(page.locator(".st-key-grid th", has_text="ranker")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Dismiss").click()
    save(page, "compare", bottom=".st-key-grid")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    expect.set_options(timeout=120_000)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        plain = {name: value for name, value in os.environ.items() if not name.startswith("MISSTEP_")}
        server = Dashboard(env=plain | {"MISSTEP_HOME": home})
        try:
            page = launch(playwright).new_page(viewport={"width": WIDTH, "height": HEIGHT}, color_scheme="light")
            page.set_default_timeout(120_000)
            take_pictures(page, server.url)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
