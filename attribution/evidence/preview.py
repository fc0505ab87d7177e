"""A step in one line."""

from attribution.core import Step, one_line


def preview(step: Step, width: int) -> str:
    """The start of what the step says, passing over noise."""
    parts = [text[: width * 8] for _, text, span in step.pieces() if span is None]
    parts += [str(call)[: width * 8] for call in step.tool_calls]
    parts += [text[: width * 8] for _, text, span in step.pieces() if span and span.kind == "output"]
    return one_line(" ".join(parts), width) or one_line(step.error or "", width)
