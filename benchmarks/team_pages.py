"""Clicks on the pages about many runs, in Chromium.

By default each click on Compare, Review and Causes is set against selecting a step on Inspect. The workspace holds
all of Who&When with three methods' verdicts: heuristic, ranker, and all-at-once on the tests' model server.

With `--scale`, each click on any page at 10,000 generated runs is set against the same click at 1,000. Every run has a
label and three verdicts. Each page is opened just after a write, when the server has kept nothing that it counted.
"""

import os
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from attribution.core import Label, Run, Signature, Verdict
from attribution.workspace import Workspace
from attribution.workspace.writes import RunLocation, RunToSave
from benchmarks.timing import Report
from tests.browser.driver import Dashboard, launch, settle, visit
from tests.judges.server import ModelServer
from tests.support import ROOT, SAMPLES, misstep, trajectory

ROUNDS = 3
YARDSTICK = "Inspect: select a step"
# Timed inside the page, from the click until the server has finished, `until` is there and a frame is drawn.
TIME = """async (target, [until, key]) => {
    const app = document.querySelector("[data-testid=stApp]");
    const frame = () => new Promise(requestAnimationFrame);
    let ran = false;
    const watcher = new MutationObserver(() => (ran = true));
    watcher.observe(app, { attributeFilter: ["data-test-script-state"] });
    const start = performance.now();
    if (key) target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    else target.click();
    while (!ran || app.dataset.testScriptState !== "notRunning" || !document.querySelector(until)) {
        if (performance.now() - start > 30_000) throw new Error(`The page never showed ${until}`);
        await frame();
    }
    await frame();
    watcher.disconnect();
    return (performance.now() - start) / 1000;
}"""
AGENTS = ["Planner", "Searcher", "Coder", "Tester", "Writer", "Critic", "Clerk", "Analyst"]
WORDS = "date price file limit source unit query total address test page name count route tax size".split()  # noqa: SIM905


def one_round(page: Page, number: int) -> Iterator[tuple[str, float]]:
    """It saves a correction before the pages that count, so that nothing is left cached from the round before."""

    def click(name: str, selector: str, until: str = "body", key: str | None = None) -> tuple[str, float]:
        settle(page)
        return name, page.locator(selector).first.evaluate(TIME, [until, key])

    def link(name: str) -> str:
        return f"[data-testid=stTopNavLink]:has-text('{name}')"

    def tab(name: str) -> str:
        return f"[role=tab]:has-text('{name}')"

    def search(name: str, words: str) -> tuple[str, float]:
        page.locator(".st-key-words input").fill(words)
        return click(name, ".st-key-words input", key="Enter")

    yield click("Inspect: next run", "[aria-label='Next run']")
    yield click(YARDSTICK, "[data-step][aria-selected=false]")
    yield click("Inspect: save a call", ".ms-form .save")
    yield click("open Review", link("Review"), ".ms-review-card .choice")
    yield click("Review: choose a run", ".ms-queue tr:nth-child(3) a")
    page.locator(".ms-review-card .choice").first.click()
    yield click("Review: save and next", ".ms-form .primary")
    yield click("Review: History", tab("History"), ".st-key-history table")
    yield click("Review: Disputed labels", tab("Disputed labels"))
    yield click("open Compare", link("Compare"), "[role=tab]")
    if page.locator(tab("Versions")).first.get_attribute("aria-selected") == "true":
        yield click("open Compare's Methods", tab("Methods"), ".st-key-grid table")
    yield click("Compare: next page", "[aria-label='Next page']")
    tabs = {"Charts": ".point", "Agreement": ".st-key-agreement table", "Splits": ".st-key-by-reference table"}
    for name, until in (tabs | {"All measures": ".st-key-details table", "Side by side": "body"}).items():
        yield click(f"Compare: {name}", tab(name), until)
    yield click("Compare: Runs by methods", tab("Runs by methods"), ".st-key-grid table")
    yield click("Compare: the runs behind a score", ".st-key-scoreboard td:nth-child(3) button", "[role=dialog] table")
    page.keyboard.press("Escape")
    yield click("open Causes", link("Causes"), ".ms-causes .details")
    yield click("Causes: open a cause", ".ms-causes .title[aria-expanded=false]")
    yield click("Causes: the runs behind a count", ".ms-causes .runs .count", "[role=dialog] table")
    page.keyboard.press("Escape")
    yield click("Causes: set a status", ".ms-causes .statuses [aria-pressed=false]")
    yield click("Causes: open the breakdown", ".st-key-breakdown summary", ".st-key-patterns table")
    yield click("Causes: the runs behind a line", ".st-key-patterns button", "[role=dialog] table")
    page.keyboard.press("Escape")
    yield click("Causes: close the breakdown", ".st-key-breakdown summary")
    yield click("open Inspect", link("Inspect"), "[data-step][aria-selected=true]")
    yield click("open Runs", link("Runs"), ".ms-run-list tbody tr")
    yield click("Runs: next page", "[aria-label='Next page']")
    yield click("Runs: sort", ".ms-run-list th button:has-text('Confidence')")
    yield search("Runs: search", WORDS[number])
    yield search("Runs: clear the search", "")
    yield click("Runs: open a run", ".ms-run-list tbody tr:nth-child(2) a", "[data-step][aria-selected=true]")


