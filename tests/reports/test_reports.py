import json
import shutil
from html.parser import HTMLParser
from io import BytesIO
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from attribution.core import (
    Check,
    ExpectedCall,
    Fault,
    Label,
    Quote,
    Run,
    RunUsage,
    Span,
    ToolCall,
    UsageError,
    one_line,
    printable,
)
from attribution.reports import Report, check_target, output_file, write_report
from attribution.reports.markdown import escape
from attribution.workspace import RunLocation, RunQuery, RunToSave, Workspace
from tests.support import SAMPLES, misstep, trajectory, write_json
from tests.workspace.builders import TEAM, add, correct, judge

MARKUP = '</pre>"><img src=x> ![a](x) [b](y) `|` **c** $d$ __init__ ]]> {{ 7 * 7 }} \x1b[2J \ufffe &amp;'
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def written(workspace, format, **selectors):
    file = BytesIO()
    write_report(Report(workspace, RunQuery(), **selectors), format, file)
    return file.getvalue().decode()


@pytest.fixture
def marked_up():
    """Markup in every place that a log, a model or a person can fill."""
    workspace = Workspace()
    for number in range(2):
        steps = [
            (MARKUP, f"Use 4711. {MARKUP}"),
            ("B", f"It is 4711. {MARKUP}", {"recipient": MARKUP, "error": MARKUP}),
        ]
        label = Label(agent=MARKUP, step=number, reason=MARKUP, origin=MARKUP)
        fields = dict.fromkeys(("source", "system", "reference", "symptom"), MARKUP)
        run = add(workspace, f"{MARKUP} {number}", steps, label=label, warnings=[MARKUP], **fields)
        quotes, faults = [Quote(step=0, text=MARKUP)], [Fault(agent=MARKUP, mode=MARKUP)]
        judge(workspace, run, MARKUP, 0, reason=MARKUP, fix=MARKUP, quotes=quotes, faults=faults, notes=[MARKUP])
    correct(workspace, run, 0, reason=MARKUP)
    return workspace


def test_log_text_stays_text_in_html_which_refers_to_nothing_outside_itself(marked_up):
    page = Page(written(marked_up, "html"))
    assert not page.tags & {"img", "script", "iframe"}
    assert printable(MARKUP) in page.text
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= anchors | {"data:,"}


def test_overlapping_quotes_are_each_marked_once_in_html():
    workspace = Workspace()
    quotes = [Quote(step=1, text=text) for text in ("is ready", "sum is", "um")]
    judge(workspace, add(workspace), "m", 1, quotes=quotes)
    assert "The <mark>sum is ready</mark>." in written(workspace, "html").replace("</mark><mark>", "")


def test_log_text_stays_text_in_markdown(marked_up):
    page = Page(MARKDOWN.render(written(marked_up, "markdown")))
    assert page.tags <= {
        "h1",
        "h2",
        "h3",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "ul",
        "li",
        "strong",
        "code",
    }
    assert printable(MARKUP) in page.text


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|~&$#!@:.-a1 \n", "http://", "www.", "&amp;"])).map("".join))
def test_any_text_is_shown_literally_in_a_markdown_table(value):
    page = Page(MARKDOWN.render(f"| {escape(value)} |\n| --- |"))
    assert page.tags <= {"table", "thead", "tr", "th", "code"}
    assert page.text.strip() == one_line(value, 1500)


def test_markdown_mentions_nobody_and_links_nowhere():
    assert escape("Ask @ops about #12 at https://example.com/a") == "Ask `@ops` about `#12` at `https://example.com/a`"


def test_log_text_stays_text_in_xml(marked_up):
    failure = ElementTree.fromstring(written(marked_up, "junit")).find("testsuite/testcase/failure")
    assert (len(failure), "<img src=x> ![a](x)" in failure.text) == (0, True)


