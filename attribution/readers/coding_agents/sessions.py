"""Putting a coding agent's session together: its records among others, its rewinds and its subagents."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

from attribution.core import NotALogError, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, links
from attribution.readers.coding_agents.harness import NOTHING_ASKED
from attribution.readers.fields import Record, as_record

SUBAGENT = "subagent"
NO_CALLER = "A subagent's steps come last, because the call that started it is not in the log."

Threads = dict[str | None, list[StepBuilder]]
"""Each agent's steps, by the id of the call that started it. The main agent's are under None."""


def group(records: list[Record]) -> dict[str | None, list[Record]]:
    """For records that name their session. One that does not is in the session of the record before it."""
    sessions: dict[str | None, list[Record]] = defaultdict(list)
    session = next(filter(None, (record.text("session_id") for record in records)), None)
    for record in records:
        session = record.text("session_id") or session
        sessions[session].append(record)
    return sessions


def not_empty(runs: Iterable[RunBuilder], document: Document) -> list[RunBuilder]:
    """The runs that have more than the tool's own notices. Raises if there are runs, and none has."""
    found = list(runs)
    kept = [run for run in found if any(step.kind != "system" or step.error for step in run.steps)]
    if found and not kept:
        raise NotALogError(document.source, NOTHING_ASKED)
    return kept


def undone_entries(parent_of: Mapping[str | None, str | None]) -> set[str | None]:
    """For a session that is a tree: the ids that are not on the way from the root to the last entry."""
    parents = dict(parent_of)
    before = {entry: earlier for earlier, entry in pairwise(parents)}
    at = next(reversed(parents), None)
    while at in parents:
        child, at = at, parents.pop(at)
        if at is not None and at not in parents:  # its line is damaged, so go on from the entry before
            at = before.get(child)
            while at is not None and at not in parents:
                at = before.get(at)
    return set(parents) - {None}


def subagent_name(call: ToolCall) -> str:
    return as_record(call.arguments).name("subagent_type", "name", "description") or SUBAGENT


def _without_prompt(steps: list[StepBuilder]) -> list[StepBuilder]:
    """Drop a subagent's first message, which repeats the prompt in the call that started it."""
    return steps[1:] if steps and steps[0].kind == "user" else steps


def subagent_branch(steps: list[StepBuilder], index: int, call: ToolCall, own: list[StepBuilder]) -> links.Branch:
    """A subagent's `own` steps, started by a call in the step at `index`. Later prompts are the caller's too."""
    own = _without_prompt(own)
    links.credit_prompt(steps[index], own)
    return links.Branch(index, call, own)


def warn_missing(run: RunBuilder, name: str | None, advice: str) -> None:
    run.warn(f"The steps of {f'the subagent {name}' if name else 'a subagent'} are missing. {advice}")


def nest(threads: Threads, run: RunBuilder, name_of: Callable[[ToolCall], str] = subagent_name) -> list[StepBuilder]:
    """All the steps in one list. The threads are used up, and their unnamed agents are named after their calls."""

    def take(call: ToolCall | None, depth: int) -> list[StepBuilder]:
        steps = threads.pop(call.id if call else None, [])
        if call:
            steps, name = _without_prompt(steps), name_of(call)
            for step in steps:
                step.agent = name if step.agent == SUBAGENT else step.agent
        branches = [
            links.Branch(index, inner, take(inner, depth + 1))
            for index, step in enumerate(steps)
            for inner in step.tool_calls
            if inner.id and inner.id in threads and depth < links.MAX_SUBAGENT_DEPTH
        ]
        return links.insert_branches(steps, branches)

    steps = take(None, 0)
    for orphan in filter(None, threads.values()):
        run.warn(NO_CALLER)
        steps += _without_prompt(orphan)
    return steps


def nest_by_prompt(steps: list[StepBuilder], others: Iterable[list[StepBuilder]], run: RunBuilder) -> list[StepBuilder]:
    """For logs that link a subagent to its call only by the prompt, which is the subagent's first message."""
    threads: Threads = {None: steps}
    subagents = list(filter(None, others))
    calls = (call for thread in (steps, *subagents) for step in thread for call in step.tool_calls)
    prompts = {call.id: as_record(call.arguments).text("prompt", "task") for call in calls} if subagents else {}
    for number, thread in enumerate(subagents):
        free = {key: prompt for key, prompt in prompts.items() if prompt and key not in threads}
        fitting = (key for key, prompt in free.items() if prompt in thread[0].text)
        threads[max(fitting, key=lambda key: len(free[key]), default=f"no call {number}")] = thread
    return nest(threads, run)


def refuse_unsupported(document: Document, advice: str) -> NotALogError | None:
    first = Record(document.value[0]) if isinstance(document.value, list) and document.value else document.record
    tool = _tool_of(first)
    cause = f"is a session of {tool}, which Misstep has no reader for. {advice}"
    return NotALogError(document.source, cause) if tool else None


def _tool_of(first: Record) -> str | None:
    session = first.at("v") if first.has("kind") else first  # in JSON Lines, the other lines change the first
    if session.has("responderUsername") and session.has("requests"):
        return "VS Code's chat"
    is_antigravity = first.has("step_index") and first.get("source") in ("USER_EXPLICIT", "SYSTEM", "MODEL")
    return "Antigravity" if is_antigravity and (first.text("type") or "").isupper() else None
