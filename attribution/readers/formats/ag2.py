"""AG2 and AutoGen 0.2: chat histories, as in Who&When's Algorithm-Generated runs and ProMAS, and console output.

The console prints `Sender (to Recipient):`, the message, and a line of 80 dashes.
"""

import re

from attribution.core import StepUsage, ToolCall
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, read_usage, role
from attribution.readers.builder.conversation import Conversation
from attribution.readers.builder.document import Turn, ends_mid_line, split_crash, warn_cut_off
from attribution.readers.builder.messages import is_person
from attribution.readers.builder.metadata import TASK
from attribution.readers.builder.run import replace_blobs
from attribution.readers.fields import Record
from attribution.readers.formats.model_apis import ROLES

_EXIT_CODE = re.compile(r"exitcode: (-?\d{1,9}) \(execution \w+\)")
_NOTHING_TO_RUN = "There is no code from the last"
_MANAGER_PROMPT = re.compile(r"You are given: \(1\) a task.*?(?=# Task and suggestions from manager)", re.DOTALL)

_HEADER = re.compile(r"^(\w[^\n():]{0,79}) \(to ([^\n()]{1,80})\):[ \t]*$", re.MULTILINE)
_SEPARATOR = re.compile(r"^-{80,120}[ \t]*$", re.MULTILINE)
_TOOL = re.compile(
    r"^\*{5} (?:Suggested (?:tool|function) call(?: \((?P<call>[^\n()]{0,200})\))?: (?P<tool>\S{1,200})"
    r"|Response from calling (?P<what>tool|function) [(\"](?P<answers>[^\n()\"]{0,200})[)\"]) \*{5}[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)
_STARS = re.compile(r"^\*{20,}[ \t]*$", re.MULTILINE)
_END = re.compile(r"^>{8} TERMINATING RUN[^:\n]{0,60}: (.*)", re.MULTILINE)
_MANAGERS = ("chat_manager", "manager", "group_manager", "group_chat_manager")


def read_ag2_history(document: Document) -> list[RunBuilder]:
    conversation = document.conversation
    if not conversation or not (_is_ag2(conversation) or document.forced):
        return []
    run = conversation.read(_mark_history_step, split=True)
    if not conversation.metadata.has(*TASK, "mistake_step"):
        _name_two_speakers(run, conversation)
        _mark_task_and_user(run)
    links.follow_handoffs(run.steps)
    run.usage = _total_usage(conversation.metadata.at("cost")) or run.usage
    run.source_id = run.source_id or conversation.metadata.text("chat_id")
    return [run]


def read_ag2_console(document: Document) -> list[RunBuilder]:
    text = document.console_text
    headers = document.find_headers(_HEADER) if " (to " in text else []
    if not headers or not (_SEPARATOR.search(text) or len(headers) > 1 or headers[0].start() == 0 or document.forced):
        return []
    runs = [RunBuilder()]
    runs[0].warn_of_preamble(text[: headers[0].start()].replace("Starting a new chat....", ""))
    opening, ended = headers[0][0], False
    has_separators = 2 * len(_SEPARATOR.findall(text)) >= len(headers)
    turns = _merge_split_turns(document.split_turns(headers), has_separators)
    for turn in turns:
        if ended and turn.header[0] == opening:
            runs.append(RunBuilder())
        # A message may contain separators too. Output between two messages comes after the last one.
        separators = list(_SEPARATOR.finditer(turn.body))
        last = separators[-1] if separators else None
        body, after = (turn.body[: last.start()], turn.body[last.end() :]) if last else (turn.body, "")
        runs[-1].steps += _read_turn(turn.header[1].strip(), turn.header[2].strip(), body)
        end = _END.search(after)
        ended = bool(end) and "Starting a new chat" not in after
        if end and end[1].startswith("Maximum") and (turn is turns[-1] or ended):
            runs[-1].add_stop(end[1])
        if turn is turns[-1] and (crash := split_crash(after)[1]):
            runs[-1].add_stop(crash, error=True)
        elif turn is turns[-1] and (not separators or ends_mid_line(after)):
            warn_cut_off(runs[-1])
    for run in runs:
        links.join_results(run.steps)
        _mark_task_and_user(run)
        links.follow_handoffs(run.steps)
    return runs


def _is_ag2(conversation: Conversation) -> bool:
    """`role` is relative to one agent here, so the others all speak as `user` under their own names."""
    if any(message.has("tool_responses") for message in conversation.messages):
        return True
    if conversation.metadata.has("chat_history") and conversation.metadata.has("chat_id", "human_input"):
        return True
    named = [message for message in conversation.messages if message.name("name") and role(message) != "tool"]
    if not named or not conversation.roles <= ROLES | {""}:
        return False
    if any(message.has("speaker", "message", "tool_output") for message in conversation.messages):
        return False
    others = {message.name("name") for message in named if role(message) == "user"}
    ran_code = any(_EXIT_CODE.match(message.text("content") or "") for message in named)
    return conversation.metadata.has("history", "chat_history") or len(others) > 1 or ran_code


def _total_usage(cost: Record) -> StepUsage | None:
    """A `ChatResult` has each model's tokens and cost, with and without the replies that came from AG2's cache."""
    models = cost.at("usage_including_cached_inference").raw.values()
    return StepUsage.total(read_usage(Record(model)) for model in models if isinstance(model, dict))


def _name_two_speakers(run: RunBuilder, conversation: Conversation) -> None:
    """A chat of two agents may name neither, and gives the role `assistant` to the one that began it."""
    if role(conversation.messages[0]) == "assistant" and not any(m.has("name") for m in conversation.messages):
        for step in run.steps:
            if step.kind != "tool":
                began = step.agent == links.ASSISTANT and not step.tool_calls
                step.agent, step.kind = ("user", "user") if began else (links.ASSISTANT, "agent")


def _mark_task_and_user(run: RunBuilder) -> None:
    """The first message is the task, whoever sent it. A user proxy counts as the user, not as an agent."""
    messages = [step for step in run.steps if step.kind in ("user", "agent")]
    if not messages or messages[0].tool_calls:
        return
    run.task = messages[0].text.strip()
    for step in messages:
        if is_person(step.agent) and not step.tool_calls:
            step.kind = "user"
        if step.kind == "user" and not step.text.strip():
            step.purpose = "routing"
        if is_person(step.recipient or ""):
            step.recipient = None


def _mark_history_step(step: StepBuilder, message: Record) -> None:
    if step.kind == "user" and not is_person(step.agent):
        step.kind = "agent"
    if step.tool_calls and step.text == "None":  # a group chat turns a null into text
        step.text = ""
    _mark_by_text(step)


def _mark_by_text(step: StepBuilder) -> None:
    """Set a step's kind, purpose and error from the fixed texts that AG2 writes."""
    if result := _EXIT_CODE.match(step.text):
        step.kind = "tool"
        step.error = result[0] if int(result[1]) else None
    elif step.kind == "tool" and step.text.startswith("Error: "):
        step.error = blocks.short_error(step.text)
    elif step.text.startswith(_NOTHING_TO_RUN):
        step.kind, step.purpose = "tool", "routing"
    elif step.text.strip() == "TERMINATE":
        step.purpose = "routing"
    elif prompt := _MANAGER_PROMPT.match(step.text):
        step.purpose = "plan"
        step.fold(0, prompt.end(), "standing prompt and task")
    elif step.text.startswith("Address: ") and "Viewport position:" in step.text[:2000]:
        step.mark_output(0, "page")


def _merge_split_turns(turns: list[Turn], has_separators: bool) -> list[Turn]:
    """Some versions print the header of a tool's result twice. A header inside a message is a quotation."""
    merged: list[tuple[re.Match[str], list[str]]] = []
    is_open = False
    for turn in turns:
        header, parts = merged[-1] if is_open else (None, [])
        if header and header[0] == turn.header[0] and not parts[-1].strip():
            parts.append(turn.body)
        elif header and has_separators and not _TOOL.search(turn.body) and not parts[-1].rstrip().endswith("*" * 20):
            parts.append(turn.header[0] + turn.body)
        else:
            merged.append((turn.header, [turn.body]))
        is_open = not _SEPARATOR.search(turn.body)
    return [Turn(header, "".join(parts)) for header, parts in merged]


def _read_turn(sender: str, recipient: str, body: str) -> list[StepBuilder]:
    headers = list(_TOOL.finditer(body))
    message = StepBuilder(sender, text=body[: headers[0].start() if headers else None].strip())
    results = []
    for found, end in zip(headers, [*(found.start() for found in headers[1:]), len(body)], strict=False):
        stars = list(_STARS.finditer(body, found.end(), end))
        text = body[found.end() : stars[-1].start() if stars else end].strip()
        if found["tool"]:
            arguments = replace_blobs(text.removeprefix("Arguments:").strip())
            message.tool_calls.append(ToolCall(name=found["tool"], arguments=arguments, id=found["call"]))
        elif found["what"].casefold() == "tool":
            results.append(StepBuilder(blocks.UNNAMED_TOOL, "tool", text, call_id=found["answers"]))
        else:
            results.append(StepBuilder(found["answers"] or blocks.UNNAMED_TOOL, "tool", text))
    if not message.tool_calls and recipient.casefold() not in _MANAGERS:
        message.recipient = recipient  # a call has none: its result is named after the tool, not the agent that runs it
    steps = results if results and not message.text else [message, *results]
    for step in steps:
        _mark_by_text(step)
    return steps
