"""The workspace as the cache of a model's answers."""

import time
from collections.abc import Collection, Mapping

from sqlalchemy import delete, insert, select

from attribution.workspace.database import Database
from attribution.workspace.tables import answers


class Answers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Collection[str]) -> dict[str, str]:
        with self._database.read() as connection:
            rows = connection.execute(select(answers).where(answers.c.key.in_(list(keys))))
            return {row.key: row.answer for row in rows}

    def put(self, new: Mapping[str, str], /) -> None:
        rows = [{"key": key, "answer": answer, "made_at": time.time()} for key, answer in new.items()]
        with self._database.write() as connection:
            connection.execute(delete(answers).where(answers.c.key.in_(list(new))))
            connection.execute(insert(answers), rows)
