"""Noise that any log can hold: encoded files, stack frames and interpreter warnings."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from attribution.core import Span

_DATA_URL = re.compile(r"data:([\w.+-]{1,40}/[\w.+-]{1,80})[\w;=.-]{0,60};base64,([A-Za-z0-9+/=]{200,})")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/=]{1000,}")
_FRAMES = re.compile(r"Traceback \(most recent call last\):\r?\n(?:[ \t]+.*\n?)+")
_WARNING = re.compile(r"^\S+\.py:\d+: \w*Warning: .*(?:\n  \S.*)?\n?", re.MULTILINE)


def replace_blobs(text: str) -> str:
    """Put a placeholder where an image or other file was encoded as text."""
    if len(text) < 200:
        return text
    if ";base64," in text:
        text = _DATA_URL.sub(lambda found: placeholder(found[1], len(found[2])), text)
    if any(magic in text for magic in ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0")):
        text = _BASE64.sub(lambda found: placeholder("encoded file", len(found[0])), text)
    return text


def placeholder(kind: str, encoded_length: int) -> str:
    return f"[{kind}, {max(1, round(encoded_length * 0.75 / 1000)):,} kB]"


def find_noise(text: str) -> Iterator[Span]:
    """The line that ends a traceback names the error, so it is not noise."""
    for cue, pattern, label in (("Traceback (", _FRAMES, "traceback"), ("Warning: ", _WARNING, "Python warning")):
        if cue in text:
            for found in pattern.finditer(text):
                yield Span(start=found.start(), end=found.end(), kind="noise", label=label)


def flatten(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Order spans and remove overlaps: noise wins over output, and the outer span over the inner."""
    waiting = sorted(spans, key=lambda span: -span.start)
    edges = sorted({edge for span in waiting for edge in (span.start, span.end)})
    active: list[Span] = []
    flat: list[Span] = []
    for start, end in pairwise(edges):
        while waiting and waiting[-1].start <= start:
            active.append(waiting.pop())
        active = [span for span in active if span.end > start]
        if not active:
            continue
        winner = min(active, key=lambda span: (span.kind != "noise", span.start, -span.end))
        if flat and (flat[-1].end, flat[-1].kind, flat[-1].label) == (start, winner.kind, winner.label):
            start = flat.pop().start
        flat.append(Span(start=start, end=end, kind=winner.kind, label=winner.label))
    return tuple(flat)
