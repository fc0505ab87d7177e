"""Public data sets whose labels need more than the Who&When keys."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from attribution.core import Fault, Label, same_agent
from attribution.readers.builder.blocks import content_text, read_call
from attribution.readers.builder.conversation import TASK, read_conversation, without_bracket
from attribution.readers.builder.document import Document
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_int, as_text
from attribution.readers.formats.ag2 import read_ag2_history
from attribution.readers.formats.agentchat import mark_reply, read_magentic_json
from attribution.readers.formats.plain import read_plain
from attribution.readers.text import nested

# Aegis: runs with injected faults, labelled with agents and failure modes but with no step.


_INJECTOR = re.compile("inject_prompt|API Injection|Handling OpenAI call|malicious_agent")


def read_aegis(document: Document) -> list[RunBuilder]:
    if not document.record.has("faulty_agents") or not document.conversation:
        return []
    draft = read_conversation(document.conversation, _adjust)
    speakers = {row.agent for row in draft.steps}
    faults = dict.fromkeys(
        Fault(agent=_speaker(agent, speakers), mode=fault.text("error_type") or "other")
        for fault in map(Record, document.conversation.envelope.items("faulty_agents"))
        if (agent := fault.name("agent_name"))
    )
    if faults:
        agent, *others = {fault.agent for fault in faults}
        draft.label = Label(agent=None if others else agent, faults=tuple(faults), origin="Aegis")
        draft.outcome = "failed"
    return [draft]


def _adjust(row: StepBuilder, message: Record) -> None:
    mark_reply(row)
    if _INJECTOR.search(row.text):  # the injector's own output would give the label away
        for line in re.finditer(".+", row.text):
            if _INJECTOR.search(line[0]):
                row.fold(*line.span(), "harness output")


def _speaker(agent: str, speakers: set[str]) -> str:
    """Labels are in lower case and may add the agent's place in the team: `economist3` is `Economist`."""
    spellings = (agent, agent.rstrip("0123456789"))
    return next((name for wanted in spellings for name in sorted(speakers) if same_agent(name, wanted)), agent)


# AgentProcessBench: chats in which people rated each assistant message +1, 0 or -1. The first -1 is the label.


def read_agentprocessbench(document: Document) -> list[RunBuilder]:
    record = document.record
    if not record.has("step_labels") or not document.conversation:
        return []
    draft = read_conversation(document.conversation)
    draft.final_answer = record.text("answer_text")
    draft.reference = " or ".join(map(as_text, record.at("ground_truth").items("target"))) or draft.reference
    if (final := as_int(record.get("final_label"))) is not None:
        draft.outcome = "succeeded" if final > 0 else "failed" if final < 0 else "unknown"
    if query := record.text("query_index"):
        draft.task_id = f"{record.text('data_source') or 'agentprocessbench'}/{query}"
    bad = [as_int(step) for step, rating in record.at("step_labels").raw.items() if as_int(rating) == -1]
    if (first := min((step for step in bad if step is not None), default=None)) is not None:
        agent = draft.steps[first].agent if 0 <= first < len(draft.steps) else None
        draft.label = Label(agent=agent, step=first, origin="AgentProcessBench")
    return [draft]


# AgentRx's labels. They are kept apart from the runs, list every failure and count steps from 1.


def starts_like_labels(head: bytes) -> bool:
    return b'"trajectory_id"' in head and (b'"failures"' in head or b'"root_cause"' in head)


def is_label(record: Record) -> bool:
    return record.has("trajectory_id") and record.has("failures")


def read_label(record: Record) -> Label:
    """The label is the failure that was named as the root cause, or else the first."""
    root, failures = record.at("root_cause"), [Record(failure) for failure in record.items("failures")]
    named = [failure for failure in failures if failure.text("failure_id") == root.text("failure_id")]
    failure = [*named, *failures, NOTHING][0]
    step = as_int(failure.get("step_number"))
    reason = ": ".join(filter(None, [failure.text("failure_category"), failure.text("step_reason")]))
    return Label(
        agent=failure.name("failed_agent"),
        step=None if step is None else step - 1,
        reason=reason or root.text("reason_for_root_cause"),
        origin="AgentRx",
    )


# TracerTraj: the Who&When keys, but rows may be numbered, and the task may be in the first row alone.


