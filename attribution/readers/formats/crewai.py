"""CrewAI: the events that a listener saves, `output_log_file` as text or JSON, and what `verbose=True` prints.

The log file has each task with its agent and its output, and no tool calls. The console has sections under `# Agent:`,
or panels, with status trees between them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from attribution.core import Saw, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message, role
from attribution.readers.builder.document import ends_mid_line, split_crash, split_where, warn_cut_off
from attribution.readers.builder.messages import MESSAGE, measure, reply_error
from attribution.readers.builder.run import replace_blobs
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_record, as_text, snake_case

_CREW = "crew"
_EVENTS = ("crew_kickoff_", "task_started", "llm_call_", "tool_usage_", "agent_execution_")
_DELEGATIONS = ("delegate_work_to_coworker", "ask_question_to_coworker")

_ENTRY = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d): (?=(?:task_name|task|agent)=)", re.MULTILINE)
_CUT_HEADER = re.compile(r'"\n\d[\d: -]{0,20}[a-z_]{0,9}\Z')
_FIELD = re.compile(r'(?:\A|", |, )(task_name|task|agent|status|output)="?')
_SECONDS_BETWEEN_RUNS = 30

_HEADER = re.compile(
    r"^ ?# Agent: [^\n]*\n(?= ?## (?:Task|Thought|Using tool|Final Answer):)"
    r"|[╭┌]─+ (?P<title>[^\n─]{1,80}) ─+[╮┐][ \t]*\n",  # a panel may start on the last line of a tree
    re.MULTILINE,
)
_PANEL = re.compile(r"(?P<lines>(?:[ \t]*│.*\n?|\n)*+)(?P<end>[ \t]*[╰└]─+[╯┘])?")
_OTHER_OUTPUT = re.compile(
    r"^(?:\S{0,2} ?(?:Crew|Flow|LiteAgent): .*\n(?:[├└│]| {4}|Status: |ID: )|🤖 Agent: .*\n +Status: "
    r"|\[\d{4}-\d\d-\d\d [\d:]{8}\]\[[A-Z]+\]: |(?:DEBUG|INFO|WARNING|ERROR):[\w.]+:)",
    re.MULTILINE,
)
"""A status tree or a logger's line, which ends a section."""
_AGENT_TITLES = ("agent started", "agent tool execution", "agent final answer")
_LABELS = {
    "agent": ("Agent", "Task", "Thought", "Using tool", "Tool Input", "Tool Output", "Final Answer"),
    "tool": ("Tool", "Name", "Args", "Iteration", "Attempt", "Output", "Error"),
    "crew": ("Name", "ID", "Agent", "Error"),
}
_LAST_LABELS = ("Task", "Tool Output", "Final Answer", "Output", "Error")
"""The text under these runs to the end, whatever it holds."""
_TOOL_ERRORS = ("I encountered an error", "Error executing tool", "Error: ", "You tried to use the", "I tried reusing")
_REMINDER = re.compile(r"\n(?: Tool .{1,200} accepts these inputs: |\s*You ONLY have access to the following tools)")


def read(document: Document) -> list[RunBuilder]:
    if document.text:
        turns = document.split_turns(document.find_headers(_ENTRY))
        runs = _read_log([Record(_entry_fields(turn.body) | {"timestamp": turn.header[1]}) for turn in turns])
        if runs and turns[-1].body.count('="') and not document.console_text.rstrip().endswith('"'):
            warn_cut_off(runs[-1])
        return runs
    value = document.value
    if isinstance(value, list) and value and all(isinstance(item, list) and item for item in value):
        entries = [Record(entry) for item in value for entry in item] if _is_entry(Record(value[0][0])) else []
        return _read_log(entries)
    return _read_log(document.find_events(_is_entry)) or _read_events(document)


def _read_events(document: Document) -> list[RunBuilder]:
    events = document.find_events(_is_event, "events")
    # Listeners run in threads, so a file's order is only roughly that of the events.
    if all(isinstance(event.get("timestamp"), str) for event in events):
        events = sorted(events, key=lambda event: as_text(event.get("timestamp")))
    kickoffs: list[_Kickoff] = []
    for event in events:
        if not kickoffs or (event.get("type") == "crew_kickoff_started" and kickoffs[-1].run.steps):
            kickoffs.append(_Kickoff())
        kickoffs[-1].add(event)
    return [_finish(kickoff.run) for kickoff in kickoffs]


