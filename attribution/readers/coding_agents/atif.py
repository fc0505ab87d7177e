"""Harbor's Agent Trajectory Interchange Format, with the files of its subagents."""

import glob
import re
from collections.abc import Iterator, Set
from itertools import pairwise, takewhile
from pathlib import PurePath

from attribution.core import StepUsage, ToolCall, listing
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_message
from attribution.readers.coding_agents import harness
from attribution.readers.fields import EMPTY, Record, as_flag, as_int
from attribution.readers.input_files import check_length

_TASK_STARTS, _TASK_ENDS = "Task Description:\n", "\nCurrent terminal state:"
_EXIT_CODE = re.compile(r"Exit code (\d{1,9})\b")
_FAILURE_NOTE = "[error] tool reported failure"
_CALL_NOTE = re.compile(r"Executed \S+ \S+")
"""Harbor adds these, on a line of their own, to a tool's output and to an agent's words."""
_NOTED_FAILURE = re.compile(re.escape(f"\n{_FAILURE_NOTE}"))
_NO_THOUGHT = blocks.thought("None")
_NULL_BEFORE_THOUGHT = re.compile(rf"{re.escape(_NO_THOUGHT)}\n?|\[thinking\] (None ?)")


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    if not (record.text("schema_version") or "").upper().startswith("ATIF"):
        return []
    run = RunBuilder()
    reader = _Reader(document, run)
    run.steps = reader.read(record, 0)
    if reader.missing:
        run.warn(f"Steps are missing. Keep {listing(reader.missing, 3)} beside this file.")
    if first := next((step for step in run.steps if step.kind == "user"), None):
        run.task = find_task(first)
    _fold_notes(run.steps)
    links.mark_final_answer(run)
    run.source_id = record.text("trajectory_id", "session_id")
    summed, stated = StepUsage.total(step.usage for step in run.steps), reader.totals
    leaves_some_out = reader.has_subagents and summed and stated and (summed.tokens or 0) > (stated.tokens or 0)
    run.usage = None if leaves_some_out else stated
    return [run]


def find_task(prompt: StepBuilder) -> str:
    """The task in a prompt, which Terminus puts after its standing instructions. Those are folded."""
    before, marker, task = prompt.text.rpartition(_TASK_STARTS)
    if before:
        prompt.fold(0, len(before + marker), "standing instructions")
    return task.partition(_TASK_ENDS)[0].strip()


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Harbor writes `trajectory.summarization-1-summary.json` beside `trajectory.json`."""
    for path in paths:
        stem, _, rest = path.name.partition(".")
        if stem == "trajectory" and rest.endswith(".json") and path.with_name("trajectory.json") in paths:
            yield path


def _is_split_call(entry: Record) -> bool:
    """Harbor may write a reply's words as one entry, and each call as another with the same thought."""
    return bool(entry.items("tool_calls") and _CALL_NOTE.fullmatch(entry.text("message") or ""))


def _in_time_order(entries: list[Record]) -> list[Record]:
    """Harbor writes such a call when its result comes, so those that got none are at the end of the file."""
    late = list(takewhile(lambda entry: _is_split_call(entry) and not entry.get("observation"), reversed(entries)))
    ordered = entries[: len(entries) - len(late)]
    for call in reversed(late):
        time = call.text("timestamp")
        later = (place for place, entry in enumerate(ordered) if time and (entry.text("timestamp") or "") > time)
        ordered.insert(next(later, len(ordered)), call)
    return ordered


def _whole_replies(entries: list[Record]) -> list[Record]:
    """A reply's first call joins its words and its metrics, which would otherwise be a step that does nothing."""
    joined: list[Record] = []
    for before, entry in pairwise([EMPTY, *entries]):
        is_same_reply = before.get("source") == "agent" and not entry.get("metrics") and _is_split_call(entry)
        if not is_same_reply or before.get("reasoning_content") != entry.get("reasoning_content"):
            joined.append(entry)
        elif before.items("tool_calls") or before.get("observation"):
            joined.append(Record(entry.raw | {"reasoning_content": None}))
        else:
            joined[-1] = Record(before.raw | {key: entry.get(key) for key in ("tool_calls", "observation", "extra")})
    return joined


def _fold_notes(steps: list[StepBuilder]) -> None:
    """With some providers, Harbor wrote a null as "None" before each thought, or in its place."""
    has_nulls = any(step.text.startswith(_NO_THOUGHT) for step in steps)
    for step in steps:
        if _CALL_NOTE.fullmatch(step.text, start := step.text.rfind("\n") + 1):
            step.fold(start, len(step.text), "Harbor's note")
        for note in _NOTED_FAILURE.finditer(step.text):
            step.fold(note.start() + 1, note.end(), "Harbor's note")
        if has_nulls and (null := _NULL_BEFORE_THOUGHT.match(step.text)):
            step.fold(*null.span(null.lastindex or 0), "Harbor's note")


