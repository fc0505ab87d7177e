"""Claude Code's session files, with the subagents that they hold inline or in files beside them."""

import glob
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Set
from itertools import pairwise
from pathlib import PurePath

from attribution.readers.builder.blocks import content_text
from attribution.readers.builder.document import Document, find_events
from attribution.readers.builder.links import DEEPEST_SUBAGENT, Branch, splice, task_after_greeting
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import NOTHING, Record, as_flag, as_record
from attribution.readers.formats.anthropic import NO_CALLER, read_lines, subagent_name, without_briefing

_LEAD = "Claude"
_DELEGATIONS = ("Task", "Agent")
_BOOKKEEPING = {
    *("summary", "system", "progress", "attachment", "file-history-snapshot", "queue-operation", "last-prompt"),
    *("custom-title", "ai-title", "agent-name", "permission-mode", "pr-link", "tag", "mode"),
}
_LOCAL = ("<local-command-", "<bash-stdout>", "Caveat: The messages below")
_COMMAND = re.compile(r"<command-name>(.{1,200}?)</command-name>")
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_SESSION_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl")

Chains = dict[str, deque[list[Record]]]
"""The lines of each subagent, by the prompt that it was given."""


def read(document: Document) -> list[RunBuilder]:
    lines = find_events(document, lambda line: line.has("parentUuid") and line.has("sessionId", "isSidechain"))
    if not lines:
        return []
    draft = RunBuilder()
    lines = list(_messages(lines, draft))
    main = [line for line in lines if not as_flag(line.get("isSidechain"))]
    if main:
        sides = [line for line in lines if as_flag(line.get("isSidechain"))]
        chains = _chains([*sides, *_side_lines(document, main, draft)])
        draft.steps = _read_agent(main, _LEAD, chains, draft, 0)
        for chain in (chain for waiting in chains.values() for chain in waiting):
            draft.warn(NO_CALLER)
            draft.steps += read_lines(chain, "subagent", draft)
    else:
        draft.steps = _read_agent(lines, "subagent", {}, draft, 0)
    draft.task = task_after_greeting(draft.steps)
    if draft.task and re.fullmatch(r"/\S+", draft.task):  # a bare command says less than the prompt that it stands for
        prompts = (content_text(line.at("message").get("content")) for line in main if as_flag(line.get("isMeta")))
        draft.task = next((text for text in prompts if not text.startswith(_LOCAL)), draft.task)
    return [draft]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Subagents' files lie in a folder named after their session or, in older versions, beside its file."""
    with_sessions = {path.parent for path in paths if _SESSION_FILE.fullmatch(path.name)}
    for path in paths:
        if path.name.startswith("agent-") and path.name.endswith((".jsonl", ".meta.json")):
            session = path.parent.parent.parent / f"{path.parent.parent.name}.jsonl"
            if session in paths if path.parent.name == "subagents" else path.parent in with_sessions:
                yield path


def _messages(lines: list[Record], draft: RunBuilder) -> Iterator[Record]:
    """A resumed session writes its earlier lines again, under the same ids."""
    seen: set[str | None] = set()
    for line in lines:
        kind, uuid = line.text("type"), line.text("uuid")
        if kind in ("user", "assistant") and not (uuid and uuid in seen):
            seen.add(uuid)
            yield line
        elif kind not in {"user", "assistant", *_BOOKKEEPING}:
            draft.leave_out(kind)


def _side_lines(document: Document, main: list[Record], draft: RunBuilder) -> Iterator[Record]:
    sessions = {line.text("sessionId") for line in main}
    folders = dict.fromkeys(filter(None, [PurePath(document.source).stem, main[-1].text("sessionId")]))
    patterns = [f"{glob.escape(folder)}/subagents/agent-*.jsonl" for folder in folders]
    if not any(call.get("name") in _DELEGATIONS for line in main for call in line.at("message").records("content")):
        patterns = patterns[:1]
    else:
        patterns.append("agent-*.jsonl")  # older versions keep those of every session side by side
    for pattern in patterns:
        for side in document.beside(pattern):
            lines = [Record(line) for line in (side.value if isinstance(side.value, list) else [side.value])]
            if "/" in pattern or any(line.text("sessionId") in sessions for line in lines[:5]):
                yield from _messages(lines, draft)


def _chains(lines: list[Record]) -> Chains:
    chains: Chains = defaultdict(deque)
    chain_of: dict[str, list[Record]] = {}
    for line in lines:
        chain = chain_of.get(line.text("agentId") or "") or chain_of.get(line.text("parentUuid") or "")
        if chain is None:
            chain = []
            chains[content_text(line.at("message").get("content")).strip()].append(chain)
        chain.append(line)
        chain_of.update({key: chain for key in (line.text("uuid"), line.text("agentId")) if key})
    chains.pop("Warmup", None)  # started to fill a cache, and no part of the work
    return chains


def _read_agent(lines: list[Record], agent: str, chains: Chains, draft: RunBuilder, depth: int) -> list[StepBuilder]:
    rows = [
        row for row in read_lines(_spoken(lines), agent, draft) if row.kind != "agent" or row.text or row.tool_calls
    ]
    rows = without_briefing(rows) if depth else rows
    failed = {row.call_id for row in rows if row.error}
    branches = []
    for index, row in enumerate(rows):
        for reminder in _REMINDER.finditer(row.text):
            row.fold(*reminder.span(), "system reminder")
        for call in row.tool_calls:
            if call.name not in _DELEGATIONS:
                continue
            name, prompt = subagent_name(call.arguments), as_record(call.arguments).text("prompt")
            if prompt and chains.get(prompt) and depth < DEEPEST_SUBAGENT:
                own = _read_agent(chains[prompt].popleft(), name, chains, draft, depth + 1)
                branches.append(Branch(index, call, own))
            elif call.id not in failed:
                draft.warn(
                    f"The steps of the subagent {name} are missing. "
                    "Keep the session's own folder, with its subagents/agent-*.jsonl files, beside this file."
                )
    return splice(rows, branches)


def _spoken(lines: list[Record]) -> Iterator[Record]:
    """Leave out what only the terminal saw, and write a slash command as it was typed."""
    for line, following in pairwise([*lines, NOTHING]):
        content = line.at("message").get("content")
        text = content if isinstance(content, str) else ""
        if as_flag(line.get("isMeta")) or text.startswith(_LOCAL):
            continue
        if text.startswith("<command-") and (command := _COMMAND.search(text, 0, 2000)):
            answer = content_text(following.at("message").get("content"))
            if answer.startswith(_LOCAL) or command[1] == "/clear":
                continue
            arguments = text.partition("<command-args>")[2].partition("</command-args>")[0]
            yield Record(line.raw | {"message": {"role": "user", "content": f"{command[1]} {arguments}".strip()}})
        elif as_flag(line.get("isCompactSummary")) or text.startswith("<task-notification>"):
            yield Record({"timestamp": line.get("timestamp"), "role": "system", "content": content})
        else:
            yield line
