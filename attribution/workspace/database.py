"""Connecting to the database, and bringing it up to date."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError, IntegrityError, ProgrammingError

from attribution.core import WorkspaceError
from attribution.workspace.tables import REVISION

_PATIENCE = 30
_MIGRATING = threading.Lock()  # Alembic keeps its context in a global


class Database:
    def __init__(self, home: Path) -> None:
        self.path = home.expanduser() / "workspace.db"
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
        except OSError as error:
            raise self._error(error.strerror or str(error)) from None
        self.engine = create_engine(URL.create("sqlite", database=str(self.path)), connect_args={"timeout": _PATIENCE})
        event.listen(self.engine, "connect", _set_up)
        with self.read() as connection:
            revision = _revision(connection)
        if revision != REVISION:
            self._migrate(revision)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (IntegrityError, ProgrammingError):
            raise
        except DatabaseError as error:
            raise self._error(str(error.orig)) from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction. It takes the write lock at once, so that what it reads cannot change under it."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def _migrate(self, revision: str | None) -> None:
        from alembic import command
        from alembic.config import Config

        if revision is not None and revision > REVISION:
            raise WorkspaceError(f"{self.path} was made by a newer Misstep. Update Misstep, or set MISSTEP_HOME.")
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with _MIGRATING, self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _error(self, cause: str) -> WorkspaceError:
        return WorkspaceError(
            f"The workspace {self.path} cannot be used ({cause}). Check the file and its disk, "
            "or set MISSTEP_HOME to another folder."
        )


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


def _revision(connection: Connection) -> str | None:
    """Read without Alembic, which takes longer to import than most commands take to run."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
