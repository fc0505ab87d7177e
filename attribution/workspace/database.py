"""Connecting to the database, migrating it, and writing many rows at once."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    Table,
    bindparam,
    create_engine,
    event,
    inspect,
    make_url,
    text,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from attribution.core import UsageError, WorkspaceError, one_line
from attribution.workspace.tables import REVISION, runs

# Connecting to the database, and bringing it up to date.


_PATIENCE = 60
_MOST_CHECKED = 16 << 20
_MIGRATING = threading.Lock()  # Alembic keeps its context in a global
_WRITE_LOCK = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(7164775)"}


class Database:
    def __init__(self, home: Path, url: str | None, url_source: str) -> None:
        """The PostgreSQL database at `url`, or else an SQLite file in `home`. Messages call the URL `url_source`."""
        if url:
            self.engine = _postgresql(url, url_source)
            self._name = str(URL.create("postgresql", host=self.engine.url.host, database=self.engine.url.database))
            self._advice = f"Check the server, and {url_source}."
        else:
            self._name = str(home / "workspace.db")
            self._advice = "Check the file and its disk, or use another folder (for commands, MISSTEP_HOME)."
            try:
                self.engine = _sqlite(home / "workspace.db")
            except OSError as error:
                raise self._error(error.strerror or str(error)) from None
        with self.read() as connection:
            revision = _revision(connection)
            if not url and (damage := _damage(connection, home / "workspace.db")):
                raise self._error(f"it is damaged: {one_line(damage, 100)}")
        if revision != REVISION:
            self._migrate(revision)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise self._error(one_line(str(error.orig), 200)) from None
        except (ValidationError, JSONDecodeError):
            raise self._error("a record in it is damaged") from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction. It takes the write lock at once, so that what it reads cannot change under it."""
        with self.read() as connection:
            connection.exec_driver_sql(_WRITE_LOCK[self.engine.name])
            yield connection
            connection.commit()

    def _migrate(self, revision: str | None) -> None:
        from alembic import command
        from alembic.config import Config

        if revision is not None and not (revision.isdecimal() and len(revision) == len(REVISION)):
            raise self._error("it belongs to another program")
        if revision is not None and revision > REVISION:
            raise WorkspaceError(f"{self._name} was made by a newer Misstep. Update Misstep, or use another workspace.")
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with _MIGRATING, self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _error(self, cause: str) -> WorkspaceError:
        return WorkspaceError(f"The workspace {self._name} cannot be used ({cause}). {self._advice}")


def _sqlite(path: Path) -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _PATIENCE}, max_overflow=-1)
    event.listen(engine, "connect", _set_up)
    return engine


def _postgresql(address: str, source: str) -> Engine:
    """A connection that was lost while idle is made anew. The address may hold a password, so it is never shown."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    # With an unescaped @ in the password, the rest of the password would be taken for the host, and shown.
    if url is None or url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise UsageError(f"{source[0].upper()}{source[1:]} has to look like postgresql://user@host/database.")
    waits = {"connect_timeout": "10", "client_encoding": "utf8"}
    try:
        return create_engine(url.set(drivername="postgresql+psycopg", query={**waits, **url.query}), pool_pre_ping=True)
    except ImportError:
        raise UsageError('PostgreSQL needs its driver. In the checkout, run: pip install ".[postgres]"') from None


def _set_up(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # transactions are begun by `Database.write`
    connection.execute("PRAGMA foreign_keys = ON")
    deadline = time.monotonic() + _PATIENCE
    while True:  # switching a new file to WAL does not wait for other processes by itself
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _damage(connection: Connection, path: Path) -> str | None:
    """A larger file would take too long to check at each start."""
    if path.stat().st_size > _MOST_CHECKED:
        return None
    found: str = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
    return None if found == "ok" else found.rpartition("***")[2]


def _revision(connection: Connection) -> str | None:
    """Read without Alembic, which takes longer to import than most commands take to run."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


# Writing many rows with one statement, on either database.


Row = dict[str, Any]

_UPDATE_RUN = update(runs).where(runs.c.id == bindparam("run"))


def put(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Add rows, or set the given columns of those that are there. Of two rows with one key, the later counts."""
    by_key = {tuple(row[column.name] for column in table.primary_key): row for row in rows}
    if found := list(by_key.values()):
        connection.execute(_upsert(connection.dialect.name, table, tuple(found[0])), found)


def update_runs(connection: Connection, rows: Mapping[str, Row]) -> None:
    """Set the same columns of each run, given by its id."""
    if rows:
        connection.execute(_UPDATE_RUN, [{"run": run_id, **row} for run_id, row in rows.items()])


def slices(values: Sequence[str]) -> Iterator[Sequence[str]]:
    """Short enough for `IN`, as a statement takes only so many parameters."""
    return (values[start : start + 1000] for start in range(0, len(values), 1000))


@cache
def _upsert(dialect: str, table: Table, names: tuple[str, ...]) -> Executable:
    added = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    changed = {name: added.excluded[name] for name in names if not table.c[name].primary_key}
    statement: Executable = added.on_conflict_do_update(index_elements=table.primary_key, set_=changed)
    return statement