def read_tracertraj(document: Document) -> list[RunBuilder]:
    record = document.record
    if not (record.has("history") and record.has("mistake_step") and document.conversation):
        return []
    numbers = [as_int(message.get("step")) for message in document.conversation.messages]
    has_task = record.get(*TASK) is not None
    if has_task and set(numbers) == {None}:
        return []
    [draft] = read_magentic_json(document) or read_ag2_history(document) or read_plain(document)
    if not has_task and all(row.kind != "user" for row in draft.steps):
        draft.task = draft.steps[0].text.strip()
    if draft.label and draft.label.step is not None:
        step = _meant(draft.label.step, without_bracket(draft.label.agent or ""), numbers, draft)
        draft.label = draft.label.model_copy(update={"step": step})
    return [draft]


def _meant(step: int, agent: str, numbers: list[int | None], draft: RunBuilder) -> int:
    """The row that carries the label's number, unless only the row at that index is by the blamed agent."""
    if numbers.count(step) != 1:
        return step
    numbered = numbers.index(step)
    by_agent = [
        index for index in (numbered, step) if 0 <= index < len(numbers) and same_agent(draft.steps[index].agent, agent)
    ]
    return by_agent[0] if by_agent else numbered


# Who&When Pro: runs of eight frameworks with injected faults. Entries carry flags that tell where the fault went in, so
# steps are built from the fields named here and no others.


_MACNET = {"author": "0.0", "critic": "1.0", "rewriter": "1.1", "sink": "2.0"}
_GIVEAWAYS = ("is_injected", "injected", "is_replayed", "is_live", "injection_via", "phase", "ledger")


@dataclass
class _Placed:
    row: StepBuilder
    place: str | None
    """Where the step stands, spelt as a label would."""


def read_whowhen_pro(document: Document) -> list[RunBuilder]:
    record = document.record
    framework = (record.name("framework") or "").casefold()
    if not (framework and record.has("trajectory") and record.has("ground_truth") and record.has("benchmark")):
        return []
    task, truth, extras = (Record(nested(record.get(key))) for key in ("task", "ground_truth", "extras"))
    trajectory = nested(record.get("trajectory"))
    entries = [Record(entry) for entry in trajectory] if isinstance(trajectory, list) else []
    answers = [entry.text("content") for entry in entries if entry.text("kind") == "final_answer"]
    draft = RunBuilder(
        task=task.text("query"),
        reference=task.text("answer"),
        final_answer=answers[-1] if answers else extras.text("final_answer"),
        outcome="failed",
        system=f"whowhen_pro/{framework}",
    )
    if framework not in _STEPS:
        draft.warn(f"The framework {framework!r} is not known, so only entries with an agent and its output were read.")
    turns = [entry for entry in entries if entry.text("kind") != "final_answer"]
    steps = list(_STEPS.get(framework, _by_position)(turns))
    draft.steps = [step.row for step in steps]
    if framework in ("smolagents", "alfagent"):  # one agent, whose name only the label tells
        for row in draft.steps:
            row.agent = truth.name("agent", "agents") or row.agent
    draft.label = _label(truth, framework, steps, draft)
    return [draft]


def _label(truth: Record, framework: str, steps: list[_Placed], draft: RunBuilder) -> Label | None:
    agents = [as_text(agent) for agent in truth.items("agents", "agent")]
    if framework in ("debate", "dylan"):
        place = _place(truth.get("round"))
    elif framework == "metagpt":
        place = _place(truth.get("stage"))
    elif framework == "magentic-one" or truth.get("round") is None:
        place = _place(truth.get("step"))
    else:
        place = _place(truth.get("round"), truth.get("position"))
    there = [index for index, step in enumerate(steps) if place is not None and step.place == place]
    theirs = [index for index in there if any(same_agent(steps[index].row.agent, agent) for agent in agents)]
    found = theirs or (there if len(there) == 1 else [])
    if place is not None and not found:
        draft.warn(f"The label's position, {place}, matches no step and was left out.")
    if not agents and not found:
        return None
    mode = truth.text("mode")
    return Label(
        agent=steps[theirs[0]].row.agent if theirs else next(iter(agents), None),
        step=found[0] if found else None,
        other_steps=tuple(found[1:]),
        faults=tuple(Fault(agent=agent, mode=mode) for agent in agents if mode),
        origin="Who&When Pro",
    )


