"""Harbor's Agent Trajectory Interchange Format, with the files of its subagents."""

import glob
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import listing
from attribution.readers.builder.blocks import UNNAMED_TOOL, content_text
from attribution.readers.builder.document import Document
from attribution.readers.builder.links import (
    ASSISTANT,
    DEEPEST_SUBAGENT,
    Branch,
    close_with_answer,
    credit_briefing,
    join_results,
    splice,
)
from attribution.readers.builder.messages import read_message
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_flag
from attribution.readers.files import check_length

_TASK_STARTS, _TASK_ENDS = "Task Description:\n", "\nCurrent terminal state:"


def read(document: Document) -> list[RunBuilder]:
    record = document.record
    if not (record.text("schema_version") or "").upper().startswith("ATIF"):
        return []
    draft = RunBuilder()
    reader = _Reader(document, draft)
    draft.steps = reader.rows(record, 0)
    if reader.missing:
        draft.warn(f"Steps are missing. Keep {listing(reader.missing, 3)} beside this file.")
    if first := next((row for row in draft.steps if row.kind == "user"), None):
        before, cue, task = first.text.rpartition(_TASK_STARTS)
        draft.task = task.partition(_TASK_ENDS)[0].strip()
        if before:
            first.fold(0, len(before + cue), "standing instructions")
    close_with_answer(draft)
    return [draft]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Harbor writes `trajectory.summarization-1-summary.json` beside `trajectory.json`."""
    for path in paths:
        stem, _, rest = path.name.partition(".")
        if stem == "trajectory" and rest.endswith(".json") and path.with_name("trajectory.json") in paths:
            yield path


class _Reader:
    def __init__(self, document: Document, draft: RunBuilder) -> None:
        self.document, self.draft = document, draft
        self.opened = {PurePath(document.source).name}
        self.missing: list[str] = []
        embedded = document.record.records("subagent_trajectories")
        self.embedded = {record.text("trajectory_id", "session_id"): record for record in embedded}

    def rows(self, trajectory: Record, depth: int) -> list[StepBuilder]:
        agent = trajectory.at("agent").name("name") or ASSISTANT
        rows: list[StepBuilder] = []
        branches: list[Branch] = []
        for step in self._steps(trajectory):
            caller, own = len(rows), self._row(step, agent)
            rows.append(own)
            for result in step.at("observation").records("results"):
                call_id = result.text("source_call_id")
                call = next((call for call in own.tool_calls if call.id == call_id), None)
                for reference in result.records("subagent_trajectory_ref"):
                    nested = self.rows(self._open(reference), depth + 1) if depth < DEEPEST_SUBAGENT else []
                    credit_briefing(own, nested)
                    branches.append(Branch(caller, call, nested))
                if result.has("content"):
                    name = UNNAMED_TOOL if own.tool_calls else "environment"
                    rows.append(StepBuilder(name, "tool", content_text(result.get("content")), call_id=call_id))
            _share_one_result(own, rows[caller + 1 :])
        join_results(rows)
        return splice(rows, branches)

    def _steps(self, trajectory: Record) -> list[Record]:
        """A long run goes on in further files. Steps that are copied as context were read where they happened."""
        steps = trajectory.records("steps")
        while path := trajectory.text("continued_trajectory_ref"):
            trajectory = self._open(Record({"trajectory_path": path}))
            steps += trajectory.records("steps")
        check_length(len(steps), self.document.source, self.document.settings)
        return [step for step in steps if not as_flag(step.get("is_copied_context"))]

    def _row(self, step: Record, agent: str) -> StepBuilder:
        source = step.text("source") or "agent"
        fields = {key: step.get(key) for key in ("message", "reasoning_content", "tool_calls", "timestamp")}
        return read_message(fields | {"role": source, "name": agent if source == "agent" else source}, self.draft)[0]

    def _open(self, reference: Record) -> Record:
        if embedded := self.embedded.pop(reference.text("trajectory_id", "session_id"), None):
            return embedded
        path = reference.text("trajectory_path") or reference.text("session_id") or "with no name"
        if (name := PurePath(path).name) in self.opened:
            return NOTHING
        self.opened.add(name)
        found = self.document.beside(glob.escape(path)) or self.document.beside(glob.escape(name))
        if not found:
            self.missing.append(path[:200])
        return Record(found[0].value if found else None)


def _share_one_result(row: StepBuilder, results: list[StepBuilder]) -> None:
    """A terminal answers several commands with one screen, so none of them is left waiting."""
    if len(results) == 1 and not results[0].call_id and len(row.tool_calls) > 1:
        results[0].agent = row.tool_calls[0].name
        row.tool_calls = [call.model_copy(update={"id": None}) for call in row.tool_calls]
