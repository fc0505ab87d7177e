"""Harbor's Agent Trajectory Interchange Format, with the files of its subagents."""

import glob
from collections.abc import Iterator, Set
from pathlib import PurePath

from attribution.core import listing
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_message
from attribution.readers.fields import EMPTY, Record, as_flag
from attribution.readers.input_files import check_length

_TASK_STARTS, _TASK_ENDS = "Task Description:\n", "\nCurrent terminal state:"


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
        before, marker, task = first.text.rpartition(_TASK_STARTS)
        run.task = task.partition(_TASK_ENDS)[0].strip()
        if before:
            first.fold(0, len(before + marker), "standing instructions")
    links.mark_final_answer(run)
    return [run]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Harbor writes `trajectory.summarization-1-summary.json` beside `trajectory.json`."""
    for path in paths:
        stem, _, rest = path.name.partition(".")
        if stem == "trajectory" and rest.endswith(".json") and path.with_name("trajectory.json") in paths:
            yield path


class _Reader:
    def __init__(self, document: Document, run: RunBuilder) -> None:
        self.document, self.run = document, run
        self.opened = {PurePath(document.source).name}
        self.missing: list[str] = []
        embedded = document.record.records("subagent_trajectories")
        self.embedded = {record.text("trajectory_id", "session_id"): record for record in embedded}

    def read(self, trajectory: Record, depth: int) -> list[StepBuilder]:
        agent = trajectory.at("agent").name("name") or links.ASSISTANT
        steps: list[StepBuilder] = []
        branches: list[links.Branch] = []
        for entry in self._entries(trajectory):
            caller, step = len(steps), self._read_step(entry, agent)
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
            # A terminal answers several commands with one screen. Drop the calls' ids, so that none looks unanswered.
            if len(steps) == caller + 2 and not steps[-1].call_id and len(step.tool_calls) > 1:
                steps[-1].agent = step.tool_calls[0].name
                step.tool_calls = [call.model_copy(update={"id": None}) for call in step.tool_calls]
        links.join_results(steps)
        return links.insert_branches(steps, branches)

    def _entries(self, trajectory: Record) -> list[Record]:
        """A long run continues in further files. Steps copied as context are skipped: they are read elsewhere."""
        entries = trajectory.records("steps")
        while path := trajectory.text("continued_trajectory_ref"):
            trajectory = self._open(Record({"trajectory_path": path}))
            entries += trajectory.records("steps")
        check_length(len(entries), self.document.source, self.document.settings)
        return [entry for entry in entries if not as_flag(entry.get("is_copied_context"))]

    def _read_step(self, entry: Record, agent: str) -> StepBuilder:
        source = entry.text("source") or "agent"
        fields = {key: entry.get(key) for key in ("message", "reasoning_content", "tool_calls", "timestamp")}
        return read_message(fields | {"role": source, "name": agent if source == "agent" else source}, self.run)[0]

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
