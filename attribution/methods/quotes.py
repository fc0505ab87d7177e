"""Finding in the log the words that a model or a plug-in says it quotes."""

import re
from collections.abc import Sequence

from attribution.core import Quote, Trajectory

_SHORTEST_QUOTE = 4


def find_quote(trajectory: Trajectory, words: str, near: int, among: Sequence[int] | None = None) -> Quote | None:
    """The log's own spelling of these words, in the step nearest to `near`."""
    pattern, steps = pattern_of(words), trajectory.steps
    for index in sorted(among or range(len(steps)), key=lambda index: abs(index - near)):
        if found := pattern and pattern.search(steps[index].content):
            return Quote(step=index, text=found[0])
    return None


def pattern_of(words: str) -> re.Pattern[str] | None:
    """Finds a model's quote, whose case and white space may differ. None if it is too short to prove anything."""
    parts = words.strip().strip("\"'“”‘’`").removesuffix("...").strip("… ").split()
    if len(" ".join(parts)) < _SHORTEST_QUOTE:
        return None
    return re.compile(r"\s+".join(map(re.escape, parts[:120])), re.IGNORECASE)
