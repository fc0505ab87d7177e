import json
import shutil

import pytest

import attribution
from tests.support import VERSIONS, misstep, records, write_json

KINDS = ("both_pass", "fixed", "broken", "both_fail")


def version(path, results, **fields):
    """`results` has each task's outcome, or None for a run without one."""
    runs = [
        {"task_id": task, "steps": [{"speaker": "Clerk", "message": f"I did {task}."}], "passed": passed} | fields
        for task, passed in results.items()
    ]
    return write_json(path, runs)


def test_the_samples_show_what_a_change_of_prompts_did(tmp_path):
    result = misstep("diff", *VERSIONS, "--json", "--fail-on", "worse", "--out", tmp_path / "diff.md")
    [found] = records(result)
    assert (result.returncode, found["broken"], found["flaky"]) == (0, ["cancel-late"], ["book-one-day"])
    assert found["fixed"] == ["book-holiday", "book-week", "book-weekend", "cancel-early"]
    assert (found["pass_rate"]["before"], found["pass_rate"]["after"]) == pytest.approx((12 / 30, 20 / 30))
    changes = [(cause["change"], cause["before"], cause["after"]) for cause in found["causes"]]
    assert changes == [("new", 0, 3), ("new", 0, 1), ("shrunk", 6, 3), ("gone", 9, 0), ("same", 3, 3)]
    report = (tmp_path / "diff.md").read_text("utf-8")
    assert "## Pass rate 40% → 67%: within noise" in report
    assert "| 3 of 3 passed | 0 of 3 passed | Billing" in report.split("### Broken tasks")[1].split("###")[0]

    by_name = misstep("diff", "bike-hire-v1", "bike-hire-v2", "--fail-on", "broken", "--fail-on", "new-cause")
    assert (by_name.returncode, "1 task broke and 2 new causes appeared" in by_name.stderr) == (3, True)
    assert "1 broken, 4 fixed, 1 flaky, 2 still failing, 2 still passing, 0 unmatched" in by_name.stdout


def test_python_gives_the_same_fields_from_paths_or_runs_and_stores_nothing(home):
    found = attribution.diff(VERSIONS[0], attribution.load_runs(VERSIONS[1]))
    assert not (home / "workspace.db").exists()
    assert [found.model_dump(mode="json")] == records(misstep("diff", *VERSIONS, "--json"))
    frame = found.to_frame().set_index("task_id")
    assert list(frame.loc["book-one-day"]) == ["flaky", 3, 0, 2, 1]
    assert attribution.diff("bike-hire-v1", "bike-hire-v2", workspace=home).broken == ["cancel-late"]


@pytest.mark.parametrize("fields", [{}, {"experiment": "nightly"}])
def test_two_files_with_one_name_and_the_same_transcripts_stay_apart(tmp_path, fields):
    before = version(tmp_path / "old/results.json", {"a": True, "b": False, "c": True}, **fields)
    after = version(tmp_path / "new/results.json", {"a": False, "b": False, "d": True}, **fields)
    for _ in range(2):
        [found] = records(misstep("diff", before, after, "--json"))
        assert (found["broken"], found["both_fail"], found["unmatched"]) == (["a"], ["b"], ["c", "d"])


def test_one_file_given_twice_is_pointed_out_and_a_copy_is_not(tmp_path):
    log = version(tmp_path / "v1.json", {"a": True, "b": False})
    for again in (log, "./v1.json"):
        result = misstep("diff", log, again, "--format", "markdown", cwd=tmp_path)
        assert ("the very same runs" in result.stderr, "the very same runs" in result.stdout) == (True, True)
    assert "same" not in misstep("diff", log, shutil.copy(log, tmp_path / "v2.json")).stderr
    assert "2 runs from the same file" in misstep("diff", tmp_path, log).stderr


def test_a_file_that_is_written_over_each_night_is_compared_with_its_named_past(tmp_path):
    log = version(tmp_path / "out.json", {"a": True, "b": True})
    misstep("attribute", log, "--experiment", "main")
    version(log, {"a": False, "b": True})
    [found] = records(misstep("diff", "main", log, "--json"))
    assert (found["broken"], found["both_pass"]) == (["a"], ["b"])


