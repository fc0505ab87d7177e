"""Putting each run in one cause, whenever its verdicts or corrections change, and applying people's edits.

A run's `found_cause` follows from its correction or verdicts alone. Its `cause` is that after moves and merges.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from attribution.core import MODES, CauseEdit, EditAction, Run, Signature, agent_key, digest
from attribution.evaluation.cause_wording import CAUSE_ID_LENGTH, names_agent, role_of
from attribution.evidence import Evidence
from attribution.methods.checks.grading import signatures_in
from attribution.workspace.database import Row, batches, update_runs, upsert
from attribution.workspace.tables import blames, cause_edits, cause_reasons, causes, runs

NEEDS_GROUPING, NEEDS_ROWS = "reason", "rows"
"""Values of `runs.cause_pending`: a reason is yet to be grouped, or the run was stored before there were causes."""
BLAME_COLUMNS = ("status", "step", "agent", "mode", "reason", "signature")
"""Those of `blames` that `assign_causes` reads, beside the kind, variant and basis."""
EXPLAINING_BLAME = (
    (blames.c.run_id == runs.c.id) & (blames.c.variant == runs.c.cause_variant) & (blames.c.kind != "label")
)
"""Joins a run to the correction or verdict that gave it its cause."""

_COMBINING = ("fused", "ensemble", "cascade")
"""These methods only pass on the reason of one of their parts, whose verdicts are stored too."""
_AGENTS = select(causes.c.agent).where(causes.c.agent.is_not(None)).distinct()
_NO_CAUSE = dict.fromkeys(("found_cause", "cause_basis", "cause_agent", "cause_step", "cause_variant", "cause_reason"))
_RUNS = select(runs.c.id, runs.c.transcript, runs.c.outcome, runs.c.stored_at, runs.c.cause_pending).where(
    runs.c.id.in_(bindparam("ids"))
)
_EDITS = select(cause_edits.c.edit).order_by(cause_edits.c.id)
_parse_edit = lru_cache(maxsize=4096)(CauseEdit.model_validate_json)


class Edits:
    """All edits, and the state that they add up to."""

    def __init__(self, connection: Connection) -> None:
        self.history = [_parse_edit(text) for text in connection.scalars(_EDITS)]
        self.latest = {(edit.action, edit.subject): edit for edit in self.history}

    def value(self, action: EditAction, subject: str) -> str | None:
        edit = self.latest.get((action, subject))
        return edit.value if edit else None

    def values(self, action: EditAction) -> dict[str, str]:
        """By subject, without those that were taken back."""
        of_action = (edit for edit in self.latest.values() if edit.action == action)
        return {edit.subject: edit.value for edit in of_action if edit.value is not None}

    def after_merges(self, cause_id: str) -> str:
        seen = {cause_id}
        while (into := self.value("merge", cause_id)) and into not in seen:
            seen.add(cause_id := into)
        return cause_id

    def cause_of(self, transcript: str, found: str | None, outcome: str) -> str | None:
        cause_id = self.value("move", transcript) or found
        return self.after_merges(cause_id) if cause_id and outcome != "succeeded" else None


class _Choice(NamedTuple):
    blame: Any
    """The row of `blames` that explains the run."""
    basis: str
    signature: Signature
    by_meaning: bool = False
    """The signature then only stands in until the reason is grouped."""


def assign_causes(connection: Connection, by_run: Mapping[str, Sequence[Any]]) -> dict[str, Row]:
    """The columns of `runs` for runs with these rows of `blames`, the most trusted first. New causes are stored."""
    edits, now = Edits(connection), time.time()
    choices = {key: choice for key, rows in by_run.items() if (choice := _choose(rows))}
    reasons = {key: digest(choice.blame.reason) for key, choice in choices.items() if choice.by_meaning}
    known = select(cause_reasons).where(cause_reasons.c.reason.in_(set(reasons.values())))
    grouped: dict[str, str] = dict(connection.execute(known).all()) if reasons else {}
    spellings = {agent_key(name): name for name in connection.scalars(_AGENTS)} if choices else {}
    columns, new = {}, []
    for key, transcript, outcome, stored_at, pending in connection.execute(_RUNS, {"ids": list(by_run)}).all():
        row: Row = _NO_CAUSE | {"stored_at": stored_at or now, "cause_pending": None}
        if (choice := choices.get(key)) and outcome != "succeeded":
            blame, signature, reason = choice.blame, choice.signature, reasons.get(key)
            agent = role_of(blame.agent) if blame.agent and names_agent(signature) else None
            agent = agent and spellings.setdefault(agent_key(agent), agent)  # `coder` joins an earlier `Coder`
            if not (found := grouped.get(reason or "")):
                found = digest(agent and agent_key(agent), signature.key)[:CAUSE_ID_LENGTH]
                new.append({"id": found, "agent": agent, "signature": signature.model_dump_json()})
                row["cause_pending"] = reason and NEEDS_GROUPING
            row |= {"found_cause": found, "cause_basis": choice.basis, "cause_agent": agent, "cause_step": blame.step}
            row |= {"cause_variant": blame.variant, "cause_reason": reason}
        row |= {"cause_pending": pending} if pending == NEEDS_ROWS else {}
        columns[key] = row | {"cause": edits.cause_of(transcript, row["found_cause"], outcome)}
    upsert(connection, causes, new)
    return columns


def _choose(rows: Sequence[Any]) -> _Choice | None:
    """From the correction, or else the strongest verdict that is not a guess."""
    correction = next((row for row in rows if row.kind == "correction"), None)
    verdicts = [row for row in rows if row.kind == "verdict" and row.basis not in (None, "guess")]
    first = correction or next(iter(verdicts), None)
    verdicts = [row for row in verdicts if row.variant.partition(" ")[0] not in _COMBINING] or verdicts
    if first and not correction and all(row.step != first.step for row in verdicts):
        first = verdicts[0]
    if first is None or first.status == "unsure":
        return None
    basis = "correction" if correction else first.basis
    if first.status == "not_agent":
        return _Choice(first, basis, Signature(kind="not_agent"))
    if first.mode and first.mode not in MODES:  # a category of the user's own
        return _Choice(first, basis, Signature(kind="mode", detail=first.mode))
    explaining = correction if correction and correction.reason else _best_account(first, verdicts)
    signature = _signature(explaining)
    if signature.kind != "step":
        return _Choice(explaining, basis, signature)
    if (mode := first.mode or explaining.mode) and mode != "other":
        signature = Signature(kind="mode", detail=mode)
    has_reason = bool(explaining.reason) and explaining.basis not in ("replay", "learned")  # theirs tell of no fault
    return _Choice(explaining, basis, signature, has_reason)


def _best_account(first: Any, verdicts: Sequence[Any]) -> Any:
    """Among the verdicts on the same step. A model's reason says more than a rule, but less than the checks."""
    agreeing = [row for row in verdicts if row.step == first.step and row.basis != "replay"]
    structured = [row for row in agreeing if _signature(row).kind != "step"]
    checked = [row for row in structured if row.basis == "checks"]
    reasoned = [row for row in agreeing if row.basis in ("model", "checks")]
    return next(iter(checked or reasoned or structured or agreeing), first)


