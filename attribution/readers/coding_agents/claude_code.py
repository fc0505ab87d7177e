"""Claude Code's session files, with the subagents that they hold inline or in files beside them."""

import glob
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Set
from itertools import pairwise
from pathlib import PurePath

from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links
from attribution.readers.fields import EMPTY, Record, as_flag, as_record
from attribution.readers.formats.anthropic import NO_CALLER, read_lines, subagent_name, without_prompt

_LEAD = "Claude"
_DELEGATIONS = ("Task", "Agent")
_IGNORED = {
    *("summary", "system", "progress", "attachment", "file-history-snapshot", "queue-operation", "last-prompt"),
    *("custom-title", "ai-title", "agent-name", "permission-mode", "pr-link", "tag", "mode"),
}
_LOCAL = ("<local-command-", "<bash-stdout>", "Caveat: The messages below")
_COMMAND = re.compile(r"<command-name>(.{1,200}?)</command-name>")
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_SESSION_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl")

_Chains = dict[str, deque[list[Record]]]
"""The lines of each subagent, by the prompt that it was given."""


def read(document: Document) -> list[RunBuilder]:
    lines = document.find_events(lambda line: line.has("parentUuid") and line.has("sessionId", "isSidechain"))
    if not lines:
        return []
    run = RunBuilder()
    lines = list(_unique_messages(lines, run))
    main = [line for line in lines if not as_flag(line.get("isSidechain"))]
    if main:
        inline = [line for line in lines if as_flag(line.get("isSidechain"))]
        chains = _group_by_prompt([*inline, *_subagent_lines(document, main, run)])
        run.steps = _read_agent(main, _LEAD, chains, run, 0)
        for chain in (chain for waiting in chains.values() for chain in waiting):
            run.warn(NO_CALLER)
            run.steps += read_lines(chain, "subagent", run)
    else:
        run.steps = _read_agent(lines, "subagent", {}, run, 0)
    run.task = run.first_request()
    if run.task and re.fullmatch(r"/\S+", run.task):  # use the prompt that a bare slash command expands to
        hidden = (line.at("message").get("content") for line in main if as_flag(line.get("isMeta")))
        run.task = next((text for text in map(blocks.content_text, hidden) if not text.startswith(_LOCAL)), run.task)
    return [run]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Subagents' files lie in a folder named after their session or, in older versions, beside its file."""
    with_sessions = {path.parent for path in paths if _SESSION_FILE.fullmatch(path.name)}
    for path in paths:
        if path.name.startswith("agent-") and path.name.endswith((".jsonl", ".meta.json")):
            session = path.parent.parent.parent / f"{path.parent.parent.name}.jsonl"
            if session in paths if path.parent.name == "subagents" else path.parent in with_sessions:
                yield path


def _unique_messages(lines: list[Record], run: RunBuilder) -> Iterator[Record]:
    """A resumed session writes its earlier lines again, under the same ids."""
    seen: set[str | None] = set()
    for line in lines:
        kind, uuid = line.text("type"), line.text("uuid")
        if kind in ("user", "assistant") and not (uuid and uuid in seen):
            seen.add(uuid)
            yield line
        elif kind not in {"user", "assistant", *_IGNORED}:
            run.leave_out(kind)


def _subagent_lines(document: Document, main: list[Record], run: RunBuilder) -> Iterator[Record]:
    sessions = {line.text("sessionId") for line in main}
    folders = dict.fromkeys(filter(None, [PurePath(document.source).stem, main[-1].text("sessionId")]))
    patterns = [f"{glob.escape(folder)}/subagents/agent-*.jsonl" for folder in folders]
    if any(call.get("name") in _DELEGATIONS for line in main for call in line.at("message").records("content")):
        patterns.append("agent-*.jsonl")  # older versions keep the files of all sessions in one folder
    else:
        patterns = patterns[:1]
    for pattern in patterns:
        for file in document.side_documents(pattern):
            lines = [Record(line) for line in (file.value if isinstance(file.value, list) else [file.value])]
            if "/" in pattern or any(line.text("sessionId") in sessions for line in lines[:5]):
                yield from _unique_messages(lines, run)


def _group_by_prompt(lines: list[Record]) -> _Chains:
    chains: _Chains = defaultdict(deque)
    chain_of: dict[str, list[Record]] = {}
    for line in lines:
        chain = chain_of.get(line.text("agentId") or "") or chain_of.get(line.text("parentUuid") or "")
        if chain is None:
            chain = []
            chains[blocks.content_text(line.at("message").get("content")).strip()].append(chain)
        chain.append(line)
        chain_of.update({key: chain for key in (line.text("uuid"), line.text("agentId")) if key})
    chains.pop("Warmup", None)  # started to fill a cache, and no part of the work
    return chains


def _read_agent(lines: list[Record], agent: str, chains: _Chains, run: RunBuilder, depth: int) -> list[StepBuilder]:
    steps = read_lines(_conversation_lines(lines), agent, run)
    steps = [step for step in steps if step.kind != "agent" or step.text or step.tool_calls]
    steps = without_prompt(steps) if depth else steps
    failed = {step.call_id for step in steps if step.error}
    branches = []
    for index, step in enumerate(steps):
        for reminder in _REMINDER.finditer(step.text):
            step.fold(*reminder.span(), "system reminder")
        for call in (call for call in step.tool_calls if call.name in _DELEGATIONS):
            name, prompt = subagent_name(call.arguments), as_record(call.arguments).text("prompt")
            if prompt and chains.get(prompt) and depth < links.MAX_SUBAGENT_DEPTH:
                subagent_steps = _read_agent(chains[prompt].popleft(), name, chains, run, depth + 1)
                branches.append(links.Branch(index, call, subagent_steps))
            elif call.id not in failed:
                run.warn(
                    f"The steps of the subagent {name} are missing. "
                    "Keep the session's own folder, with its subagents/agent-*.jsonl files, beside this file."
                )
    return links.insert_branches(steps, branches)


def _conversation_lines(lines: list[Record]) -> Iterator[Record]:
    """Leave out lines that were only shown in the terminal, and write a slash command as it was typed."""
    for line, following in pairwise([*lines, EMPTY]):
        content = line.at("message").get("content")
        text = content if isinstance(content, str) else ""
        if as_flag(line.get("isMeta")) or text.startswith(_LOCAL):
            continue
        if text.startswith("<command-") and (command := _COMMAND.search(text, 0, 2000)):
            answer = blocks.content_text(following.at("message").get("content"))
            if answer.startswith(_LOCAL) or command[1] == "/clear":
                continue
            arguments = text.partition("<command-args>")[2].partition("</command-args>")[0]
            yield Record(line.raw | {"message": {"role": "user", "content": f"{command[1]} {arguments}".strip()}})
        elif as_flag(line.get("isCompactSummary")) or text.startswith("<task-notification>"):
            yield Record({"timestamp": line.get("timestamp"), "role": "system", "content": content})
        else:
            yield line
