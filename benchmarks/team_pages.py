"""Clicks on Compare, Review and Patterns in Chromium, each against selecting a step on Inspect.

The workspace holds all of Who&When with three methods' verdicts: heuristic, ranker, and all-at-once on the tests' model
server. With `--scale`, each click at 10,000 generated runs is set against the same click at 1,000 instead.
"""

import os
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from attribution.core import Label
from attribution.workspace import Workspace
from benchmarks.timing import Report
from tests.browser.driver import Dashboard, launch, settle, visit
from tests.judges.server import ModelServer
from tests.support import ROOT, SAMPLES, misstep
from tests.workspace.made import TEAM, add, judge

ROUNDS = 5
YARDSTICK = "Inspect: select a step"
# Timed inside the page, from the click until the server has finished, `until` is there and a frame is drawn.
CLICK = """async (target, until) => {
    const app = document.querySelector("[data-testid=stApp]");
    const frame = () => new Promise(requestAnimationFrame);
    let ran = false;
    const watcher = new MutationObserver(() => (ran = true));
    watcher.observe(app, { attributeFilter: ["data-test-script-state"] });
    const start = performance.now();
    target.click();
    while (!ran || app.dataset.testScriptState !== "notRunning" || !document.querySelector(until)) await frame();
    await frame();
    watcher.disconnect();
    return (performance.now() - start) / 1000;
}"""


def clicks(page: Page, address: str) -> dict[str, float]:
    """The best time of each click. Every round saves a correction, so nothing is left cached from the one before."""
    times: dict[str, list[float]] = defaultdict(list)

    def click(name: str, selector: str, until: str = "body") -> None:
        settle(page)
        times[name].append(page.locator(selector).first.evaluate(CLICK, until))

    def link(name: str) -> str:
        return f"[data-testid=stTopNavLink]:has-text('{name}')"

    def tab(name: str) -> str:
        return f"[role=tab]:has-text('{name}')"

    visit(page, address)
    for number in range(ROUNDS):
        click(YARDSTICK, f"[data-step='{3 + number}']")
        click("open Review", link("Review"), ".ms-desk .choice")
        click("Review: choose a run", ".st-key-queue tr:nth-child(3) button")
        page.locator(".ms-desk .choice").first.click()
        click("Review: save and next", ".ms-desk .primary")
        click("Review: the history", tab("History"), ".st-key-history table")
        click("open Compare after a change", link("Compare"), ".st-key-grid table")
        click("Compare: the next page of runs", "[aria-label='Next page']")
        for name, until in (("Charts", ".point"), ("Agreement", ".st-key-agreement table"), ("Splits", "body")):
            click(f"Compare: {name}", tab(name), until)
        click("Compare: the runs behind a score", ".st-key-scoreboard td:nth-child(3) button", "[role=dialog] table")
        page.keyboard.press("Escape")
        click("open Patterns after a change", link("Patterns"), ".st-key-patterns table")
        click("Patterns: the runs behind a line", ".st-key-patterns button", "[role=dialog] table")
        page.keyboard.press("Escape")
        click("open Inspect", link("Inspect"), ".ms-band")
    return {name: min(taken) for name, taken in times.items()}


def measure(home: Path) -> dict[str, float]:
    server = Dashboard(SAMPLES / "1-trip-budget.json", env=os.environ | {"MISSTEP_HOME": str(home)})
    try:
        with sync_playwright() as playwright:
            page = launch(playwright).new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(300_000)
            return clicks(page, server.url)
    finally:
        server.stop()


def fill_with_who_and_when(home: Path) -> Path:
    model = ModelServer()
    model.fault_at = 1
    methods = ["-m", "heuristic", "-m", "ranker", "-m", "all-at-once", *model.flags(), "--context", 200_000]
    result = misstep("attribute", ROOT.parent / "shared/data/who-and-when", *methods, env={"MISSTEP_HOME": str(home)})
    model.close()
    if result.returncode:
        sys.exit(result.stderr)
    return home


def fill_with_generated(home: Path, runs: int) -> Path:
    workspace, dice = Workspace(home), random.Random(0)
    words = ["date", "price", "file", "limit", "source", "unit", "query", "total", "address", "test", "page", "name"]
    for number in range(runs):
        step = dice.randrange(12)
        run = add(workspace, f"Task {number}", TEAM * 3, label=Label(agent=TEAM[step % 4][0], step=step))
        for variant in ("one", "two", "three"):
            reason = "The {} was taken for the {}, so the {} is wrong.".format(*dice.sample(words, 3))
            judge(
                workspace,
                run,
                variant,
                dice.choice([step, dice.randrange(12)]),
                confidence=dice.random(),
                reason=reason,
            )
    return home


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        if "--scale" in sys.argv:
            few, many = (measure(fill_with_generated(Path(scratch, str(runs)), runs)) for runs in (1000, 10_000))
            for name in few:
                report.ratio(f"{name}, at 10,000 runs against 1,000", many[name], few[name], 2)
        else:
            times = measure(fill_with_who_and_when(Path(scratch)))
            for name in (name for name in times if "Inspect" not in name):
                yardstick = "open Inspect" if name.startswith("open") else YARDSTICK
                report.ratio(f"{name}, against {yardstick}", times[name], times[yardstick], 3)
    report.finish()


if __name__ == "__main__":
    main()
