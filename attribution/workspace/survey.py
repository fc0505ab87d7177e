"""Questions about many runs at once. They are answered from the light rows, and never read a transcript."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import Select, and_, case, func, select

from attribution.evaluation import Case
from attribution.workspace.database import Database
from attribution.workspace.listing import RunQuery
from attribution.workspace.patterns import Patterns, Whose
from attribution.workspace.summaries import BLAME
from attribution.workspace.tables import blames, runs


@dataclass(frozen=True)
class Agreement:
    """Of the runs that two variants both answered, on how many they name the same step, and the same agent."""

    runs: int
    steps: int
    agents: int


@dataclass(frozen=True)
class Task:
    key: str
    text: str
    runs: int


class Survey:
    def __init__(self, database: Database, query: RunQuery) -> None:
        self._database, self._query = database, query

    def cases(self) -> Iterator[Case]:
        columns = (runs.c.id, runs.c.source, runs.c.task_key, runs.c.steps, runs.c.agents)
        rows = select(*columns, blames.c.kind, blames.c.variant, blames.c.blame).outerjoin(blames)
        with self._database.read() as connection:
            found = connection.execute(rows.where(*self._query.conditions()).order_by(runs.c.id))
            for (run_id, source, task, steps, agents), group in groupby(found, lambda row: row[:5]):
                said = {(kind, variant): BLAME.validate_json(text) for *_, kind, variant, text in group if kind}
                verdicts = {variant: blame for (kind, variant), blame in said.items() if kind == "verdict"}
                label, correction = said.get(("label", "")), said.get(("correction", ""))
                yield Case(run_id, source, task, steps, tuple(json.loads(agents)), label, correction, verdicts)

    def variants(self) -> list[str]:
        """Those with a verdict on any of the runs, the most trusted first."""
        names = select(blames.c.variant).join(runs).where(blames.c.kind == "verdict", *self._query.conditions())
        trust = func.round(func.min(blames.c.standing) - 0.25)
        with self._database.read() as connection:
            return list(connection.scalars(names.group_by(blames.c.variant).order_by(trust, blames.c.variant)))

    def agreement(self) -> dict[tuple[str, str], Agreement]:
        """For each pair of variants, in both orders."""
        pairs = self._pairs().subquery()
        sums = select(pairs.c.one, pairs.c.other, func.count(), func.sum(pairs.c.step), func.sum(pairs.c.agent))
        with self._database.read() as connection:
            rows = connection.execute(sums.group_by(pairs.c.one, pairs.c.other))
            return {pair: Agreement(*counts) for a, b, *counts in rows for pair in ((a, b), (b, a))}

    def runs_behind(self, one: str, other: str) -> dict[str, list[str]]:
        """The ids of the runs on which two variants blame different steps, and the same one."""
        pairs = self._pairs().subquery()
        chosen = select(pairs.c.id, pairs.c.step).where(pairs.c.one.in_([one, other]), pairs.c.other.in_([one, other]))
        with self._database.read() as connection:
            rows = connection.execute(chosen).all()
        return {"differ": [run for run, same in rows if not same], "agree": [run for run, same in rows if same]}

    def repeated_tasks(self, limit: int) -> list[Task]:
        """The tasks that have several runs, those with the most first."""
        tasks = select(runs.c.task_key, func.min(runs.c.task), func.count()).where(*self._query.conditions())
        repeated = tasks.group_by(runs.c.task_key).having(func.count() > 1)
        with self._database.read() as connection:
            rows = connection.execute(repeated.order_by(func.count().desc(), func.min(runs.c.task)).limit(limit))
            return [Task(*row) for row in rows]

    def patterns(self, whose: Whose = "best", variants: Sequence[str] | None = None) -> Patterns:
        return Patterns(self._database, self._query, whose, variants)

    def _pairs(self) -> Select[str, str, str, int, int]:
        one, other = blames.alias(), blames.alias()
        answered = [and_(side.c.kind == "verdict", side.c.status == "ok") for side in (one, other)]
        same = [case((one.c[name] == other.c[name], 1), else_=0).label(name) for name in ("step", "agent")]
        return (
            select(runs.c.id, one.c.variant.label("one"), other.c.variant.label("other"), *same)
            .join(one, one.c.run_id == runs.c.id)
            .join(other, and_(other.c.run_id == runs.c.id, one.c.variant < other.c.variant))
            .where(*answered, *self._query.conditions())
        )
