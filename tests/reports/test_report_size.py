"""A report stays small however many or long its runs are, and says what it leaves out."""

import re

from attribution.core import Quote
from attribution.reports import html, markdown
from attribution.workspace import Workspace
from tests.reports.test_reports import PASSWORD, Page, written
from tests.workspace.builders import add, add_loop, judge


def long_steps(steps, length):
    return [
        (("Planner", "Coder")[number % 2], f"Turn {number} says {'é & ' * (length // 4)}") for number in range(steps)
    ]


def shown_steps(report, run):
    return [int(step) for step in re.findall(rf'id="step-{run.key}-(\d+)"', report)]


def dead_links(report):
    attributes = Page(report).attributes
    anchors = {f"#{value}" for name, value in attributes if name == "id"}
    return {value for name, value in attributes if name == "href"} - anchors - {"data:,"}


def test_one_ordinary_run_keeps_its_whole_transcript():
    workspace = Workspace()
    run = add(workspace, steps=long_steps(200, 2_000))
    judge(workspace, run, "m", 100)
    report = written(workspace, "html")
    assert (shown_steps(report, run), "left out" in report) == (list(range(200)), False)


def test_a_run_that_is_too_long_shows_the_steps_around_its_blame_and_how_to_get_the_rest():
    workspace = Workspace()
    steps = long_steps(300, 8_000)
    steps[151] = ("Coder", f"{'So far so good. ' * 9_000}The total is wrong. {'And so on. ' * 9_000}")
    run = add(workspace, "A long task. " * 50_000, steps)
    judge(workspace, run, "m", 151, quotes=[Quote(step=151, text="The total is wrong.")])
    report = written(workspace, "html")
    assert (len(report.encode()) < html.MOST_BYTES, dead_links(report)) == (True, set())
    assert {150, 151, 152, 299} < set(shown_steps(report, run)) < set(range(300))
    parts = ["<mark>The total is wrong.</mark>", "are left out", f"misstep show {run.key} --steps 0-"]
    assert [part for part in parts if part not in report] == []


def test_the_examples_of_causes_get_the_room_first_and_every_run_keeps_its_anchor(monkeypatch):
    monkeypatch.setattr(html, "MOST_BYTES", 300_000)
    workspace = Workspace()
    runs = [add_loop(workspace, f"Task {number}", "search", steps=long_steps(20, 2_000)) for number in range(15)]
    rare = add_loop(workspace, "The last", "fetch", steps=long_steps(20, 2_000))
    report = written(workspace, "html")
    assert (len(report.encode()) < 300_000, dead_links(report)) == (True, set())
    assert all(report.count(f'id="run-{run.key}"') == 1 for run in [*runs, rare])
    without = sum(not shown_steps(report, run) for run in runs)
    assert (1 in shown_steps(report, rare), f"and only a line for {without}." in report) == (True, True)


def test_runs_past_the_table_are_listed_by_id_under_their_verdict(monkeypatch):
    for name, value in {"_MOST_LISTED": 6, "_MOST_ROWS": 2, "_MOST_ARTICLES": 1}.items():
        monkeypatch.setattr(html, name, value)
    workspace = Workspace()
    for number in range(3):
        add(workspace, f"Passes {number}", outcome="succeeded")
    failed = [add(workspace, f"Fails {number}", outcome="failed") for number in range(4)]
    for run in failed:
        judge(workspace, run, "m", 1, basis="guess")
    text = Page(written(workspace, "html")).text
    parts = ["Failed. No cause found. Start at Coder, step 1 (2 runs)", "Passed (2 runs)", "list the last 1,"]
    assert [part for part in [*parts, *(run.key for run in failed)] if part not in text] == []


def test_a_run_that_has_only_a_line_still_hides_a_secret_that_only_its_steps_name(monkeypatch):
    monkeypatch.setattr(html, "_MOST_ARTICLES", 0)
    workspace = Workspace()
    for number in range(2):
        add(workspace, f"Log in as user {number}, please, with {PASSWORD}", [("A", f"password={PASSWORD}")])
    report = written(workspace, "html")
    assert (report.count("with [secret]"), PASSWORD[:6] in report) == (2, False)


def test_markdown_ends_after_a_whole_block_when_the_limit_is_reached():
    workspace, wide = Workspace(), "長い理由 & " * 300
    for number in range(25):
        run = add(workspace, f"{number} {wide}", source=f"{number}.json")
        judge(workspace, run, "m", 1, reason=wide, fix=wide)
    report = written(workspace, "markdown")
    assert len(report.encode()) <= markdown.MOST_BYTES
    assert report.count("<details>") == report.count("</details>") > 1
    assert report.endswith("The HTML report has it._\n")
