"""What a log says around its steps: the task, the team, the expected answer and the label."""

import re
from typing import Any

from attribution.core import Fault, Label, Outcome
from attribution.readers.drafting.blocks import content_text
from attribution.readers.drafting.draft import Draft
from attribution.readers.drafting.noise import replace_blobs
from attribution.readers.fields import Record, as_flag, as_int, as_text

TASK = ("task", "question", "query", "problem", "goal", "objective", "instruction", "prompt")
_REFERENCE = ("expected_answer", "ground_truth", "reference", "reference_answer", "expected", "correct_answer")
ANSWER_KEYS = (*_REFERENCE, "label", "mistake_agent", "mistake_step", "outcome", "is_correct", "final_answer")
"""Those that tell how a run came out, or should have."""
_FAILED = ("failed", "failure", "fail", "error", "incorrect")
_SUCCEEDED = ("succeeded", "success", "passed", "pass", "correct")


def read_envelope(envelope: Record) -> Draft:
    """Only the keys named here are read, so a label or score under another key cannot leak into the steps."""
    task = envelope.get(*TASK)
    if isinstance(task, dict):
        task = Record(task).get(*TASK, "description", "text", "content")
    draft = Draft(
        task=replace_blobs(content_text(task) if isinstance(task, list) else as_text(task)).strip() or None,
        task_id=envelope.text("task_id", "question_id"),
        descriptions=_descriptions(envelope.get("agents", "descriptions", "system_prompt")),
        final_answer=envelope.text("final_answer"),
        outcome=_outcome(envelope),
        reference=envelope.text(*_REFERENCE),
        symptom=envelope.text("symptom"),
    )
    draft.label = _label(envelope, draft)
    return draft


def without_bracket(name: str) -> str:
    """`Orchestrator (thought)` is the agent `Orchestrator`."""
    return re.sub(r"(?<=\S) ?\([^()]*\)$", "", name)


def _descriptions(value: Any) -> dict[str, str]:
    if isinstance(value, list):
        value = {Record(agent).name("name"): agent for agent in value if Record(agent).name("name")}
    descriptions = {}
    for name, about in Record(value).raw.items():
        if isinstance(about, dict):
            about = Record(about).get("description", "system_prompt", "instructions", "role")
        if text := as_text(about).strip():
            descriptions[str(name)] = text
    return descriptions


def _outcome(envelope: Record) -> Outcome:
    correct = as_flag(envelope.get("is_correct", "is_corrected", "success"))
    word = (envelope.text("outcome") or "").casefold()
    stopped = not correct and not word and (envelope.text("status") or "").casefold() in _FAILED
    if correct is False or word in _FAILED or stopped:
        return "failed"
    return "succeeded" if correct or word in _SUCCEEDED else "unknown"


def _label(envelope: Record, draft: Draft) -> Label | None:
    own = envelope.at("label")
    step = own.get("step") if own.has("step") else envelope.get("mistake_step")
    if step is not None and as_int(step) is None:
        draft.warn(f"The label's step, {as_text(step)[:40]!r}, is not a whole number and was left out.")
    faults = [(Record(fault).name("agent"), Record(fault).text("mode")) for fault in own.items("faults")]
    label = Label(
        agent=own.name("agent") or envelope.name("mistake_agent"),
        step=as_int(step),
        other_steps=tuple(index for index in map(as_int, own.items("other_steps")) if index is not None),
        faults=tuple(Fault(agent=agent, mode=mode) for agent, mode in faults if agent and mode),
        reason=own.text("reason") or envelope.text("mistake_reason"),
        origin=own.text("origin"),
    )
    return label if label.agent or label.step is not None or label.faults else None
