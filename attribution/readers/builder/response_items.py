"""The items of OpenAI's Responses API as steps. The Agents SDK and Codex record them too."""

from attribution.core import ToolCall
from attribution.readers.builder import blocks
from attribution.readers.builder.links import ASSISTANT
from attribution.readers.builder.messages import read_message
from attribution.readers.builder.run import RunBuilder, StepBuilder
from attribution.readers.fields import Record

_IGNORED = {"mcp_list_tools", "item_reference", "compaction"}
_INJECTED = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<recommended_plugins>",
    "<turn_aborted>",
)
_TOOL_FAILED = "An error occurred while running the tool"
_HOSTED = {"web_search", "file_search", "code_interpreter", "image_generation", "mcp"}
_RESULTS = ("output", "outputs", "results", "error")
_PLAIN_BLOCKS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "reasoning")
_PLAIN_KEYS = {
    "type",
    "id",
    "call_id",
    "name",
    "arguments",
    "input",
    "output",
    "summary",
    "content",
    "encrypted_content",
}


def read_item(item: Record, run: RunBuilder) -> None:
    """Add a Responses item to the run. The reasoning, text and calls of one reply become one step."""
    if not blocks.is_bare_block(item) and not item.has("role"):
        if blocks.block_type(item) not in _IGNORED and not item.has("record_type", "instructions"):
            run.leave_out(item.text("type"))
        return
    for step in _read_plain_block(item) or read_message(_with_hosted_result(item), run):
        last = run.steps[-1] if run.steps else StepBuilder("", "system")
        one_reply = step.kind == last.kind == "agent" and step.agent == last.agent
        continues = step.tool_calls or last.text.endswith(blocks.THOUGHT_END)
        if one_reply and continues and not (step.text and last.tool_calls):
            last.write(step.text)
            last.tool_calls += step.tool_calls
            last.error = last.error or step.error
            continue
        if step.kind == "user" and step.text.startswith(_INJECTED):
            step.agent, step.kind = "system", "system"
        elif step.kind == "tool" and step.text.startswith(_TOOL_FAILED):
            step.error = blocks.short_error(step.text)
        run.steps.append(step)


def is_empty_reply(step: StepBuilder) -> bool:
    """Such as reasoning that the provider encrypted."""
    return step.kind == "agent" and not (step.text or step.tool_calls or step.error)


def _read_plain_block(item: Record) -> list[StepBuilder] | None:
    """Most items are one call, result or thought and no more, which is far quicker to read than a message."""
    has_no_more = item.raw.keys() - _PLAIN_KEYS <= ({"status"} if item.get("status") == "completed" else set())
    if item.get("type") not in _PLAIN_BLOCKS or not has_no_more:
        return None
    block, *results = blocks.read_blocks(item.raw)
    if isinstance(block, ToolCall):
        block = StepBuilder(ASSISTANT, tool_calls=[block])
    step = StepBuilder(ASSISTANT, text=block) if isinstance(block, str) else block
    step.source_id = item.name("id")
    return None if results else [step]


def _with_hosted_result(item: Record) -> Record:
    """A tool that the provider ran has its result in its call. That may be an image, or only a status."""
    if blocks.block_type(item).removesuffix("_call") not in _HOSTED or item.get(*_RESULTS):
        return item
    output = "[image]" if item.get("result") else "The tool failed." if item.get("status") == "failed" else None
    return Record(item.raw | {"output": output}) if output else item
