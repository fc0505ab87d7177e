"""Keeping the light rows in step with what is stored: `runs`, `blames` and `turns`."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection, Table, delete, insert, select, update

from attribution.core import Correction, Run, Verdict, clean, digest, one_line
from attribution.evaluation import Blame, Outline, disagreement, disputes, doubt
from attribution.evidence import Evidence
from attribution.workspace.tables import blames, documents, runs, turns

Kind = Literal["verdict", "label", "correction"]

BLAME = TypeAdapter(Blame)
_TRUST = {"replay": 0, "fused": 1, "cascade": 2}


def standing(verdict: Verdict) -> float:
    """Lowest for the verdict that leads: a replay, the ensembles, a model's, the free ones; and of those the surest."""
    if verdict.status != "ok":
        return 10 if verdict.status == "abstained" else 11
    return _TRUST.get(verdict.ran, 3 if verdict.usage.calls else 4) + 0.5 - (verdict.confidence or 0) / 2


def put(connection: Connection, table: Table, key: Mapping[str, str], values: Mapping[str, object]) -> None:
    matching = [table.c[name] == value for name, value in key.items()]
    if not connection.execute(update(table).where(*matching), dict(values)).rowcount:
        connection.execute(insert(table), {**key, **values})


def describe(run: Run, evidence: Evidence, outline: Outline) -> dict[str, object]:
    """The columns of `runs` that come from the log alone."""
    label = run.label
    return {
        "source": run.source,
        "fingerprint": run.fingerprint,
        "task": one_line(run.task, 300),
        "task_key": digest(run.trajectory.task_key),
        "searchable": " ".join([run.task[:5000], run.source, run.id, *run.trajectory.agents[:100]]).casefold(),
        "agents": json.dumps(run.trajectory.agents),
        "steps": len(run.steps),
        "ending": evidence.ending.kind,
        "succeeded": run.outcome == "succeeded" and label is None,
        "warnings": len(run.warnings),
        "labelled": label is not None,
        "label_agent": label and outline.facets(Blame.of_label(label))["agent"],
        "label_step": _small(label.step) if label else None,
        "label_flawed": label is not None and outline.contradicts(Blame.of_label(label)),
    }


class Summary:
    """The light rows of one run, within a transaction. After changing its blames, call `settle`."""

    def __init__(self, connection: Connection, run_id: str, outline: Outline | None = None) -> None:
        self._connection, self._id = connection, run_id
        stored = select(documents.c.outline).where(documents.c.run_id == run_id)
        self._outline = outline or Outline.model_validate_json(connection.execute(stored).scalar_one())

    def set_run(self, run: Run) -> None:
        self._connection.execute(delete(turns).where(turns.c.run_id == run.id))
        rows = [{"run_id": run.id, "agent": agent, "steps": steps} for agent, steps in self._outline.turns.items()]
        self._connection.execute(insert(turns), rows)
        if run.label:
            self._put("label", "", Blame.of_label(run.label), run.label.reason, 0)

    def set_verdict(self, variant: str, verdict: Verdict) -> None:
        self._put("verdict", variant, Blame.of_verdict(verdict), verdict.reason, standing(verdict))

    def set_correction(self, correction: Correction | None) -> None:
        if correction:
            self._put("correction", "", Blame.of_correction(correction), correction.reason, -1)
        else:
            self._connection.execute(delete(blames).where(blames.c.run_id == self._id, blames.c.kind == "correction"))
        self._connection.execute(
            update(runs).where(runs.c.id == self._id), {"review": correction and correction.summary}
        )

    def settle(self) -> None:
        """Work out the columns of `runs` that depend on all of its blames."""
        said = select(blames.c.kind, blames.c.blame).where(blames.c.run_id == self._id)
        rows = self._connection.execute(said.order_by(blames.c.standing, blames.c.variant))
        found = [(kind, BLAME.validate_json(text)) for kind, text in rows]
        answers = [blame for kind, blame in found if kind == "verdict" and blame.status == "ok"]
        label, correction = dict(found).get("label"), dict(found).get("correction")
        worth, why = doubt(answers, label, label is not None and self._outline.contradicts(label))
        leading = answers[0] if answers else Blame()
        values = {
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
        self._connection.execute(update(runs).where(runs.c.id == self._id), values)

    def _put(self, kind: Kind, variant: str, blame: Blame, reason: str | None, rank: float) -> None:
        values = {
            "standing": rank,
            "status": blame.status,
            "step": _small(blame.step),
            "reason": clean(one_line(reason or "", 400)) or None,
            "blame": BLAME.dump_json(blame, exclude_defaults=True).decode(),
        }
        key = {"run_id": self._id, "kind": kind, "variant": variant}
        put(self._connection, blames, key, values | self._outline.facets(blame))


def _small(step: int | None) -> int | None:
    """A label's step can be any number, and a column holds 32 bits."""
    return step if step is not None and abs(step) < 2**31 else None
