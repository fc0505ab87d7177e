from dataclasses import replace

import pytest
from sqlalchemy import text

from attribution.core import Signature, UsageError, make_correction
from attribution.pipeline import find_causes
from attribution.workspace import NO_CAUSE, RunQuery, SavedEdits, Workspace
from tests.support import VERSIONS, misstep, records
from tests.workspace.builders import TEAM, add, add_loop, correct, judge
from tests.workspace.test_faults import only_sqlite
from tests.workspace.test_removal import rows

WRONG_DAY = Signature(kind="wrong argument", tool="book", detail="day")
NO_REFUND = Signature(kind="missing call", tool="refund")
WRONG_DAY_TITLE, NO_REFUND_TITLE = "Coder calls book with the wrong day", "Coder does not call refund when it is needed"


def failed(workspace, task, signature=WRONG_DAY, **fields):
    run = add(workspace, task, **{"outcome": "failed", "experiment": "v1"} | fields)
    if signature:
        judge(workspace, run, "checks", 1, basis="checks", signature=signature)
    return run


def listed(workspace, **filters):
    return {cause.title: cause.runs for cause in workspace.causes.summary(RunQuery(**filters)).causes}


def cause_of(workspace, run):
    return workspace.list_runs(RunQuery(ids=(run.key,)))[0].cause


def test_each_failed_run_is_counted_once_and_every_count_has_its_query():
    workspace = Workspace()
    days = [failed(workspace, f"Book {number}") for number in range(3)]
    refund, guessed = failed(workspace, "Refund", NO_REFUND), failed(workspace, "Other", None)
    judge(workspace, guessed, "heuristic", 1, basis="guess")
    unknown, _ = failed(workspace, "Unknown", outcome="unknown"), failed(workspace, "Passed", outcome="succeeded")
    summary = workspace.causes.summary(RunQuery())
    assert [(cause.title, cause.runs, cause.tasks, cause.share) for cause in summary.causes] == [
        (WRONG_DAY_TITLE, 3, 3, 0.6),
        (NO_REFUND_TITLE, 1, 1, 0.2),
    ]
    assert (summary.failed, summary.no_cause, summary.no_outcome, summary.passed) == (5, 1, 1, 1)
    behind = [set(workspace.ids(RunQuery(cause=name))) for name in (*(one.id for one in summary.causes), NO_CAUSE)]
    assert behind == [{run.key for run in days}, {refund.key}, {guessed.key}]
    assert workspace.ids(RunQuery(cause=summary.causes[0].id, outcome="unknown")) == [unknown.key]
    assert listed(workspace, outcome="unknown") == {WRONG_DAY_TITLE: 1}
    assert (listed(workspace, cause_agent="Tester"), summary.agents) == ({}, ["Coder"])


def test_names_that_differ_only_in_case_are_one_agent():
    workspace = Workspace()
    for name, tool in (("Éditeur", "search"), ("éditeur", "search"), ("ÉDITEUR", "save")):
        add_loop(workspace, name, tool, steps=[("Planner", "Begin."), (name, "Again.")])
    assert workspace.causes.summary(RunQuery()).agents == ["Éditeur"]
    assert sorted(listed(workspace, cause_agent="Éditeur").values()) == [1, 2]


def test_a_correction_beats_any_verdict_and_an_undo_gives_the_cause_back():
    workspace = Workspace()
    run = failed(workspace, "Book")
    for fields, titles in [
        ({"step": 1}, [WRONG_DAY_TITLE]),
        ({"step": 2}, ["Tester goes wrong in a message"]),
        ({"step": 2, "mode": "FM-3.2"}, ["Tester makes a mistake of the kind “No or incomplete verification”"]),
        ({"call": "not_agent"}, ["The fault is not an agent's"]),
        ({"call": "unsure"}, []),
    ]:
        number = correct(workspace, run, **fields)
        causes = workspace.causes.summary(RunQuery()).causes
        assert [(cause.title, cause.basis) for cause in causes] == [(title, "correction") for title in titles]
        workspace.undo(run.key, number)
        assert listed(workspace) == {WRONG_DAY_TITLE: 1}


