"""What ties a run's rows together: calls to their results, handoffs to agents, and subagents to their callers."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from attribution.core import Saw, ToolCall
from attribution.readers.builder.blocks import UNNAMED_TOOL
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_record, as_text, snake_case

ASSISTANT = "assistant"
"""The agent of a log that names none."""

DEEPEST_SUBAGENT = 20
"""How far down subagents that start subagents are followed."""

_HANDOFF = re.compile(r"(?:transfer|hand_?off|transfer_back)_to_(\w+)")
_ACCEPTED = re.compile(r"(?:successfully )?transferr?ed (?:back )?to ", re.IGNORECASE)
_GREETING = re.compile(r"(?:hi|hello|hey|good (?:morning|afternoon|evening))(?: there)?\W*", re.IGNORECASE)
_CLOSING_CALLS = ("finish", "final_answer")
_CLOSING_TOOLS = (*_CLOSING_CALLS, "submit", "mark_task_complete", "transfer_to_human_agents")


def join_results(rows: Iterable[StepBuilder]) -> None:
    """Name each result after the tool that was called. A result with no id answers the oldest open call that fits."""
    names: dict[str, str] = {}
    waiting: dict[str, deque[str]] = defaultdict(deque)
    for row in rows:
        if row.kind == "tool" and not row.call_id:
            queue = waiting[row.agent]
            row.call_id = queue.popleft() if queue else None
        if row.kind == "tool" and row.agent == UNNAMED_TOOL:
            row.agent = names.get(row.call_id or "", row.agent)
        if row.tool_calls:
            waiting.clear()
        for call in row.tool_calls:
            if call.id:
                names[call.id] = call.name
                waiting[call.name].append(call.id)
                waiting[UNNAMED_TOOL].append(call.id)


def follow_handoffs(rows: Sequence[StepBuilder]) -> None:
    """A handoff is its sender's step, addressed to the receiver, who then writes the rows that name nobody."""
    speakers = {snake_case(row.agent): row.agent for row in rows if row.kind == "agent"}
    results = {row.call_id: row for row in rows if row.kind == "tool" and row.call_id}
    active = ASSISTANT
    for index, row in enumerate(rows):
        if row.kind != "agent":
            continue
        if row.agent == ASSISTANT:
            row.agent = active
        for call in row.tool_calls:
            nearby = (other for other in rows[index + 1 : index + 9] if other.agent == call.name)
            result = results.get(call.id) if call.id else next(nearby, None)
            if (receiver := _receiver(call, result, speakers)) and not (result and result.error):
                active = receiver
                row.recipient = receiver
                if receiver == row.agent and not row.text:
                    row.recipient, row.purpose = None, "routing"
                if result:
                    result.purpose = "routing"
                break


def _receiver(call: ToolCall, result: StepBuilder | None, speakers: dict[str, str]) -> str | None:
    """`transfer_to_savings(amount=5)` moves money, not the conversation."""
    found = _HANDOFF.fullmatch(call.name)
    if not found:
        return None
    arguments, answer = as_record(call.arguments), result.text if result else ""
    named = arguments.name("agent_name") or as_record(answer).name("assistant")
    name = named or found[1]
    certain = named or snake_case(name) in speakers or _ACCEPTED.match(answer)
    return speakers.get(snake_case(name), name) if certain or not arguments.raw else None


def close_with_answer(draft: RunBuilder) -> None:
    """A run that ends by handing in its work was not cut short. Such a call with no result becomes what was said."""
    answered = {row.call_id for row in draft.steps if row.kind == "tool"}
    if draft.steps and draft.steps[-1].kind == "tool" and draft.steps[-1].agent in _CLOSING_TOOLS:
        draft.steps[-1].purpose = "stop"
    for row in draft.steps:
        call = row.tool_calls[-1] if row.tool_calls else None
        if call and call.name in _CLOSING_CALLS and not (call.id and call.id in answered):
            answer = as_record(call.arguments).text("answer", "message", "final_thought") or call.arguments
            row.tool_calls.pop()
            if answer not in row.text:
                row.write(answer if call.name == "finish" else f"Final answer: {answer}")


def task_after_greeting(rows: Iterable[StepBuilder]) -> str | None:
    said = (row.text.strip() for row in rows if row.kind == "user")
    return next((text for text in said if text and not _GREETING.fullmatch(text)), None)


def fan_out(rows: Sequence[StepBuilder], starter: int, branches: Sequence[StepBuilder]) -> None:
    """Say that the agents of `branches` worked side by side, each on what the row at `starter` left."""
    names = dict.fromkeys(row.agent for row in branches if row.kind == "agent")
    if len(names) > 1 and 0 <= starter < len(rows):
        rows[starter].recipient = ", ".join(names)
        for row in branches:
            row.parent = starter


