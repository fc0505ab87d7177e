import json

from tests.readers.logs import RUN, SAID, run_json, write_files
from tests.support import SAMPLES, misstep, records


def test_show_prints_each_run_as_read_and_exits_1_for_a_bad_file_among_them(tmp_path):
    files = {
        "logs/a.csv": "Wer;Was\nA;x\nB;y\n",
        "logs/b.json": "",
        "logs/c.py": "",
        "labels.csv": "run,step\na,1\nz,0\n",
    }
    flags = ["--column", "agent=Wer", "--column", "text=Was", "--labels", "labels.csv"]
    result = misstep("show", "logs", "--json", *flags, cwd=write_files(tmp_path, files))
    [run] = records(result)
    assert set(run) >= {"id", "source", "format", "task", "steps", "label", "correction", "warnings"}
    assert (run["source"], run["label"]["agent"], run["correction"], run["steps"][1]["text"]) == (
        "logs/a.csv",
        "B",
        None,
        "y",
    )
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "labels.csv: 1 row matched no run: z.",
        "logs/b.json: is empty. Check that the run wrote its log.",
        "1 run read, 1 input unreadable, 1 other file skipped.",
    ]


def test_show_reads_standard_input_and_never_obeys_an_escape_in_it():
    log = RUN | {"task": "Count \x1b[2Jthe [red]storks \ud83d", "outcome": "succeeded"}
    result = misstep("show", "-", stdin=json.dumps(log))
    assert (result.returncode, result.stderr) == (0, "")
    assert "Count \\x1b[2Jthe [red]storks \ufffd" in result.stdout
    assert all(text in result.stdout for text in ("standard input", "succeeded", SAID[2][1]))


def test_wrong_usage_and_nothing_readable_exit_2_with_one_line(tmp_path):
    write_files(tmp_path, {"a.json": run_json()})
    for arguments, cause in [(["lost.json"], "does not exist"), (["a.json", "--column", "Wer"], "takes FIELD=NAME")]:
        result = misstep("show", *arguments, cwd=tmp_path)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
        assert cause in result.stderr


def test_runs_that_succeeded_are_attributed_only_if_labelled_or_asked_for(tmp_path):
    logs = {
        "failed": run_json("failed"),
        "fine": run_json("fine", outcome="succeeded"),
        "labelled": run_json("labelled", outcome="succeeded", label={"step": 1}),
    }
    write_files(tmp_path, {f"logs/{name}.json": log for name, log in logs.items()})

    def attributed(*arguments):
        result = misstep("attribute", *arguments, "-m", "heuristic", "--json", cwd=tmp_path)
        return [verdict["source"][5:-5] for verdict in records(result)], result.stderr

    names, told = attributed("logs")
    assert names == ["failed", "labelled"]
    assert "1 that succeeded not attributed. Add --include-succeeded" in told
    assert attributed("logs", "--include-succeeded")[0] == list(logs)
    assert attributed("logs/fine.json")[0] == ["fine"]


def test_show_gives_the_result_and_usage_that_are_known_and_cuts_a_long_list_of_checks(tmp_path):
    checks = [{"name": f"style {number}", "passed": False, "decisive": False} for number in range(9)]
    checks += [{"name": "booking", "passed": False, "message": "No seat.", "call": {"name": "book", "arguments": "{}"}}]
    usage = {"input_tokens": 1200, "output_tokens": 34, "cost": 0.25, "seconds": 75}
    graded = run_json("Book", passed=False, score=0.5, task_id="t7", trial=0, checks=checks, usage=usage)
    write_files(tmp_path, {"v1/logs/a.json": graded, "v2/logs/b.json": run_json("Count")})
    first, second, _ = misstep("show", "v1/logs", "v2/logs", cwd=tmp_path).stdout.split("\n\n")
    lines = [" ".join(line.split()) for line in first.splitlines()]
    start = lines.index("Outcome failed, score 0.5")
    assert lines[start + 1 : start + 9] == [
        *("Task id t7", "Trial 0", "Experiment v1/logs", "Tokens 1,200 in, 34 out", "Cost $0.25", "Time 1 min 15 s"),
        *("Checks 10 of 10 failed", "- booking: No seat. Expected book({})"),
    ]
    assert "- and 2 more failed checks" in lines
    assert [title for title in ("Outcome", "Trial", "Tokens", "Cost", "Time", "Checks") if title in second] == []


def test_a_warning_that_many_runs_share_is_not_printed_for_each(tmp_path):
    files = {f"logs/{name}.json": json.dumps(RUN)[:-12] for name in "abcde"}
    result = misstep("show", "logs", "--json", cwd=write_files(tmp_path, files))
    [[warning]] = {tuple(run["warnings"]) for run in records(result)}
    assert result.stderr.splitlines() == [
        f"logs/a.json: {warning}",
        f"Also logs/b.json, logs/c.json and 2 more: {warning}",
        "5 runs read.",
    ]


def test_a_run_shows_the_cause_that_was_found_and_marks_its_step():
    log = SAMPLES / "1-trip-budget.json"
    assert "Verdict" not in misstep("show", log).stdout
    misstep("attribute", log)
    misstep("correct", log, "--step", 15)
    lines = [" ".join(line.split()) for line in misstep("show", f"{log}#1").stdout.splitlines()]
    starts = ["Verdict Suspect: HotelAgent, step 10.", "10 HotelAgent [suspect]", "15 Planner [corrected]"]
    assert [start for start in starts if not any(line.startswith(start) for line in lines)] == []