def _is_event(event: Record) -> bool:
    return (event.text("type") or "").startswith(_EVENTS) and event.has("agent_role", "crew_name")


def _finish(run: RunBuilder) -> RunBuilder:
    """Join calls to their results, and set the task. A crew has no overall one, so it is the texts of its tasks."""
    links.join_results(run.steps)
    run.task = "\n\n".join(dict.fromkeys(step.text for step in run.steps if step.kind == "user"))
    return run


class _Kickoff:
    def __init__(self) -> None:
        self.run = RunBuilder()
        self._contexts: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        """By task and agent, the steps that the agent was given or wrote."""
        self._assignments: dict[str | None, int] = {}
        self._answers: dict[str | None, int] = {}
        self._delegations: dict[str, int] = {}

    def add(self, event: Record) -> None:
        kind, steps = event.text("type") or "", self.run.steps
        agent, task = event.name("agent_role") or "agent", event.text("task_id")
        context = self._contexts[task, agent]
        if kind == "task_started":
            self._assignments[task] = len(steps)
            step = StepBuilder(_CREW, "user", event.text("task_name", "description") or "")
        elif kind == "llm_call_completed":
            step = self._reply(event, agent, task)
        elif kind in ("tool_usage_finished", "tool_usage_error"):
            step = self._result(event, steps[context[-1]] if context else None)
        elif kind == "llm_call_failed":
            step = StepBuilder(agent, error=blocks.short_error(event.text("error") or ""))
        elif kind in ("task_failed", "crew_kickoff_failed"):
            if self.run.outcome != "failed":
                self.run.add_stop(event.text("error") or "The crew failed.", error=True)
            self.run.outcome = "failed"
            return
        else:
            if not kind.endswith(("_started", "_completed", "_chunk")):
                self.run.leave_out(kind)
            return
        step.timestamp = self.run.read_time(event.get("timestamp"))
        measure(step, event)
        step.error = step.error or reply_error(step, event)
        if step.kind != "user":
            step.parent = self._delegations.get(agent.casefold())
            context.append(len(steps))
        steps.append(step)

    def _reply(self, event: Record, agent: str, task: str | None) -> StepBuilder:
        steps, context = self.run.steps, self._contexts[task, agent]
        step = read_message({"role": "assistant", "name": agent, "content": event.get("response")})[0]
        if (assignment := self._assignments.pop(task, None)) is not None:
            steps[assignment].recipient = agent
            context.append(assignment)
        if messages := event.records("messages"):
            prompt, given = (
                "\n\n".join(blocks.content_text(m.get("content")) for m in messages if role(m) == wanted)
                for wanted in ("system", "user")
            )
            answers = [index for index in list(self._answers.values())[-50:] if steps[index].text.strip() in given]
            step.saw = Saw(steps=tuple(sorted({*answers, *context[-len(messages) :]})), system_prompt=prompt or None)
            self.run.descriptions.setdefault(agent, prompt)
        if step.text.strip() and not step.tool_calls:
            self._answers[task] = len(steps)
        for call in step.tool_calls:
            if call.name in _DELEGATIONS and (coworker := as_record(call.arguments).name("coworker")):
                step.recipient = coworker
                self._delegations[coworker.casefold()] = len(steps)
        return step

    def _result(self, event: Record, last: StepBuilder | None) -> StepBuilder:
        tool, error = event.name("tool_name") or "tool", event.text("error")
        if last and last.kind == "agent" and not last.tool_calls:  # the call was written in the reply's text
            last.tool_calls.append(ToolCall(name=tool, arguments=as_text(event.get("tool_args"))))
        if tool in _DELEGATIONS:
            coworker = as_record(as_text(event.get("tool_args"))).name("coworker") or ""
            self._delegations.pop(coworker.casefold(), None)
        text = error or blocks.content_text(event.get("output"))
        return StepBuilder(tool, "tool", text, error=error and blocks.short_error(error))


