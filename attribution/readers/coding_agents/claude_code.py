"""Claude Code's session files: their lines, rewinds, and the subagents and long tool results that lie beside them.

A turn whose prompt was edited counts as rewound. What the user typed while the agent worked is a `user` step, and
interruptions, summaries, blocking hooks and API errors are `system` steps. A long result is read only from the
session's own folder, whatever path the log names.
"""

import glob
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from pathlib import PurePath, PureWindowsPath
from typing import Any

from attribution.core import NotALogError, StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_usage
from attribution.readers.coding_agents import claude_messages, harness, sessions, tool_folders
from attribution.readers.fields import EMPTY, Record, as_flag, as_record, as_text

_LEAD = "Claude"
_DELEGATIONS = ("Task", "Agent")
_HOUSEKEEPING_AGENTS = ("acompact-", "aprompt_suggestion-", "aside_question-")
_SESSION_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl")
_SAVED_OUTPUT = re.compile(r"(?:<persisted-output>|Error: result \().{0,300}?saved to:? ([^\n]+)", re.DOTALL)
_IN_A_SESSION_FOLDER = ("subagents", "tool-results", "workflows")
_IN_THE_HOME = (
    *("history.jsonl", "settings.json", "settings.local.json", "stats-cache.json", "todos", "tasks", "teams", "plans"),
    *("debug", "statsig", "telemetry", "cache", "paste-cache", "plugins", "skills", "file-history", "backups", "ide"),
    *("sessions", "session-env", "shell-snapshots"),
)

_LOCAL = ("<local-command-", "<bash-stdout>", "Caveat: The messages below")
"""How the output of a command that never reached the model starts."""
_TYPES = ("user", "assistant", "system", "attachment", "progress", "summary")
_COMMAND = re.compile(r"<command-name>(.{1,200}?)</command-name>")


@dataclass(eq=False)
class _Subagent:
    lines: list[Record]
    meta: Record = EMPTY
    workflow: str | None = None
    """The id of the workflow's run that started it."""

    def __post_init__(self) -> None:
        messages = (line for line in self.lines if line.has("message"))
        self.prompt = _text_of(next(messages, EMPTY)).strip()
        self.id, self.call_id = self.lines[0].text("agentId") or "", self.meta.text("toolUseId")