def test_junit_fails_a_blamed_run_only_if_its_outcome_or_a_person_says_that_it_failed():
    workspace = Workspace()
    runs = {name: add(workspace, name) for name in ("unknown", "corrected", "abstained", "broken", "untried")}
    runs |= {name: add(workspace, name, outcome="failed") for name in ("blamed", "cleared")}
    add(workspace, "fine", outcome="succeeded")
    for name in ("blamed", "unknown", "corrected", "cleared"):
        judge(workspace, runs[name], "one", 1)
        judge(workspace, runs[name], "two", 1)
    correct(workspace, runs["corrected"], 2, reason="It never ran the tests.")
    correct(workspace, runs["cleared"], call="not_agent")
    judge(workspace, runs["abstained"], "one", None, status="abstained")
    judge(workspace, runs["broken"], "one", None, status="error")
    suite = ElementTree.fromstring(written(workspace, "junit"))[0]
    results = {
        test.get("file")[5:-5]: [(child.tag, child.get("message")) for child in test if child.tag != "properties"]
        for test in suite.iter("testcase")
    }
    assert results == {
        "blamed": [("failure", "Suspect: Coder, step 1: It went wrong here.")],
        "unknown": [("skipped", "The outcome is unknown. Suspect: Coder, step 1: It went wrong here.")],
        "corrected": [("failure", "Tester, step 2: It never ran the tests.")],
        "cleared": [("skipped", "Not an agent's fault")],
        "abstained": [("skipped", "Abstained: It went wrong here.")],
        "broken": [("error", "Failed: It went wrong here.")],
        "untried": [("skipped", "No verdict")],
        "fine": [],
    }
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["8", "2", "1", "4"]


@pytest.mark.parametrize(
    ("selectors", "counted_by", "blame"),
    [
        ({}, "its correction or else its leading verdict", "Tester, step 2"),
        ({"whose": "label"}, "its label", "Coder, step 1"),
        ({"whose": "verdict", "variants": ["one"]}, "the verdict of one", "Coder, step 1"),
    ],
)
def test_a_report_counts_the_chosen_blame(selectors, counted_by, blame):
    workspace = Workspace()
    for name in ("First", "Second"):
        run = add(workspace, name, outcome="failed", label=Label(agent="Coder", step=1))
        judge(workspace, run, "one", 1)
        correct(workspace, run, 2)
    patterns, runs = written(workspace, "markdown", **selectors).split("## Runs")
    assert f"Each run counts once, by {counted_by}." in patterns
    assert f"| {blame.partition(',')[0]} | 2 | 100% |" in patterns
    assert runs.count(f" {blame} |") == 2


def test_the_html_report_shows_edits_commands_expected_calls_and_a_patch():
    workspace = Workspace()
    calls = {"edit": {"path": "a.py", "old_str": "x = 1", "new_str": MARKUP}, "sh": {"cmd": "make"}, "pay": {"sum": 3}}
    made = [ToolCall(name=name, arguments=json.dumps(arguments), id=name) for name, arguments in calls.items()]
    steps = [
        ("Coder", "noise " * 30_000, {"tool_calls": made, "model": "m-1"}),
        ("sh", "Exit code 2", {"kind": "tool", "call_id": "sh", "error": "Exit code 2"}),
    ]
    answer = {"final_answer": "diff --git a/a b/a\n@@ -1 +1 @@\n-old\n+new\n"}
    checks = [Check(name="pay", passed=False, call=ExpectedCall(name="pay", arguments='{"sum": 4}'))]
    run = Run(trajectory=trajectory(*steps).model_copy(update=answer), source="a", format="", system="", checks=checks)
    workspace.add_runs([RunToSave(run, RunLocation("logs", 0, 0, "a"))])
    html = written(workspace, "html")
    parts = ["<del>x = 1</del>", "exit 2", '<mark class="differs">4</mark>', "m-1", "Patch: 1 file, +1 −1", "As logged"]
    assert [part for part in [*parts, "more characters are in the log"] if part not in html] == []
    assert "img" not in Page(html).tags


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_single_run_with_no_verdict_gets_no_patterns_or_scores(format):
    workspace = Workspace()
    add(workspace, "Add up the bills", TEAM[:1])
    report = written(workspace, format)
    assert ("Add up the bills" in report, "Handoff" in report, "Scoreboard" in report) == (True, False, False)


