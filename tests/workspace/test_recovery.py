"""Whichever page of an SQLite workspace is damaged, a correction is recovered or reported."""

import pytest

from attribution.workspace import Workspace, read_damaged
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
