"""Aligning the steps of two runs of one task, to show them side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from attribution.core import Step, Trajectory

_MAX_COMPARISONS = 60_000
_MAX_CHARS = 3000


@dataclass(frozen=True)
class StepPair:
    """A step of each run, or a step of one run that has no counterpart."""

    left: int | None
    right: int | None
    same: bool = False


def align(left: Trajectory, right: Trajectory) -> list[StepPair]:
    """Pair equal steps, and between those the most similar. The runs diverge at the first that is not `same`."""
    keys = [[(step.agent, " ".join(step.content.split())) for step in run.steps] for run in (left, right)]
    shared = next((i for i, (one, other) in enumerate(zip(*keys, strict=False)) if one != other), min(map(len, keys)))
    pairs = [StepPair(index, index, True) for index in range(shared)]
    for tag, *bounds in SequenceMatcher(None, keys[0][shared:], keys[1][shared:]).get_opcodes():
        start, stop, other_start, other_stop = (shared + bound for bound in bounds)
        for one, other in _best_pairing(left.steps[start:stop], right.steps[other_start:other_stop], tag == "equal"):
            same = one is not None and other is not None and keys[0][one.index] == keys[1][other.index]
            pairs.append(StepPair(one.index if one else None, other.index if other else None, same))
    return pairs


def _best_pairing(
    left: Sequence[Step], right: Sequence[Step], equal: bool
) -> Iterator[tuple[Step | None, Step | None]]:
    """The order-keeping pairing with the greatest total similarity. Very long stretches are paired by position."""
    if equal or len(left) * len(right) > _MAX_COMPARISONS:
        yield from zip_longest(left, right)
        return
    ours, theirs = ([set(step.content[:_MAX_CHARS].casefold().split()) for step in steps] for steps in (left, right))
    best = [[0.0] * (len(right) + 1) for _ in range(len(left) + 1)]
    paired = set()
    for i in reversed(range(len(left))):
        for j in reversed(range(len(right))):
            common = len(ours[i] & theirs[j])
            jaccard = common / max(len(ours[i]) + len(theirs[j]) - common, 1)
            similarity = jaccard + 0.5 * (left[i].agent == right[j].agent)
            best[i][j] = max(best[i + 1][j], best[i][j + 1])
            if best[i + 1][j + 1] + similarity >= best[i][j]:
                best[i][j] = best[i + 1][j + 1] + similarity
                paired.add((i, j))
    i = j = 0
    while i < len(left) or j < len(right):
        takes_left = (i, j) in paired or (i < len(left) and (j == len(right) or best[i + 1][j] >= best[i][j + 1]))
        takes_right = (i, j) in paired or not takes_left
        yield left[i] if takes_left else None, right[j] if takes_right else None
        i, j = i + takes_left, j + takes_right