def _is_entry(entry: Record) -> bool:
    status = _status(entry)
    is_older = status == "started" and entry.has("task") and entry.has("timestamp") and not entry.has(*MESSAGE)
    return entry.has("agent") and (is_older or (entry.has("task_name") and status in ("started", "completed")))


def _status(entry: Record) -> str:
    return (entry.text("status") or "").casefold()


def _entry_fields(entry: str) -> dict[str, str]:
    """Quotes inside a value are not escaped, so a value ends only where a key that was not yet seen begins."""
    entry = _CUT_HEADER.sub('"', entry)
    keys: dict[str, re.Match[str]] = {}
    for found in _FIELD.finditer(entry):
        if "output" not in keys:
            keys.setdefault(found[1], found)
    ends = [*(found.start() for found in list(keys.values())[1:]), len(entry.rstrip().removesuffix('"'))]
    return {key: entry[found.end() : end] for (key, found), end in zip(keys.items(), ends, strict=False)}


def _read_log(entries: list[Record]) -> list[RunBuilder]:
    return [_read_run(group) for group in split_where(entries, _starts_new_run)]


def _starts_new_run(entry: Record, earlier: list[Record]) -> bool:
    """Runs are appended. Within one, a task starts as soon as the one before it ends."""
    first, last = earlier[0], earlier[-1]
    if _status(entry) != "started" or entry.name("agent") != first.name("agent"):
        return False
    name = entry.text("task_name")
    same = entry.text("task") == first.text("task") or (name not in (None, "None") and name == first.text("task_name"))
    now, then = (RunBuilder().read_time(record.get("timestamp")) for record in (entry, last))
    return same or bool(now and then and now.timestamp() - then.timestamp() > _SECONDS_BETWEEN_RUNS)


def _read_run(entries: list[Record]) -> RunBuilder:
    run = RunBuilder()
    unfinished: dict[tuple[str, str], None] = {}
    for entry in entries:
        agent, task = entry.name("agent") or "unknown", entry.text("task") or ""
        time = run.read_time(entry.get("timestamp"))
        if _status(entry) == "started":
            run.steps.append(StepBuilder(_CREW, "user", task, recipient=agent, timestamp=time))
            unfinished[agent, task] = None
        elif _status(entry) == "completed":
            run.steps.append(StepBuilder(agent, text=entry.text("output") or "", timestamp=time))
            unfinished.pop((agent, task), None)
        else:
            run.warn("An entry has no known status, and was left out.")
    for agent, _ in unfinished:
        run.steps.append(StepBuilder(agent, error="The task was started and never completed."))
        run.outcome = "failed"
    return _finish(run)


class _Section(NamedTuple):
    title: str
    """A panel's, in lower case. Empty for a section under `# Agent:`."""
    text: str
    after: str
    """Other output, up to the next section."""
    is_whole: bool


def read_console(document: Document) -> list[RunBuilder]:
    text = document.console_text
    headers = document.find_headers(_HEADER) if "Agent" in text else []
    sections = list(_sections(document, headers))
    if not any(not section.title or section.title in _AGENT_TITLES for section in sections):
        return []
    crews = [_PrintedKickoff()]
    for section in sections:
        if section.title == "crew execution started" and crews[-1].run.steps:
            crews.append(_PrintedKickoff())
        crews[-1].add(section)
    if not sections[-1].is_whole or re.search(r"[╭┌]─[^\n]*\Z|^ ?# Agent:.*\s*#*[\w ]*\Z", sections[-1].after, re.M):
        warn_cut_off(crews[-1].run)
    return [crew.close() for crew in crews if crew.run.steps]


def _sections(document: Document, headers: list[re.Match[str]]) -> Iterator[_Section]:
    for header, body in document.split_turns(headers):
        if header["title"] and (panel := _PANEL.match(body)):
            title = " ".join(re.findall(r"[a-z]+", header["title"].casefold()))
            yield _Section(title, _unframe(panel["lines"]), body[panel.end() :], bool(panel["end"]))
            continue
        other = _OTHER_OUTPUT.search(body) or re.search(r"^ ?# Agent: .*\s*#*[\w ]*\Z", body, re.MULTILINE)
        text, after = (body[: other.start()], body[other.start() :]) if other else (body, "")
        is_last = header is headers[-1]
        if is_last and not after and "## Tool Output:" not in text:  # there, a traceback may be what a tool returned
            text, after = split_crash(text)
        yield _Section("", header[0] + text, after, not is_last or bool(after) or not ends_mid_line(text))