def test_outcomes_come_from_a_table_for_each_version_or_one_for_both(tmp_path):
    logs = [version(tmp_path / f"v{number}.json", dict.fromkeys("abc")) for number in (1, 2)]
    refused = misstep("diff", *logs)
    assert (refused.returncode, "--outcomes" in refused.stderr) == (2, True)
    tables = {
        "old.csv": "task_id,passed\na,1\nb,0\nc,1\n",
        "new.csv": "task_id,passed\na,0\nb,1\n",
        "both.csv": "task_id,version,passed\na,v1,0\nb,v1,1\nc,v1,1\na,v2,1\nb,v2,0\nc,v2,1\n",
    }
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    result = misstep("diff", *logs, "--outcomes", "old.csv", "--outcomes", "new.csv", "--json", cwd=tmp_path)
    [found] = records(result)
    assert (found["broken"], found["fixed"], found["unmatched"]) == (["a"], ["b"], ["c"])
    assert (found["ungraded"], "--outcomes" in result.stderr) == ({"before": 0, "after": 1}, True)
    [found] = records(misstep("diff", *logs, "--outcomes", "both.csv", "--json", cwd=tmp_path))
    assert (found["broken"], found["fixed"], found["both_pass"]) == (["b"], ["a"], ["c"])
    assert "matched several runs" in misstep("diff", *logs, "--outcomes", "old.csv", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["other.json"], "no task in common: the first has a, and the second z"),
        (["missing.json"], "no such file or folder, and no experiment"),
        (["cut.json"], "nothing to compare"),
        (["v1.json", "--fail-on", "bad"], "broken, new-cause or worse"),
        (["v1.json", "--experiment", "x"], "No such option"),
        (["v1.json", "--json", "--format", "markdown"], "--out"),
        (["other.json", "--out", "other.json"], "one of the inputs"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_advice(tmp_path, arguments, advice):
    version(tmp_path / "v1.json", {"a": True})
    version(tmp_path / "other.json", {"z": True})
    (tmp_path / "cut.json").write_text('{"steps": [')
    result = misstep("diff", "v1.json", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, advice in result.stderr) == (2, "", True), result.stderr


def test_an_unreadable_file_gives_status_1_unless_a_gate_trips(tmp_path):
    logs = [version(tmp_path / f"{passed}/runs.json", {"a": passed}).parent for passed in (True, False)]
    (logs[1] / "cut.json").write_text('{"steps": [')
    assert [misstep("diff", *logs, *flags).returncode for flags in ([], ["--fail-on", "broken"])] == [1, 3]


def test_the_report_is_short_keeps_text_as_text_and_masks_secrets(tmp_path):
    secret = "sk-proj-" + "a1B2c3D4" * 5
    names = ["0 | ![x](http://127.0.0.1/x) @team <b>\x1b[31m", f"1 {secret}", *map(str, range(2, 300))]
    logs = [version(tmp_path / f"{passed}.json", dict.fromkeys(names, passed)) for passed in (True, False)]
    report = misstep("diff", *logs, "--format", "markdown", "--fail-on", "worse").stdout
    assert "**The check failed:** the pass rate fell" in report
    assert (len(report) < 5000, "the first 20 of 300" in report) == (True, True)
    assert [text for text in (secret[:20], "![x]", "<b>", " @team", "\x1b", "0 | !") if text in report] == []
    assert "\x1b" not in misstep("diff", *logs).stdout


@pytest.mark.parametrize(
    ("domain", "counts", "status"), [("airline", [7, 6, 3, 4], 3), ("telecom", [18, 12, 0, 10], 0)]
)
def test_an_agent_before_and_after_fine_tuning(shared, domain, counts, status):
    logs = [shared / f"data/tau2/{domain}.{name}.json" for name in ("base", "sft")]
    result = misstep("diff", *logs, "--json", "--fail-on", "broken")
    assert ([len(json.loads(result.stdout)[kind]) for kind in KINDS], result.returncode) == (counts, status)


def test_a_cost_that_leaves_out_the_agents_model_is_not_compared(shared):
    logs = [shared / f"data/tau2/airline.{name}.json" for name in ("base", "sft")]
    printed = misstep("diff", *logs).stdout
    [cost] = [line.split()[3:] for line in printed.splitlines() if line.startswith("Cost per run")]
    assert (cost, "the simulated user's alone" in printed) == (["$0.0506", "unknown"], True)
