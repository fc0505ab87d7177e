"""CrewAI: its events, and its log file."""

import re
from collections import defaultdict
from datetime import datetime

from attribution.core import Saw, ToolCall
from attribution.readers.builder.blocks import content_text, gist
from attribution.readers.builder.document import Document, console_text, cut, find_events, find_headers
from attribution.readers.builder.links import join_results
from attribution.readers.builder.messages import MESSAGE, read_message, read_time, role
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record, as_record, as_text

# The events of a CrewAI run, as the listener in docs/formats.md saves them.


CREW = "crew"
_EVENTS = ("crew_kickoff_", "task_started", "llm_call_", "tool_usage_", "agent_execution_")
_DELEGATIONS = ("delegate_work_to_coworker", "ask_question_to_coworker")


def _read_events(document: Document) -> list[RunBuilder]:
    events = find_events(document, _is_event, "events")
    # Listeners run in threads, so a file's order is only roughly that of the events.
    if all(isinstance(event.get("timestamp"), str) for event in events):
        events = sorted(events, key=lambda event: as_text(event.get("timestamp")))
    runs: list[_Kickoff] = []
    for event in events:
        if not runs or (event.get("type") == "crew_kickoff_started" and runs[-1].draft.steps):
            runs.append(_Kickoff())
        runs[-1].add(event)
    for run in runs:
        join_results(run.draft.steps)
    return [with_task(run.draft) for run in runs]


def _is_event(event: Record) -> bool:
    return (event.text("type") or "").startswith(_EVENTS) and event.has("agent_role", "crew_name")


def with_task(draft: RunBuilder) -> RunBuilder:
    """A crew has no task but its tasks."""
    draft.task = "\n\n".join(dict.fromkeys(row.text for row in draft.steps if row.kind == "user"))
    return draft


class _Kickoff:
    def __init__(self) -> None:
        self.draft = RunBuilder()
        self._steps: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        """What an agent has been told and has done in one task."""
        self._assignments: dict[str | None, int] = {}
        self._answers: dict[str | None, int] = {}
        self._delegations: dict[str, int] = {}

    def add(self, event: Record) -> None:
        kind, rows = event.text("type") or "", self.draft.steps
        agent, task = event.name("agent_role") or "agent", event.text("task_id")
        steps = self._steps[task, agent]
        if kind == "task_started":
            self._assignments[task] = len(rows)
            row = StepBuilder(CREW, "user", event.text("task_name", "description") or "")
        elif kind == "llm_call_completed":
            row = self._reply(event, agent, task)
        elif kind in ("tool_usage_finished", "tool_usage_error"):
            row = self._result(event, rows[steps[-1]] if steps else None)
        elif kind == "llm_call_failed":
            row = StepBuilder(agent, error=gist(event.text("error") or ""))
        else:
            self._note(kind, event)
            return
        row.timestamp = read_time(event.get("timestamp"), self.draft)
        if row.kind != "user":
            row.parent = self._delegations.get(agent.casefold())
            steps.append(len(rows))
        rows.append(row)

    def _note(self, kind: str, event: Record) -> None:
        if kind in ("task_failed", "crew_kickoff_failed"):
            if self.draft.outcome != "failed":
                self.draft.stop(event.text("error") or "The crew failed.", error=True)
            self.draft.outcome = "failed"
        elif not kind.endswith(("_started", "_completed", "_chunk")):
            self.draft.leave_out(kind)

    def _reply(self, event: Record, agent: str, task: str | None) -> StepBuilder:
        rows, steps = self.draft.steps, self._steps[task, agent]
        row = read_message({"role": "assistant", "name": agent, "content": event.get("response")})[0]
        if (assignment := self._assignments.pop(task, None)) is not None:
            rows[assignment].recipient = agent
            steps.append(assignment)
        if messages := event.records("messages"):
            prompt, given = (
                "\n\n".join(content_text(m.get("content")) for m in messages if role(m) == wanted)
                for wanted in ("system", "user")
            )
            context = [step for step in list(self._answers.values())[-50:] if rows[step].text.strip() in given]
            row.saw = Saw(steps=tuple(sorted({*context, *steps[-len(messages) :]})), system_prompt=prompt or None)
            self.draft.descriptions.setdefault(agent, prompt)
        if row.text.strip() and not row.tool_calls:
            self._answers[task] = len(rows)
        for call in row.tool_calls:
            self._delegate(call, row, len(rows))
        return row

    def _delegate(self, call: ToolCall, row: StepBuilder, index: int) -> None:
        if call.name in _DELEGATIONS and (coworker := as_record(call.arguments).name("coworker")):
            row.recipient = coworker
            self._delegations[coworker.casefold()] = index

    def _result(self, event: Record, last: StepBuilder | None) -> StepBuilder:
        tool, error = event.name("tool_name") or "tool", event.text("error")
        if last and last.kind == "agent" and not last.tool_calls:  # the call was written in the reply's text
            last.tool_calls.append(ToolCall(name=tool, arguments=as_text(event.get("tool_args"))))
        if tool in _DELEGATIONS:
            coworker = as_record(as_text(event.get("tool_args"))).name("coworker") or ""
            self._delegations.pop(coworker.casefold(), None)
        return StepBuilder(tool, "tool", error or content_text(event.get("output")), error=error and gist(error))


