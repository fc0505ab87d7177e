"""Who&When Pro: runs of eight frameworks with injected faults.

Entries carry flags that tell where the fault went in, so steps are built from the fields named here and no others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from attribution.core import Fault, Label, same_agent
from attribution.readers.decoding.parse import nested
from attribution.readers.drafting.blocks import content_text, read_call
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.fields import Record, as_int, as_text

_MACNET = {"author": "0.0", "critic": "1.0", "rewriter": "1.1", "sink": "2.0"}
_GIVEAWAYS = ("is_injected", "injected", "is_replayed", "is_live", "injection_via", "phase", "ledger")


@dataclass
class _Placed:
    row: Row
    place: str | None
    """Where the step stands, spelt as a label would."""


def read(document: Document) -> list[Draft]:
    record = document.record
    framework = (record.name("framework") or "").casefold()
    if not (framework and record.has("trajectory") and record.has("ground_truth") and record.has("benchmark")):
        return []
    task, truth, extras = (Record(nested(record.get(key))) for key in ("task", "ground_truth", "extras"))
    trajectory = nested(record.get("trajectory"))
    entries = [Record(entry) for entry in trajectory] if isinstance(trajectory, list) else []
    answers = [entry.text("content") for entry in entries if entry.text("kind") == "final_answer"]
    draft = Draft(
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
    draft.rows = [step.row for step in steps]
    if framework in ("smolagents", "alfagent"):  # one agent, whose name only the label tells
        for row in draft.rows:
            row.agent = truth.name("agent", "agents") or row.agent
    draft.label = _label(truth, framework, steps, draft)
    return [draft]


def _label(truth: Record, framework: str, steps: list[_Placed], draft: Draft) -> Label | None:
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


def _turn(entry: Record) -> Row:
    return Row(entry.name("agent_id", "agent", "role") or "agent", text=content_text(_safe(entry.get("output"))))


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


def _action(entry: Record) -> Row:
    row = Row("agent", text=content_text(_safe(entry.get("plan", "reasoning"))), error=entry.text("error"))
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
