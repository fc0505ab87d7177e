"""Aligning two runs of one task by what they did, and finding the first action in which they differ."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

from attribution.core import Step, ToolCall, Trajectory, count, digest, listing, one_line
from attribution.evidence import preview
from attribution.methods.checks.calls import Call, Difference, differences, made_calls

Relation = Literal["same", "wording", "order", "call", "arguments", "speaker", "numbers"]

_BY_IMPORTANCE: tuple[tuple[Relation, ...], ...] = (("call", "arguments"), ("order",), ("speaker", "numbers"))
"""What is said counts only if the calls are the same, as two conversations seldom take the same turns."""
_MAX_COMPARISONS = 60_000
_MAX_CHARS = 3000
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_LIST_NUMBER = re.compile(r"^\W*\d+[.)]\s", re.MULTILINE)
_CODE = re.compile(r"[={}<>|\\]|\w\(|\s--?[a-z]|\w/\w+/|\bSELECT\b")
_FEWEST_WORDS_OF_PROSE = 7


@dataclass(frozen=True, eq=False)
class Action:
    """One tool call with its result, or a step that makes none."""

    step: Step
    call: Call | None = None
    logged: ToolCall | None = None

    @cached_property
    def text(self) -> str:
        """What was said. A step's words go with its first call."""
        if self.logged and self.logged is not self.step.tool_calls[0]:
            return ""
        return preview(self.step.model_copy(update={"tool_calls": ()}), 100_000)

    @cached_property
    def words(self) -> set[str]:
        return set((self.call.text if self.call else self.text)[:_MAX_CHARS].casefold().split())

    @cached_property
    def numbers(self) -> set[str]:
        found = _NUMBER.findall(_LIST_NUMBER.sub("", "".join(text for _, text, span in self.step.pieces() if not span)))
        return {re.sub(r",|\.0+$", "", number) for number in found}

    @cached_property
    def key(self) -> tuple[str, str]:
        """Equal for calls that differ at most in spacing, the order of their keys, and prose."""
        if not self.call:
            return self.step.agent, self.text
        given = self.call.arguments.items()
        return self.call.tool, digest({name: value for name, value in given if not _is_prose(value)})

    @property
    def is_call(self) -> bool:
        """A call that takes only prose and returns nothing is a note that the agent makes for itself."""
        call = self.call
        is_note = call and call.result and not call.result.text.strip() and not call.rejected and call.arguments
        return bool(call and not (is_note and all(map(_is_prose, call.arguments.values()))))


@dataclass(frozen=True)
class ActionPair:
    """An action of each run, or one that has no counterpart."""

    left: Action | None
    right: Action | None
    relation: Relation
    differences: Sequence[Difference] = ()


class _Said(NamedTuple):
    """What is in a run's messages, wherever they stand."""

    speakers: set[str]
    numbers: set[str]
    has_calls: bool

    @classmethod
    def by(cls, actions: Sequence[Action]) -> "_Said":
        numbers = {number for action in actions for number in action.numbers}
        return cls({action.step.agent for action in actions}, numbers, any(action.call for action in actions))


def align(left: Trajectory, right: Trajectory) -> list[ActionPair]:
    """Pair the calls that are most alike, keeping their order, and the messages between them."""
    ours, theirs = _actions(left), _actions(right)
    stretches = [(ours, theirs, False)]
    if len(ours) * len(theirs) > _MAX_COMPARISONS:
        matcher = SequenceMatcher(None, [action.key for action in ours], [action.key for action in theirs])
        stretches = [(ours[a:b], theirs[c:d], tag == "equal") for tag, a, b, c, d in matcher.get_opcodes()]
    sides = _Said.by(ours), _Said.by(theirs)
    return _with_moves([_compared(*pair, sides) for stretch in stretches for pair in _best_pairing(*stretch)])


def first_difference(pairs: Sequence[ActionPair]) -> int | None:
    """Its place among the pairs. None if at most the wording differs."""
    places = (number for kinds in _BY_IMPORTANCE for number, pair in enumerate(pairs) if pair.relation in kinds)
    return next(places, None)


def describe(pairs: Sequence[ActionPair]) -> str:
    """How the runs first differ, in a sentence or two."""
    if (place := first_difference(pairs)) is None:
        if all(pair.relation == "same" for pair in pairs):
            return "The two runs take the same actions."
        return "The two runs have the same speakers, calls and numbers. Only their words differ."
    pair = pairs[place]
    shared = sum(bool(one.left and one.right and one.left.is_call) for one in pairs[:place])
    opening = f"After {count(shared, 'call')} in common, " if shared else "Where they first differ, "
    names = [one_line(one.call.tool if one.call else one.step.agent, 60) for one in (pair.left, pair.right) if one]
    side = "left" if pair.left else "right"
    if pair.relation == "arguments":
        paths = listing([one_line(found.path, 60) for found in pair.differences], 3)
        return f"{opening}both call {names[0]}, and differ in {paths}."
    if pair.relation == "order":
        return f"The runs make the same calls, but the one on the {side} calls {names[0]} earlier."
    if pair.relation == "numbers":
        return f"{opening}{names[0]} gives a number that is said in only one of the runs."
    does = "calls" if pair.relation == "call" else "has a message from"
    if len(names) == 2:
        return f"{opening}the run on the left {does} {names[0]}, where the other {does} {names[1]}."
    return f"{opening}only the run on the {side} {does} {names[0]}."


