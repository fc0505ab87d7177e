"""A log that grows, or is read differently, stays one run, and its corrections and links follow."""

import json
from datetime import UTC, datetime

import pytest

from attribution import load_agent_log
from attribution.core import Label, UsageError
from attribution.pipeline import Runner, import_logs
from attribution.readers import Logs
from attribution.workspace import FileReading, RunQuery, Workspace
from benchmarks.growing_log import chat, watch
from tests.support import misstep, records, write_json
from tests.workspace.builders import TEAM, add, correct, judge
from tests.workspace.test_faults import only_sqlite
from tests.workspace.test_occurrences import LOG, STEPS, opened

REREAD = [("System", "Be brief."), *TEAM]


@pytest.fixture
def grow(tmp_path):
    def append(*texts):
        with (tmp_path / "live.jsonl").open("a") as file:
            file.writelines(json.dumps({"agent": "Coder", "text": text}) + "\n" for text in texts)
        return tmp_path / "live.jsonl"

    return append


def test_a_page_that_shows_the_shorter_run_corrects_and_undoes_on_the_grown_one(grow):
    workspace = Workspace()
    early = workspace.run(*opened(grow("One.", "Two.")))
    before = correct(workspace, early, 0)
    opened(grow("Three."))
    [late] = opened(grow("Four."))
    after = correct(workspace, early, 1)
    workspace.set_symptom(early.key, "Too slow.")
    judge(workspace, early, "late", 0)
    assert (workspace.ids(RunQuery()), workspace.correction(late).step, workspace.symptom(late)) == (
        [late],
        1,
        "Too slow.",
    )
    [latest] = opened(grow("Five."))
    for number, step in ((after, 0), (before, None)):
        workspace.undo(early.key, number)
        assert getattr(workspace.correction(latest), "step", None) == step
    assert (list(workspace.verdicts(latest)), workspace.symptom(latest)) == (["heuristic"], "Too slow.")


@only_sqlite
def test_a_reading_that_is_stored_after_a_later_one_does_not_come_back(grow):
    workspace, file = Workspace(), grow("One.", "Two.")
    opened(file)
    runner, logs = Runner(workspace), Logs([file])
    found = list(logs.read(runner.settings))
    [late] = opened(grow("Three."))
    [stored] = import_logs(runner, logs, already_read=found)
    correct(workspace, stored.run, 1)
    assert (workspace.ids(RunQuery()), workspace.correction(late).step) == ([late], 1)


@only_sqlite
def test_commands_find_the_correction_of_the_shorter_log(grow):
    misstep("correct", grow("One.", "Two."), "--step", 1)
    file, workspace = grow("Three."), Workspace()
    stamp = workspace.stamp()
    assert (workspace.correction_of(load_agent_log(file)).step, workspace.stamp()) == (1, stamp)
    assert records(misstep("evaluate", file, "-m", "heuristic", "--json"))[0]["corrected"] == 1
    [exported] = records(misstep("export", grow("Four.")))
    assert (len(exported["steps"]), exported["label"]["step"], workspace.count_runs(RunQuery())) == (4, 1, 1)


def test_a_correction_saved_on_an_earlier_reading_moves_to_its_step_or_is_refused():
    workspace = Workspace()
    old = add(workspace, fingerprint="bytes", label=Label(agent="Coder", step=1))
    add(workspace, steps=REREAD, fingerprint="bytes")
    new = add(workspace, steps=[("User", "Hello."), *REREAD[:-1]], fingerprint="bytes")
    correct(workspace, old, 2)
    with pytest.raises(UsageError, match="step 3 is no longer in it"):
        correct(workspace, old, 3)
    assert (workspace.correction(new.key).summary, new.label.step) == ("Tester, step 4", 3)


