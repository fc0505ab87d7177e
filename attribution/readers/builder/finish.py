"""A draft becomes a run: limits are applied, text is made safe, and the label is checked."""

from typing import Any

from pydantic import BaseModel

from attribution.core import Label, LogError, Run, Saw, Settings, Step, Trajectory, clean, count, same_agent
from attribution.readers.builder.conversation import without_bracket
from attribution.readers.builder.links import task_after_greeting
from attribution.readers.builder.run import RunBuilder, StepBuilder, find_noise, flatten
from attribution.readers.files import check_length

NO_STEPS = "holds no steps. Check that the run started, and that its log was saved whole."


def finish(draft: RunBuilder, source: str, format: str, settings: Settings) -> Run:
    """The run has no label yet: `with_label` adds one."""
    if not draft.steps:
        raise LogError(source, NO_STEPS)
    check_length(len(draft.steps), source, settings)
    trajectory = Trajectory(
        task=clean(_first_request(draft.steps) if draft.task is None else draft.task),
        task_id=_cleaned(draft.task_id),
        steps=tuple(_step(index, row) for index, row in enumerate(draft.steps)),
        descriptions=_cleaned(draft.descriptions),
        final_answer=_cleaned(draft.final_answer),
    )
    run = {
        "source": source,
        "format": format,
        "system": draft.system or f"{format}/{_team_shape(draft)}",
        "outcome": draft.outcome,
        "reference": draft.reference,
        "symptom": draft.symptom,
        "warnings": [text if times == 1 else f"{text} ({times:,} times)" for text, times in draft.warnings.items()],
    }
    return Run(trajectory=trajectory, **_cleaned(run))


def with_label(run: Run, label: Label) -> Run:
    """Spell agents as the log does, and warn of a label that the log does not bear out. Nothing is clamped."""
    speakers, step = run.trajectory.speakers, label.step

    def spelt(agent: str) -> str:
        spellings = (agent, without_bracket(agent))
        return next((name for wanted in spellings for name in speakers if same_agent(name, wanted)), agent)

    author = run.steps[step].agent if step is not None and 0 <= step < len(run.steps) else None
    agent = spelt(label.agent) if label.agent else author
    faults = [{"agent": spelt(fault.agent), "mode": fault.mode} for fault in label.faults]
    blamed = dict.fromkeys(filter(None, [agent, *(fault["agent"] for fault in faults)]))
    warnings = [f"The label blames {name}, who has no step in this run." for name in blamed if name not in speakers]
    if step is not None and author is None:
        warnings.append(
            f"The label blames step {step}, but the run has {count(len(run.steps), 'step')}, counted from 0."
        )
    elif author and not same_agent(agent, author):
        warnings.append(f"The label blames {agent} at step {step}, but {author} wrote that step.")
    label = Label.model_validate(_cleaned(dict(label) | {"agent": agent, "faults": faults}))
    return run.model_copy(update={"label": label, "warnings": (*run.warnings, *map(clean, warnings))})


def _first_request(rows: list[StepBuilder]) -> str:
    asked = (row.text.strip() for row in rows if row.kind == "user" and row.text.strip())
    return task_after_greeting(rows) or next(asked, "")


def _step(index: int, row: StepBuilder) -> Step:
    spans = [*row.spans, *find_noise(row.text)]
    return Step(
        index=index,
        agent=clean(row.agent),
        kind=row.kind,
        text=clean(row.text),
        recipient=row.recipient and clean(row.recipient),
        tool_calls=_cleaned(row.tool_calls) if row.tool_calls else (),
        call_id=row.call_id and clean(row.call_id),
        timestamp=row.timestamp,
        error=row.error and clean(row.error),
        parent=row.parent if row.parent is not None and 0 <= row.parent < index else None,
        saw=row.saw and Saw(steps=row.saw.steps, system_prompt=_cleaned(row.saw.system_prompt)),
        purpose=row.purpose,
        spans=_cleaned(flatten(spans)) if spans else (),
    )


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        return {clean(key): _cleaned(item) for key, item in value.items()}
    return [_cleaned(item) for item in value] if isinstance(value, list | tuple) else value


def _team_shape(draft: RunBuilder) -> str:
    """A team that follows a plan, agents that address one another, one agent alone, or a group that shares a thread."""
    if any(row.purpose == "plan" for row in draft.steps):
        return "planned"
    agents = {row.agent for row in draft.steps if row.kind == "agent"} | set(draft.descriptions)
    if any(row.recipient for row in draft.steps if row.kind == "agent"):
        return "addressed"
    return "solo" if len(agents) < 2 else "group"
