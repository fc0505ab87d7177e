import pytest
from sqlalchemy import func, select

from attribution.core import Label, WorkspaceError
from attribution.workspace import RunQuery, Workspace
from attribution.workspace.tables import metadata
from attribution.workspace.trace_files import RECEIVED, remove_with_traces, traces_folder
from tests.support import LABELLED, SAMPLES, misstep, records, write_json
from tests.workspace.builders import TEAM, add, correct, judge
from tests.workspace.test_faults import only_sqlite


def rows(workspace):
    with workspace.database.read() as connection:
        counts = {name: connection.scalar(select(func.count()).select_from(t)) for name, t in metadata.tables.items()}
    return {name: number for name, number in counts.items() if number and name not in ("changes", "removals")}


def test_a_corrected_run_leaves_the_lists_and_its_correction_applies_when_it_is_imported_again():
    workspace = Workspace()
    plain, corrected = add(workspace, "Plain"), add(workspace, "Corrected")
    judge(workspace, corrected, "heuristic", 2)
    correct(workspace, corrected, 1)
    assert workspace.remove([plain.id, corrected.id]).summary == "Removed 2 runs, and kept the corrections of 1."
    assert (workspace.ids(RunQuery()), workspace.collections(), workspace.run(plain.id)) == ([], [], None)
    assert (workspace.ids(RunQuery(with_removed=True)), workspace.verdicts(corrected.id)) == ([corrected.id], {})
    assert workspace.remove([corrected.id]).runs == 0
    add(workspace, "Corrected")
    [back] = workspace.list_runs(RunQuery())
    assert (back.review, back.blamed_step) == ("Coder, step 1", None)


def test_with_its_corrections_nothing_is_left_of_a_run_or_the_runs_that_it_replaced():
    workspace = Workspace()
    correct(workspace, add(workspace, fingerprint="bytes"), 1)
    run = add(workspace, steps=[("System", "Be brief."), *TEAM], fingerprint="bytes", label=Label(step=1))
    judge(workspace, run, "heuristic", 2)
    workspace.remove([run.id], with_corrections=True)
    assert rows(workspace) == {}
    with pytest.raises(WorkspaceError, match="no longer in the workspace"):
        correct(workspace, run, 1)


@only_sqlite
def test_the_command_takes_ids_and_paths_and_kept_corrections_are_still_exported(tmp_path):
    first, second = sorted(SAMPLES.glob("*.json"))[:2]
    ids = [verdict["id"] for verdict in records(misstep("attribute", *LABELLED, "-m", "heuristic", "--json"))]
    correct(Workspace(), Workspace().run(ids[0]), 2)
    refused = misstep("remove", ids[1], str(first)[:-2])
    assert (refused.returncode, "Nothing was removed" in refused.stderr) == (2, True)
    assert misstep("remove", first.name, ids[1], cwd=SAMPLES).stdout.startswith("Removed 2 runs, and kept")
    assert (Workspace().ids(RunQuery()), second.exists()) == (ids[2:], True)
    assert [run["label"]["step"] for run in records(misstep("export"))] == [2]
    misstep("remove", SAMPLES, "--with-corrections")
    assert rows(Workspace()) == {}


def test_a_users_own_log_beside_the_traces_is_not_deleted():
    workspace = Workspace()
    folder = traces_folder(workspace) / RECEIVED
    trace, own = (write_json(folder / name, {}) for name in (f"{'ab' * 16}.json", "monday.json"))
    keys = [add(workspace, path.stem, source=str(path)).key for path in (trace, own)]
    remove_with_traces(workspace, keys, with_corrections=False)
    assert (trace.exists(), own.exists()) == (False, True)
