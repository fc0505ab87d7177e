"""Counts over many runs. They are answered from the summary rows, and never read a transcript."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, get_args

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    and_,
    case,
    false,
    func,
    literal,
    null,
    or_,
    select,
    true,
    union_all,
)

from attribution.core import MODES, count
from attribution.evaluation import (
    POSITIONS,
    Against,
    Agreement,
    Case,
    ReasonGroup,
    Scorecard,
    Scorecards,
    agreements,
    recurring_reasons,
    same_step,
)
from attribution.workspace.database import Database
from attribution.workspace.queries import RunQuery
from attribution.workspace.summaries import BLAME, CASE_COLUMNS, case_of
from attribution.workspace.tables import blames, runs, scorecards, turns

# What keeps going wrong: one blame for each run, counted in SQL.


Whose = Literal["best", "verdict", "correction", "label"]
"""`best` is a run's correction if it has one, and otherwise its leading verdict."""
Facet = Literal["agent", "handoff", "mode", "signal", "position"]

FACET_TITLES: dict[Facet, str] = {
    "agent": "Agent",
    "handoff": "Handoff into the step",
    "mode": "Failure mode",
    "signal": "Signal at the step",
    "position": "Position in the run",
}


@dataclass(frozen=True)
class Share:
    """The runs whose blame has one value of a facet."""

    value: str
    name: str
    runs: int
    corrected: int
    """How many of them a person decided."""
    steps: int = 0
    """For an agent, the steps that it took in all the blamed runs."""

    @property
    def rate(self) -> str:
        """Blames in a hundred steps taken."""
        return f"{100 * self.runs / self.steps:.1f}" if self.steps else ""


@dataclass(frozen=True)
class ReviewCounts:
    """What people made of the leading verdicts."""

    verdicts: int
    confirmed: int
    changed: int
    set_aside: int

    @property
    def summary(self) -> str:
        if not self.verdicts:
            return ""
        confirmed = f"A person has confirmed {self.confirmed:,} of {count(self.verdicts, 'verdict')}"
        changed = f", changed {self.changed:,}" * bool(self.changed)
        return confirmed + changed + f", set aside {self.set_aside:,}" * bool(self.set_aside) + "."


