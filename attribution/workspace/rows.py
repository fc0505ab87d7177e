"""Writing many rows with one statement, on either database."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, Executable, Table, bindparam, update

from attribution.workspace.tables import runs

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