def _read_metrics(metrics: Record, prefix: str = "") -> StepUsage | None:
    given, written, cost = (metrics.get(prefix + name) for name in ("prompt_tokens", "completion_tokens", "cost_usd"))
    return make_usage([given], [written], cost)


def _read_error(entry: Record, result: Record, call: ToolCall | None, text: str) -> str | None:
    """The format has no field for a tool's error, so Harbor keeps the agent's own under `extra`."""
    is_alone = len(entry.at("observation").items("results")) == 1
    extra = result.at("extra") if result.get("extra") or not is_alone else entry.at("extra")
    flagged = as_flag(extra.get("tool_result_is_error", "is_error"))
    code, output = as_int(extra.at("tool_metadata").get("exit_code")), text.replace(_FAILURE_NOTE, "")
    if flagged and (found := _EXIT_CODE.match(output)):
        code, output = int(found[1]), output[found.end() :]
    if code:
        return harness.command_error(call, code, output)
    return blocks.short_error(output) if flagged else None


class _Reader:
    def __init__(self, document: Document, run: RunBuilder) -> None:
        self.document, self.run = document, run
        self.opened = {PurePath(document.source).name}
        self.missing: list[str] = []
        self.totals: StepUsage | None = None
        self.has_subagents = False
        embedded = document.record.records("subagent_trajectories")
        self.embedded = {record.text("trajectory_id", "session_id"): record for record in embedded}

    def read(self, trajectory: Record, depth: int) -> list[StepBuilder]:
        agent = trajectory.at("agent").name("name") or links.ASSISTANT
        steps: list[StepBuilder] = []
        branches: list[links.Branch] = []
        for entry in self._entries(trajectory, depth):
            caller, step = len(steps), self._read_step(entry, agent)
            if step.kind == "agent":
                step.model = entry.text("model_name") or trajectory.at("agent").text("model_name")
            steps.append(step)
            for result in entry.at("observation").records("results"):
                call_id = result.text("source_call_id")
                call = next((call for call in step.tool_calls if call.id == call_id), None)
                for reference in result.records("subagent_trajectory_ref"):
                    nested = self.read(self._open(reference), depth + 1) if depth < links.MAX_SUBAGENT_DEPTH else []
                    links.credit_prompt(step, nested)
                    branches.append(links.Branch(caller, call, nested))
                if result.has("content"):
                    name = blocks.UNNAMED_TOOL if step.tool_calls else "environment"
                    steps.append(StepBuilder(name, "tool", blocks.content_text(result.get("content")), call_id=call_id))
                    steps[-1].error = _read_error(entry, result, call, steps[-1].text)
            # A terminal answers several commands with one screen. Drop the calls' ids, so that none looks unanswered.
            if len(steps) == caller + 2 and not steps[-1].call_id and len(step.tool_calls) > 1:
                steps[-1].agent = step.tool_calls[0].name
                step.tool_calls = [call.model_copy(update={"id": None}) for call in step.tool_calls]
        links.join_results(steps)
        self.has_subagents |= bool(branches)
        return links.insert_branches(steps, branches)

    def _entries(self, trajectory: Record, depth: int) -> list[Record]:
        """A long run continues in further files. Steps copied as context are skipped: they are read elsewhere."""
        entries, totals = trajectory.records("steps"), trajectory.at("final_metrics")
        while path := trajectory.text("continued_trajectory_ref"):
            trajectory = self._open(Record({"trajectory_path": path}))
            entries += trajectory.records("steps")
            totals = trajectory.at("final_metrics") if trajectory.raw else totals
        self.totals = self.totals if depth else _read_metrics(totals, "total_")
        check_length(len(entries), self.document.source, self.document.settings)
        return _whole_replies(_in_time_order([one for one in entries if not as_flag(one.get("is_copied_context"))]))

    def _read_step(self, entry: Record, agent: str) -> StepBuilder:
        source = entry.text("source") or "agent"
        fields = {key: entry.get(key) for key in ("message", "reasoning_content", "tool_calls", "timestamp")}
        step = read_message(fields | {"role": source, "name": agent if source == "agent" else source}, self.run)[0]
        step.usage, step.source_id = _read_metrics(entry.at("metrics")), entry.text("step_id")
        return step

    def _open(self, reference: Record) -> Record:
        if embedded := self.embedded.pop(reference.text("trajectory_id", "session_id"), None):
            return embedded
        path = reference.text("trajectory_path") or reference.text("session_id") or "with no name"
        if (name := PurePath(path).name) in self.opened:
            return EMPTY
        self.opened.add(name)
        found = self.document.side_documents(glob.escape(path)) or self.document.side_documents(glob.escape(name))
        if not found:
            self.missing.append(path[:200])
        return Record(found[0].value if found else None)
