"""What a traced run was asked to do."""

import re

from attribution.readers.decoding.parse import decoded
from attribution.readers.fields import as_text
from attribution.readers.spans.node import Node
from attribution.readers.spans.payloads import read_task
from attribution.readers.spans.prompts import read_requests

_HEADING = re.compile(r"\A[\w ]{1,20}:\n")


def find_task(first: Node, models: list[Node]) -> str:
    """The input of the outermost span around the `first` call that has one, or else what a model was asked."""
    inputs = [decoded(node.input) for node in _ancestors(first)]
    task = next(filter(None, map(read_task, inputs)), "") or _asked_of_the_model(models)
    return task or as_text(next(filter(None, inputs), None))


def _ancestors(node: Node) -> list[Node]:
    """The outermost first, and the node itself unless it is a call."""
    line = [node]
    while line[-1].parent:
        line.append(line[-1].parent)
    return [other for other in reversed(line) if other is not node or node.kind not in ("model", "tool")]


def _asked_of_the_model(models: list[Node]) -> str:
    """The user's last message to the first call. If that is a template, the next call may have the bare task."""
    requests = [read_requests(node.given) for node in models[:2]]
    first = next((texts[-1] for texts in requests if texts), "")
    bare = (_HEADING.sub("", text) for texts in requests[1:] for text in texts[:3] if text not in requests[0])
    return next((text for text in bare if len(text) > 15 and f"\n{text}\n" in first), first)
