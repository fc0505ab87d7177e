"""Changing steps so that their spans, numbers and links stay true."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from attribution.core import Span, Step

SENTENCE = r"[^\s](?:[^.!?\n]|[.!?](?=\S))*[.!?]?[ \t]*"


@dataclass(frozen=True)
class Planted:
    """A run's steps with a fault in them. Each step still has the index of the step that it was made from."""

    steps: Sequence[Step]
    step: int
    """The position of the faulty step."""
    reason: str
    final_answer: str | None


def rewritten(step: Step, change: Callable[[str, Span | None], str]) -> Step:
    """Pass each piece of the text through `change`, with its span if it is not the author's own words."""
    text, spans = "", []
    for _, piece, span in step.pieces():
        piece = change(piece, span)
        if span and piece:
            spans.append(span.model_copy(update={"start": len(text), "end": len(text) + len(piece)}))
        text += piece
    return step.model_copy(update={"text": text, "spans": tuple(spans)})


def with_arguments(step: Step, change: Callable[[str], str]) -> Step:
    calls = tuple(call.model_copy(update={"arguments": change(call.arguments)}) for call in step.tool_calls)
    return step.model_copy(update={"tool_calls": calls})


def renumbered(steps: Sequence[Step], originals: Sequence[Step]) -> list[Step]:
    """Number the steps afresh. Each takes the time of the place it now stands in, so the clock gives nothing away."""
    moved: dict[int, int] = {}
    numbered = []
    for index, step in enumerate(steps):
        seen = step.saw and step.saw.model_copy(update={"steps": tuple(moved[i] for i in step.saw.steps if i in moved)})
        parent = None if step.parent is None else moved.get(step.parent)
        time = originals[min(index, len(originals) - 1)].timestamp
        numbered.append(step.model_copy(update={"index": index, "parent": parent, "saw": seen, "timestamp": time}))
        moved[step.index] = index
    return numbered