@dataclass
class _Session:
    document: Document
    folders: list[str]
    """Glob patterns for the session's own folder, which has the name of its file or, if that was renamed, its id."""
    run: RunBuilder = field(default_factory=RunBuilder)
    waiting: list[_Subagent] = field(default_factory=list)
    """The subagents that no call has been found for yet."""

    def read_agent(self, lines: list[Record], agent: str, depth: int = 0) -> list[StepBuilder]:
        steps = claude_messages.read_lines(_conversation_lines(lines), agent, self.run)
        steps = [step for step in steps if step.kind != "agent" or step.text or step.tool_calls]
        results = {step.call_id: step for step in steps if step.kind == "tool"}
        details = {
            block.text("tool_use_id"): line.at("toolUseResult")
            for line in lines
            if self.waiting and line.has("toolUseResult")
            for block in _blocks_of(line)
        }
        for step in steps:
            self._add_saved_output(step)
        branches = [
            links.Branch(index, call, self._read_subagent(subagent, step, call, depth + 1))
            for index, step in enumerate(steps)
            for call in step.tool_calls
            if depth < links.MAX_SUBAGENT_DEPTH and (self.waiting or call.name in _DELEGATIONS)
            for subagent in self._take_started(call, results.get(call.id), details.get(call.id, EMPTY))
        ]
        return links.insert_branches(steps, branches)

    def _read_subagent(self, subagent: _Subagent, caller: StepBuilder, call: ToolCall, depth: int) -> list[StepBuilder]:
        is_delegated = call.name in _DELEGATIONS
        name = sessions.subagent_name(call) if is_delegated else subagent.meta.name("agentType") or sessions.SUBAGENT
        lines = subagent.lines
        if is_delegated and lines[0].get("type") == "user":
            lines = lines[1:]  # the call has the prompt
        steps = self.read_agent(lines, name, depth)
        links.credit_prompt(caller, [] if is_delegated else steps[:1])
        return steps

    def _take_started(self, call: ToolCall, result: StepBuilder | None, details: Record) -> list[_Subagent]:
        """The subagents that a call started: by the ids that newer versions log, or else by the prompt."""
        agent_id, workflow = details.text("agentId"), details.text("runId") or (result.text if result else "")
        found = [
            subagent
            for subagent in self.waiting
            if subagent.id == agent_id
            or (call.id and subagent.call_id == call.id)
            or (call.name == "Workflow" and subagent.workflow and subagent.workflow in workflow)
        ]
        if not found and call.name in _DELEGATIONS:
            arguments = as_record(call.arguments)
            found = [subagent for subagent in self.waiting if subagent.prompt == arguments.text("prompt")][:1]
            if not found and not (result and result.error) and not arguments.get("resume"):
                advice = "Keep the session's own folder, with its subagents/agent-*.jsonl files, beside this file."
                sessions.warn_missing(self.run, sessions.subagent_name(call), advice)
        for subagent in found:
            self.waiting.remove(subagent)
        return found

    def _add_saved_output(self, step: StepBuilder) -> None:
        """Only the file's name is taken from the log, so that no path in it leads out of the session's folder."""
        if step.kind != "tool" or not (saved := _SAVED_OUTPUT.match(step.text)):
            return
        name = glob.escape(PureWindowsPath(saved[1].rstrip(". \r")).name)  # it splits at either kind of slash
        patterns = (f"{folder}/tool-results/{name}" for folder in self.folders)
        if file := next((file for pattern in patterns for file in self.document.side_documents(pattern)), None):
            step.write("[The whole output, which was saved to that file and not shown to the agent]")
            step.write(blocks.content_text(file.value) if file.text is None else file.text)
        else:
            self.run.warn(
                "Only the start of a long tool result is in the log. "
                "Keep the session's own folder, with its tool-results, beside this file."
            )

    def subagents_in_files(self, main: list[Record]) -> Iterator[_Subagent]:
        for folder in self.folders:
            described = self.document.side_documents(f"{folder}/subagents/**/agent-*.meta.json")
            metas = {file.source.removesuffix(".meta.json"): file.record for file in described}
            for file in self.document.side_documents(f"{folder}/subagents/**/agent-*.jsonl"):
                parent = PurePath(file.source).parent
                workflow = parent.name if parent.parent.name == "workflows" else None
                if lines := [line for line in _unique_lines(_lines_of(file), self.run) if line.has("parentUuid")]:
                    yield _Subagent(lines, metas.get(file.source.removesuffix(".jsonl"), EMPTY), workflow)
        replies = (line for line in main if line.get("type") == "assistant")
        if any(call.get("name") in _DELEGATIONS for line in replies for call in _blocks_of(line)):
            ids = {line.text("sessionId") for line in main} - {None}
            for file in self.document.side_documents("agent-*.jsonl"):  # older versions keep them all in one folder
                if any(line.text("sessionId") in ids for line in _lines_of(file)[:5]):
                    yield from _inline_subagents(_unique_lines(_lines_of(file), self.run))