def _unframe(lines: str) -> str:
    """A panel's text. A line was wrapped if the next one's first word would not have fitted on it."""
    rows = [line.strip().removeprefix("│").removesuffix("│") for line in lines.split("\n") if line.strip()]
    width = len(rows[0]) - 4 if rows else 0
    parts = []
    for row, following in pairwise([*(row.removeprefix("  ").rstrip() for row in rows), ""]):
        word = following.partition(" ")[0]
        is_field = re.match(r"(?:Args|Output|Error|ID|Agent|Iteration|Attempt): ", following)
        wrapped = row and word and len(row) + 1 + len(word) > width and not is_field and word not in ("-", "*")
        is_split_word = len(row) >= width and " " not in row
        parts += [row, "\n" if not wrapped else "" if is_split_word else " "]
    return "".join(parts).strip()


def _section_fields(text: str, labels: tuple[str, ...], marker: str = "") -> Record:
    """The text under each label. A label that comes again is part of a text."""
    found: dict[str, re.Match[str]] = {}
    for match in re.finditer(rf"^{marker}({'|'.join(labels)}): ?", text, re.MULTILINE | re.IGNORECASE):
        found.setdefault(match[1].casefold(), match)
        if match[1] in _LAST_LABELS:
            break
    ends = [*(match.start() for match in list(found.values())[1:]), len(text)]
    return Record({one[1]: text[one.end() : end].strip() for one, end in zip(found.values(), ends, strict=False)})