@only_sqlite
def test_a_repeated_step_and_one_that_was_read_as_raw_json_are_found_again():
    workspace, raw = Workspace(), json.dumps({"type": "message", "text": "The sum of the bills\nis twelve."})
    old = add(workspace, steps=[("A", "Go on."), ("B", "Next."), ("A", "Go on."), ("log", raw)], fingerprint="bytes")
    correct(workspace, old, 2, other_steps=[3])
    notes = [("System", f"Note {number}.") for number in range(2)]
    steps = [*notes, ("A", "Go on."), ("B", "Next."), ("A", "Go on."), ("B", "The sum of the bills\nis twelve.")]
    moved = workspace.correction(add(workspace, steps=steps, fingerprint="bytes").key)
    assert (moved.step, moved.other_steps) == (4, (5,))


def test_two_histories_are_kept_when_their_runs_become_one_and_the_later_correction_stands():
    workspace = Workspace()
    old, other = add(workspace, fingerprint="bytes"), add(workspace, steps=REREAD, source="other.json")
    correct(workspace, old, 1)
    correct(workspace, other, 3)
    new = add(workspace, steps=REREAD, fingerprint="bytes")
    assert ([entry.step for entry in workspace.corrections(new.key)], workspace.correction(new.key).step) == (
        [3, 2, 3],
        3,
    )


@only_sqlite
def test_a_run_that_is_refused_this_time_is_not_taken_for_another_of_its_file(tmp_path):
    file = write_json(tmp_path / "runs.json", [LOG | {"steps": STEPS * 3}, LOG])
    keys = opened(file)
    assert misstep("attribute", file, env={"MISSTEP_MAX_STEPS": "4"}).returncode == 1
    assert set(Workspace().ids(RunQuery())) == set(keys)


def test_runs_of_side_files_join_the_run_that_they_are_now_part_of(tmp_path):
    workspace, side_files = Workspace(), [str(tmp_path / f"trial/agent/{name}") for name in ("steps.json", "out.txt")]
    parts = [add(workspace, steps=TEAM[start:], source=file) for start, file in enumerate(side_files)]
    correct(workspace, parts[1], 0)
    correct(workspace, parts[0], 2)
    other = add(workspace, steps=[TEAM[0], ("Coder", "No.")], source=str(tmp_path / "trial/other.json"))
    whole = add(workspace, steps=REREAD, source=str(tmp_path / "trial/result.json"))
    workspace.finish_import(
        {whole.source: FileReading({"": whole.id}, [whole.key])}, side_files, {other.source: whole.source}, {}, ()
    )
    assert set(workspace.ids(RunQuery())) == {whole.key, other.key}
    assert [workspace.resolve_id(part.id)[0] for part in parts] == [whole.key] * 2
    assert [correction.step for correction in workspace.corrections(whole.key)] == [2, 3]


@only_sqlite
def test_a_watched_log_is_stored_once_however_often_it_grows(tmp_path):
    _, watched, once, runs = watch(tmp_path, chat(600_000), appends=4)
    assert runs == 1
    assert watched < 2 * once


def test_a_short_step_that_was_read_with_raw_json_is_found_where_it_was():
    workspace = Workspace()
    old = add(workspace, steps=[*TEAM[:2], ("Tester", '{"thought": "Hm."}\nIt is 41.')], fingerprint="bytes")
    correct(workspace, old, 2)
    new = add(workspace, steps=[*TEAM[:2], ("Tester", "[thinking] Hm. [/thinking] It is 41.")], fingerprint="bytes")
    assert (workspace.ids(RunQuery()), workspace.correction(new.key).step) == ([new.key], 2)


def test_an_empty_step_that_became_part_of_another_is_found_by_its_time():
    workspace, when = Workspace(), {"timestamp": datetime(2026, 1, 1, microsecond=5000, tzinfo=UTC)}
    correct(workspace, add(workspace, steps=[*TEAM[:2], ("Tester", "", when), *TEAM[2:]], fingerprint="bytes"), 2)
    new = add(workspace, steps=[*REREAD[:3], (*TEAM[2], when), TEAM[3]], fingerprint="bytes")
    assert (workspace.ids(RunQuery()), workspace.correction(new.key).step) == ([new.key], 3)
