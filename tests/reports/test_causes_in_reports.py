import re

import pytest

from attribution.reports import Report
from attribution.workspace import RunQuery, Workspace
from tests.reports.test_reports import KEY, MARKDOWN, MARKUP, Page, written
from tests.support import VERSIONS, misstep
from tests.workspace.builders import TEAM, add, add_loop


@pytest.fixture
def workspace():
    workspace = Workspace()
    for version, tools in {"v1": ["search", "search", "fetch"], "v2": ["search"]}.items():
        for number, tool in enumerate(tools):
            add_loop(workspace, f"Task {number}", tool, experiment=version, source=f"{version}/{number}.json")
    add(workspace, "Passes", outcome="succeeded")
    add(workspace, "Unexplained", outcome="failed")
    add_loop(workspace, "Ungraded", "upload", outcome="unknown")
    return workspace


def test_causes_lead_the_markdown_report_and_runs_with_no_outcome_are_counted_apart(workspace):
    text = written(workspace, "markdown")
    assert re.findall(r"^## (.*)", text, re.MULTILINE)[:2] == ["Causes", "Faults in runs with no outcome"]
    causes, ungraded = text.split("\n## ")[1:3]
    assert "5 of 6 runs failed. 2 causes account for 4 of them." in causes
    assert [line for line in causes.splitlines() if line.startswith("|")] == [
        "| Cause | Runs | Tasks | Since v1 | Status |",
        "| --- | --- | --- | --- | --- |",
        "| Coder repeats the same call of search in a loop | 3 | 2 | −1 (2 → 1) | open |",
        "| Coder repeats the same call of fetch in a loop | 1 | 1 | gone (1 → 0) | open |",
        "| No cause found | 1 |  |  |  |",
    ]
    assert ("upload" in causes, "upload" in ungraded) == (False, True)


def test_an_example_in_the_html_report_links_to_its_step(workspace):
    html = written(workspace, "html")
    assert re.search("<h2>(.*?)</h2>", html)[1] == "Causes"
    links = [value for name, value in Page(html.partition("Did the change help?")[0]).attributes if name == "href"]
    steps = [link for link in links if link.startswith("#step-")]
    assert (len(steps), {link.rpartition("-")[2] for link in steps}) == (5, {"1"})
    assert {link[1:] for link in steps} <= {value for name, value in Page(html).attributes if name == "id"}


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_causes_title_and_reasons_are_masked_and_stay_text(format):
    workspace = Workspace()
    for number in range(2):
        add_loop(workspace, f"Task {number}", "search", f"It sent {KEY}. {MARKUP}", steps=[*TEAM, ("Coder", KEY)])
    [cause_id] = filter(None, (run.cause for run in workspace.list_runs(RunQuery(), limit=1)))
    workspace.causes.rename(cause_id, f"Leaks {KEY} <img src=x> ![a](x)")
    text = written(workspace, format)
    page = Page(text if format == "html" else MARKDOWN.render(text))
    assert "Leaks [secret] <img src=x> ![a](x)" in page.text
    assert (KEY[8:14] in text, "img" in page.tags) == (False, False)


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_report_of_two_versions_says_whether_the_change_helped(format):
    text = misstep("report", *VERSIONS, "--format", format).stdout
    shown = Page(text if format == "html" else MARKDOWN.render(text)).text
    assert shown.index("Pass rate 40% → 67%: within noise") < shown.index("Desk calls book_bike with the wrong days")
    assert "cancel-late" in shown.partition("95% interval")[2].partition("Where the blame falls")[0]
    assert "→ 67%" not in misstep("report", VERSIONS[1], "--format", format).stdout, "the older one is not in it"


def test_versions_are_not_compared_among_the_failed_runs_alone(workspace):
    assert Report(workspace, RunQuery()).versions
    assert not Report(workspace, RunQuery(outcome="failed")).versions


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_runs_with_no_outcome_get_their_endings_and_leads(workspace, format):
    text = written(workspace, format).partition("Runs with no outcome")[2].partition("Where the blame falls")[0]
    parts = ["1 finished", "logs/Ungraded.json", "Coder repeats the same call of upload", "What would tell more"]
    assert [part for part in parts if part not in text] == []