def test_markdown_on_many_runs_fits_an_issue_and_says_what_it_leaves_out():
    workspace = Workspace()
    for number in range(210):
        judge(workspace, add(workspace, f"{number} {'long task ' * 90}"), "m", 1, reason="A long reason. " * 90)
    report = written(workspace, "markdown")
    assert (len(report) < 65_536, "first 200 of 210 runs" in report) == (True, True)


def test_the_command_reports_on_a_folder_and_can_do_so_again_into_it(tmp_path):
    logs = shutil.copytree(SAMPLES, tmp_path / "logs", ignore=shutil.ignore_patterns("bike-hire-*"))
    misstep("correct", logs / "6-leap-year-bug.json", "--step", 2, "--mode", "FM-1.1")
    for name in ("r.md", "r.html", "r.xml", "r.md"):
        assert misstep("report", logs, "-m", "heuristic", "--out", logs / name).returncode == 0
    summary = (logs / "r.md").read_text("utf-8")
    assert "7 runs, 6 blamed. A person has confirmed 0 of 5 verdicts." in summary
    assert "| Disobey task specification | 1 |" in summary
    suite = ElementTree.parse(logs / "r.xml")
    assert [len(suite.findall(f".//{result}")) for result in ("failure", "skipped")] == [1, 6]
    assert {"svg", "blockquote", "mark"} <= Page((logs / "r.html").read_text("utf-8")).tags


def test_the_command_never_writes_over_its_input(tmp_path):
    log = shutil.copy(SAMPLES / "1-trip-budget.json", tmp_path / "run.json")
    result = misstep("report", log, "--format", "html", "--out", log)
    assert (result.returncode, "one of the inputs" in result.stderr) == (2, True)
    assert log.read_bytes() == (SAMPLES / "1-trip-budget.json").read_bytes()


def test_no_log_is_written_over_under_any_name(tmp_path, home):
    workspace = Workspace()
    log = write_json(tmp_path / "logs/run.json", {"steps": [{"agent": "A", "text": "Hello."}]})
    (tmp_path / "logs/cut.json").write_text('{"steps": [')
    (tmp_path / "link.html").symlink_to(log)
    (tmp_path / "old.html").write_text("An old page.")
    export = write_json(tmp_path / "export.jsonl", {"misstep": 1} | json.loads(log.read_text()))
    for harmless in (tmp_path / "old.html", export):
        check_target(harmless, [str(log.parent)], workspace)
    add(workspace, source=f"{export}#3")
    refused = [(tmp_path / "logs/cut.json", [str(log.parent)]), (tmp_path / "link.html", []), (log, []), (export, [])]
    for target, inputs in [*refused, (home / "workspace.db", [])]:
        with pytest.raises(UsageError, match="will not be written over"):
            check_target(target, inputs, workspace)
    with pytest.raises(UsageError, match="its folder does not exist"):
        check_target(tmp_path / "absent/report.html", [], workspace)


def test_a_write_that_fails_half_way_leaves_the_old_file_and_nothing_else(tmp_path):
    def fill_the_disk():
        with output_file(target) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    target = tmp_path / "report.html"
    target.write_text("old")
    with pytest.raises(UsageError, match=r"report\.html: cannot be written \(No space left"):
        fill_the_disk()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "old"}


KEY, PASSWORD = "sk-proj-Zq81LmPw44Rt7Yx02Ab9", "Tr0ub4dor9horse"


@pytest.fixture
def with_secrets():
    """Credentials where a report shows them whole, cuts them, marks a part of them, or repeats them bare."""
    workspace = Workspace()
    for number in range(2):
        text = f"Log in with password={PASSWORD} first. Page of {KEY}. Done."
        page = Span(start=text.index("Page"), end=text.index(" Done"), kind="noise", label="page")
        call = ToolCall(name="fetch", arguments=json.dumps({"key": KEY}))
        steps = [("A", text, {"spans": [page]}), ("B", f"I used {PASSWORD}.", {"tool_calls": [call], "error": KEY})]
        run = add(workspace, f"{'Use it. ' * 6}{number} {KEY}", steps, reference=KEY, warnings=[KEY])
        reason, quotes = f"It made up “{PASSWORD[:11]}…” for the login.", [Quote(step=0, text=KEY[8:20])]
        judge(workspace, run, "heuristic", 1, reason=reason, quotes=quotes, fix=f"Drop {KEY}")
    correct(workspace, run, 1, reason=f"It made up {PASSWORD} for the login.")
    return workspace, run