def read(document: Document) -> list[RunBuilder]:
    lines = document.find_events(lambda line: line.has("parentUuid") and line.has("sessionId", "isSidechain"))
    if any(line.at("message").has("parts") for line in lines):
        return []  # Qwen Code puts Gemini's messages in such lines
    if not lines:
        if document.find_events(_is_bookkeeping) and not any(line.has("message") for line in _lines_of(document)):
            raise NotALogError(document.source, harness.NOTHING_ASKED)
        return []
    session_id = next((name for line in reversed(lines) if (name := line.text("sessionId"))), None)
    names = [PurePath(document.source).stem, *re.findall(r"\A[\w-]+\Z", session_id or "")]
    session = _Session(document, [glob.escape(name) for name in dict.fromkeys(names)])
    run, lines = session.run, list(_unique_lines(lines, session.run))
    main = [line for line in lines if not as_flag(line.get("isSidechain"))]
    others = []
    if has_lead := any(line.get("type") in ("user", "assistant") for line in main):
        inline = (line for line in lines if as_flag(line.get("isSidechain")))
        others = [*_inline_subagents(inline), *session.subagents_in_files(main)]
        session.waiting = [
            one for one in others if one.prompt != "Warmup" and not one.id.startswith(_HOUSEKEEPING_AGENTS)
        ]
    kept, undone = _split_undone(list(_with_queued_messages(main if has_lead else lines)))
    undone_steps = session.read_agent(undone, _LEAD)
    run.steps = session.read_agent(kept, _LEAD if has_lead else sessions.SUBAGENT)
    for subagent in session.waiting:
        run.warn(sessions.NO_CALLER)
        run.steps += claude_messages.read_lines(subagent.lines, sessions.SUBAGENT, run)
    if not run.steps and not undone_steps:
        raise NotALogError(document.source, harness.NOTHING_ASKED)
    harness.finish(run, undone_steps)
    run.task, run.source_id = _task(run, kept), session_id
    run.usage = _usage(main, [line for subagent in others for line in subagent.lines]) if has_lead else run.usage
    return [run]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """What lies in a session's own folder, and the rest of what Claude Code keeps around its sessions."""
    sessions = {path for path in paths if _SESSION_FILE.fullmatch(path.name)}
    projects = {path.parent for path in sessions}
    homes = {project.parent.parent for project in projects if project.parent.name == "projects"}
    places = {path.with_suffix("") for path in sessions if path.parent.parent.name == "projects"}
    places |= {home / name for home in homes for name in _IN_THE_HOME}
    places |= {home for home in homes if home.name == ".claude"}
    for path in paths:
        is_subagent = path.name.startswith("agent-") and path.name.endswith((".jsonl", ".meta.json"))
        if (is_subagent and path.parent in projects) or (sessions and path.name == "sessions-index.json"):
            places.add(path)
        elif any(name in path.parts for name in _IN_A_SESSION_FOLDER):
            folders = (folder for folder in path.parents if folder.name in _IN_A_SESSION_FOLDER)
            places |= {folder for folder in folders if PurePath(f"{folder.parent}.jsonl") in paths}
    return tool_folders.files_at(paths - sessions, places)


def _is_bookkeeping(line: Record) -> bool:
    return line.get("type") == "file-history-snapshot" or (line.has("leafUuid") and line.has("summary", "sessionId"))


def _lines_of(file: Document) -> list[Record]:
    return [Record(line) for line in (file.value if isinstance(file.value, list) else [file.value])]


def _inline_subagents(lines: Iterable[Record]) -> list[_Subagent]:
    chains: list[list[Record]] = []
    chain_of: dict[str, list[Record]] = {}
    for line in lines:
        chain = chain_of.get(line.text("agentId") or "") or chain_of.get(line.text("parentUuid") or "")
        if chain is None:
            chains.append(chain := [])
        chain.append(line)
        chain_of.update({key: chain for key in (line.text("uuid"), line.text("agentId")) if key})
    return [subagent for subagent in map(_Subagent, chains) if subagent.prompt]


def _task(run: RunBuilder, lines: list[Record]) -> str | None:
    """For a bare slash command, it is the prompt that the command expands to."""
    task = claude_messages.find_task(run.steps)
    if task and re.fullmatch(r"/\S+", task):
        hidden = (_text_of(line) for line in lines if as_flag(line.get("isMeta")) and line.has("message"))
        return next((text for text in hidden if not text.startswith(_LOCAL)), task)
    return task


