"""A step in one line."""

from attribution.core import Step, one_line

_THOUGHT_END = "[/thinking]"


def preview(step: Step, width: int) -> str:
    """The start of what the step says, passing over noise and reasoning. If all is noise, what kind it is."""
    parts = [
        (text.rpartition(_THOUGHT_END)[2].strip() or text)[: width * 8]
        for _, text, span in step.pieces()
        if span is None
    ]
    parts += [str(call)[: width * 8] for call in step.tool_calls]
    parts += [text[: width * 8] for _, text, span in step.pieces() if span and span.kind == "output"]
    folded = f"({step.spans[0].label})" if step.spans else ""
    return one_line(" ".join(parts), width) or one_line(step.error or folded, width)