class Patterns:
    """Each part is worked out when first asked for. A verdict on a run that succeeded is not counted."""

    def __init__(self, database: Database, query: RunQuery, whose: Whose, variants: Sequence[str] | None) -> None:
        self._database, self._query, self._variants = database, query, variants
        self._whose = whose

    @property
    def total(self) -> int:
        """How many runs have a blame."""
        return sum(share.runs for share in self.shares["agent"])

    @cached_property
    def shares(self) -> dict[Facet, list[Share]]:
        """The commonest value of each facet first, but positions in their order."""
        facets = get_args(Facet)
        blamed = self._blames(self._whose, "kind", *facets).cte()
        columns = [blamed.c[name] for name in ("kind", *facets)]
        alike = select(func.count(), *columns).group_by(*columns)
        taken = select(func.sum(turns.c.steps), literal("steps"), turns.c.agent, *[null()] * (len(facets) - 1))
        taken = taken.where(turns.c.run_id.in_(select(blamed.c.run_id))).group_by(turns.c.agent)
        with self._database.read() as connection:  # as one statement, which finds the blames once
            rows = connection.execute(union_all(alike, taken)).all()
        steps = {agent: total for total, kind, agent, *_ in rows if kind == "steps"}
        shares: dict[Facet, list[Share]] = {}
        for place, facet in enumerate(facets, 2):
            totals, corrected = Counter[str](), Counter[str]()
            for total, kind, value in map(itemgetter(0, 1, place), rows):
                if kind != "steps" and value is not None:
                    totals[value] += total
                    corrected[value] += total * (kind == "correction")
            names, turns_of = MODES if facet == "mode" else {}, steps if facet == "agent" else {}
            shares[facet] = [
                Share(value, names.get(value, value), totals[value], corrected[value], turns_of.get(value, 0))
                for value in sorted(totals, key=lambda value: (-totals[value], value))
            ]
        if placed := {share.value: share for share in shares["position"]}:
            shares["position"] = [placed.get(name, Share(name, name, 0, 0)) for name in POSITIONS]
        return shares

    @cached_property
    def themes(self) -> list[ReasonGroup]:
        return self.themes_among(None)[0]

    def themes_among(self, most: int | None) -> tuple[list[ReasonGroup], bool]:
        """From the `most` commonest wordings, and whether there are more than those.

        A correction with no reason takes that of a verdict on its step.
        """
        blamed = self._blames(self._whose, "step", "reason", "wording").subquery()
        alike = select(blames).where(blames.c.run_id == blamed.c.run_id, blames.c.step == blamed.c.step)
        leading = alike.where(blames.c.kind == "verdict", self._wanted(blames.c.variant)).order_by(*_order(blames))
        reason, wording = (
            func.coalesce(blamed.c[name], leading.with_only_columns(blames.c[name]).limit(1).scalar_subquery())
            for name in ("reason", "wording")
        )
        said = select(blamed.c.run_id, reason.label("reason"), wording.label("wording")).subquery()
        groups = select(said.c.wording, func.min(said.c.reason), func.aggregate_strings(said.c.run_id, " "))
        commonest = groups.group_by(said.c.wording).order_by(func.count().desc(), func.min(said.c.run_id))
        with self._database.read() as connection:
            rows = connection.execute(commonest.limit(most and most + 1)).all()
        themes = recurring_reasons((words or "", example, sorted(ids.split())) for words, example, ids in rows[:most])
        return themes, most is not None and len(rows) > most

    @cached_property
    def checks(self) -> ReviewCounts:
        said = self._blames("verdict", "step", "agent").where(runs.c.review.is_not(None)).subquery()
        call = blames.alias()
        same = and_(call.c.step == said.c.step, call.c.agent == said.c.agent)
        outcomes = (same, and_(call.c.status == "ok", ~same), call.c.status != "ok")
        both = said.outerjoin(call, and_(call.c.run_id == said.c.run_id, call.c.kind == "correction"))
        checked = select(*(func.count(case((outcome, 1))) for outcome in outcomes)).select_from(both)
        if self._variants is None:  # the runs' own rows tell
            answered = select(func.count()).where(runs.c.verdicts > 0, ~runs.c.succeeded, *self._query.conditions())
        else:
            answered = select(func.count()).select_from(self._blames("verdict").subquery())
        with self._database.read() as connection:
            return ReviewCounts(*map(int, [*connection.execute(answered).one(), *connection.execute(checked).one()]))

    def runs_behind(self, facet: Facet, value: str) -> list[str]:
        with self._database.read() as connection:
            return list(
                connection.scalars(self._blames(self._whose).where(func.coalesce(blames.c[facet], "") == value))
            )

    def _blames(self, whose: Whose, *columns: str) -> Select[Any]:
        """The run's id and these columns of each run's one blame that counts, unless that blames nobody."""
        kind = case((runs.c.review.is_(None), "verdict"), else_="correction") if whose == "best" else literal(whose)
        variant = case((kind == "verdict", self._leading()), else_="")
        its_blame = and_(blames.c.run_id == runs.c.id, blames.c.kind == kind, blames.c.variant == variant)
        failed = or_(blames.c.kind != "verdict", ~runs.c.succeeded)
        # As an outer join, it makes SQLite look up one blame a run, and not go through them all.
        chosen = [func.coalesce(blames.c.status, "") == "ok", failed, *self._query.conditions()]
        return select(*blames.c[("run_id", *columns)]).outerjoin_from(runs, blames, its_blame).where(*chosen)

    def _leading(self) -> ColumnElement[str]:
        """A run's leading variant among those that are wanted."""
        if self._variants is None:
            return runs.c.leading
        if len(self._variants) == 1:
            return literal(self._variants[0])
        rival = blames.alias()
        rivals = select(rival.c.variant).where(rival.c.run_id == runs.c.id, rival.c.kind == "verdict")
        first = rivals.where(self._wanted(rival.c.variant)).order_by(*_order(rival)).limit(1)
        return first.correlate(runs).scalar_subquery()

    def _wanted(self, variant: ColumnElement[str]) -> ColumnElement[bool]:
        return true() if self._variants is None else variant.in_(self._variants)


def _order(table: FromClause) -> tuple[ColumnElement[float], ColumnElement[str]]:
    return table.c.standing, table.c.variant


# Questions about many runs at once. They are answered from the light rows, and never read a transcript.


_REVIEWED = runs.c.review.is_not(None)
_BY_CORRECTION: dict[Against, ColumnElement[bool]] = {"both": _REVIEWED, "labels": false(), "corrections": true()}


@dataclass(frozen=True)
class Task:
    key: str
    text: str
    runs: int


class RunStatistics:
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