def test_a_model_that_blames_the_step_that_the_checks_explain_leaves_the_run_in_its_cause():
    workspace = Workspace()
    same, other = failed(workspace, "Same"), failed(workspace, "Other")
    judge(workspace, same, "all-at-once", 1, basis="model")
    judge(workspace, other, "all-at-once", 2, basis="model")
    assert listed(workspace) == {WRONG_DAY_TITLE: 1, "Tester goes wrong in a message": 1}
    assert [reason.agent for reason in workspace.cause_upkeep.waiting_reasons()] == ["Tester"]


def test_instances_of_one_agent_share_a_cause():
    workspace = Workspace()
    for name in ("worker-3fa85f64", "Worker-9b2c11d0"):
        failed(workspace, name, steps=[("Planner", "Go."), (name, "Done.")])
    assert list(listed(workspace).values()) == [2]


def test_edits_apply_to_later_runs_and_each_can_be_taken_back():
    workspace = Workspace()
    store, day, refund = workspace.causes, failed(workspace, "Book"), failed(workspace, "Refund", NO_REFUND)
    day_id, refund_id, stamp = cause_of(workspace, day), cause_of(workspace, refund), workspace.stamp()
    store.rename(day_id[:6], "  Off by\none ")
    store.merge(refund_id, day_id)
    assert workspace.stamp() != stamp
    failed(workspace, "Refund again", NO_REFUND)
    assert (listed(workspace), store.resolve(refund_id), store.merged_into(day_id)) == (
        {"Off by one": 3},
        day_id,
        [refund_id],
    )
    with pytest.raises(UsageError, match="one cause already"):
        store.merge(day_id, refund_id)
    store.merge(refund_id, None)
    store.move(refund.key, store.add("Slow supplier"))
    judge(workspace, refund, "checks", 1, basis="checks", signature=WRONG_DAY)
    assert listed(workspace) == {"Off by one": 1, NO_REFUND_TITLE: 1, "Slow supplier": 1}
    store.move(refund.key, None)
    store.rename(day_id, "")
    assert listed(workspace) == {WRONG_DAY_TITLE: 2, NO_REFUND_TITLE: 1}
    assert [edit.action for edit in store.edits()] == ["rename", "merge", "merge", "rename", "move", "move", "rename"]


def test_wrong_edits_are_refused_and_store_nothing():
    workspace = Workspace()
    store, cause = workspace.causes, cause_of(workspace, failed(workspace, "Book"))
    passed = add(workspace, "Passed", outcome="succeeded")
    for edit, message in [
        (lambda: store.rename("%", "Title"), "no cause with the id"),
        (lambda: store.set_status(cause, "done"), "open, fixed or ignored"),
        (lambda: store.merge(cause, None), "not merged"),
        (lambda: store.move("nothing", cause), "no run with the id"),
        (lambda: store.move(passed.key, cause), "passed"),
        (lambda: store.add_category("fm-1.1"), "built-in"),
        (lambda: store.add_category(" "), "a name of 1 to"),
    ]:
        with pytest.raises(UsageError, match=message):
            edit()
    assert store.edits() == []


def test_a_fixed_cause_is_back_only_when_a_later_experiment_has_it():
    workspace = Workspace()
    cause = cause_of(workspace, failed(workspace, "Book"))
    workspace.causes.set_status(cause, "fixed")
    failed(workspace, "Late arrival")
    failed(workspace, "Book", NO_REFUND, steps=TEAM[:3], experiment="v2", source="v2.json")

    def state(**filters):
        summary = workspace.causes.summary(RunQuery(**filters))
        [found] = (one for one in summary.causes if one.id == cause)
        return found.status_words, summary.previous, found.change

    assert (state(), state(experiment="v1")) == (("fixed", "v1", -2), ("fixed", None, None))
    add(workspace, "Unrelated", experiment="elsewhere", outcome="failed")
    failed(workspace, "Book", steps=TEAM[:2], experiment="v3", source="v3.json")
    assert state() == ("fixed, and back", "v2", 1)
    workspace.causes.set_status(cause, "fixed")
    assert state()[0] == "fixed"


def test_edits_outlive_a_removal_and_follow_a_log_that_grows():
    workspace = Workspace()
    run, other = failed(workspace, "Book", fingerprint="one"), failed(workspace, "Refund", NO_REFUND)
    workspace.causes.rename(cause_of(workspace, other), "Refunds")
    workspace.causes.move(run.key, cause_of(workspace, other))
    grown = failed(workspace, "Book", steps=[*TEAM, ("Tester", "More.")], fingerprint="two")
    assert (listed(workspace), workspace.count_runs(RunQuery())) == ({"Refunds": 2}, 2)
    workspace.remove([grown.key, other.key])
    grown = failed(workspace, "Book", steps=[*TEAM, ("Tester", "More.")], fingerprint="two")
    assert listed(workspace) == {"Refunds": 1}
    workspace.remove([grown.key], with_corrections=True)
    failed(workspace, "Book", steps=[*TEAM, ("Tester", "More.")], fingerprint="two")
    assert listed(workspace) == {WRONG_DAY_TITLE: 1}


