"""The tool calls that a run made, and pairing them with the calls that it should have made."""

import json
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from attribution.core import Check, Quote, Step, ToolCall, Trajectory

ABSENT: Any = object()
"""Stands for an argument that one of two calls does not have."""
_MOST_COMPARED = 100


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    arguments: dict[str, Any]
    by_user: bool = False
    step: int = -1
    """A call that a grader expects has none."""
    text: str = ""
    """As it stands in its step."""
    result: Step | None = None
    compared: Collection[str] | None = None
    """The arguments that count. None means all."""
    check: Check | None = None

    @property
    def rejected(self) -> bool:
        return bool(self.result and self.result.error)

    @property
    def quote(self) -> Quote:
        return Quote(step=self.step, text=self.text[:300])


class Difference(NamedTuple):
    argument: str
    path: str
    """The argument, or a place inside it such as `items[0].id`."""
    made: Any
    expected: Any


class Pair(NamedTuple):
    made: Call
    expected: Call
    differences: list[Difference]


@dataclass
class Pairing:
    matched: list[Pair] = field(default_factory=list)
    wrong: list[Pair] = field(default_factory=list)
    """The right tool with other arguments."""
    rejected: list[Pair] = field(default_factory=list)
    """Expected calls that were only tried."""
    missing: list[Call] = field(default_factory=list)
    unwanted: list[Call] = field(default_factory=list)
    """A call that was rejected changed nothing, so it is not among these."""


def made_calls(trajectory: Trajectory) -> list[Call]:
    return [
        Call(call.name, _arguments(call.arguments), step.kind == "user", step.index, str(call), result)
        for step, call, result in with_results(trajectory)
    ]


def with_results(trajectory: Trajectory) -> list[tuple[Step, ToolCall, Step | None]]:
    """Ids can repeat or be missing, so a result answers the earliest open call with its id, or else of its tool."""
    calls = [(step, call) for step in trajectory.steps for call in step.tool_calls]
    results: dict[int, Step] = {}
    waiting: dict[str, deque[int]] = defaultdict(deque)
    number = 0
    for step in trajectory.steps:
        keys = [key for key in (step.call_id, step.agent) if step.kind == "tool" and key and waiting[key]]
        if keys:
            results[waiting[keys[0]].popleft()] = step
        for key in {call.id or call.name for call in step.tool_calls}:
            waiting[key].clear()
        for call in step.tool_calls:
            waiting[call.id or call.name].append(number)
            results |= {number: step} if step.error else {}  # the log keeps a call and its result in one step
            number += 1
    return [(step, call, results.get(number)) for number, (step, call) in enumerate(calls)]


def expected_calls(checks: Iterable[Check]) -> list[Call]:
    calls = [(check, check.call) for check in checks if check.call]
    return [
        Call(call.name, _arguments(call.arguments), call.by_user, compared=call.compared, check=check)
        for check, call in calls
    ]


def is_about_calls(check: Check) -> bool:
    """Whether it expects a call, or a state, which may be that no call changed anything."""
    return bool(check.call) or check.kind == "state"


def pair_calls(made: Sequence[Call], expected: Sequence[Call], free: Collection[tuple[str, str]] = ()) -> Pairing:
    """Pair calls of the same tool, the most alike first. `free` names tools' arguments that may have any value."""
    made_by_tool, partners = _by_tool(made), dict[Call, list[Call]]()
    for tool, calls in _by_tool(expected).items():
        partners |= _partners(made_by_tool[tool], calls, free)
    candidates = [
        Pair(call, wanted, [found for found in differences(call, wanted) if (call.tool, found.argument) not in free])
        for wanted in expected
        for call in partners.get(wanted, ())
    ]
    pairing, used = Pairing(), set[Call]()
    for pair in sorted(candidates, key=_distance):
        if used.isdisjoint(pair[:2]):
            used.update(pair[:2])
            group = pairing.rejected if pair.made.rejected else pairing.wrong if pair.differences else pairing.matched
            group.append(pair)
    pairing.missing = [call for call in expected if call not in used]
    pairing.unwanted = [call for call in made if call not in used and not call.rejected]
    return pairing


def differences(made: Call, expected: Call) -> Iterator[Difference]:
    for name in expected.arguments | made.arguments if expected.compared is None else expected.compared:
        for found in _differences(name, made.arguments.get(name, ABSENT), expected.arguments.get(name, ABSENT)):
            yield Difference(name, *found)


def call_key(call: Call, free: Collection[tuple[str, str]]) -> tuple[str, str]:
    """The same for calls of one tool with equal arguments, apart from the `free` ones."""
    return call.tool, repr(sorted(item for item in call.arguments.items() if (call.tool, item[0]) not in free))


def leaves(value: Any) -> Iterator[Any]:
    """The texts and numbers in a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not ABSENT and value is not None:
        yield value


def _by_tool(calls: Iterable[Call]) -> dict[tuple[str, bool], list[Call]]:
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.tool, call.by_user].append(call)
    return by_tool


def _partners(made: list[Call], expected: list[Call], free: Collection[tuple[str, str]]) -> dict[Call, list[Call]]:
    """For each expected call of one tool, the calls that it is compared with: all, unless both sides have very many.

    Then equal calls are paired at once, and the rest in their order if they are still too many.
    """
    partners: dict[Call, list[Call]] = {}
    if min(len(made), len(expected)) > _MOST_COMPARED:
        by_key: dict[tuple[str, str], deque[Call]] = defaultdict(deque)
        for call in (call for call in made if not call.rejected):
            by_key[call_key(call, free)].append(call)
        partners = {wanted: [equal.popleft()] for wanted in expected if (equal := by_key[call_key(wanted, free)])}
        taken = {call for [call] in partners.values()}
        made, expected = [call for call in made if call not in taken], [one for one in expected if one not in partners]
    if min(len(made), len(expected)) > _MOST_COMPARED:
        accepted_first = sorted(made, key=lambda call: call.rejected)
        return partners | {wanted: [call] for wanted, call in zip(expected, accepted_first, strict=False)}
    return partners | dict.fromkeys(expected, made)


def _distance(pair: Pair) -> tuple[int, int, int, int]:
    """Calls that are as expected come first, and one that worked before one that was rejected, unless unlike it."""
    differing = len({difference.argument for difference in pair.differences})
    is_unlike = differing > 0 and differing >= len(pair.expected.arguments)
    return is_unlike, pair.made.rejected, differing, len(pair.differences)


def _differences(path: str, made: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """Further keys inside an object, and the order of a list's items, are seldom graded, so they do not count."""
    if isinstance(made, dict) and isinstance(expected, dict):
        for key, item in expected.items():
            yield from _differences(f"{path}.{key}", made.get(key, ABSENT), item)
    elif isinstance(made, list) and isinstance(expected, list) and len(made) == len(expected):
        others, unmatched = dict(enumerate(made)), []
        for item in expected:
            equal = (position for position, other in others.items() if not any(_differences(path, other, item)))
            if (position := next(equal, None)) is None:
                unmatched.append(item)
            else:
                del others[position]
        for (position, other), item in zip(others.items(), unmatched, strict=True):
            yield from _differences(f"{path}[{position}]", other, item)
    elif made != expected and not all(value is None or value is ABSENT for value in (made, expected)):
        yield path, made, expected


def _arguments(text: str) -> dict[str, Any]:
    """Arguments that are not a JSON object count as one, called `input`."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text or "{}", strict=False), dict):
            return value
    return {"input": text}
