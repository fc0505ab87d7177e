"""The events of a CrewAI run, as the listener in docs/formats.md saves them."""

from collections import defaultdict

from attribution.core import Saw, ToolCall
from attribution.readers.drafting.blocks import content_text, gist
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.events import find_events
from attribution.readers.drafting.messages import read_message, read_time, role
from attribution.readers.drafting.threads import join_results
from attribution.readers.fields import Record, as_record, as_text

CREW = "crew"
_EVENTS = ("crew_kickoff_", "task_started", "llm_call_", "tool_usage_", "agent_execution_")
_DELEGATIONS = ("delegate_work_to_coworker", "ask_question_to_coworker")


def read(document: Document) -> list[Draft]:
    events = find_events(document, _is_event, "events")
    # Listeners run in threads, so a file's order is only roughly that of the events.
    if all(isinstance(event.get("timestamp"), str) for event in events):
        events = sorted(events, key=lambda event: as_text(event.get("timestamp")))
    runs: list[_Kickoff] = []
    for event in events:
        if not runs or (event.get("type") == "crew_kickoff_started" and runs[-1].draft.rows):
            runs.append(_Kickoff())
        runs[-1].add(event)
    for run in runs:
        join_results(run.draft.rows)
    return [with_task(run.draft) for run in runs]


def _is_event(event: Record) -> bool:
    return (event.text("type") or "").startswith(_EVENTS) and event.has("agent_role", "crew_name")


def with_task(draft: Draft) -> Draft:
    """A crew has no task but its tasks."""
    draft.task = "\n\n".join(dict.fromkeys(row.text for row in draft.rows if row.kind == "user"))
    return draft


class _Kickoff:
    def __init__(self) -> None:
        self.draft = Draft()
        self._steps: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        """What an agent has been told and has done in one task."""
        self._assignments: dict[str | None, int] = {}
        self._answers: dict[str | None, int] = {}
        self._delegations: dict[str, int] = {}

    def add(self, event: Record) -> None:
        kind, rows = event.text("type") or "", self.draft.rows
        agent, task = event.name("agent_role") or "agent", event.text("task_id")
        steps = self._steps[task, agent]
        if kind == "task_started":
            self._assignments[task] = len(rows)
            row = Row(CREW, "user", event.text("task_name", "description") or "")
        elif kind == "llm_call_completed":
            row = self._reply(event, agent, task)
        elif kind in ("tool_usage_finished", "tool_usage_error"):
            row = self._result(event, rows[steps[-1]] if steps else None)
        elif kind == "llm_call_failed":
            row = Row(agent, error=gist(event.text("error") or ""))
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

    def _reply(self, event: Record, agent: str, task: str | None) -> Row:
        rows, steps = self.draft.rows, self._steps[task, agent]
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

    def _delegate(self, call: ToolCall, row: Row, index: int) -> None:
        if call.name in _DELEGATIONS and (coworker := as_record(call.arguments).name("coworker")):
            row.recipient = coworker
            self._delegations[coworker.casefold()] = index

    def _result(self, event: Record, last: Row | None) -> Row:
        tool, error = event.name("tool_name") or "tool", event.text("error")
        if last and last.kind == "agent" and not last.tool_calls:  # the call was written in the reply's text
            last.tool_calls.append(ToolCall(name=tool, arguments=as_text(event.get("tool_args"))))
        if tool in _DELEGATIONS:
            coworker = as_record(as_text(event.get("tool_args"))).name("coworker") or ""
            self._delegations.pop(coworker.casefold(), None)
        return Row(tool, "tool", error or content_text(event.get("output")), error=error and gist(error))
