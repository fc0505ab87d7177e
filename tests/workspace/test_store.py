import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from attribution import load_agent_log
from attribution.core import BASES, Label, Usage, UsageError
from attribution.evidence import Evidence
from attribution.pipeline import Runner, import_logs
from attribution.readers import Logs
from attribution.workspace import RunQuery, Workspace
from attribution.workspace.tables import metadata
from tests.support import SAMPLES
from tests.workspace.builders import TEAM, add, correct, judge
from tests.workspace.test_format1 import install


def test_the_migrations_make_the_tables_that_a_new_workspace_has(database, home):
    def plain(name, *_):
        return not (name or "").startswith("words_index")  # each database has its own kind, which the searches test

    install("format1", "0001", database, home)
    with Workspace().database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts={"include_name": plain}), metadata) == []


def test_runs_verdicts_and_corrections_survive_a_restart():
    first = Workspace()
    run = add(first, label=Label(agent="Coder", step=1))
    judge(first, run, "heuristic", 2)
    correct(first, run, 3, reason="Too early.", mode="FM-3.1")
    first.database.engine.dispose()
    [(found, correction)] = Workspace().runs(RunQuery())
    assert (found, correction.step, correction.mode) == (run, 3, "FM-3.1")
    assert Workspace().verdicts(run.id)["heuristic"].step == 2


def test_a_runs_signals_are_kept_with_it():
    workspace = Workspace()
    run = add(workspace, steps=[*TEAM, ("shell", "Boom", {"kind": "tool", "error": "Boom"})])
    kept = vars(Workspace().evidence(run))["matches"]
    assert kept == Evidence(run.trajectory).matches != []


def test_a_run_that_was_read_again_gets_the_stored_signals_only_if_it_is_unchanged():
    workspace = Workspace()
    [imported] = import_logs(Runner(workspace), Logs([SAMPLES / "1-trip-budget.json"]))
    run = load_agent_log(imported.run.source)
    assert vars(workspace.evidence(run))["matches"] == Evidence(run.trajectory).matches != []
    assert "matches" not in vars(workspace.evidence(run.model_copy(update={"outcome": "failed"})))


