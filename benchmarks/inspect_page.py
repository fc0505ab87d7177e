"""The Inspect page in Chromium: its first full page and selecting a step, in long runs against short ones.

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

ROUNDS = 3
LIMITS = [("first full page", 10, 2000, 2), ("selecting a step", 10, 2000, 1.5), ("selecting a step", 500, 5000, 1.5)]
SIZES = sorted({size for _, short, long, _ in LIMITS for size in (short, long)})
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


def measure(page: Page, address: str, steps: int) -> dict[str, float]:
    page.goto("about:blank")
    start = time.perf_counter()
    visit(page, address)
    first = time.perf_counter() - start
    selections = []
    for step in (3, 8, steps // 2, steps // 2 + 2, 2):  # two of them are far jumps, which redraw the timeline
        settle(page)
        selections.append(page.evaluate(SELECT, step))
    return {"first full page": first, "selecting a step": statistics.median(selections)}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        logs = Path(scratch) / "logs"
        warm_up = write_run(logs, SIZES[0], ROUNDS)
        runs = [(steps, write_run(logs, steps, number)) for number in range(ROUNDS) for steps in SIZES]
        server = Dashboard(logs, env=os.environ | {"MISSTEP_HOME": scratch})
        try:
            page = launch(playwright).new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(300_000)
            measure(page, f"{server.url}/?run={warm_up}&step=0", SIZES[0])
            times = [(steps, measure(page, f"{server.url}/?run={run}&step=0", steps)) for steps, run in runs]
        finally:
            server.stop()
    report = Report()
    for what, short, long, limit in LIMITS:
        best = {size: min(taken[what] for steps, taken in times if steps == size) for size in (short, long)}
        report.ratio(f"{what} at {long:,} steps against {short}", best[long], best[short], limit)
    report.finish()


if __name__ == "__main__":
    main()