def _place(*parts: Any) -> str | None:
    return None if parts[0] is None else ".".join(as_text(0 if part is None else part).strip() for part in parts)


def _turn(entry: Record) -> StepBuilder:
    return StepBuilder(
        entry.name("agent_id", "agent", "role") or "agent", text=content_text(_safe(entry.get("output")))
    )


def _safe(value: Any) -> Any:
    """The allowed fields can hold objects, and those can hold the flags again."""
    if isinstance(value, dict):
        return {key: _safe(item) for key, item in value.items() if key not in _GIVEAWAYS}
    return [_safe(item) for item in value] if isinstance(value, list) else value


def _magentic(entries: list[Record]) -> Iterator[_Placed]:
    for entry in entries:
        if entry.text("kind") == "agent":
            row = _turn(entry)
            row.tool_calls = [read_call(action) for action in _safe(entry.items("tool_actions"))]
            for action in map(Record, _safe(entry.items("tool_actions"))):
                if result := content_text(action.get("result", "output", "observation")):
                    row.add_output(result)
            yield _Placed(row, _place(entry.get("round"), entry.get("position")) or _place(entry.get("step")))


def _rounds(entries: list[Record]) -> Iterator[_Placed]:
    for number, entry in enumerate(entry for entry in entries if entry.text("kind") == "round"):
        for turn in entry.items("turns"):
            yield _Placed(_turn(Record(turn)), _place(entry.get("round")) or str(number))


def _stages(entries: list[Record]) -> Iterator[_Placed]:
    return (_Placed(_turn(entry), _place(entry.get("stage"))) for entry in entries if entry.get("stage") is not None)


def _by_position(entries: list[Record]) -> Iterator[_Placed]:
    for entry in entries:
        if entry.has("agent_id", "agent") and entry.has("output"):
            yield _Placed(_turn(entry), _place(entry.get("round"), entry.get("position")))


def _mathchat(entries: list[Record]) -> Iterator[_Placed]:
    """The prompt takes no position. After it, the turns of a round count from 0 unless they tell otherwise."""
    taken: dict[str | None, int] = {}
    prompted = False
    for entry in entries:
        if (turn := entry.text("round")) is None:
            continue
        row = _turn(entry)
        if row.agent == "user_proxy" and not prompted and not taken:
            row.kind, prompted = "user", True
            yield _Placed(row, None)
            continue
        taken[turn] = taken.get(turn, -1) + 1
        yield _Placed(row, _place(turn, entry.text("position") or taken[turn]))


def _macnet(entries: list[Record]) -> Iterator[_Placed]:
    for entry in entries:
        roles = [(entry.name(key) or "").casefold() for key in ("role", "kind", "agent_id")]
        if place := next((_MACNET[role] for role in roles if role in _MACNET), None):
            yield _Placed(_turn(entry), place)


def _action(entry: Record) -> StepBuilder:
    row = StepBuilder("agent", text=content_text(_safe(entry.get("plan", "reasoning"))), error=entry.text("error"))
    row.purpose = "plan" if entry.text("kind") == "planning" else None
    if code := entry.text("code"):
        row.write(f"```python\n{code}\n```")
    if action := as_text(_safe(entry.get("action"))):
        row.write(f"Action: {action}")
    if observation := content_text(_safe(entry.get("observation"))):
        row.add_output(observation, "observation")
    return row


def _smolagents(entries: list[Record]) -> Iterator[_Placed]:
    steps = [entry for entry in entries if entry.text("kind") in ("planning", "action")]
    first = 0 if steps and steps[0].text("kind") == "planning" else 1
    return (_Placed(_action(entry), str(number)) for number, entry in enumerate(steps, first))


def _alfagent(entries: list[Record]) -> Iterator[_Placed]:
    for entry in entries:
        if entry.text("kind") == "action":
            yield _Placed(_action(entry), _place(as_int(entry.get("step_number"))))


_STEPS: dict[str, Callable[[list[Record]], Iterator[_Placed]]] = {
    "magentic-one": _magentic,
    "debate": _rounds,
    "dylan": _rounds,
    "metagpt": _stages,
    "mathchat": _mathchat,
    "macnet": _macnet,
    "smolagents": _smolagents,
    "alfagent": _alfagent,
}
