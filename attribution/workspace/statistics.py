"""Counts over many runs. They are computed from the summary tables, and never read a transcript."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Select, and_, case, func, literal, null, select, union_all

from attribution.core import MODES, Verdict, count
from attribution.evaluation import Against, Case, Scorecard, Scorecards, review
from attribution.workspace.cause_assignment import EXPLAINING_BLAME
from attribution.workspace.database import Database
from attribution.workspace.occurrences import transcript_of
from attribution.workspace.queries import REVIEWED, RunQuery
from attribution.workspace.summary_tables import CASE_COLUMNS, POSITIONS, Outline, case_of, verdict_rank
from attribution.workspace.tables import blames, documents, runs, scorecards, turns

BlameSource = Literal["best", "verdict", "correction", "label"]
"""Whose blame is counted. `best` is a run's correction if it has one, and otherwise its leading verdict."""
Facet = Literal["agent", "handoff", "mode", "signal", "position"]

FACET_TITLES: dict[Facet, str] = {
    "agent": "Agent",
    "handoff": "Handoff into the step",
    "mode": "Failure mode",
    "signal": "Signal at the step",
    "position": "Position in the run",
}

_USES_CORRECTION: dict[Against, ColumnElement[bool] | bool] = {"both": REVIEWED, "labels": False, "corrections": True}
_TRAITS: dict[str, ColumnElement[str]] = {
    "check": runs.c.first_failed_check,
    "task": runs.c.task_id,
    "ending": func.nullif(runs.c.ending, "finished"),
    "agent": runs.c.cause_agent,
    "signal": func.nullif(blames.c.signal, "no signal"),
    **{name: blames.c[name] for name in ("mode", "handoff", "position")},
}
_SHARED = 0.6
"""A trait counts as shared once this much of the runs have it."""


@dataclass(frozen=True)
class Trait:
    """Something that many runs have in common, in themselves or at the step that gave them their cause."""

    name: str
    value: str
    runs: int


@dataclass(frozen=True)
class FacetCount:
    """The runs whose blame has one value of a facet."""

    value: str
    name: str
    runs: int
    corrected: int
    """How many of those blames are corrections."""
    steps: int = 0
    """For an agent, the steps that it took in all the blamed runs."""

    @property
    def rate(self) -> str:
        """Blames in a hundred steps taken."""
        return f"{100 * self.runs / self.steps:.1f}" if self.steps else ""


@dataclass(frozen=True)
class ReviewCounts:
    """How many leading verdicts there are, and how people have corrected them."""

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


@dataclass(frozen=True)
class Task:
    key: str
    text: str
    runs: int