@pytest.mark.slow
def test_several_processes_can_create_the_workspace_and_write_to_it_at_once():
    script = (
        "from attribution.workspace import Workspace\nfrom tests.workspace.builders import *\n"
        "w = Workspace(); run = add(w)\nfor n in range(25): correct(w, run, n % 4); judge(w, run, 'm', n % 4)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    workspace = Workspace()
    [summary] = workspace.list_runs(RunQuery())
    assert workspace.count_history(RunQuery()) == 75
    assert summary.review == workspace.correction(summary.id).summary


def test_a_copy_without_the_label_never_erases_it():
    workspace, label = Workspace(), Label(agent="Coder", step=1)
    add(workspace, label=label, reference="42")
    copies = [add(workspace, source="copy.json") for _ in range(2)]
    assert [(copy.label, copy.reference) for copy in copies] == [(label, "42")] * 2
    assert workspace.list_runs(RunQuery())[0].label_step == 1


def test_a_label_with_a_huge_step_is_stored_and_flagged():
    workspace = Workspace()
    run = add(workspace, label=Label(agent="Coder", step=10**17))
    assert workspace.run(run.id).label.step == 10**17
    assert workspace.ids(RunQuery(only="suspect")) == [run.id]


def test_the_most_trustworthy_verdict_leads_and_not_the_most_confident():
    workspace = Workspace()
    run = add(workspace)
    judge(workspace, run, "heuristic", 0, confidence=1)
    judge(workspace, run, "blade", None, status="error")
    judge(workspace, run, "hybrid", 1, usage=Usage(calls=1))
    judge(workspace, run, "triage", 1, confidence=0.3, usage=Usage(calls=1))
    for name, basis in {"cascade": "model", "replay": "replay", "fused": "model"}.items():
        judge(workspace, run, name, 2 + (name == "replay"), confidence=0.1, basis=basis)
    assert list(workspace.verdicts(run.id)) == ["replay", "fused", "cascade", "triage", "hybrid", "heuristic", "blade"]
    [summary] = workspace.list_runs(RunQuery())
    assert (summary.blamed_step, summary.verdicts, summary.picks) == (3, 6, 4)


def test_verdicts_are_in_the_order_of_their_bases_whatever_their_confidence():
    workspace = Workspace()
    run = add(workspace)
    for number, basis in enumerate(BASES):
        judge(workspace, run, f"method {9 - number}", 1, confidence=0.1 * (number + 1), basis=basis)
    assert tuple(verdict.basis for verdict in workspace.verdicts(run.id).values()) == BASES
    assert workspace.list_runs(RunQuery())[0].basis == "replay"


def test_a_guess_is_not_counted_as_a_blame():
    workspace = Workspace()
    judge(workspace, add(workspace, "One"), "heuristic", 1, basis="guess")
    judge(workspace, add(workspace, "Two"), "heuristic", 1, basis="rule")
    patterns = workspace.statistics(RunQuery()).patterns()
    assert (patterns.total, patterns.review_counts.verdicts) == (1, 1)


def test_a_verdict_on_an_unfamiliar_run_does_not_lead_however_confident():
    workspace = Workspace()
    run = add(workspace)
    judge(workspace, run, "ranker", 1, confidence=1, notes=["unfamiliar"])
    judge(workspace, run, "heuristic", 0, confidence=0.1)
    assert list(workspace.verdicts(run.id)) == ["heuristic", "ranker"]
    assert workspace.list_runs(RunQuery())[0].blamed_step == 0


@pytest.mark.parametrize("status", ["error", "pending"])
def test_a_failure_does_not_hide_the_answer_under_its_key(status):
    workspace = Workspace()
    run = add(workspace)
    judge(workspace, run, "m", 1)
    judge(workspace, run, "m", None, status=status)
    assert workspace.verdicts(run.id)["m"].step == workspace.verdict(run.id, "m").step == 1


def test_undo_is_a_new_entry_that_restores_the_earlier_correction():
    workspace = Workspace()
    run = add(workspace, label=Label(agent="Coder", step=1))
    first, second = correct(workspace, run, 1), correct(workspace, run, 2)
    assert workspace.ids(RunQuery(only="disputed")) == [run.id]
    with pytest.raises(UsageError, match="since been replaced"):
        workspace.undo(run.id, first)
    workspace.undo(run.id, second)
    assert (workspace.correction(run.id).step, workspace.ids(RunQuery(only="disputed"))) == (1, [])
    assert [(e.correction.call, e.is_current, e.undone and e.undone.step) for e in workspace.history(RunQuery())] == [
        ("undo", False, 2),
        ("blame", False, None),
        ("blame", True, None),
    ]
    workspace.undo(run.id, first)
    assert (workspace.correction(run.id), workspace.ids(RunQuery(only="waiting"))) == (None, [run.id])


def test_links_and_corrections_follow_a_run_that_a_better_reader_gives_a_new_id():
    workspace = Workspace()
    old = add(workspace, fingerprint="bytes")
    correct(workspace, old, 1)
    workspace.undo(old.id, correct(workspace, old, 2))
    new = add(workspace, steps=[("System", "Be brief."), *TEAM], fingerprint="bytes")
    assert workspace.resolve_id(old.id)[0] == new.id
    assert (workspace.ids(RunQuery()), workspace.correction(new.id).summary) == ([new.id], "Coder, step 2")


def test_a_reread_run_is_not_replaced_if_its_corrected_step_is_gone():
    workspace = Workspace()
    old = add(workspace, fingerprint="bytes")
    correct(workspace, old, 1)
    new = add(workspace, steps=TEAM[2:], fingerprint="bytes")
    assert set(workspace.ids(RunQuery())) == {old.id, new.id}
    assert workspace.correction(old.id).step == 1


def test_the_stamp_changes_with_every_write_and_no_read():
    workspace, stamps = Workspace(), []
    run = add(workspace)
    for write in (lambda: judge(Workspace(), run, "m", 1), lambda: correct(Workspace(), run, 1), lambda: None):
        write()
        workspace.list_runs(RunQuery())
        stamps.append(workspace.stamp())
    assert stamps[0] != stamps[1] == stamps[2]