def _actions(trajectory: Trajectory) -> list[Action]:
    calls = made_calls(trajectory)
    results = {call.result.index for call in calls if call.result}
    remaining, actions = iter(calls), list[Action]()
    for step in trajectory.steps:
        actions += [Action(step, next(remaining), logged) for logged in step.tool_calls]
        actions += [] if step.tool_calls or step.index in results else [Action(step)]
    return actions


def _is_prose(value: object) -> bool:
    """A sentence, which no two runs would word alike, as opposed to a name, a command or code."""
    return isinstance(value, str) and len(value.split()) >= _FEWEST_WORDS_OF_PROSE and not _CODE.search(value)


def _compared(left: Action | None, right: Action | None, sides: tuple[_Said, _Said]) -> ActionPair:
    """Among calls, more or fewer turns of talk are a matter of wording. With no calls, turns are the actions."""
    actions = [action for action in (left, right) if action]
    if left and right and left.call and right.call and left.call.tool == right.call.tool:
        found = list(differences(left.call, right.call)) or list(differences(right.call, left.call))
        if real := [one for one in found if not (_is_prose(one.made) and _is_prose(one.expected))]:
            return ActionPair(left, right, "arguments", real)
        return ActionPair(left, right, "wording" if found or left.text != right.text else "same")
    if any(action.call for action in actions):
        return ActionPair(left, right, "call" if any(action.is_call for action in actions) else "wording")
    if left and right and left.key == right.key:
        return ActionPair(left, right, "same")
    against = [(action, other) for action, other in zip((left, right), sides[::-1], strict=True) if action]
    same_speaker = left and right and left.step.agent == right.step.agent
    if not same_speaker and any(one.step.agent not in other.speakers or not other.has_calls for one, other in against):
        return ActionPair(left, right, "speaker")
    return ActionPair(
        left, right, "numbers" if any(one.numbers - other.numbers for one, other in against) else "wording"
    )


def _with_moves(pairs: list[ActionPair]) -> list[ActionPair]:
    """A call that both runs make, at different points, is not missing from either."""
    unequal = [number for number, pair in enumerate(pairs) if pair.relation in ("call", "arguments")]
    keys = {number: [one and one.key for one in (pairs[number].left, pairs[number].right)] for number in unequal}
    in_both = Counter(left for left, _ in keys.values()) & Counter(right for _, right in keys.values())
    unused = (in_both, in_both.copy())
    for number, both in keys.items():
        if all(key is None or left_over[key] > 0 for key, left_over in zip(both, unused, strict=True)):
            pairs[number] = replace(pairs[number], relation="order", differences=())
            for key, left_over in zip(both, unused, strict=True):
                left_over[key] -= 1
    return pairs


def _similarity(one: Action, other: Action) -> float:
    """A call of the same tool outweighs any number of messages. A call is never paired with a message."""
    if bool(one.call) != bool(other.call) or one.is_call != other.is_call:
        return -1
    common = len(one.words & other.words)
    jaccard = common / max(len(one.words) + len(other.words) - common, 1)
    if one.call and other.call:
        return 3000 if one.key == other.key else 1000 + 100 * jaccard if one.call.tool == other.call.tool else 0.1
    return jaccard + 0.5 * (one.step.agent == other.step.agent)


def _best_pairing(
    left: Sequence[Action], right: Sequence[Action], equal: bool
) -> Iterator[tuple[Action | None, Action | None]]:
    """The order-keeping pairing with the greatest total similarity. Very long stretches are paired by position."""
    if equal or len(left) * len(right) > _MAX_COMPARISONS:
        yield from zip_longest(left, right)
        return
    best = [[0.0] * (len(right) + 1) for _ in range(len(left) + 1)]
    paired = set()
    for i in reversed(range(len(left))):
        for j in reversed(range(len(right))):
            together = best[i + 1][j + 1] + _similarity(left[i], right[j])
            best[i][j] = max(best[i + 1][j], best[i][j + 1])
            if together >= best[i][j]:
                best[i][j] = together
                paired.add((i, j))
    i = j = 0
    while i < len(left) or j < len(right):
        takes_left = (i, j) in paired or (i < len(left) and (j == len(right) or best[i + 1][j] >= best[i][j + 1]))
        takes_right = (i, j) in paired or not takes_left
        yield left[i] if takes_left else None, right[j] if takes_right else None
        i, j = i + takes_left, j + takes_right
