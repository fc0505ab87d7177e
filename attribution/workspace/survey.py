"""Questions about many runs at once. They are answered from the light rows, and never read a transcript."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from sqlalchemy import ColumnElement, case, false, func, select, true

from attribution.evaluation import Against, Agreement, Case, Scorecard, Scorecards, agreements, same_step
from attribution.workspace.database import Database
from attribution.workspace.listing import RunQuery
from attribution.workspace.patterns import Patterns, Whose
from attribution.workspace.summaries import BLAME, CASE_COLUMNS, case_of
from attribution.workspace.tables import blames, runs, scorecards

_REVIEWED = runs.c.review.is_not(None)
_BY_CORRECTION: dict[Against, ColumnElement[bool]] = {"both": _REVIEWED, "labels": false(), "corrections": true()}


@dataclass(frozen=True)
class Task:
    key: str
    text: str
    runs: int


class Survey:
    """Its counts are those of the moment when they were first asked for."""

    def __init__(self, database: Database, query: RunQuery) -> None:
        self._database, self._query = database, query

    def cases(self) -> Iterator[Case]:
        rows = select(*CASE_COLUMNS, blames.c.kind, blames.c.variant, blames.c.blame).outerjoin(blames)
        with self._database.read() as connection:
            found = connection.execute(rows.where(*self._query.conditions()).order_by(runs.c.id))
            for run, group in groupby(found, lambda row: row[: len(CASE_COLUMNS)]):
                yield case_of(
                    run, {(row.kind, row.variant): BLAME.validate_json(row.blame) for row in group if row.kind}
                )

    def scorecards(self, against: Against = "both") -> Scorecards:
        """Like `Scorecards.of(self.cases(), against)`, from those that were marked when the runs were written."""
        of_run = {"source": runs.c.source, "task": runs.c.task_key, "steps": runs.c.steps}
        columns = [of_run[name] if name in of_run else scorecards.c[name] for name in Scorecard._fields]
        its_truth = (scorecards.c.run_id == runs.c.id) & (scorecards.c.corrected == _BY_CORRECTION[against])
        with self._database.read() as connection:
            found = connection.execute(select(*columns).join(scorecards, its_truth).where(*self._query.conditions()))
            cards = found.cursor.fetchall()  # as the driver gives them, which takes half the time
        reviewed = 0 if against == "labels" else sum(reviewed for _, _, reviewed in self._lineups)
        set_aside = max(reviewed - sum(map(itemgetter(Scorecard._fields.index("corrected")), cards)), 0)
        return Scorecards(cards, set_aside, unlabelled=max(self.total - len(cards) - set_aside, 0))

    @property
    def total(self) -> int:
        return sum(total for _, total, _ in self._lineups)

    @cached_property
    def variants(self) -> list[str]:
        """Those with a verdict on any of the runs, the most trusted first."""
        ranked = sorted({(trust, name) for lineup, _, _ in self._lineups for name, trust in lineup.items()})
        return list(dict.fromkeys(name for _, name in ranked))

    @property
    def complete(self) -> int:
        """How many of the runs have a verdict of every variant."""
        return sum(total for lineup, total, _ in self._lineups if len(lineup) == len(self.variants))

    @property
    def complete_query(self) -> RunQuery:
        lineups = [json.dumps(lineup) for lineup, _, _ in self._lineups if len(lineup) == len(self.variants)]
        return replace(self._query, lineups=tuple(lineups))

    def agreement(self) -> dict[tuple[str, str], Agreement]:
        """For each pair of variants, in both orders."""
        accords = select(runs.c.accord, func.count()).where(*self._query.conditions()).group_by(runs.c.accord)
        with self._database.read() as connection:
            return agreements((accord, total) for accord, total in connection.execute(accords))

    def runs_behind(self, one: str, other: str) -> dict[str, list[str]]:
        """The ids of the runs on which two variants blame different steps, and the same one."""
        accords = select(runs.c.accord, func.aggregate_strings(runs.c.id, " ")).group_by(runs.c.accord)
        found: dict[bool | None, list[str]] = {False: [], True: [], None: []}
        with self._database.read() as connection:
            for accord, ids in connection.execute(accords.where(*self._query.conditions())):
                found[same_step(accord, one, other)] += ids.split()
        return {"differ": found[False], "agree": found[True]}

    def repeated_tasks(self, limit: int) -> list[Task]:
        """The tasks that have several runs, those with the most first."""
        tasks = select(runs.c.task_key, func.min(runs.c.task), func.count()).where(*self._query.conditions())
        repeated = tasks.group_by(runs.c.task_key).having(func.count() > 1)
        with self._database.read() as connection:
            rows = connection.execute(repeated.order_by(func.count().desc(), func.min(runs.c.task)).limit(limit))
            return [Task(*row) for row in rows]

    def patterns(self, whose: Whose = "best", variants: Sequence[str] | None = None) -> Patterns:
        return Patterns(self._database, self._query, whose, variants)

    @cached_property
    def _lineups(self) -> list[tuple[dict[str, int], int, int]]:
        """Each set of variants with their trust, how many runs have it, and how many of those are reviewed."""
        counts = select(runs.c.lineup, func.count(), func.count(case((_REVIEWED, 1)))).group_by(runs.c.lineup)
        with self._database.read() as connection:
            rows = connection.execute(counts.where(*self._query.conditions()))
            return [(json.loads(lineup), total, reviewed) for lineup, total, reviewed in rows]