def _usage(main: list[Record], others: list[Record]) -> StepUsage | None:
    """The totals that were saved after the last reply, or else the sum of every reply, shown or not."""
    last = next((line for line in reversed(main) if line.get("type") in ("assistant", "cost-state")), EMPTY)
    if last.get("type") == "cost-state" and (saved := claude_messages.read_totals(last)):
        return saved
    replies: dict[str | None, StepUsage | None] = {}
    for line in (line for line in reversed([*main, *others]) if line.get("type") == "assistant"):
        message = line.at("message")
        if not replies.get(key := message.text("id") or line.text("uuid")):  # a reply's last line has its whole usage
            replies[key] = read_usage(message.at("usage"), line.get("costUSD"))
    return StepUsage.total(reversed(replies.values()))


def _blocks_of(line: Record) -> list[Record]:
    return line.at("message").records("content")


def _text_of(line: Record) -> str:
    return blocks.content_text(line.at("message").get("content"))


def _unique_lines(lines: list[Record], run: RunBuilder) -> Iterator[Record]:
    """A resumed session writes earlier lines again under the same ids, and a compaction may do so under new ones."""
    first_ids: dict[str | None, str | None] = {None: None}
    at_place: dict[tuple[str | None, ...], Record] = {}
    for line in lines:
        kind, uuid, parent = line.text("type"), line.text("uuid"), line.text("parentUuid")
        if kind not in _TYPES and (uuid or not kind):  # titles, settings and snapshots have no id
            run.leave_out(kind)
        if not uuid:
            yield line
        elif uuid not in first_ids:
            if first_ids.get(parent, parent) != parent:
                line = Record(line.raw | {"parentUuid": (parent := first_ids[parent])})
            time = line.text("timestamp")
            first = at_place.setdefault((parent, time, kind), line) if parent and time else line
            is_repeat = first is not line and all(first.get(key) == line.get(key) for key in ("message", "attachment"))
            first_ids[uuid] = first.text("uuid") if is_repeat else uuid
            if not is_repeat:
                yield line


def _split_undone(lines: list[Record]) -> tuple[list[Record], list[Record]]:
    """The lines that stand, and those that a rewind undid.

    Parallel calls and hooks branch the tree too. Only a prompt that another has replaced starts an undone branch.
    """
    parents: dict[str | None, str | None] = {}
    last_message: dict[str | None, str | None] = {}
    prompts: dict[str | None, list[str | None]] = defaultdict(list)
    leaf = None
    for line, following in _with_next_message(lines):
        uuid, parent = line.text("uuid"), _parent(line)
        is_rewind = line.get("type") == "last-prompt" and as_flag(line.get("rewound"))
        if is_rewind:
            uuid, parent = f"rewind {len(parents)}", line.text("leafUuid")
        if not uuid:
            continue
        parents[uuid], before = parent, last_message.get(parent, parent)
        is_message = line.get("type") in ("user", "assistant") and not as_flag(line.get("isMeta"))
        if is_message and _is_local(line, following) and "/clear<" not in _text_of(line):
            is_message = False
        last_message[uuid] = uuid if is_message or line.get("subtype") == "compact_boundary" else before
        if is_rewind or (is_message and _is_prompt(line, following)):
            prompts[before or line.text("sessionId")].append(leaf := uuid)
        elif line.get("type") == "assistant":
            leaf = uuid
    undone = {uuid for siblings in prompts.values() for uuid in siblings[:-1]}
    while leaf in parents:
        undone.discard(leaf)
        leaf = parents.pop(leaf)
    if not undone:
        return lines, []
    if not undone:
        return lines, []
    parts: tuple[list[Record], list[Record]] = [], []
    for line in lines:
        is_undone = line.text("uuid") in undone or _parent(line) in undone
        if is_undone and (uuid := line.text("uuid")):
            undone.add(uuid)
        parts[is_undone].append(line)
    return parts


