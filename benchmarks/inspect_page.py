"""The Inspect page in Chromium at 2,000 steps against 10: its first full page, and selecting a step.

The steps are the samples' own, joined to about 1.3 kB each. Every first page is of a run that the server has not shown.
"""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from attribution import load_agent_log, load_runs
from benchmarks.timing import Report
from tests.browser.driver import Dashboard, launch, settle, visit
from tests.browser.logs import long_run
from tests.support import SAMPLES, write_json

SHORT, LONG, ROUNDS = 10, 2000, 4
# Timed inside the page, from the click to the frame after the server's answer is drawn.
SELECT = """async (step) => {
    const frame = () => new Promise(requestAnimationFrame);
    const start = performance.now();
    document.querySelector(`[data-step="${step}"]`).click();
    while (document.querySelector(".ms-step h2").textContent !== `Step ${step}`) await frame();
    await frame();
    return (performance.now() - start) / 1000;
}"""


def write_run(folder: Path, steps: int, number: int) -> str:
    chance = random.Random(number)
    texts = [step.text for run in load_runs(SAMPLES) for step in run.steps if not step.purpose]
    log = long_run(steps, size=0)
    log["task"] += f" This is run {number}."
    for row in log["steps"]:
        while len(row["message"]) < 1100:
            row["message"] += chance.choice(texts) + "\n"
    return load_agent_log(write_json(folder / f"{steps}-{number}.json", log)).id


def measure(page: Page, address: str) -> tuple[float, float]:
    page.goto("about:blank")
    start = time.perf_counter()
    visit(page, address)
    first = time.perf_counter() - start
    selections = []
    for step in (3, 8, 5, 9, 2):
        settle(page)
        selections.append(page.evaluate(SELECT, step))
    return first, statistics.median(selections)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        logs = Path(scratch) / "logs"
        warm_up = write_run(logs, SHORT, ROUNDS)
        runs = [(steps, write_run(logs, steps, number)) for number in range(ROUNDS) for steps in (SHORT, LONG)]
        server = Dashboard(logs, env=os.environ | {"MISSTEP_HOME": scratch})
        try:
            page = launch(playwright).new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(300_000)
            measure(page, f"{server.url}/?run={warm_up}&step=0")
            times = [(steps, measure(page, f"{server.url}/?run={run}&step=0")) for steps, run in runs]
        finally:
            server.stop()
    report = Report()
    for position, (what, limit) in enumerate([("first full page", 2), ("selecting a step", 1.5)]):
        long, short = (min(both[position] for steps, both in times if steps == size) for size in (LONG, SHORT))
        report.ratio(f"{what} at {LONG:,} steps against {SHORT}", long, short, limit)
    report.finish()


if __name__ == "__main__":
    main()