# CrewAI's `output_log_file`, as text or JSON: each task with its agent and its output, and no tool calls.


_ENTRY = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d): (?=(?:task_name|task|agent)=)", re.MULTILINE)
_CUT_HEADER = re.compile(r'"\n\d[\d: -]{0,20}[a-z_]{0,9}\Z')
_FIELD = re.compile(r'(?:\A|", |, )(task_name|task|agent|status|output)="?')
_PAUSE_BETWEEN_RUNS = 30


def read(document: Document) -> list[RunBuilder]:
    if document.text:
        text = console_text(document)
        headers = find_headers(text, _ENTRY, document)
        turns = cut(text, headers, document) if headers else []
        drafts = _read_log([Record(_fields(turn.body) | {"timestamp": turn.header[1]}) for turn in turns])
        if drafts and turns[-1].body.count('="') and not text.rstrip().endswith('"'):
            drafts[-1].warn("The log is cut off in its last entry. What comes before the cut was read.")
        return drafts
    value = document.value
    if isinstance(value, list) and value and all(isinstance(item, list) and item for item in value):
        entries = [Record(entry) for item in value for entry in item] if _is_entry(Record(value[0][0])) else []
        return _read_log(entries)
    return _read_log(find_events(document, _is_entry)) or _read_events(document)


def _is_entry(entry: Record) -> bool:
    status = _status(entry)
    is_older = status == "started" and entry.has("task") and entry.has("timestamp") and not entry.has(*MESSAGE)
    return entry.has("agent") and (is_older or (entry.has("task_name") and status in ("started", "completed")))


def _status(entry: Record) -> str:
    return (entry.text("status") or "").casefold()


def _fields(entry: str) -> dict[str, str]:
    """Quotes inside a value are not escaped, so a value ends only where a key that has not come yet begins."""
    entry = _CUT_HEADER.sub('"', entry)
    marks: dict[str, re.Match[str]] = {}
    for found in _FIELD.finditer(entry):
        if "output" not in marks:
            marks.setdefault(found[1], found)
    ends = [*(found.start() for found in list(marks.values())[1:]), len(entry.rstrip().removesuffix('"'))]
    return {key: entry[found.end() : end] for (key, found), end in zip(marks.items(), ends, strict=False)}


def _read_log(entries: list[Record]) -> list[RunBuilder]:
    runs: list[list[Record]] = []
    for entry in entries:
        if not runs or _starts_again(entry, runs[-1][0], runs[-1][-1]):
            runs.append([])
        runs[-1].append(entry)
    return [_read_run(run) for run in runs]


def _starts_again(entry: Record, first: Record, last: Record) -> bool:
    """Runs are appended. Within one, a task starts as soon as the one before it ends."""
    if _status(entry) != "started" or entry.name("agent") != first.name("agent"):
        return False
    name = entry.text("task_name")
    same = entry.text("task") == first.text("task") or (name not in (None, "None") and name == first.text("task_name"))
    now, then = (_time(record, RunBuilder()) for record in (entry, last))
    return same or bool(now and then and now.timestamp() - then.timestamp() > _PAUSE_BETWEEN_RUNS)


def _time(record: Record, draft: RunBuilder) -> datetime | None:
    return read_time(record.get("timestamp"), draft)


def _read_run(entries: list[Record]) -> RunBuilder:
    draft = RunBuilder()
    unfinished: dict[tuple[str, str], None] = {}
    for entry in entries:
        agent, task, time = entry.name("agent") or "unknown", entry.text("task") or "", _time(entry, draft)
        if _status(entry) == "started":
            draft.steps.append(StepBuilder(CREW, "user", task, recipient=agent, timestamp=time))
            unfinished[agent, task] = None
        elif _status(entry) == "completed":
            draft.steps.append(StepBuilder(agent, text=entry.text("output") or "", timestamp=time))
            unfinished.pop((agent, task), None)
        else:
            draft.warn("An entry has no known status, and was left out.")
    for agent, _ in unfinished:
        draft.steps.append(StepBuilder(agent, error="The task was started and never completed."))
        draft.outcome = "failed"
    return with_task(draft)
