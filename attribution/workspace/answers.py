"""The workspace as the cache of a model's answers."""

import time
from collections.abc import Collection, Mapping

from sqlalchemy import delete, insert, select

from attribution.core import Verdict
from attribution.workspace.database import Database
from attribution.workspace.tables import answers, verdicts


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

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        """The verdict stored under this key, unless it failed or is pending."""
        stored = select(verdicts.c.verdict).where(verdicts.c.run_id == run_id, verdicts.c.key == key)
        with self._database.read() as connection:
            text = connection.execute(stored).scalar()
        verdict = Verdict.model_validate_json(text) if text else None
        return verdict if verdict and verdict.status in ("ok", "abstained") else None
