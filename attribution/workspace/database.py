"""Connecting to SQLite or PostgreSQL, migrating the database, and running statements on either."""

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
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from attribution.core import UsageError, WorkspaceError, one_line
from attribution.workspace.tables import REVISION, WORDS_INDEX, changes, metadata, revisions, runs

Row = dict[str, Any]

_LOCK_TIMEOUT = 60
_MAX_CHECKED_BYTES = 16 << 20  # a larger file would take too long to check for damage at each start
_KEPT_WAL_BYTES = 256 << 10
_MIGRATING = threading.Lock()  # Alembic keeps its context in a global
_WRITE_LOCK = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(7164775)"}
_UPDATE_RUN = runs.update().where(runs.c.id == bindparam("run"))


class DamagedWorkspaceError(WorkspaceError):
    """A part of the database cannot be read. `read_damaged` gives the corrections in the rest."""


class DamagedRecordError(Exception):
    """A stored run is not whole. `Database.read` reports it as a `DamagedWorkspaceError`."""


class Database:
    def __init__(self, home: Path, url: str | None, url_source: str) -> None:
        """The PostgreSQL database at `url`, or else an SQLite file in `home`. Messages call the URL `url_source`."""
        if url:
            self.engine = _postgresql_engine(url, url_source)
            self.name = str(URL.create("postgresql", host=self.engine.url.host, database=self.engine.url.database))
            self._advice = f"Check the server, and {url_source}."
        else:
            self.name = str(home / "workspace.db")
            self._advice = "Check the file and its disk, or use another folder (for commands, MISSTEP_HOME)."
            try:
                self.engine = _sqlite_engine(home / "workspace.db")
            except OSError as error:
                raise self._error(error.strerror or str(error)) from None
        with self.read() as connection:
            revision = _revision(connection)
            if not url and (home / "workspace.db").stat().st_size <= _MAX_CHECKED_BYTES:
                report = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
                if damage := report != "ok" and report.rpartition("***")[2]:
                    raise self._error(f"it is damaged: {one_line(damage, 100)}", damaged=True)
        if (revision or self._create()) != REVISION:
            self._migrate(revision)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A database error, or stored JSON that fails to parse within the block, is raised as a `WorkspaceError`."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            damaged = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")
            raise self._error(one_line(str(error.orig), 200), damaged) from None
        except (ValidationError, JSONDecodeError, DamagedRecordError):
            raise self._error("a record in it is damaged", damaged=True) from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction. It takes the write lock at once, so that what it reads cannot change before it commits."""
        with self.read() as connection:
            connection.exec_driver_sql(_WRITE_LOCK[self.engine.name])
            yield connection
            connection.commit()

    def rows(self, statement: Executable) -> Sequence[Any]:
        with self.read() as connection:
            return connection.execute(statement).all()

    def column(self, statement: Executable) -> list[Any]:
        """The first column of every row."""
        with self.read() as connection:
            return list(connection.scalars(statement))

    def value(self, statement: Executable) -> Any:
        """The first column of the first row, or None."""
        with self.read() as connection:
            return connection.scalar(statement)

    def checkpoint(self) -> None:
        """Let the next write shrink SQLite's write-ahead log, which is as large as the largest transaction."""
        if self.engine.name == "sqlite":
            self.rows(text("PRAGMA wal_checkpoint(PASSIVE)"))

    def _create(self) -> str | None:
        """Make the tables, unless another process just has, and return their revision. Alembic takes far longer."""
        with self.write() as connection:
            if not inspect(connection).has_table(revisions.name):
                metadata.create_all(connection, checkfirst=False)
                revisions.create(connection)
                for statement in WORDS_INDEX[self.engine.name]:
                    connection.exec_driver_sql(statement)
                connection.execute(revisions.insert(), {"version_num": REVISION})
                connection.execute(changes.insert(), {"stamp": ""})
            return _revision(connection)

    def _migrate(self, revision: str | None) -> None:
        from alembic import command
        from alembic.config import Config

        if revision is not None and not (revision.isdecimal() and len(revision) == len(REVISION)):
            raise self._error("it belongs to another program")
        if revision is not None and revision > REVISION:
            raise WorkspaceError(f"{self.name} was made by a newer Misstep. Update Misstep, or use another workspace.")
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with _MIGRATING, self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _error(self, cause: str, damaged: bool = False) -> WorkspaceError:
        message = f"The workspace {self.name} cannot be used ({cause}). {self._advice}"
        if damaged:
            saving = "`misstep export` saves the corrections that can still be read"
            return DamagedWorkspaceError(
                f"{message} {saving}, and `misstep edit-cause --save-edits FILE` the edits of causes."
            )
        return WorkspaceError(message)


def upsert(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Insert rows, or set the given columns of those that exist. Of two rows with one key, the later is written."""
    by_key = {tuple(row[column.key] for column in table.primary_key): row for row in rows}
    if distinct := list(by_key.values()):
        connection.execute(_upsert_statement(connection.dialect.name, table, tuple(distinct[0])), distinct)


def update_runs(connection: Connection, rows: Mapping[str, Row]) -> None:
    """Set the same columns of each run, given by its key."""
    if rows:
        connection.execute(_UPDATE_RUN, [{"run": run_id, **row} for run_id, row in rows.items()])


def batches(values: Sequence[str], size: int = 1000) -> Iterator[Sequence[str]]:
    """Each is short enough for `IN`, as a statement takes only so many parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))


@cache
def _upsert_statement(dialect: str, table: Table, names: tuple[str, ...]) -> Any:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    changed = {name: insert.excluded[name] for name in names if not table.c[name].primary_key}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changed)


def _postgresql_engine(address: str, source: str) -> Engine:
    """It reconnects if a connection was lost while idle. The address may hold a password, so it is never shown."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    # With an unescaped @ in the password, the rest of the password would be taken for the host, and shown.
    if url is None or url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise UsageError(f"{source[0].upper()}{source[1:]} has to look like postgresql://user@host/database.")
    options = {"connect_timeout": "10", "client_encoding": "utf8", **url.query}
    try:
        return create_engine(url.set(drivername="postgresql+psycopg", query=options), pool_pre_ping=True)
    except ImportError:
        raise UsageError('PostgreSQL needs its driver. In the checkout, run: pip install ".[postgres]"') from None


def _sqlite_engine(path: Path) -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _LOCK_TIMEOUT}, max_overflow=-1)
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _set_up_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # transactions are begun by `Database.write`
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:  # switching a new file to WAL does not wait for other processes by itself
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _revision(connection: Connection) -> str | None:
    """Read without Alembic, which takes longer to import than most commands take to run."""
    if not inspect(connection).has_table(revisions.name):
        return None
    return connection.scalar(select(revisions))