def _arguments(printed: str) -> str:
    """Arguments are printed as JSON, as JSON inside a JSON string, or as a Python dict."""
    value = decoded(printed)
    return replace_blobs(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


class _PrintedKickoff:
    """One kickoff. Newer releases print a call when it starts, and older ones only after its result."""

    def __init__(self) -> None:
        self.run = RunBuilder()
        self._agent = "agent"
        self._open_calls: list[int] = []
        """The steps whose calls have no result yet."""
        self._tool_errors: dict[str, str] = {}
        """By tool, an error that was printed before its call."""
        self._reports_tools = False
        """Whether each call has panels for its start and its end."""
        self._model_error: str | None = None
        self._failure: str | None = None
        self._crash = ""
        """The traceback after the latest section."""

    def add(self, section: _Section) -> None:
        title, text = section.title, section.text
        if not title or title in _AGENT_TITLES:
            self._add_agent_section(_section_fields(text, _LABELS["agent"], "" if title else " ?##? "), text)
        elif title == "tool input" and self._open_calls:
            step = self.run.steps[self._open_calls[-1]]
            step.tool_calls = [ToolCall(name=step.tool_calls[0].name, arguments=_arguments(text))]
        elif title == "tool output":
            self._add_output_panel(text)
        elif title.startswith(("tool execution", "tool error")):
            self._add_tool_section(title, _section_fields(text, _LABELS["tool"]))
        else:
            self._add_crew_section(title, _section_fields(text, _LABELS["crew"]))
        self._crash = split_crash(section.after)[1]

    def close(self) -> RunBuilder:
        if failure := self._crash or self._failure or self._model_error:
            self.run.add_stop(failure, error=True)
            self.run.outcome = "failed" if self._failure else "unknown"
        return _finish(self.run)

    def _add_agent_section(self, fields: Record, text: str) -> None:
        self._agent, self._model_error = fields.name("agent") or self._agent, None
        if fields.has("task"):
            self._assign(fields.text("task") or "")
        elif fields.has("using_tool"):
            thought = (fields.text("thought") or "").removeprefix("Thought:").strip()
            self._add_call(fields.name("using_tool"), fields.text("tool_input"), thought)
            if fields.has("tool_output"):
                self._put_delegation_first()
                self._add_result(None, fields.text("tool_output") or "")
        else:  # a streamed answer has no labels
            self._append(StepBuilder(self._agent, text=(fields.text("final_answer") or "") if fields.raw else text))

    def _add_tool_section(self, title: str, fields: Record) -> None:
        tool = fields.name("tool", "name")
        if title.endswith("started"):
            self._add_call(tool, fields.text("args"))
            self._reports_tools = True
        elif title.endswith("completed"):
            self._add_result(tool, fields.text("output") or "")
        elif tool:
            error = self._tool_errors[tool] = fields.text("error") or "error"
            self._add_result(tool, error)

    def _add_crew_section(self, title: str, fields: Record) -> None:
        if title == "crew execution started":
            self.run.source_id = fields.text("id")
        elif title in ("task started", "task completion"):
            self._open_calls.clear()
        elif title == "llm error":
            self._model_error = fields.text("error")
        elif title in ("task failure", "crew failure"):
            self._failure = fields.text("error") or self._model_error or self._failure or "The crew failed."
        elif title == "guardrail failed":
            error = fields.text("error") or "error"
            self._append(StepBuilder("guardrail", "tool", error, error=blocks.short_error(error)))

    def _assign(self, task: str) -> None:
        """A delegated task is already in its call, and a task that is tried again is printed again."""
        last = next((step for step in reversed(self.run.steps) if step.kind == "user"), None)
        if (delegation := self._delegation()) is not None:
            self.run.steps[delegation].recipient = self._agent
        elif not last or (last.text, last.recipient) != (task, self._agent):
            self._append(StepBuilder(_CREW, "user", task, recipient=self._agent))

    def _add_call(self, tool: str | None, arguments: str | None, thought: str = "") -> None:
        call = ToolCall(name=tool or blocks.UNNAMED_TOOL, arguments=_arguments(arguments or ""))
        self._append(StepBuilder(self._agent, text=thought, tool_calls=[call]))
        self._open_calls.append(len(self.run.steps) - 1)
        self._model_error = None

    def _put_delegation_first(self) -> None:
        """Where a delegation is printed after the coworker's steps, it takes the place of the coworker's task."""
        steps, call = self.run.steps, self._call(self._open_calls[-1])
        task = as_record(call.arguments).text("task", "question") if _is_delegation(call) else None
        earlier = (i for i in reversed(range(len(steps))) if steps[i].kind == "user" and steps[i].text == task)
        if task and self._open_calls[-1] == len(steps) - 1 and (index := next(earlier, None)):
            delegation = steps.pop()
            delegation.recipient, steps[index], self._open_calls[-1] = steps[index].recipient, delegation, index
            for step in steps[index + 1 :]:
                step.parent = index if step.parent is None else step.parent

    def _add_output_panel(self, text: str) -> None:
        """It may repeat the result before it, and where only the agents are verbose, no call is printed."""
        if self._reports_tools and self.run.steps[-1].kind == "tool":
            return
        if not self._open_calls:
            self._add_call(None, None)
        self._put_delegation_first()
        self._add_result(None, text)

    def _add_result(self, tool: str | None, text: str) -> None:
        """A result answers the latest open call of its tool. With none, it was printed before its call."""
        calls = (index for index in reversed(self._open_calls) if tool in (None, self._call(index).name))
        if (index := next(calls, None)) is None:
            return
        self._open_calls.remove(index)
        self._agent, name = self.run.steps[index].agent, self._call(index).name
        error = self._tool_errors.pop(name, None)
        result = StepBuilder(name, "tool", text)
        reminder = _REMINDER.search(result.text)
        if text.startswith(_TOOL_ERRORS) or error == text:
            result.error = blocks.short_error(error or result.text[: reminder.start() if reminder else None])
        if reminder:
            result.fold(reminder.start(), len(result.text), "reminder of the tools")
        self._append(result)

    def _append(self, step: StepBuilder) -> None:
        step.parent = self._delegation()
        self.run.steps.append(step)

    def _delegation(self) -> int | None:
        return next((index for index in reversed(self._open_calls) if _is_delegation(self._call(index))), None)

    def _call(self, index: int) -> ToolCall:
        return self.run.steps[index].tool_calls[0]


def _is_delegation(call: ToolCall) -> bool:
    return snake_case(call.name) in _DELEGATIONS
