"""Outcomes that come in a file of their own."""

import csv
import io
import json
import operator
import subprocess
import sys
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from attribution import MisstepError, load_runs
from attribution.core import LogError
from attribution.readers import in_memory
from tests.readers.logs import opened, parquet, run_json, write_files, zipped
from tests.support import misstep, records

NAMES = ["refund", "upgrade", "cancel"]
ROWS = [
    {"run": "refund.json", "passed": False, "message": "Refunded 20, not 35", "expected": "35"},
    {"run": "upgrade.json", "passed": True, "message": None, "expected": None},
]


def excel(*sheets):
    book = Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def logs(tmp_path):
    return write_files(tmp_path / "logs", {f"{name}.json": run_json(name) for name in NAMES})


def joined(logs, data, name="outcomes.csv", **options):
    runs, result = opened(logs, outcomes=write_files(logs.parent, {name: data}) / name, **options)
    return {run.task: run for run in runs}, " ".join(result.notes)


def outcomes(runs):
    return {task: run.outcome for task, run in runs.items() if run.outcome != "unknown"}


AS_SAVED = {
    "CSV": 'run,passed,message,expected\nrefund.json,false,"Refunded 20, not 35",35\nupgrade.json,true,,\n',
    "by hand": "Monday\n\nFile;Passed?;Notes;Expected\nREFUND;No;Refunded 20, not 35;35\n\nupgrade;✔️;;\nTotal;1;;\n",
    "scores": "id\tscore\treason\texpected\nrefund\t0,0\tRefunded 20, not 35\t35\nupgrade\t100%\t\t\n",
    "failed": 'run,failed,error,target\nC:\\ci\\logs\\refund.json,1,"Refunded 20, not 35",35\n/ci/upgrade.json,0,,\n',
    "status": 'question,status,result,comment,reference\nrefund,FAIL,20,"Refunded 20, not 35",35\nupgrade,PASS,7,,\n',
    "JSON Lines": "\n".join(map(json.dumps, ROWS)),
    "with a comment": "# Monday\n" + "\n".join(map(json.dumps, ROWS)),
    "Parquet": parquet(ROWS),
    "Excel": excel(
        [["About", "this"], ["a", "b"]], [["Nightly"], [], list(ROWS[0]), *(list(r.values()) for r in ROWS)]
    ),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_table_gives_the_same_outcomes_however_it_was_saved(logs, name):
    runs, notes = joined(logs, AS_SAVED[name])
    assert outcomes(runs) == {"refund": "failed", "upgrade": "succeeded"}
    assert [check.message for check in runs["refund"].failed_checks] == ["Refunded 20, not 35"]
    assert (runs["refund"].reference, runs["upgrade"].checks) == ("35", ())
    assert notes.endswith("no row was found for 1 run: cancel.json.")
    assert "matched" not in notes


def test_a_row_finds_its_run_by_id_source_id_or_number_and_changes_no_id(tmp_path):
    lines = [run_json("a"), run_json("b", run_id="007"), run_json("c")]
    logs = write_files(tmp_path / "logs", {"all.jsonl": b"\n".join(lines)})
    before = [run.id for run in load_runs(logs)]
    runs, notes = joined(logs, f"run,passed\n{before[0]},1\n7,0\nall.jsonl#3,1\nlost,0\n")
    assert outcomes(runs) == {"a": "succeeded", "b": "failed", "c": "succeeded"}
    assert [run.id for run in runs.values()] == before
    assert "1 row matched no run: lost." in notes


def test_accents_match_in_either_encoding_and_a_message_loses_its_colours(tmp_path):
    logs = write_files(tmp_path / "logs", {"Zu\u0308rich.json": run_json("trip")})
    runs, _ = joined(logs, "run,passed,message\nZ\u00fcrich,no,\x1b[31mToo late\x1b[0m\n")
    assert runs["trip"].checks[0].message == "Too late"


def test_a_row_finds_its_run_by_task_and_trial(tmp_path):
    lines = [run_json(f"{task}/{trial}", task_id=task, trial=trial) for task in (1, 2) for trial in (0, 1)]
    logs = write_files(tmp_path / "logs", {"2.jsonl": b"\n".join(lines)})
    runs, notes = joined(logs, "task_id,trial,reward\n1.0,0,1\n1,1,0\n2,,0\n1,2,1\nTotal,3,2\n")
    assert outcomes(runs) == {"1/0": "succeeded", "1/1": "failed", "2/0": "failed", "2/1": "failed"}
    assert "1 row matched no run: 1 (trial 2)." in notes
    assert "2 matched several runs" in notes


def test_a_row_gives_its_run_the_task_trial_and_experiment_that_the_log_lacks(logs):
    runs, _ = joined(logs, "file,task_id,trial,version,passed\nrefund.json,t9,3,v2,no\n")
    run = runs["refund"]
    assert (run.task_id, run.trajectory.task_key, run.trial, run.experiment) == ("t9", "t9", 3, "v2")


def test_a_table_of_several_experiments_gives_each_its_own_rows(tmp_path):
    logs = write_files(tmp_path / "logs", {"v1/a.json": run_json("old"), "v2/a.json": run_json("new")})
    table = "experiment,run,passed\nv1,a,no\nv2,a,yes\n"
    assert outcomes(joined(logs, table)[0]) == {"old": "failed", "new": "succeeded"}
    assert outcomes(joined(logs / "v1", table, experiment="v2")[0]) == {"old": "succeeded"}


def test_rows_that_disagree_are_not_used_unless_they_are_different_checks(logs):
    runs, _ = joined(logs, "run,passed\nrefund,yes\nrefund,no\n")
    assert outcomes(runs) == {}
    assert "disagree" in runs["refund"].warnings[0]
    runs, _ = joined(logs, "run,check,passed\nrefund,polite,yes\nrefund,amount,no\n")
    assert outcomes(runs) == {"refund": "failed"}
    assert [(check.name, check.passed) for check in runs["refund"].checks] == [("polite", True), ("amount", False)]


def test_the_table_outranks_the_log_and_a_grader_that_broke_fails_nobody(tmp_path):
    logs = write_files(tmp_path / "logs", {f"{name}.json": run_json(name, outcome="failed") for name in NAMES})
    runs, _ = joined(logs, "run,passed,message\nrefund,yes,\nupgrade,error,The judge timed out\ncancel,,\n")
    assert outcomes(runs) == {"refund": "succeeded", "cancel": "failed"}
    assert runs["upgrade"].warnings == ("The grader broke, so the outcome is unknown: The judge timed out",)
    assert [check.passed for check in runs["upgrade"].checks] == [None]


def test_a_partial_score_fails_and_says_so_unless_a_column_gives_the_outcome(logs):
    runs, notes = joined(logs, "run,score\nrefund,0.9\nupgrade,1\n")
    assert (outcomes(runs), runs["refund"].score) == ({"refund": "failed", "upgrade": "succeeded"}, 0.9)
    assert "1 score between 0 and 1 counted as failed" in notes
    runs, notes = joined(logs, "run,score,passed\nrefund,4,yes\n")
    assert (outcomes(runs), runs["refund"].score, "counted" in notes) == ({"refund": "succeeded"}, 4, False)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("run,passed\nrefund,maybe\n", "has 'maybe' under 'passed' for refund"),
        ("run,score\nrefund,4\nupgrade,2\n", "scores up to 4, and it is not clear which of them pass"),
        ("run,score\nrefund,good\n", "has the score 'good' for refund"),
        ("who,how\nrefund,yes\n", "has the columns 'who' and 'how'"),
        ("run,passed\n", "holds no outcomes"),
        ("<testsuite><testcase", "is not well-formed XML"),
        ("<html/>", "no <testcase>"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "Save it as .xlsx or CSV"),
        (zipped({"a.txt": "a"}), "is not an Excel workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "binary",
)
def test_a_table_that_is_unclear_is_refused_with_its_name_and_the_cause(logs, data, cause):
    with pytest.raises(MisstepError, match=r"outcomes\.csv") as raised:
        joined(logs, data)
    assert cause in str(raised.value)


def test_the_report_that_pytest_writes_gives_outcomes_and_failed_assertions(logs, tmp_path):
    tests = """
import pytest

@pytest.fixture
def judge():
    raise OSError("no judge")

@pytest.mark.parametrize("case", ["refund", "upgrade"])
def test_amount(case):
    assert (20 if case == "refund" else 35) == 35

def test_tone(record_property):
    record_property("run", "refund.json")

def test_cancel(judge):
    pass
"""
    folder = write_files(tmp_path / "suite", {"test_agent.py": tests})
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    subprocess.run(command, cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    runs, notes = joined(logs, (folder / "report.xml").read_bytes(), "report.xml")
    assert (outcomes(runs), notes) == ({"refund": "failed", "upgrade": "succeeded"}, "")
    checks = {check.name: check.message for check in runs["refund"].checks}
    assert checks == {"test_amount[refund]": "assert 20 == 35", "test_tone": None}
    assert "no judge" in runs["cancel"].warnings[0]


def test_the_command_joins_a_table_that_lies_among_the_logs_and_blames_no_run_that_passed(logs):
    table = write_files(logs, {"results.jsonl": AS_SAVED["JSON Lines"]}) / "results.jsonl"
    result = misstep("attribute", logs, "--outcomes", table, "--json")
    assert sorted(line["source"] for line in records(result)) == [str(logs / "cancel.json"), str(logs / "refund.json")]
    assert "skipped" not in result.stderr


def test_a_table_of_outcomes_opened_as_a_log_says_how_to_use_it(logs):
    table = write_files(logs, {"results.csv": AS_SAVED["CSV"]}) / "results.csv"
    assert "--outcomes" in opened(table)[1].problems[0]
    assert "--outcomes" in opened(logs)[1].not_logs[0]


WORDS = ["refund.json", "/gone/refund.json", "", " ", "true", "no", "error", "skip", "Total", "\x00", "\ud83d", "é"]
NUMBERS = ["0.5", "100", "7", "-1", "nan", "1e999", 0, 1, 2.5]
CELLS = st.sampled_from([*NAMES, *WORDS, *NUMBERS, None, True, False, [], ["refund"], {"a": 1}])
HEADINGS = st.sampled_from(["run", "task_id", "trial", "version", "passed", "failed", "score", "status", "check", ""])
ANY_ROW = st.builds(
    operator.or_, st.fixed_dictionaries({"run": CELLS, "score": CELLS}), st.dictionaries(HEADINGS, CELLS)
)
SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def with_table(table):
    """The runs of NAMES, in that order, with these outcomes, and the notes on the table."""
    files = in_memory({f"{name}.json": run_json(name, task_id=name) for name in NAMES})
    files.sort(key=lambda file: NAMES.index(file.source.removesuffix(".json")))
    return opened(*files, outcomes=in_memory({"table": table})[0])


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def as_junit(rows):
    def case(row):
        properties = "".join(f"<property name={quoteattr(key)} value={quoteattr(str(row[key]))}/>" for key in row)
        failure = "" if row.get("passed") else "<failure/>"
        return f'<testcase name="test"><properties>{properties}</properties>{failure}</testcase>'

    return f"<testsuite>{''.join(map(case, rows))}</testsuite>"


@SEEDED
@given(
    rows=st.lists(ANY_ROW, max_size=4),
    write=st.sampled_from([as_csv, json.dumps, as_json_lines, as_junit]),
    cut=st.sampled_from([None, None, None, -1, -9]),
)
def test_any_table_gives_every_run_unchanged_or_a_refusal_that_names_it(rows, write, cut):
    try:
        runs, result = with_table(write(rows).encode(errors="replace")[:cut])
    except LogError as error:
        runs, refused = None, error
    if runs is None:
        assert (refused.source, refused.cause.endswith(".")) == ("table", True)
    else:
        assert [run.id for run in runs] == [next(load_runs(run_json(name, task_id=name))).id for name in NAMES]
        assert not result.problems
        assert all(run.model_dump_json() for run in runs)  # each can be stored


@SEEDED
@given(
    rows=st.lists(st.tuples(st.sampled_from([*NAMES, "other"]), st.booleans()), min_size=1, max_size=5),
    column=st.sampled_from(["run", "task_id"]),
    write=st.sampled_from([as_csv, json.dumps, as_json_lines]),
)
def test_a_run_gets_the_outcome_on_which_its_rows_agree_and_other_rows_are_reported(rows, column, write):
    runs, result = with_table(write([{column: name, "passed": passed} for name, passed in rows]).encode())
    said = [{passed for name, passed in rows if name == own} for own in NAMES]
    expected = ["succeeded" if one == {True} else "failed" if one == {False} else "unknown" for one in said]
    assert [run.outcome for run in runs] == expected
    assert [any("disagree" in warning for warning in run.warnings) for run in runs] == [len(one) > 1 for one in said]
    assert any("matched no run" in note for note in result.notes) == ("other" in dict(rows))
