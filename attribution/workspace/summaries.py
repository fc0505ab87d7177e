"""The light rows, `runs` and `blames`, and how they are kept in step with what is stored."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, select, update

from attribution.core import Correction, Label, Run, Verdict, WorkspaceError, clean, digest, one_line
from attribution.evaluation import Blame, Outline, disagreement, disputes, doubt
from attribution.evidence import Evidence
from attribution.workspace.rows import Row, put, update_runs
from attribution.workspace.tables import blames, documents, runs

Kind = Literal["verdict", "label", "correction"]

BLAME = TypeAdapter(Blame)
_TRUST = {"replay": 0, "fused": 1, "cascade": 2}

_OUTLINES = select(documents.c.run_id, documents.c.outline).where(documents.c.run_id.in_(bindparam("ids")))
_BLAMES = (
    select(blames.c.run_id, blames.c.kind, blames.c.blame)
    .where(blames.c.run_id.in_(bindparam("ids")))
    .order_by(blames.c.standing, blames.c.variant)
)


def standing(verdict: Verdict) -> float:
    """Lowest for the verdict that leads: a replay, the ensembles, a model's, the free ones; and of those the surest."""
    if verdict.status != "ok":
        return 10 if verdict.status == "abstained" else 11
    return _TRUST.get(verdict.ran, 3 if verdict.usage.calls else 4) + 0.5 - (verdict.confidence or 0) / 2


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
        stored = connection.execute(_OUTLINES, {"ids": list(run_ids)})
        self._outlines = {run_id: Outline.model_validate_json(text) for run_id, text in stored}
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
        """Also works out the columns of `runs` that depend on all of a run's blames."""
        put(self._connection, blames, self._blames)
        said: dict[str, list[tuple[Kind, Blame]]] = defaultdict(list)
        for run_id, kind, text in self._connection.execute(_BLAMES, {"ids": list(self._outlines)}):
            said[run_id].append((kind, BLAME.validate_json(text)))
        rows = {run_id: _weighed(said[run_id], outline) for run_id, outline in self._outlines.items()}
        update_runs(self._connection, rows)

    def _set(self, run_id: str, kind: Kind, variant: str, blame: Blame, reason: str | None, rank: float) -> None:
        row = {
            "run_id": run_id,
            "kind": kind,
            "variant": variant,
            "standing": rank,
            "status": blame.status,
            "step": _small(blame.step),
            "reason": clean(one_line(reason or "", 400)) or None,
            "blame": BLAME.dump_json(blame, exclude_defaults=True).decode(),
        }
        self._blames.append(row | self._outlines[run_id].facets(blame))


def _weighed(said: list[tuple[Kind, Blame]], outline: Outline) -> Row:
    """`said` has the leading blame first."""
    answers = [blame for kind, blame in said if kind == "verdict" and blame.status == "ok"]
    label, correction = dict(said).get("label"), dict(said).get("correction")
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
        "doubt": worth,
        "why": why,
        "disputed": bool(label and correction and disputes(correction, label)),
    }


def _small(step: int | None) -> int | None:
    """A label's step can be any number, and a column holds 32 bits."""
    return step if step is not None and abs(step) < 2**31 else None