@dataclass
class Branch:
    """A subagent's rows. Their `parent` and `saw` count within the branch."""

    caller: int
    call: ToolCall | None
    rows: list[StepBuilder]


def splice(rows: Sequence[StepBuilder], branches: Iterable[Branch]) -> list[StepBuilder]:
    """Put each branch right after the row that started it, and number everything anew.

    A row that starts several becomes a row for each, so that two subagents of one name stay apart.
    """
    started: dict[int, list[Branch]] = defaultdict(list)
    for branch in branches:
        if branch.rows:
            started[branch.caller].append(branch)
    taken = {call.id for row in rows for call in row.tool_calls if call.id}
    joined: list[StepBuilder] = []
    places: list[int] = []
    for index, row in enumerate(rows):
        _renumber(row, places)
        places.append(len(joined))
        later = {id(branch.call) for branch in started[index] if branch.call is not started[index][0].call}
        row.tool_calls = [call for call in row.tool_calls if id(call) not in later]
        joined.append(caller := row)
        at = places[-1]
        for branch in started[index]:
            if branch.call and id(branch.call) in later:
                later.remove(id(branch.call))
                at = len(joined)
                joined.append(caller := replace(row, text="", tool_calls=[branch.call], spans=[], recipient=None))
            if caller.kind == "agent" and not caller.recipient:
                workers = (own.agent for own in branch.rows if own.kind == "agent" and own.purpose != "routing")
                caller.recipient = next(workers, None)
            own_places = range(len(joined), len(joined) + len(branch.rows))
            for own in branch.rows:
                _renumber(own, own_places)
                _keep_ids_apart(own, taken, own_places[0])
                own.parent = at if own.parent is None else own.parent
            joined += branch.rows
    return joined


def _keep_ids_apart(row: StepBuilder, taken: set[str], branch: int) -> None:
    """Some frameworks number each agent's calls from 1."""
    row.call_id = f"{row.call_id}.{branch}" if row.call_id in taken else row.call_id
    row.tool_calls = [
        call.model_copy(update={"id": f"{call.id}.{branch}"}) if call.id in taken else call for call in row.tool_calls
    ]


def _renumber(row: StepBuilder, places: Sequence[int]) -> None:
    row.parent = places[row.parent] if row.parent is not None and 0 <= row.parent < len(places) else None
    if row.saw:
        steps = tuple(places[step] for step in row.saw.steps if step < len(places))
        row.saw = Saw(steps=steps, system_prompt=row.saw.system_prompt)


def join_team(members: Sequence[RunBuilder], roster: Record) -> RunBuilder:
    """Join the logs of agents that call one another as tools. The first leads, and a caller comes before its callee."""
    lead, callers = members[0], _find_callers(members)
    branches: dict[int, list[Branch]] = defaultdict(list)
    for number, member in reversed(list(enumerate(members))):
        member.steps = splice(member.steps, branches[number][::-1])
        if number in callers:
            caller, index, call = callers[number]
            credit_briefing(members[caller].steps[index], member.steps)
            branches[caller].append(Branch(index, call, member.steps))
    for number, member in enumerate(members[1:], 1):
        lead.warnings.update(member.warnings)
        lead.descriptions |= member.descriptions
        if number not in callers:
            places = range(len(lead.steps), len(lead.steps) + len(member.steps))
            for row in member.steps:
                _renumber(row, places)
            lead.steps += member.steps
    lead.task = roster.text("task") or lead.task
    return lead


def _find_callers(members: Sequence[RunBuilder]) -> dict[int, tuple[int, int, ToolCall]]:
    """For each member, the member, row and call that hold its task, or failing that its name."""
    names = [next((row.agent for row in member.steps if row.kind == "agent"), None) for member in members]
    to_come = Counter(names)
    calls: dict[str | None, deque[tuple[int, int, ToolCall]]] = defaultdict(deque)
    callers = {}
    for number, (member, name) in enumerate(zip(members, names, strict=True)):
        while len(calls[name]) > to_come[name]:  # an agent that keeps one memory keeps that of its last call
            calls[name].popleft()
        to_come[name] -= 1
        if found := calls[member.task] or calls[name]:
            callers[number] = found.popleft()
        for index, row in enumerate(member.steps):
            for call in row.tool_calls:
                values = (as_text(value).strip() for value in as_record(call.arguments).raw.values())
                named = (other for other in to_come if other and (other in call.name or f"{other}(" in call.arguments))
                for key in {*values, *named}:
                    calls[key].append((number, index, call))
    return callers


def credit_briefing(caller: StepBuilder, rows: Iterable[StepBuilder]) -> None:
    """What a subagent takes for its user is the agent that called it, whose call already holds the same words."""
    for row in rows:
        if row.kind == "user":
            row.agent, row.kind, row.purpose = caller.agent, caller.kind, "routing"