def test_a_cause_that_nobody_edited_goes_with_its_last_run():
    workspace = Workspace()
    workspace.remove([failed(workspace, "Book").key])
    assert rows(workspace) == {}


def test_a_category_of_the_users_own_is_a_mode_and_a_cause():
    workspace = Workspace()
    workspace.causes.add_category("Wrong currency", "An amount in dollars")
    for reason in ("It paid in dollars.", "Not euros."):
        run = failed(workspace, reason)
        fields = {"step": 1, "mode": "wrong CURRENCY", "reason": reason, "modes": workspace.causes.modes()}
        workspace.add_correction(run.key, make_correction(run.trajectory, **fields))
    assert listed(workspace) == {"Coder makes a mistake of the kind “Wrong currency”": 2}
    [counted] = workspace.statistics(RunQuery()).patterns().shares["mode"]
    assert (counted.name, counted.runs) == ("Wrong currency", 2)
    workspace.causes.remove_category("Wrong currency")
    assert ("Wrong currency" in workspace.causes.modes(), list(listed(workspace).values())) == (False, [2])


def test_saved_edits_apply_in_another_workspace_but_do_not_override_later_ones(tmp_path):
    first, second = Workspace(), Workspace(tmp_path / "second")
    day, refund = (cause_of(first, failed(first, one.kind, one)) for one in (WRONG_DAY, NO_REFUND))
    first.causes.merge(refund, day)
    first.causes.rename(day, "Old title")
    saved = SavedEdits.model_validate_json(first.cause_upkeep.saved_edits().model_dump_json())
    assert [second.cause_upkeep.restore(saved) for _ in range(2)] == [2, 0]
    failed(second, "Refund", NO_REFUND)
    assert listed(second) == {"Old title": 1}
    first.causes.rename(day, "New title")
    assert (first.cause_upkeep.restore(saved), listed(first)) == (0, {"New title": 2})


@only_sqlite
def test_edits_are_saved_from_a_damaged_workspace(home, tmp_path):
    cause = records(misstep("causes", *VERSIONS, "--json"))[0]["id"]
    misstep("edit-cause", cause, "--rename", "Mine", "--status", "ignored")
    database = Workspace().database
    page = database.value(text("SELECT rootpage FROM sqlite_schema WHERE name = 'runs'"))
    size = database.value(text("PRAGMA page_size"))
    database.rows(text("PRAGMA wal_checkpoint(TRUNCATE)"))
    with (home / "workspace.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    refused = misstep("causes")
    assert (refused.returncode, "--save-edits" in refused.stderr) == (2, True)
    assert "Wrote 2 edits" in misstep("edit-cause", "--save-edits", tmp_path / "edits.json").stdout
    fresh = {"MISSTEP_HOME": str(tmp_path / "fresh")}
    misstep("edit-cause", "--load-edits", tmp_path / "edits.json", env=fresh)
    first = records(misstep("causes", *VERSIONS, "--json", env=fresh))[0]
    assert (first["id"], first["title"], first["status"]) == (cause, "Mine", "ignored")


def test_runs_that_were_stored_before_there_were_causes_get_theirs_when_causes_are_read():
    misstep("attribute", VERSIONS[0], "-m", "checks")
    workspace = Workspace()
    expected = find_causes(workspace)
    passing = workspace.causes.in_passing_runs(expected.causes[0].id, RunQuery())
    with workspace.database.write() as connection:
        for table in ("sightings", "causes", "verdicts", "blames"):
            connection.execute(text(f"DELETE FROM {table}"))
        connection.execute(text("UPDATE runs SET cause = NULL, found_cause = NULL, cause_pending = 'rows'"))
    assert (find_causes(workspace), workspace.cause_upkeep.outdated()) == (expected, [])
    assert workspace.causes.in_passing_runs(expected.causes[0].id, RunQuery()) == passing is not None
    assert workspace.count_runs(replace(passing.query, shows=None)) == passing.total
