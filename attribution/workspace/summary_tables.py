"""Keeping the summary tables (`runs`, `blames` and `scorecards`) up to date with labels, verdicts and corrections."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import Connection, bindparam, delete, select, update

from attribution.core import BASES, Correction, Label, Signature, Verdict, WorkspaceError, clean, one_line, same_agent
from attribution.evaluation import Blame, Case, Scorecard, review
from attribution.evidence import Ending, Evidence, find_interruptions
from attribution.workspace.cause_assignment import BLAME_COLUMNS, assign_causes
from attribution.workspace.database import Row, update_runs, upsert
from attribution.workspace.tables import blames, documents, runs, scorecards

Kind = Literal["verdict", "label", "correction"]

POSITIONS = ("first fifth", "second fifth", "middle fifth", "fourth fifth", "last fifth")
CASE_COLUMNS = (runs.c.id, runs.c.source, runs.c.task_key, runs.c.steps, runs.c.agents)

_BLAME = TypeAdapter(Blame)
_COMBINING_METHODS = ("fused", "cascade")
_OUTLINES = select(documents.c.outline, *CASE_COLUMNS).join(runs).where(runs.c.id.in_(bindparam("ids")))
_DELETE_SCORECARDS = delete(scorecards).where(scorecards.c.run_id.in_(bindparam("ids")))
_BLAMES = (
    select(*blames.c["run_id", "kind", "variant", "rank", "basis", "blame"], *blames.c[BLAME_COLUMNS])
    .where(blames.c.run_id.in_(bindparam("ids")))
    .order_by(blames.c.rank, blames.c.variant)
)


class Outline(BaseModel, frozen=True):
    """Enough of a run, without its steps' text, to describe the step that any blame points to, and how it went."""

    speakers: tuple[str, ...]
    authors: tuple[int, ...]
    """For each step, its author's index in `speakers`."""
    senders: tuple[int | None, ...]
    """For each step, who last handed the work to its author. Tools and system prompts hand nothing over."""
    signals: dict[int, str]
    """The most severe signal of each step that has one."""
    tools: dict[int, str] = {}
    """The first tool that each step calls."""
    ending: Ending | None = None
    """None in a run that the first release stored, until its log is next opened."""
    interruptions: tuple[int, ...] = ()
    errors: dict[int, str] = {}
    """The messages of the first and the last error, by step."""

    @classmethod
    def of(cls, evidence: Evidence) -> "Outline":
        trajectory = evidence.trajectory
        index = {name: number for number, name in enumerate(trajectory.speakers)}
        authors = tuple(index[step.agent] for step in trajectory.steps)
        senders: list[int | None] = []
        active = sender = None
        for step, author in zip(trajectory.steps, authors, strict=True):
            if step.kind in ("agent", "user") and author != active:
                sender, active = active, author
            senders.append(sender if author == active else active)
        signals = {step: found[0].name for step, found in evidence.signals_by_step.items()}
        tools = {step.index: step.tool_calls[0].name for step in trajectory.steps if step.tool_calls}
        errors = [found[0] for found in evidence.signals_by_step.values() if found[0].kind == "error"]
        return cls(
            speakers=trajectory.speakers,
            authors=authors,
            senders=tuple(senders),
            signals=signals,
            tools=tools,
            ending=evidence.ending,
            interruptions=tuple(find_interruptions(trajectory)),
            errors={error.step: error.detail for error in (*errors[:1], *errors[-1:])},
        )

    def facets(self, blame: Blame) -> dict[str, str | None]:
        """The agent, handoff, failure mode, signal and position of a blame. Any of them may be None."""
        step = blame.step if blame.step in range(len(self.authors)) else None
        author = None if step is None else self.speakers[self.authors[step]]
        named = blame.agent or author or next((agent for agent, _ in blame.faults), "")
        agent = next((name for name in self.speakers if same_agent(name, named)), named)
        mode = next((mode for name, mode in blame.faults if same_agent(name, named)), None)
        facets = {"agent": agent or None, "mode": mode}
        if step is None:
            return facets | dict.fromkeys(("handoff", "signal", "position"))
        sender = self.senders[step]
        return facets | {
            "handoff": f"{'(start)' if sender is None else self.speakers[sender]} → {author}",
            "signal": self.signals.get(step, "no signal"),
            "position": POSITIONS[step * len(POSITIONS) // len(self.authors)],
        }

    def contradicts(self, label: Blame) -> bool:
        """Whether a label points outside the run, or at a step that its agent did not write."""
        if label.step is None:
            return False
        if label.step not in range(len(self.authors)):
            return True
        return bool(label.agent) and not same_agent(self.speakers[self.authors[label.step]], label.agent)


class Summaries:
    """The summary rows of some stored runs, within one transaction. Call `write` after setting anything."""

    def __init__(self, connection: Connection, run_ids: Collection[str]) -> None:
        self._connection = connection
        stored = connection.execute(_OUTLINES, {"ids": list(run_ids)}).all()
        self._outlines = {row.id: Outline.model_validate_json(row.outline) for row in stored}
        self._runs = [row[1:] for row in stored]
        self._blames: list[Row] = []
        for run_id in set(run_ids) - self._outlines.keys():
            raise WorkspaceError(f"The run {run_id} is no longer in the workspace. Open its log again.")

    def set_label(self, run_id: str, label: Label) -> None:
        self._set(run_id, "label", "", Blame.of_label(label), label.reason, 0)

    def set_verdict(self, run_id: str, verdict: Verdict) -> None:
        blame, basis = Blame.of_verdict(verdict), verdict.basis if verdict.status == "ok" else None
        rank, signature = verdict_rank(verdict), None if basis in ("model", "replay") else verdict.signature
        self._set(run_id, "verdict", verdict.variant, blame, verdict.reason, rank, basis, signature)

    def set_correction(self, run_id: str, correction: Correction | None) -> None:
        if correction:
            self._set(run_id, "correction", "", Blame.of_correction(correction), correction.reason, -1)
        else:
            self._connection.execute(delete(blames).where(blames.c.run_id == run_id, blames.c.kind == "correction"))
        self._connection.execute(update(runs).where(runs.c.id == run_id), {"review": correction and correction.summary})

    def write(self) -> None:
        """Store the blames that were set, and recompute what depends on them: scorecards, and columns of `runs`."""
        upsert(self._connection, blames, self._blames)
        ids = {"ids": list(self._outlines)}
        by_run: dict[str, dict[tuple[Kind, str], str]] = defaultdict(dict)
        ranks: dict[str, dict[str, int]] = defaultdict(dict)
        bases: dict[str, dict[str, str | None]] = defaultdict(dict)
        stored: dict[str, list[Any]] = {run_id: [] for run_id in self._outlines}
        for row in self._connection.execute(_BLAMES, ids):
            run_id, kind, variant, rank, basis, blame, *_ = row
            stored[run_id].append(row)
            by_run[run_id][kind, variant] = blame
            if kind == "verdict":
                ranks[run_id][variant] = int(rank)
                bases[run_id][variant] = basis
        cases = [case_of(row, by_run[row[0]]) for row in self._runs]
        columns = {one.id: _run_columns(one, self._outlines[one.id], ranks[one.id], bases[one.id]) for one in cases}
        for key, of_cause in assign_causes(self._connection, stored).items():
            columns[key] |= of_cause
        update_runs(self._connection, columns)
        truths = [(case, case.truth(against)) for case in cases for against in ("labels", "corrections")]
        cards = [Scorecard.of(case, truth) for case, truth in truths if truth]
        rows = [{column.key: getattr(card, column.key) for column in scorecards.c} for card in cards]
        self._connection.execute(_DELETE_SCORECARDS, ids)
        upsert(self._connection, scorecards, rows)

    def _set(
        self,
        run_id: str,
        kind: Kind,
        variant: str,
        blame: Blame,
        reason: str | None,
        rank: float,
        basis: str | None = None,
        signature: Signature | None = None,
    ) -> None:
        facets, reason = self._outlines[run_id].facets(blame), clean(one_line(reason or "", 400)) or None
        tool = None if blame.step is None else self._outlines[run_id].tools.get(blame.step)
        row = {
            "run_id": run_id,
            "kind": kind,
            "variant": variant,
            "rank": rank,
            "basis": basis,
            "signature": (signature or Signature(kind="step", tool=tool)).model_dump_json(exclude_none=True),
            "status": blame.status,
            "step": int32(blame.step),
            "reason": reason,
            "blame": _BLAME.dump_json(blame, exclude_defaults=True).decode(),
        }
        self._blames.append(row | facets)


def verdict_rank(verdict: Verdict) -> float:
    """The lowest is the most trusted, and is the run's leading verdict. The fraction orders equals by confidence.

    The order is that of the bases. Among a model's verdicts those that combine methods lead, and among guesses those
    of a model that does not know the system come last.
    """
    if verdict.status != "ok":
        return 10 if verdict.status == "abstained" else 11
    if verdict.basis == "replay":
        rank = 0
    elif verdict.basis == "model" and verdict.ran in _COMBINING_METHODS:
        rank = 1 + _COMBINING_METHODS.index(verdict.ran)
    else:
        rank = 2 + BASES.index(verdict.basis or "rule") + (verdict.is_guess and verdict.unfamiliar)
    return rank + 0.5 - (verdict.confidence or 0) / 2


def case_of(row: Sequence[Any], stored: Mapping[tuple[Kind, str], str]) -> Case:
    """From a run's `CASE_COLUMNS`, and the JSON of its blames by kind and variant."""
    run_id, source, task, steps, agents = row
    parsed = {key: _BLAME.validate_json(text) for key, text in stored.items()}
    verdicts = {variant: blame for (kind, variant), blame in parsed.items() if kind == "verdict"}
    label, correction = parsed.get(("label", "")), parsed.get(("correction", ""))
    return Case(run_id, source, task, steps, tuple(json.loads(agents)), label, correction, verdicts)


def _run_columns(case: Case, outline: Outline, ranks: dict[str, int], bases: dict[str, str | None]) -> Row:
    """The columns of `runs` that depend on a run's blames. The case has its leading verdict first.

    A guess may lead, but it neither agrees nor disagrees with another verdict.
    """
    answers = {variant: blame for variant, blame in case.verdicts.items() if blame.status == "ok"}
    found = {variant: blame for variant, blame in answers.items() if bases[variant] != "guess"}
    findings, first = list(found.values()), list(answers.values())[:1]
    label, correction = case.label, case.correction
    flawed = label is not None and outline.contradicts(label)
    priority, why = review.review_priority(findings or first, label, flawed, is_guess=not findings)
    leading = first[0] if first else Blame()
    return {
        "labelled": label is not None,
        "label_agent": label and outline.facets(label)["agent"],
        "label_step": int32(label.step) if label else None,
        "label_flawed": flawed,
        "blamed_agent": leading.agent,
        "blamed_step": leading.step,
        "confidence": leading.confidence,
        "basis": next(iter(bases.values()), None),
        "verdicts": len(findings),
        "picks": len({finding.step for finding in findings}),
        "disagreement": review.disagreement(findings),
        "leading": next(iter(case.verdicts), None),
        "variant_ranks": json.dumps(ranks, sort_keys=True),
        "agreement_key": review.agreement_key(found),
        "doubt": priority,
        "why": why,
        "disputed": bool(label and correction and review.disputes(correction, label)),
    }


def int32(number: int | None) -> int | None:
    """A label's step or a trial can be any number, and a column holds 32 bits."""
    return number if number is not None and abs(number) < 2**31 else None
