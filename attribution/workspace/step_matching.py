"""Finding the steps of a run in a later reading of its log, which has grown or is read differently."""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

from attribution.core import Correction, Label, Step, Trajectory

StepMap = Sequence[int | None]
"""For each old step, its index in the new run, or None if it is not there."""

_WORD = re.compile(r"\\[nrt]|\[/?thinking\]|(\w+)")  # neither an escape of raw JSON nor our own mark is a word
_SHORTEST_PART = 20


def is_prefix(old: Trajectory, new: Trajectory) -> bool:
    """A step of `old` may be incomplete, and its last may be a notice that the log is cut off."""
    last = old.steps[-1]
    steps = old.steps[:-1] if last.kind == "system" and last.error and last.index else old.steps
    if old.task not in ("", new.task) or len(steps) > len(new.steps):
        return False
    pairs = zip(steps, new.steps, strict=False)
    return all(step is grown or grown.content.startswith(step.content) for step, grown in pairs)


def share_a_time(old: Trajectory, new: Trajectory) -> bool:
    times = {step.timestamp for step in old.steps if step.timestamp}
    return any(step.timestamp in times for step in new.steps)


def shared_steps(old: Trajectory, new: Trajectory) -> float:
    """The share of the old steps whose text is that of a new one."""
    texts = {step.content for step in new.steps}
    return sum(step.content in texts for step in old.steps) / len(old.steps)


def map_steps(old: Trajectory, new: Trajectory, wanted: Collection[int]) -> StepMap:
    """Equal steps are paired in order. A `wanted` one that is left is found by its call, its time or its words."""
    start = 0
    for one, other in zip(old.steps, new.steps, strict=False):
        has_grown = one is old.steps[-1] and other.content.startswith(one.content)
        if not (one is other or has_grown or one.content == other.content):
            break
        start += 1
    before, after = ([step.content for step in run.steps[start:]] for run in (old, new))
    found: list[int | None] = [*range(start), *[None] * len(before)]
    for first, other_first, size in SequenceMatcher(None, before, after).get_matching_blocks():
        found[start + first : start + first + size] = range(start + other_first, start + other_first + size)
    left = [index for index in wanted if index in range(len(found)) and found[index] is None]
    new_words = [_words(step.content) for step in new.steps] if left else []
    for index in left:
        shift = next((to - step for step in range(index, -1, -1) if (to := found[step]) is not None), 0)
        same = _same_event(old.steps[index], new)
        found[index] = same.index if same else _find(_words(old.steps[index].content), new_words, index + shift)
    return found


def move_step(steps: StepMap, index: int) -> int | None:
    return steps[index] if index in range(len(steps)) else None


def move_blame(blame: Correction | Label, steps: StepMap, speakers: Sequence[str]) -> dict[str, object] | None:
    """The fields that change, or None if the blamed step is gone. `speakers` has the author of each new step."""
    if blame.step is None:
        return {}
    if (step := move_step(steps, blame.step)) is None:
        return None
    others = {move_step(steps, other) for other in blame.other_steps} - {None, step}
    agent = blame.agent if blame.agent in speakers else speakers[step]
    return {"step": step, "agent": agent, "other_steps": tuple(sorted(others))}  # type: ignore[type-var]


def _same_event(old: Step, new: Trajectory) -> Step | None:
    """The one step with its call, or else with its time, if that is finer than seconds."""
    calls = {(call.id, call.name) for call in old.tool_calls if call.id}
    same = [step for step in new.steps if any((call.id, call.name) in calls for call in step.tool_calls)]
    if not same and old.timestamp and old.timestamp.microsecond:
        same = [step for step in new.steps if (step.timestamp, step.kind) == (old.timestamp, old.kind)]
    return same[0] if len(same) == 1 else None


def _words(text: str) -> str:
    return f" {' '.join(filter(None, _WORD.findall(text)))} "


def _find(words: str, candidates: Sequence[str], expected: int) -> int | None:
    """A step with the same words, else one that contains them, else the longest that is made of some of them.

    A short one could be so by chance, and counts only if it is where the step is expected.
    """
    known = set(words.split())
    ranked = [
        (other == words, words in other, min(len(other), len(words)), -abs(index - expected), index)
        for index, other in enumerate(candidates)
        if words in other
        or ((len(other) >= _SHORTEST_PART or index == expected) and other.strip() and known.issuperset(other.split()))
    ]
    return max(ranked)[-1] if ranked and known else None