def _with_queued_messages(lines: list[Record]) -> Iterator[Record]:
    """Older versions log a message that was typed during a turn only as it enters and leaves the queue."""
    is_older = not any(line.at("attachment").get("type") == "queued_command" for line in lines)
    queue: deque[Any] = deque()
    parent = None
    for line in lines:
        parent = line.text("uuid") or parent
        operation = line.get("operation") if is_older and line.get("type") == "queue-operation" else None
        if operation == "enqueue":
            queue.append(line.get("content"))
        elif operation == "popAll":
            queue.clear()
        elif operation in ("dequeue", "remove") and queue:
            oldest = queue.popleft()
            if operation == "remove":
                queued = {"type": "queued_command", "prompt": line.get("content") or oldest}
                line = Record(line.raw | {"type": "attachment", "attachment": queued, "parentUuid": parent})
        yield line


def _conversation_lines(lines: list[Record]) -> Iterator[Record]:
    """Leave out lines that were only shown in the terminal, and write a slash command as it was typed."""
    sent = {line.text("uuid") for line in lines if line.get("type") == "user"} - {None}
    for line, following in _with_next_message(lines):
        content = line.at("message").get("content")
        text = content if isinstance(content, str) else ""
        if line.get("type") == "attachment":
            if line.at("attachment").text("source_uuid") not in sent:
                yield from _read_attachment(line)
        elif (as_flag(line.get("isMeta")) and not claude_messages.HOOK_FEEDBACK.match(text)) or _is_local(
            line, following
        ):
            continue
        elif text.startswith("<command-") and (command := _COMMAND.search(text, 0, 2000)):
            arguments = text.partition("<command-args>")[2].partition("</command-args>")[0]
            yield _as_user_line(line, f"{command[1]} {arguments}".strip())
        else:
            yield line


def _with_next_message(lines: list[Record]) -> Iterator[tuple[Record, Record]]:
    """Each line with the next message or local command's output, past any bookkeeping between them."""
    pairs, following = [], EMPTY
    for line in reversed(lines):
        pairs.append((line, following))
        if line.get("type") in ("user", "assistant") or line.get("subtype") == "local_command":
            following = line
    return reversed(pairs)


def _parent(line: Record) -> str | None:
    """A compaction starts a new tree, which names the line that it continues."""
    return line.text("parentUuid", "logicalParentUuid")


def _is_prompt(line: Record, following: Record) -> bool:
    if line.get("type") != "user" or any(block.get("type") == "tool_result" for block in _blocks_of(line)):
        return False
    return not claude_messages.is_notice(line, _text_of(line)) and not _is_local(line, following)


def _is_local(line: Record, following: Record) -> bool:
    text = line.at("message").get("content")
    if not isinstance(text, str):
        return False
    if text.startswith("<command-") and (command := _COMMAND.search(text, 0, 2000)):
        answer = _text_of(following) or as_text(following.get("content"))
        return answer.startswith(_LOCAL) or command[1] == "/clear"
    return text.startswith(_LOCAL)


def _read_attachment(line: Record) -> Iterator[Record]:
    """Most attachments are injected context. These are the user's words, or stop what the agent was doing."""
    attachment = line.at("attachment")
    kind, hook = attachment.get("type"), attachment.text("hookName")
    if kind == "queued_command" and (prompt := attachment.get("prompt")):
        is_typed = attachment.get("commandMode") in (None, "prompt") and not as_flag(attachment.get("isMeta"))
        yield _as_user_line(line, prompt, isSynthetic=not is_typed, origin=attachment.get("origin"))
    elif kind == "hook_blocking_error" and not as_text(attachment.get("hookEvent")).endswith("Stop"):
        reason = attachment.at("blockingError").text("blockingError") or attachment.text("blockingError", "content")
        yield _as_user_line(line, f"{hook} hook feedback: {reason}", isSynthetic=True)
    elif kind == "hook_stopped_continuation":
        yield _as_user_line(line, f"{hook} hook stopped the turn: {attachment.text('message')}", isSynthetic=True)


def _as_user_line(line: Record, content: Any, **fields: Any) -> Record:
    kept = {key: line.get(key) for key in ("uuid", "timestamp")}
    return Record(kept | fields | {"type": "user", "message": {"role": "user", "content": content}})
