"""The light rows, `runs`, `blames` and `scorecards`, and how they are kept in step with what is stored."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, select, update

from attribution.core import Correction, Label, Run, Verdict, WorkspaceError, clean, digest, one_line
from attribution.evaluation import (
    Blame,
    Case,
    Outline,
    Scorecard,
    agreement_key,
    disagreement,
    disputes,
    doubt,
    wording_of,
)
from attribution.evidence import Evidence
from attribution.workspace.database import Row, put, update_runs
from attribution.workspace.tables import blames, documents, runs, scorecards

Kind = Literal["verdict", "label", "correction"]

BLAME = TypeAdapter(Blame)
_TRUST = {"replay": 0, "fused": 1, "cascade": 2}

CASE_COLUMNS = (runs.c.id, runs.c.source, runs.c.task_key, runs.c.steps, runs.c.agents)

_OUTLINES = select(documents.c.outline, *CASE_COLUMNS).join(runs).where(runs.c.id.in_(bindparam("ids")))
_UNSCORE = delete(scorecards).where(scorecards.c.run_id.in_(bindparam("ids")))
_BLAMES = (
    select(blames.c.run_id, blames.c.kind, blames.c.variant, blames.c.standing, blames.c.blame)
    .where(blames.c.run_id.in_(bindparam("ids")))
    .order_by(blames.c.standing, blames.c.variant)
)


def standing(verdict: Verdict) -> float:
    """Lowest leads: a replay, the ensembles, a model's, the free ones, the unfamiliar; and among equals the surest."""
    if verdict.status != "ok":
        return 10 if verdict.status == "abstained" else 11
    trust = _TRUST.get(verdict.ran, 3 if verdict.usage.calls else 5 if verdict.unfamiliar else 4)
    return trust + 0.5 - (verdict.confidence or 0) / 2


def describe(run: Run, evidence: Evidence) -> Row:
    """The columns of `runs` that come from the log alone."""
    return {
        "id": run.id,
        "source": run.source,
        "format": run.format,
        "fingerprint": run.fingerprint,
        "task": one_line(run.task, 300),
        "task_key": digest(run.trajectory.task_key),
        "agents": json.dumps(run.trajectory.agents),
        "steps": len(run.steps),
        "ending": evidence.ending.kind,
        "warnings": len(run.warnings),
    }


class Summaries:
    """The light rows of some stored runs, within a transaction. What is set is written by `settle`."""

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
        self._set(run_id, "verdict", verdict.variant, Blame.of_verdict(verdict), verdict.reason, standing(verdict))

    def set_correction(self, run_id: str, correction: Correction | None) -> None:
        if correction:
            self._set(run_id, "correction", "", Blame.of_correction(correction), correction.reason, -1)
        else:
            self._connection.execute(delete(blames).where(blames.c.run_id == run_id, blames.c.kind == "correction"))
        self._connection.execute(update(runs).where(runs.c.id == run_id), {"review": correction and correction.summary})

    def settle(self) -> None:
        """Also works out the scorecards and the columns of `runs` that depend on all of a run's blames."""
        put(self._connection, blames, self._blames)
        ids = {"ids": list(self._outlines)}
        said: dict[str, dict[tuple[Kind, str], Blame]] = defaultdict(dict)
        trust: dict[str, dict[str, int]] = defaultdict(dict)
        for run_id, kind, variant, rank, text in self._connection.execute(_BLAMES, ids):
            said[run_id][kind, variant] = BLAME.validate_json(text)
            if kind == "verdict":
                trust[run_id][variant] = int(rank)
        cases = [case_of(row, said[row[0]]) for row in self._runs]
        rows = {case.id: _weighed(case, self._outlines[case.id], trust[case.id]) for case in cases}
        update_runs(self._connection, rows)
        self._connection.execute(_UNSCORE, ids)
        put(self._connection, scorecards, [card for case in cases for card in _scorecards(case)])

    def _set(self, run_id: str, kind: Kind, variant: str, blame: Blame, reason: str | None, rank: float) -> None:
        facets, reason = self._outlines[run_id].facets(blame), clean(one_line(reason or "", 400)) or None
        row = {
            "run_id": run_id,
            "kind": kind,
            "variant": variant,
            "standing": rank,
            "status": blame.status,
            "step": _small(blame.step),
            "reason": reason,
            "wording": reason and wording_of(reason, facets["agent"] or ""),
            "blame": BLAME.dump_json(blame, exclude_defaults=True).decode(),
        }
        self._blames.append(row | facets)


def case_of(row: Sequence[Any], said: Mapping[tuple[Kind, str], Blame]) -> Case:
    """From a run's `CASE_COLUMNS`, and its blames by kind and variant."""
    run_id, source, task, steps, agents = row
    verdicts = {variant: blame for (kind, variant), blame in said.items() if kind == "verdict"}
    label, correction = said.get(("label", "")), said.get(("correction", ""))
    return Case(run_id, source, task, steps, tuple(json.loads(agents)), label, correction, verdicts)


def _scorecards(case: Case) -> list[Row]:
    cards = [Scorecard.of(case, truth) for truth in (case.truth("labels"), case.truth("corrections")) if truth]
    return [{column.name: getattr(card, column.name) for column in scorecards.c} for card in cards]


def _weighed(case: Case, outline: Outline, trust: dict[str, int]) -> Row:
    """The case has its leading verdict first."""
    answers = [blame for blame in case.verdicts.values() if blame.status == "ok"]
    label, correction = case.label, case.correction
    flawed = label is not None and outline.contradicts(label)
    worth, why = doubt(answers, label, flawed)
    leading = answers[0] if answers else Blame()
    return {
        "labelled": label is not None,
        "label_agent": label and outline.facets(label)["agent"],
        "label_step": _small(label.step) if label else None,
        "label_flawed": flawed,
        "blamed_agent": leading.agent,
        "blamed_step": leading.step,
        "confidence": leading.confidence,
        "verdicts": len(answers),
        "picks": len({answer.step for answer in answers}),
        "disagreement": disagreement(answers),
        "leading": next(iter(case.verdicts), None),
        "lineup": json.dumps(trust, sort_keys=True),
        "accord": agreement_key(case.verdicts),
        "doubt": worth,
        "why": why,
        "disputed": bool(label and correction and disputes(correction, label)),
    }


def _small(step: int | None) -> int | None:
    """A label's step can be any number, and a column holds 32 bits."""
    return step if step is not None and abs(step) < 2**31 else None
