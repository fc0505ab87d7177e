"""A draft becomes a run: limits are applied, text is made safe, and the label is checked."""

from dataclasses import fields
from typing import Any

from pydantic import BaseModel

from attribution.core import Label, LogError, Run, Settings, clean, count, same_agent
from attribution.readers.draft import Draft, Row
from attribution.readers.envelope import without_bracket
from attribution.readers.noise import find_noise, flatten


def finish(draft: Draft, *, source: str, format: str, fingerprint: str, settings: Settings) -> Run:
    if not draft.rows:
        raise LogError(source, "holds no steps. Check that the run started, and that its log was saved whole.")
    check_length(len(draft.rows), source, settings)
    label = _checked_label(draft) if draft.label else None
    task = draft.task or next((row.text.strip() for row in draft.rows if row.kind == "user" and row.text.strip()), "")
    run = {
        "trajectory": {
            "task": task,
            "task_id": draft.task_id,
            "steps": [_step(index, row) for index, row in enumerate(draft.rows)],
            "descriptions": draft.descriptions,
            "final_answer": draft.final_answer,
        },
        "source": source,
        "format": format,
        "system": f"{format}/{_team_shape(draft)}",
        "fingerprint": fingerprint,
        "outcome": draft.outcome,
        "reference": draft.reference,
        "symptom": draft.symptom,
        "label": label,
        "warnings": [text if times == 1 else f"{text} ({times:,} times)" for text, times in draft.warnings.items()],
    }
    return Run.model_validate(_cleaned(run))


def check_length(steps: int, source: str, settings: Settings) -> None:
    if steps > settings.max_steps:
        limit = f"{settings.max_steps:,}"
        raise LogError(source, f"has {steps:,} steps, over the limit of {limit}. Raise MISSTEP_MAX_STEPS to read it.")


def _step(index: int, row: Row) -> dict[str, Any]:
    step = {field.name: getattr(row, field.name) for field in fields(row)}
    spans = [*row.spans, *find_noise(row.text)]
    parent = row.parent if row.parent is not None and 0 <= row.parent < index else None
    return step | {"index": index, "parent": parent, "spans": flatten(spans) if spans else ()}


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return {clean(key): _cleaned(item) for key, item in value.items()}
    return [_cleaned(item) for item in value] if isinstance(value, list | tuple) else value


def _team_shape(draft: Draft) -> str:
    """Agents that address one another, one agent alone, or a group that shares a thread."""
    agents = {row.agent for row in draft.rows if row.kind == "agent"} | set(draft.descriptions)
    if any(row.recipient for row in draft.rows if row.kind == "agent"):
        return "addressed"
    return "solo" if len(agents) < 2 else "group"


def _checked_label(draft: Draft) -> Label:
    """Spell the agent as the log does, and warn of a label that the log does not bear out. Nothing is clamped."""
    assert draft.label
    agent, step = draft.label.agent, draft.label.step
    if agent:
        speakers = [row.agent for row in draft.rows]
        spellings = [
            name for wanted in (agent, without_bracket(agent)) for name in speakers if same_agent(name, wanted)
        ]
        if not spellings:
            draft.warn(f"The label blames {agent}, who has no step in this run.")
        agent = spellings[0] if spellings else agent
    if step is not None and not 0 <= step < len(draft.rows):
        draft.warn(f"The label blames step {step}, but the run has {count(len(draft.rows), 'step')}, counted from 0.")
    elif step is not None and agent and not same_agent(agent, draft.rows[step].agent):
        draft.warn(f"The label blames {agent} at step {step}, but {draft.rows[step].agent} wrote that step.")
    return draft.label.model_copy(update={"agent": agent})
