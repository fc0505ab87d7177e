"""Choosing where a fault goes, and making a labelled run of the result."""

from collections.abc import Callable
from random import Random

from attribution.core import Fault, Label, Run, Trajectory, digest
from attribution.evidence import Evidence
from attribution.learning.injection.course import early_stop, repeated_step
from attribution.learning.injection.dropped_requirement import dropped_requirement
from attribution.learning.injection.edits import Planted, renumbered
from attribution.learning.injection.ignored_error import ignored_error
from attribution.learning.injection.wrong_value import wrong_value

FAULTS: dict[str, tuple[Callable[[Evidence, int, Random], Planted | None], str]] = {
    "wrong-value": (wrong_value, "other"),
    "dropped-requirement": (dropped_requirement, "FM-1.1"),
    "ignored-error": (ignored_error, "FM-3.2"),
    "repeated-step": (repeated_step, "FM-1.3"),
    "early-stop": (early_stop, "FM-3.1"),
}
"""Each fault's failure mode, and the function that plants it at an agent's step, or finds that it does not fit."""
_TRIES = 60


def plant(run: Run, evidence: Evidence, fault: str, seed: int) -> Run | None:
    """The run with one fault more, at a step drawn by the seed; None if the fault fits nowhere.

    If the run has a labelled fault of its own, the new one goes before it where it can, and both count as acceptable.
    """
    function, mode = FAULTS[fault]
    random = Random(digest(seed, run.id, fault))
    own = run.label.step if run.label else None
    places = random.sample([passage.index for passage in evidence.reading.work], len(evidence.reading.work))
    places.sort(key=lambda index: own is not None and index >= own)
    said = [step.content for step in run.steps]
    tried = (function(evidence, index, random) for index in places[:_TRIES])
    planted = next((made for made in tried if made and [step.content for step in made.steps] != said), None)
    if planted is None:
        return None
    agent = planted.steps[planted.step].agent
    kept = next((place for place, step in enumerate(planted.steps) if step.index == own), planted.step)
    label = Label(
        agent=agent,
        step=planted.step,
        other_steps=() if kept == planted.step else (kept,),
        faults=(Fault(agent=agent, mode=mode),),
        reason=planted.reason,
        origin="injected",
    )
    trajectory = Trajectory(
        task=run.task,
        steps=tuple(renumbered(planted.steps, run.steps)),
        descriptions=run.trajectory.descriptions,
        final_answer=planted.final_answer,
        task_id=run.trajectory.task_id or (None if run.task else run.id),
    )
    reference = run.reference or (run.trajectory.final_answer if run.outcome == "succeeded" else None)
    made = {"trajectory": trajectory, "label": label, "outcome": "failed", "reference": reference, "symptom": None}
    return run.model_copy(update=made)


def as_log(run: Run) -> dict[str, object]:
    """The run in Misstep's plain format."""
    log = {
        "misstep": 1,
        "task": run.task,
        "task_id": run.trajectory.task_id,
        "system": run.system,
        "agents": run.trajectory.descriptions,
        "steps": [
            {"agent": step.agent, "kind": step.kind, "text": step.text}
            | step.model_dump(mode="json", exclude_defaults=True, exclude={"index"})
            for step in run.steps
        ],
        "final_answer": run.trajectory.final_answer,
        "expected_answer": run.reference,
        "outcome": run.outcome,
        "label": run.label and run.label.model_dump(mode="json", exclude_defaults=True),
    }
    return {name: value for name, value in log.items() if value}
