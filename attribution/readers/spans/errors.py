"""Errors, as tracers record them."""

import re

from attribution.core import one_line
from attribution.readers.drafting.draft import Row

FAILED = "failed, and the trace gives no reason"
UNFINISHED = "unfinished: it started, and the trace records no end"

_CONTROL_FLOW = re.compile(r"(?:\w+\.)*(?:GraphInterrupt|ParentCommand)\b")
_TRACEBACK = "Traceback (most recent call last)"


def is_control_flow(error: str) -> bool:
    """LangGraph raises exceptions to pause a graph and to hand work on."""
    return bool(_CONTROL_FLOW.match(error))


def same_error(error: str, inner: str | None) -> bool:
    """Each span that an exception passes through records it again, in slightly other words."""
    if inner is None:
        return False
    one, other = (re.findall(r"\w+", text.partition("\n")[0][:300]) for text in (error, inner))
    return error == FAILED or 2 * len(set(one) & set(other)) > min(len(set(one)), len(set(other)))


def show_error(row: Row) -> None:
    """The error is one line. A step with nothing else to show has all of it, the traceback folded."""
    message, found, frames = (row.error or "").partition(_TRACEBACK)
    row.error = one_line(message.strip() or frames.strip().rpartition("\n")[2], 300)
    if not row.text and not row.tool_calls:
        row.write(message.strip() or row.error)
        if found:
            start = len(row.text)
            row.write(found + frames)
            row.fold(start, len(row.text), "traceback")
