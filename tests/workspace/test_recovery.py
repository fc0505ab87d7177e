"""Whichever page of an SQLite workspace is damaged, a correction is recovered or reported."""

import sqlite3
from contextlib import closing

import pytest

from attribution.workspace import DamagedWorkspaceError, Workspace, read_damaged
from tests.workspace.builders import add, correct

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

PAGE = 4096


def test_a_damaged_page_loses_no_correction_unnoticed(home):
    workspace = Workspace()
    runs = [add(workspace, f"Task {number}", [("Coder", "word " * 900), ("Tester", "Fine.")]) for number in range(4)]
    for run in runs:
        correct(workspace, run, 1, reason=f"Wrong in {run.task}.")
    workspace.undo(runs[0].key, correct(workspace, runs[0], 0))
    workspace.database.engine.dispose()
    file = home / "workspace.db"
    whole, wanted, with_loss = file.read_bytes(), {(1, f"Wrong in {run.task}.") for run in runs}, 0
    assert read_damaged().lost == []
    for start in range(PAGE, len(whole), PAGE):
        file.write_bytes(damaged := whole[:start] + b"?" * PAGE + whole[start + PAGE :])
        recovered, lost = read_damaged()
        missing = wanted - {(correction.step, correction.reason) for _, correction in recovered}
        is_schema = b"CREATE " in whole[start : start + PAGE]
        told = " ".join(lost)
        assert all(reason in told or (is_schema and "may be missing" in told) for _, reason in missing), start
        assert file.read_bytes() == damaged
        with_loss += bool(missing)
    assert 0 < with_loss < len(whole) / PAGE / 4


@pytest.fixture
def long_run(home):
    """A corrected run that is stored in several parts, and its workspace's file."""
    workspace = Workspace()
    run = add(workspace, steps=[("Coder", f"word{number} " * 9000) for number in range(12)])
    assert len(run.trajectory.parts) > 2
    correct(workspace, run, 11, reason="Wrong at the end.")
    workspace.database.engine.dispose()
    return run, home / "workspace.db"


def test_a_long_run_is_recovered_whole(long_run):
    [(run, correction)], lost = read_damaged()
    assert (run.trajectory, correction.step, lost) == (long_run[0].trajectory, 11, [])


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM parts WHERE number = 1",
        "DELETE FROM parts WHERE number = (SELECT max(number) FROM parts)",
        "DELETE FROM parts",
        "UPDATE parts SET steps = substr(steps, 1, 99) WHERE number = 1",
    ],
)
def test_a_long_run_that_lacks_a_part_is_never_passed_off_as_whole(long_run, damage):
    run, file = long_run
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(damage)
    recovered, [lost] = read_damaged()
    assert recovered == []
    assert "Wrong at the end." in lost
    with pytest.raises(DamagedWorkspaceError):
        Workspace().run(run.key)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:100] + b"?" * (PAGE - 100) + data[PAGE:], lambda data: data[:PAGE], lambda data: data[:-PAGE]],
    ids=["first page", "all but the first page", "last page"],
)
def test_a_file_whose_schema_or_end_is_lost_is_reported(long_run, damage):
    file = long_run[1]
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(DamagedWorkspaceError):
        Workspace()
    recovered, lost = read_damaged()
    assert recovered or lost