@pytest.mark.parametrize("format", ["html", "markdown", "junit"])
def test_a_report_masks_credentials_and_keeps_the_runs_ids(with_secrets, format, monkeypatch):
    workspace, run = with_secrets
    report = written(workspace, format)
    assert (KEY[8:14] in report, PASSWORD[:6] in report) == (False, False)
    assert ("secret" in report, run.id in report) == (True, True)
    monkeypatch.setenv("MISSTEP_MASK_SECRETS", "false")
    assert PASSWORD in written(workspace, format)


def test_masking_moves_a_span_with_its_text(with_secrets):
    [step, _] = next(Report(with_secrets[0], RunQuery()).sections()).run.steps
    assert [text for _, text, span in step.pieces() if span] == ["Page of [secret]."]


@pytest.fixture
def graded(tmp_path):
    """Two versions. One transcript occurs in both, and passes in the second."""
    workspace = Workspace()
    call = ExpectedCall(name="log_in", arguments=json.dumps({"password": PASSWORD}))
    failed = [Check(name="login", passed=False, message=f"Sent {KEY} {MARKUP}", call=call)]
    usage = RunUsage(input_tokens=20_000, output_tokens=500, cost=0.25, seconds=40)
    runs = [
        ("old", "Log in", {"outcome": "failed", "score": 0, "checks": failed}),
        ("new", "Log in", {"outcome": "succeeded", "score": 1}),
        ("new", "Log out", {"checks": [Check(name="grader", message="It ran out of memory.")]}),
        ("new", "Sign up", {"outcome": "failed"}),
    ]
    for version, task, result in runs:
        folder = tmp_path / version / "logs"
        origin = {"source": str(folder / f"{task}.json"), "experiment": str(folder), "task_id": task, "trial": 0}
        run = add(workspace, task, usage=usage, **origin, **result)
        if task != "Sign up" and run.outcome != "succeeded":
            judge(workspace, run, "m", 1)
    return workspace


@pytest.mark.parametrize("format", ["html", "markdown", "junit"])
def test_a_report_leads_with_the_pass_rate_and_gives_each_runs_result(graded, format, tmp_path):
    report = written(graded, format)
    text = report if format == "junit" else Page(MARKDOWN.render(report) if format == "markdown" else report).text
    facts = ["Pass rate 33%: 1 passed, 2 failed, 1 unknown.", "82.0k tokens, $1.00, 2 min 40 s", "old/logs"]
    facts += ["failed, score 0", "login: Sent [secret]", "Expected log_in(", "20,000 in, 500 out", "out of memory"]
    assert [fact for fact in facts if fact not in text] == []
    assert text.index("Pass rate") < text.index("Log in")
    assert [hidden for hidden in (KEY[8:14], PASSWORD[:6], str(tmp_path), "<img") if hidden in report] == []


def test_junit_fails_what_the_grader_failed_and_skips_a_run_whose_grader_broke(graded):
    tests = ElementTree.fromstring(written(graded, "junit")).iter("testcase")
    results = [(test.get("name").split(".")[0], test[0].tag, test.get("time")) for test in tests]
    assert sorted(results) == [
        ("logs/Log in", "failure", "40.000"),
        ("logs/Log in", "properties", "40.000"),
        ("logs/Log out", "skipped", "40.000"),
        ("logs/Sign up", "failure", "40.000"),
    ]


@pytest.mark.parametrize(("basis", "is_blamed"), [("rule", True), ("guess", False)])
def test_a_guess_is_not_painted_as_a_blame(basis, is_blamed):
    workspace = Workspace()
    for name in ("First", "Second"):
        judge(workspace, add(workspace, name), "one", 1, basis=basis)
    attributes = Page(written(workspace, "html")).attributes
    looks = {word for name, value in attributes if name in ("class", "data-tone") for word in value.split()}
    red = {"verdict", "blamed", "ring", "fault"}
    assert looks & red == (red if is_blamed else set())
