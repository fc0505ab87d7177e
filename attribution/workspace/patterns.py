"""What keeps going wrong: one blame for each run, counted in SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from sqlalchemy import (
    CTE,
    ColumnElement,
    FromClause,
    and_,
    case,
    exists,
    func,
    literal,
    or_,
    select,
    true,
    tuple_,
    union_all,
)

from attribution.core import MODES, count
from attribution.evaluation import POSITIONS, Theme, recurring_reasons
from attribution.workspace.database import Database
from attribution.workspace.listing import RunQuery
from attribution.workspace.tables import blames, runs, turns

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
class Checks:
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
        self._blamed = self._leading(["correction", "verdict"] if whose == "best" else [whose])

    @property
    def total(self) -> int:
        """How many runs have a blame."""
        return sum(share.runs for share in self.shares["agent"])

    @cached_property
    def shares(self) -> dict[Facet, list[Share]]:
        """The commonest value of each facet first, but positions in their order."""
        blamed = self._blamed
        corrected = func.sum(case((blamed.c.kind == "correction", 1), else_=0))
        counts = [
            select(literal(facet), blamed.c[facet], func.count(), corrected).group_by(blamed.c[facet])
            for facet in get_args(Facet)
        ]
        taken = select(literal("steps"), turns.c.agent, func.sum(turns.c.steps), literal(0))
        taken = taken.where(turns.c.run_id.in_(select(blamed.c.run_id))).group_by(turns.c.agent)
        with self._database.read() as connection:
            rows = [row for row in connection.execute(union_all(*counts, taken)) if row[1] is not None]
        steps = {agent: total for facet, agent, total, _ in rows if facet == "steps"}
        shares: dict[Facet, list[Share]] = {facet: [] for facet in get_args(Facet)}
        for facet, value, total, decided in sorted(rows, key=lambda row: (-row[2], row[1])):
            if facet in shares:
                name = MODES.get(value, value) if facet == "mode" else value
                shares[facet].append(Share(value, name, total, decided, steps.get(value, 0) * (facet == "agent")))
        if placed := {share.value: share for share in shares["position"]}:
            shares["position"] = [placed.get(name, Share(name, name, 0, 0)) for name in POSITIONS]
        return shares

    @cached_property
    def themes(self) -> list[Theme]:
        """A correction with no reason takes that of a verdict on its step."""
        blamed = self._blamed
        same_step = [
            blames.c.run_id == blamed.c.run_id,
            blames.c.step == blamed.c.step,
            self._counts(blames, ["verdict"]),
        ]
        borrowed = select(blames.c.reason).where(*same_step).order_by(blames.c.standing).limit(1).scalar_subquery()
        reasons = select(blamed.c.run_id, blamed.c.agent, func.coalesce(blamed.c.reason, borrowed))
        with self._database.read() as connection:
            rows = connection.execute(reasons.order_by(blamed.c.run_id))
            return recurring_reasons((run_id, agent or "", reason) for run_id, agent, reason in rows if reason)

    @cached_property
    def checks(self) -> Checks:
        said, call = self._leading(["verdict"]), blames.alias()
        same = and_(call.c.step == said.c.step, call.c.agent == said.c.agent)
        outcomes = (same, and_(call.c.status == "ok", ~same), call.c.status != "ok")
        both = said.outerjoin(call, and_(call.c.run_id == said.c.run_id, call.c.kind == "correction"))
        counts = select(func.count(), *(func.count(case((outcome, 1))) for outcome in outcomes)).select_from(both)
        with self._database.read() as connection:
            return Checks(*map(int, connection.execute(counts).one()))

    def runs_behind(self, facet: Facet, value: str) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(select(self._blamed.c.run_id).where(self._blamed.c[facet] == value)))

    def _leading(self, kinds: Sequence[str]) -> CTE:
        """Each run's first blame of these kinds, unless that blames nobody."""
        rival = blames.alias()
        ahead = tuple_(rival.c.standing, rival.c.variant) < tuple_(blames.c.standing, blames.c.variant)
        outranked = exists().where(rival.c.run_id == blames.c.run_id, self._counts(rival, kinds), ahead)
        failed = or_(blames.c.kind != "verdict", ~runs.c.succeeded)
        columns = [blames.c[name] for name in ("run_id", "kind", "step", "reason", *get_args(Facet))]
        chosen = [blames.c.status == "ok", self._counts(blames, kinds), failed, ~outranked]
        return select(*columns).join(runs).where(*chosen, *self._query.conditions()).cte()

    def _counts(self, table: FromClause, kinds: Sequence[str]) -> ColumnElement[bool]:
        wanted = true() if self._variants is None else table.c.variant.in_(self._variants)
        return and_(table.c.kind.in_(kinds), or_(table.c.kind != "verdict", wanted))