class RunStatistics:
    """Counts over the runs of a query. `total`, `variants` and `complete` are cached from their first use."""

    def __init__(self, database: Database, query: RunQuery) -> None:
        self._database, self._query, self._conditions = database, query, query.conditions_in(database)

    def cases(self) -> Iterator[Case]:
        rows = select(*CASE_COLUMNS, blames.c.kind, blames.c.variant, blames.c.blame).outerjoin(blames)
        with self._database.read() as connection:
            found = connection.execute(rows.where(*self._conditions).order_by(runs.c.id))
            for run, group in groupby(found, lambda row: row[: len(CASE_COLUMNS)]):
                yield case_of(run, {(row.kind, row.variant): row.blame for row in group if row.kind})

    def guesses(self) -> set[tuple[str, str]]:
        """The run and the variant of each verdict that found no cause."""
        guessed = select(blames.c.run_id, blames.c.variant).join(runs).where(blames.c.basis == "guess")
        return {(key, variant) for key, variant in self._database.rows(guessed.where(*self._conditions))}

    def scorecards(self, against: Against = "both") -> Scorecards:
        """Like `Scorecards.of(self.cases(), against)`, but read from the table of scorecards."""
        of_run = {"source": runs.c.source, "task": runs.c.task_key, "steps": runs.c.steps}
        columns = [of_run[name] if name in of_run else scorecards.c[name] for name in Scorecard._fields]
        its_card = (scorecards.c.run_id == runs.c.id) & (scorecards.c.corrected == _USES_CORRECTION[against])
        with self._database.read() as connection:
            found = connection.execute(select(*columns).join(scorecards, its_card).where(*self._conditions))
            cards = found.cursor.fetchall()  # as the driver gives them, which takes half the time
        reviewed = 0 if against == "labels" else sum(reviewed for _, _, reviewed in self._variant_sets)
        set_aside = max(reviewed - sum(map(itemgetter(Scorecard._fields.index("corrected")), cards)), 0)
        unlabelled = max(self.total - len(cards) - set_aside, 0)
        return Scorecards(_one_per_transcript(cards), set_aside, unlabelled)

    @property
    def total(self) -> int:
        return sum(total for _, total, _ in self._variant_sets)

    @cached_property
    def variants(self) -> list[str]:
        """Those with a verdict on any of the runs, the most trusted first."""
        ranked = sorted({(rank, name) for ranks, _, _ in self._variant_sets for name, rank in ranks.items()})
        return list(dict.fromkeys(name for _, name in ranked))

    @property
    def complete(self) -> int:
        """How many of the runs have been judged by every variant that has judged any."""
        return sum(total for _, total in self._complete_sets)

    @property
    def complete_query(self) -> RunQuery:
        """The query for those runs."""
        return replace(self._query, variant_ranks=tuple(json.dumps(ranks) for ranks, _ in self._complete_sets))

    def runs_with(self, variant: str) -> list[str]:
        """The keys of the runs that have a verdict of this variant."""
        sets = tuple(json.dumps(ranks) for ranks, _, _ in self._variant_sets if variant in ranks)
        return self._database.column(select(runs.c.id).where(*replace(self._query, variant_ranks=sets).conditions()))

    def agreement(self) -> dict[tuple[str, str], review.Agreement]:
        """For each pair of variants, in both orders."""
        with self._database.read() as connection:
            return review.agreements(connection.execute(self._grouped(runs.c.agreement_key, func.count())))

    def runs_behind(self, one: str, other: str) -> dict[str, list[str]]:
        """The ids of the runs on which two variants blame different steps, and the same one."""
        groups = self._grouped(runs.c.agreement_key, func.aggregate_strings(runs.c.id, " "))
        found: dict[bool | None, list[str]] = {False: [], True: [], None: []}
        with self._database.read() as connection:
            for key, ids in connection.execute(groups):
                found[review.same_step(key, one, other)] += ids.split()
        return {"differ": found[False], "agree": found[True]}

    def repeated_tasks(self, limit: int) -> list[Task]:
        """The tasks that have several runs, those with the most first."""
        repeated = self._grouped(runs.c.task_key, func.min(runs.c.task), func.count()).having(func.count() > 1)
        rows = self._database.rows(repeated.order_by(func.count().desc(), func.min(runs.c.task)).limit(limit))
        return [Task(*row) for row in rows]

    def cause_ids(self) -> list[str | None]:
        """The largest cause first."""
        return self._database.column(self._grouped(runs.c.cause).order_by(func.count().desc(), runs.c.cause))

    def shared_traits(self) -> list[Trait]:
        """Those that most of the runs have, and at least two."""
        rows = self._database.rows(self._explained(*_TRAITS.values()))
        found = []
        for name, values in zip(_TRAITS, zip(*rows, strict=True), strict=False):
            commonest = Counter(filter(None, values)).most_common(1)
            found += [Trait(name, value, total) for value, total in commonest if total >= max(2, _SHARED * len(rows))]
        return found

    def runs_sharing(self, name: str, value: str) -> list[str]:
        """The keys of the runs that a `Trait` counts."""
        return self._database.column(self._explained(runs.c.id).where(_TRAITS[name] == value))

    def outlines(self) -> Iterator[tuple[str, str, str | None, int | None, Outline]]:
        """Each run's key, kind of ending, cause and the step of that cause, with its outline."""
        columns = select(*runs.c["id", "ending", "cause", "cause_step"], documents.c.outline).join(documents)
        rows = self._database.rows(columns.where(*self._conditions).order_by(*self._query.order()))
        return (
            (key, ending, cause, step, Outline.model_validate_json(text)) for key, ending, cause, step, text in rows
        )

    def patterns(self, whose: BlameSource = "best", variants: Sequence[str] | None = None) -> "Patterns":
        return Patterns(self._database, self._conditions, whose, variants)

    @cached_property
    def _variant_sets(self) -> list[tuple[dict[str, int], int, int]]:
        """Each set of variants with their ranks, how many runs have it, and how many of those are reviewed."""
        counts = self._grouped(runs.c.variant_ranks, func.count(), func.count(case((REVIEWED, 1))))
        with self._database.read() as connection:
            return [(json.loads(ranks), total, reviewed) for ranks, total, reviewed in connection.execute(counts)]

    @property
    def _complete_sets(self) -> list[tuple[dict[str, int], int]]:
        failed = verdict_rank(Verdict(status="error", reason=""))  # or pending
        judged = [{name for name, rank in ranks.items() if rank < failed} for ranks, _, _ in self._variant_sets]
        everyone = set[str]().union(*judged)
        return [one[:2] for one, names in zip(self._variant_sets, judged, strict=True) if names == everyone]

    def _explained(self, *columns: ColumnElement[str]) -> "Select[*tuple[Any, ...]]":
        return select(*columns).outerjoin_from(runs, blames, EXPLAINING_BLAME).where(*self._conditions)

    def _grouped(self, column: ColumnElement[str], *aggregates: ColumnElement[Any]) -> "Select[*tuple[Any, ...]]":
        return select(column, *aggregates).where(*self._conditions).group_by(column)