def measure(*homes: Path) -> list[dict[str, float]]:
    """The best time of each click in each workspace. They take turns, so that a busy spell slows them alike."""
    times: list[dict[str, list[float]]] = [defaultdict(list) for _ in homes]
    with ExitStack() as stack:
        browser, pages = launch(stack.enter_context(sync_playwright())), []
        for home in homes:
            server = Dashboard(SAMPLES / "1-trip-budget.json", env=os.environ | {"MISSTEP_HOME": str(home)})
            stack.callback(server.stop)
            pages.append(browser.new_page(viewport={"width": 1440, "height": 900}))
            pages[-1].set_default_timeout(30_000)
            visit(pages[-1], server.url)
        for number in range(ROUNDS):
            for timed in zip(*(one_round(page, number) for page in pages), strict=True):
                for taken, (name, seconds) in zip(times, timed, strict=True):
                    taken[name].append(seconds)
    return [{name: min(seconds) for name, seconds in taken.items()} for taken in times]


def fill_with_who_and_when(home: Path) -> Path:
    model = ModelServer()
    model.fault_at = 1
    methods = ["-m", "heuristic", "-m", "ranker", "-m", "all-at-once", *model.flags(), "--context-tokens", 200_000]
    result = misstep("attribute", ROOT.parent / "shared/data/who-and-when", *methods, env={"MISSTEP_HOME": str(home)})
    model.close()
    if result.returncode:
        sys.exit(result.stderr)
    return home


def fill_with_generated(home: Path, runs: int) -> Path:
    workspace = Workspace(home)
    for first in range(0, runs, 250):
        workspace.add_runs([generated(number) for number in range(first, first + 250)])
    workspace.update_search_index()  # as `misstep ui` does before it opens
    return home


def generated(number: int) -> RunToSave:
    """One task in ten has a second run, and the runs of two versions fall into 128 causes."""
    dice = random.Random(number)
    team = dice.sample(AGENTS, 3)
    steps = [(team[index % 3], f"I have the {dice.choice(WORDS)}.") for index in range(dice.randint(6, 14))]
    fault = dice.randrange(len(steps))
    run = Run(
        trajectory=trajectory(*steps, task=f"Task {number - (number % 10 == 1)}"),
        source=f"logs/week-{number % 5}/{number}.json",
        format="plain",
        system="team",
        outcome="failed",
        experiment=f"v{number % 2}",
        label=Label(agent=steps[fault][0], step=fault),
    )
    verdicts = {}
    for name in ("one", "two", "three"):
        step = dice.choice([fault, dice.randrange(len(steps))])
        reason = "The {} was taken for the {}, so the {} and the {} are wrong.".format(*dice.sample(WORDS, 4))
        said = {"agent": steps[step][0], "step": step, "reason": reason, "confidence": dice.random()}
        signature = Signature(kind="failed_call", tool=dice.choice(WORDS))
        verdicts[name] = Verdict(method=name, ran=name, variant=name, basis="rule", signature=signature, **said)
    return RunToSave(run, RunLocation("logs", 0, number), verdicts=verdicts)


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        if "--scale" in sys.argv:
            few, many = measure(*(fill_with_generated(Path(scratch, str(runs)), runs) for runs in (1000, 10_000)))
            for name in few:
                report.ratio(f"{name}, at 10,000 runs against 1,000", many[name], few[name], 2)
        else:
            [times] = measure(fill_with_who_and_when(Path(scratch)))
            for name in (name for name in times if "Inspect" not in name and "Runs" not in name):
                yardstick = "open Inspect" if name.startswith("open") else YARDSTICK
                report.ratio(f"{name}, against {yardstick}", times[name], times[yardstick], 3)
    report.finish()


if __name__ == "__main__":
    main()