def _signature(blame: Any) -> Signature:
    return Signature.model_validate_json(blame.signature) if blame.signature else Signature(kind="step")


def sighting_rows(run: Run, evidence: Evidence) -> list[Row]:
    """Only those of runs that passed are counted. A run with no outcome may still be given one."""
    return [] if run.outcome == "failed" else [{"signature": found.key} for found in signatures_in(run, evidence)]


def append_edits(connection: Connection, new: Sequence[CauseEdit]) -> None:
    if new:
        connection.execute(
            insert(cause_edits), [{"subject": one.subject, "edit": one.model_dump_json()} for one in new]
        )
    edits, moved = Edits(connection), [edit.subject for edit in new if edit.action == "move"]
    if any(edit.action == "merge" for edit in new):
        apply_edits(connection, edits, runs.c.cause.is_not(None))
    for batch in batches(moved):
        apply_edits(connection, edits, runs.c.transcript.in_(batch))


def apply_edits(connection: Connection, edits: Edits, which: Any) -> None:
    """Set the `cause` of the runs that meet a condition."""
    found = connection.execute(select(*runs.c["id", "cause", "transcript", "found_cause", "outcome"]).where(which))
    now = ((key, cause, edits.cause_of(*others)) for key, cause, *others in found.all())
    update_runs(connection, {key: {"cause": new} for key, old, new in now if new != old})


def carry_move(connection: Connection, old: str, new: str) -> None:
    """A run that replaces another stays where a person had moved that. Both are named by their ids."""
    if old != new and connection.scalar(select(func.count()).where(cause_edits.c.subject == old)):
        latest = Edits(connection).latest
        if (move := latest.get(("move", old))) and ("move", new) not in latest:
            append_edits(connection, [move.model_copy(update={"subject": new})])


def forget_causes(connection: Connection, moves_of: Collection[str]) -> None:
    """After a removal, delete the moves of these runs, and the causes and reasons that no run or edit needs."""
    for batch in batches(list(moves_of)):
        if connection.execute(delete(cause_edits).where(cause_edits.c.subject.in_(batch))).rowcount:
            apply_edits(connection, Edits(connection), runs.c.transcript.in_(batch))
    edited = {name for edit in Edits(connection).history for name in (edit.subject, edit.value)}
    used = set(connection.scalars(select(runs.c.found_cause).where(runs.c.replaced_by.is_(None)).distinct()))
    for batch in batches(list(set(connection.scalars(select(causes.c.id))) - used - edited)):
        connection.execute(delete(cause_reasons).where(cause_reasons.c.cause.in_(batch)))
        connection.execute(delete(causes).where(causes.c.id.in_(batch)))
