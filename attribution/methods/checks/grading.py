"""What the grader and the passing runs show, which is all that the `checks` method is given besides the run."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import permutations
from typing import Self

from attribution.core import Check, Outcome, Run, Signature, Trajectory, digest
from attribution.evidence import Evidence
from attribution.methods.checks.calls import (
    Call,
    Pairing,
    expected_calls,
    is_about_calls,
    made_calls,
    pair_calls,
    with_results,
)

_TOLERATED = 1 / 3
"""A difference does not matter if this share of the passing runs that could have it do. A few have one by luck."""
_TOLERATED_BETWEEN_TRIALS = 0.1
"""Two trials that pass mostly look things up alike too, so a difference between them is rarer and says more."""
_MOST_TRIALS = 4
HAS_EXPECTED_CALLS = Signature(kind="has expected calls")
CALL = "call"
"""The kind of a signature that only says that a run called a tool."""


@dataclass(frozen=True)
class ToolRecord:
    called: frozenset[str] = frozenset()
    """The tools that passing runs called, or were expected to call."""
    harmless: frozenset[str] = frozenset()
    """Those that they often called more than expected."""
    optional: frozenset[str] = frozenset()
    """Those that they often did not call as expected."""
    free: frozenset[tuple[str, str]] = frozenset()
    """Each tool and argument that often had another value than expected."""

    @classmethod
    def of(cls, passing: Iterable[Run]) -> Self:
        """Each run is held against the calls that its grader expected, or else against other trials of its task."""
        made, extra, expected, left_out = (Counter[str]() for _ in range(4))
        given, varied = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        pairings, share = _pairings(passing)
        for pairing in pairings:
            pairs = pairing.matched + pairing.wrong
            unmet = [*pairing.missing, *(pair.expected for pair in pairing.rejected)]
            made.update(_tools([*pairing.unwanted, *(pair.made for pair in pairs)]))
            extra.update(_tools(pairing.unwanted))
            expected.update(_tools([*unmet, *(pair.expected for pair in pairs)]))
            left_out.update(_tools(unmet))
            given.update({(pair.made.tool, name) for pair in pairs for name in pair.expected.arguments})
            varied.update({(pair.made.tool, found.argument) for pair in pairing.wrong for found in pair.differences})
        return cls(
            called=frozenset(made + expected),
            harmless=frozenset(tool for tool in extra if extra[tool] >= share * made[tool]),
            optional=frozenset(tool for tool in left_out if left_out[tool] >= share * expected[tool]),
            free=frozenset(key for key in varied if varied[key] >= _TOLERATED * given[key]),
        )

    @property
    def stamp(self) -> list[object]:
        return [sorted(names) for names in (self.called, self.harmless, self.optional, self.free)]


def _pairings(passing: Iterable[Run]) -> tuple[list[Pairing], float]:
    """With the share of them in which a difference has to occur."""
    trials: dict[str, list[list[Call]]] = defaultdict(list)
    graded: list[Pairing] = []
    has_expected_calls = False
    for run in passing:
        made, expected = made_calls(run.trajectory), expected_calls(run.checks)
        has_expected_calls |= bool(expected)
        if any(map(is_about_calls, run.checks)):
            graded.append(pair_calls(made, expected))
        if len(same_task := trials[run.trajectory.task_key]) < _MOST_TRIALS:
            same_task.append([call for call in made if not call.rejected])
    if has_expected_calls:
        return graded, _TOLERATED
    pairs = (pair for same_task in trials.values() for pair in permutations(same_task, 2))
    return [pair_calls(*pair) for pair in pairs], _TOLERATED_BETWEEN_TRIALS


def _tools(calls: Iterable[Call]) -> set[str]:
    return {call.tool for call in calls}


@dataclass(frozen=True)
class Grading:
    """The grader's knowledge of one run and of the runs that passed. It holds no label and no correction."""

    outcome: Outcome = "unknown"
    checks: tuple[Check, ...] = ()
    reference: str | None = None
    passing_trials: tuple[Trajectory, ...] = ()
    """Runs of the same task that succeeded."""
    tools: ToolRecord = field(default_factory=ToolRecord)

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.checks if check.passed is False]

    @property
    def stamp(self) -> str:
        checks, trials = [check.model_dump() for check in self.checks], [trial.id for trial in self.passing_trials]
        return digest(self.outcome, checks, self.reference, trials, self.tools.stamp)


def signatures_in(run: Run, evidence: Evidence) -> set[Signature]:
    """All that would be a cause had the run failed, to count how often a fault also occurs in runs that pass."""
    called = {call.name for _, call, result in with_results(run.trajectory) if not (result and result.error)}
    found = {suspicion.signature for suspicion in evidence.suspicions}
    found |= {Signature(kind=CALL, tool=tool) for tool in called}
    if evidence.ending.kind in ("limit", "provider error"):
        found.add(Signature(kind=evidence.ending.kind))
    if any(map(is_about_calls, run.checks)):
        pairing = pair_calls(made_calls(run.trajectory), expected_calls(run.checks))
        found.add(HAS_EXPECTED_CALLS)
        found |= {Signature(kind="unwanted call", tool=call.tool) for call in pairing.unwanted}
        found |= {Signature(kind="rejected call", tool=pair.made.tool) for pair in pairing.rejected}
        for call in pairing.missing:
            found.add(Signature(kind="missing user call" if call.by_user else "missing call", tool=call.tool))
        for call, _, differences in pairing.wrong:
            found |= {Signature(kind="wrong argument", tool=call.tool, detail=one.argument) for one in differences}
    return found
