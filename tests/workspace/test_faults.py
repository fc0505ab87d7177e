"""Nothing that was acknowledged is lost, and the next start works."""

import random
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest
from sqlalchemy import event

from attribution.core import UsageError, WorkspaceError
from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import free_port
from tests.support import SAMPLES, misstep, records
from tests.workspace.builders import add, correct, judge

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
only_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)

WRITER = """
import itertools, sys
from attribution.workspace import Workspace
from tests.workspace.builders import add, correct, judge

workspace = Workspace()
for number in itertools.count():
    run = add(workspace, task=f"Task {sys.argv[1]} {number}")
    judge(workspace, run, "heuristic", 2)
    correct(workspace, run, 1)
    print(run.id, flush=True)
"""


def kill_a_writer(name, after):
    """Returns the ids of the runs that it had reported as imported, judged and corrected."""
    with subprocess.Popen([sys.executable, "-c", WRITER, name], stdout=subprocess.PIPE, text=True) as writer:
        first = writer.stdout.readline()
        time.sleep(after)
        writer.kill()
        return (first + writer.stdout.read()).split()


def lost(ids):
    workspace = Workspace()
    half_written = [run.id for run in workspace.list_runs(RunQuery(), limit=10**6) if not workspace.run(run.id)]
    return half_written + [i for i in ids if not (workspace.correction(i) and workspace.verdicts(i))]


@pytest.mark.slow
def test_a_killed_writer_loses_nothing():
    chance = random.Random(0)
    ids = [run_id for name in "abc" for run_id in kill_a_writer(name, chance.uniform(0, 0.2))]
    assert len(ids) >= 3
    assert lost(ids) == []


@only_sqlite
def test_a_full_disk_is_reported_and_loses_nothing():
    workspace = Workspace()
    kept = add(workspace)
    correct(workspace, kept, 1)
    workspace.database.engine.dispose()
    event.listen(workspace.database.engine, "connect", lambda sqlite, _: sqlite.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(WorkspaceError, match="disk is full"):
        add(workspace, task="A long one.", steps=[("Coder", "word " * 100_000)])
    [(found, correction)] = Workspace().runs(RunQuery())
    assert (found, correction.step) == (kept, 1)


@only_postgresql
def test_a_lost_connection_is_reported_and_work_goes_on_when_the_server_is_back(postgres_server):
    workspace = Workspace()
    run = add(workspace)
    correct(workspace, run, 1)
    postgres_server.crash()
    try:
        with pytest.raises(WorkspaceError, match="Check the server"):
            correct(workspace, run, 2)
    finally:
        postgres_server.start()
    judge(workspace, run, "heuristic", 3)
    assert [correction.step for correction in workspace.corrections(run.id)] == [1]


@only_postgresql
def test_two_people_share_a_database_and_no_file(tmp_path, home):
    log = SAMPLES / "1-trip-budget.json"
    assert misstep("correct", log, "--step", 9).returncode == 0
    [shown] = records(misstep("show", log, "--json", env={"MISSTEP_HOME": str(tmp_path / "colleague")}))
    assert shown["correction"]["step"] == 9
    assert not list(tmp_path.rglob("*.db"))


@only_sqlite
@pytest.mark.parametrize(
    "address", ["postgresql://me:hunter2@127.0.0.1:{port}/x", "mysql://me:hunter2@127.0.0.1/x", "hunter2"]
)
def test_a_bad_database_address_is_reported_without_its_password(monkeypatch, address):
    monkeypatch.setenv("MISSTEP_DATABASE_URL", address.format(port=free_port()))
    with pytest.raises((WorkspaceError, UsageError), match="MISSTEP_DATABASE_URL") as raised:
        Workspace()
    assert "hunter2" not in str(raised.value)


def test_a_workspace_from_a_newer_version_is_reported_and_left_alone():
    workspace = Workspace()
    add(workspace)
    with workspace.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(WorkspaceError, match="newer Misstep"):
        Workspace()
    with workspace.database.read() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version, runs").scalars().all() == ["9999"]


@only_sqlite
def test_a_damaged_workspace_is_reported_and_left_alone(home):
    home.mkdir()
    (home / "workspace.db").write_bytes(b"not a database " * 100)
    with pytest.raises(WorkspaceError, match=r"workspace\.db cannot be used.*MISSTEP_HOME"):
        Workspace()
    assert (home / "workspace.db").read_bytes() == b"not a database " * 100


@only_sqlite
@pytest.mark.parametrize("damage", ["cut off", "a page lost"])
def test_damage_further_in_is_found_before_anything_is_written(home, damage):
    workspace = Workspace()
    add(workspace, steps=[("Coder", "word " * 10_000)])
    workspace.database.engine.dispose()
    file = home / "workspace.db"
    data = file.read_bytes()
    file.write_bytes(data := data[:-8192] + (b"" if damage == "cut off" else b"?" * 4096 + data[-4096:]))
    result = misstep("attribute", SAMPLES)
    assert (result.returncode, "workspace.db cannot be used" in result.stderr, file.read_bytes()) == (2, True, data)


def test_a_damaged_record_is_reported():
    workspace = Workspace()
    run = add(workspace)
    with workspace.database.write() as connection:
        connection.exec_driver_sql("UPDATE documents SET run = '{'")
    with pytest.raises(WorkspaceError, match="damaged"):
        workspace.run(run.id)


@only_sqlite
def test_another_programs_database_is_left_alone(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "workspace.db")) as connection:
        connection.execute("CREATE TABLE runs (distance)")
        with pytest.raises(WorkspaceError, match="already exists"):
            Workspace()
        assert connection.execute("SELECT name FROM sqlite_master").fetchall() == [("runs",)]


@only_sqlite
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permission bits.")
def test_only_its_owner_can_read_the_workspace(home):
    workspace = Workspace()
    add(workspace)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, *home.iterdir())}
    assert modes == {"home": 0o700, "workspace.db": 0o600, "workspace.db-wal": 0o600, "workspace.db-shm": 0o600}