class Patterns:
    """What recurs across runs, counting one blame for each. Guesses and verdicts on passed runs do not count."""

    def __init__(
        self,
        database: Database,
        conditions: Sequence[ColumnElement[bool]],
        whose: BlameSource,
        variants: Sequence[str] | None,
    ) -> None:
        self._database, self._conditions, self._whose, self._variants = database, conditions, whose, variants

    @property
    def total(self) -> int:
        """How many runs have a blame."""
        return sum(share.runs for share in self.shares["agent"])

    @cached_property
    def shares(self) -> dict[Facet, list[FacetCount]]:
        """The commonest value of each facet first, but positions in their order."""
        facets = get_args(Facet)
        blamed = self._blames(self._whose, "kind", *facets).cte()
        columns = [blamed.c[name] for name in ("kind", *facets)]
        blame_counts = select(func.count(), *columns).group_by(*columns)
        steps_taken = select(func.sum(turns.c.steps), literal("steps"), turns.c.agent, *[null()] * (len(facets) - 1))
        step_counts = steps_taken.where(turns.c.run_id.in_(select(blamed.c.run_id))).group_by(turns.c.agent)
        rows = self._database.rows(union_all(blame_counts, step_counts))  # one statement finds the blames only once
        steps = {agent: total for total, kind, agent, *_ in rows if kind == "steps"}
        shares: dict[Facet, list[FacetCount]] = {}
        for index, facet in enumerate(facets, 2):
            totals, corrected = Counter[str](), Counter[str]()
            for total, kind, value in map(itemgetter(0, 1, index), rows):
                if kind != "steps" and value is not None:
                    totals[value] += total
                    corrected[value] += total * (kind == "correction")
            names, turns_of = MODES if facet == "mode" else {}, steps if facet == "agent" else {}
            shares[facet] = [
                FacetCount(value, names.get(value, value), totals[value], corrected[value], turns_of.get(value, 0))
                for value in sorted(totals, key=lambda value: (-totals[value], value))
            ]
        if by_position := {share.value: share for share in shares["position"]}:
            shares["position"] = [by_position.get(name, FacetCount(name, name, 0, 0)) for name in POSITIONS]
        return shares

    @cached_property
    def review_counts(self) -> ReviewCounts:
        verdict, correction = self._blames("verdict", "step", "agent").where(REVIEWED).subquery(), blames.alias()
        same = and_(correction.c.step == verdict.c.step, correction.c.agent == verdict.c.agent)
        outcomes = (same, and_(correction.c.status == "ok", ~same), correction.c.status != "ok")
        of_its_run = and_(correction.c.run_id == verdict.c.run_id, correction.c.kind == "correction")
        counts = select(*(func.count(case((outcome, 1))) for outcome in outcomes))
        if self._variants is None:  # faster, as it needs no join
            answered = select(func.count()).where(runs.c.basis != "guess", ~runs.c.succeeded, *self._conditions)
        else:
            answered = select(func.count()).select_from(self._blames("verdict").subquery())
        [reviewed] = self._database.rows(counts.outerjoin_from(verdict, correction, of_its_run))
        return ReviewCounts(self._database.value(answered), *reviewed)

    def runs_behind(self, facet: Facet, value: str) -> list[str]:
        """The ids of the runs that a `FacetCount` counts."""
        return self._database.column(self._blames(self._whose).where(func.coalesce(blames.c[facet], "") == value))

    def _blames(self, whose: BlameSource, *columns: str) -> Select[Any]:
        """For each run, its id and these columns of the one blame that is counted, unless that blames nobody."""
        kind = case((REVIEWED, "correction"), else_="verdict") if whose == "best" else literal(whose)
        variant = case((kind == "verdict", self._leading()), else_="")
        its_blame = and_(blames.c.run_id == runs.c.id, blames.c.kind == kind, blames.c.variant == variant)
        failed = (blames.c.kind != "verdict") | ~runs.c.succeeded
        is_found = blames.c.basis.is_distinct_from("guess")
        # As an outer join, it makes SQLite look up one blame a run, and not go through them all.
        chosen = [func.coalesce(blames.c.status, "") == "ok", failed, is_found, *self._conditions]
        return select(*blames.c[("run_id", *columns)]).outerjoin_from(runs, blames, its_blame).where(*chosen)

    def _leading(self) -> ColumnElement[str]:
        """A run's leading variant among those that are wanted."""
        if self._variants is None:
            return runs.c.leading
        if len(self._variants) == 1:
            return literal(self._variants[0])
        rival = blames.alias()
        is_wanted = (rival.c.run_id == runs.c.id, rival.c.kind == "verdict", rival.c.variant.in_(self._variants))
        ranked = select(rival.c.variant).where(*is_wanted).order_by(rival.c.rank, rival.c.variant)
        return ranked.limit(1).correlate(runs).scalar_subquery()


def _one_per_transcript(cards: Sequence[Any]) -> Sequence[Any]:
    """Of a transcript's scorecards with one truth, the one that has the most verdicts."""
    repeated = {transcript_of(card[0]) for card in cards if "-" in card[0]}
    if not repeated:
        return cards
    kept, best = [], dict[object, Scorecard]()
    for row in cards:
        if (transcript := transcript_of(row[0])) in repeated:
            card = Scorecard(*row)
            truth = transcript, card.step, card.culprits
            best[truth] = min(card, best.get(truth, card), key=lambda one: (-len(one.marks), one.run_id))
        else:
            kept.append(row)
    return [*kept, *best.values()]
