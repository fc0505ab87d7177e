"""Prints how often the heuristic's rules fire and are right: `python -m benchmarks.rules [TABLE...]`.

TABLE is firings, precision, chance or guess; the default is all. The rules see only a run's task and steps.
It exits with status 1 if a figure misses its limit.

All these figures are in-sample: the rules were written on Who&When, and revised with their firings on every set in
view. The guess in use was also composed with these scores in view. A suspect's confidence was fitted on Who&When, and
is too high on ProMAS.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

from attribution import attribute
from attribution.core import MisstepError, Run, best_step, same_agent
from attribution.evidence import RULE_NAMES, Evidence
from attribution.evidence.step_text import StepText
from attribution.evidence.suspects import choose_guess, first_report
from attribution.readers import load_runs
from benchmarks import public_runs
from benchmarks.public_runs import DATA
from benchmarks.tables import print_table, run_tables

GRADED = {
    "tau-bench airline": "tau-bench-airline",
    "tau-bench retail": "agentrx",
    "tau2": "tau2",
    "Harbor": "harbor",
    "AgentProcessBench": "agentprocessbench-hotpotqa",
}
LABELLED = public_runs.LABELLED | {"AgentProcessBench": "agentprocessbench-hotpotqa"}
ANY = "any rule"
MOST_IN_PASSING = 0.05
LEAST_RIGHT_ON_CAPTAIN_AGENT = 33
LEAST_ACCURACY = {"CaptainAgent": 0.3, "Magentic-One": 0.17}
misses: list[str] = []


class Case(NamedTuple):
    run: Run
    evidence: Evidence

    @property
    def blamed(self) -> dict[str, int]:
        """The first step at which each rule fires, and the step that `heuristic` then names."""
        first = {RULE_NAMES[suspicion.rule]: suspicion.step for suspicion in reversed(self.evidence.suspicions)}
        return first | {ANY: best_step(self.evidence.probabilities)} if first else {}


def _last(texts: Sequence[StepText]) -> int | None:
    return texts[-1].index if texts else None


GUESSES: dict[str, Callable[[Evidence], int | None]] = {
    "early work": lambda evidence: best_step(evidence.position_scores),
    "first call": lambda evidence: next((text.index for text in evidence.run_index.work if text.acts), None),
    "first report": lambda evidence: first_report(evidence.run_index),
    "middle turn": lambda evidence: _last(evidence.run_index.work[: len(evidence.run_index.work) // 2 + 1]),
    "last call": lambda evidence: _last([text for text in evidence.run_index.work if text.acts]),
    "last turn": lambda evidence: _last(evidence.run_index.work),
    "first report if alone": lambda evidence: choose_guess(evidence.run_index, evidence.position_scores),
}
"""Where a run has no such step, the guess is early work. The last of them is the one in use."""


def firings() -> None:
    """In how many passing and failing runs each rule fires. Sessions with no grade are counted together."""
    groups = {
        name: [[case for case in _cases(folder) if case.run.outcome == outcome] for outcome in ("succeeded", "failed")]
        for name, folder in GRADED.items()
    }
    passing, failing = ([case for group in groups.values() for case in group[side]] for side in (0, 1))
    groups["All"] = [passing, failing]
    groups["Ungraded sessions"] = [[_case(run) for run in _sessions()]]
    rows = {"runs": [" / ".join(str(len(cases)) for cases in group) for group in groups.values()]}
    for rule in _rules([case for group in groups.values() for cases in group for case in cases]):
        rows[rule] = [" / ".join(str(len(_fired(cases, rule))) for cases in group) for group in groups.values()]
    print_table("Passing / failing", groups, rows)
    _expect(len(_fired(passing, ANY)) <= MOST_IN_PASSING * len(passing), "Rules fire in too many passing runs.")


def precision() -> None:
    """Of the labelled runs in which a rule fires, in how many it names the labelled step. Aegis labels only agents."""
    sets = {name: _labelled(name) for name in LABELLED} | {"Aegis, by agent": _aegis()}
    rows = {
        rule: [f"{_right(cases, rule)} of {len(_fired(cases, rule))}" for cases in sets.values()]
        for rule in _rules([case for cases in sets.values() for case in cases])
    }
    print_table("Right, of those fired", [f"{name} ({len(cases)})" for name, cases in sets.items()], rows)
    right, fired = _right(sets["CaptainAgent"], ANY), len(_fired(sets["CaptainAgent"], ANY))
    _expect(right >= max(LEAST_RIGHT_ON_CAPTAIN_AGENT, fired / 2), "Rules are too seldom right on CaptainAgent.")


def chance() -> None:
    """`heuristic` and `auto`, with no model, against a step drawn at random. Aegis is scored by agent."""
    sets = {name: _labelled(name) for name in LABELLED} | {"Aegis, by agent": _aegis()}
    rows: dict[str, list[str]] = {"heuristic": [], "auto": [], "chance": []}
    for name, cases in sets.items():
        runs = [case.run for case in cases]
        rates = {
            method: fmean(_is_right(run, attribute(run, method).step) for run in runs) for method in list(rows)[:2]
        }
        rates["chance"] = fmean(map(_chance, runs))
        for method, rate in rates.items():
            rows[method].append(f"{100 * rate:.1f}")
        _expect(rates["auto"] >= rates["chance"], f"auto is below chance on {name}.")
        _expect(rates["heuristic"] >= LEAST_ACCURACY.get(name, 0), f"heuristic is below its limit on {name}.")
    print_table("Exact step", [f"{name} ({len(cases)})" for name, cases in sets.items()], rows)


def guess() -> None:
    """Each guess on the runs in which no rule fires. For each system, the best on the others is chosen and scored."""
    sets = {name: [case for case in _labelled(name) if not case.blamed] for name in LABELLED}
    rates = {
        name: {
            system: fmean(_is_right(case.run, _guessed(case, name)) for case in cases) for system, cases in sets.items()
        }
        for name in GUESSES
    }
    rows = {name: [f"{100 * rate:.1f}" for rate in by_system.values()] for name, by_system in rates.items()}
    rows["chance"] = [f"{100 * fmean(_chance(case.run) for case in cases):.1f}" for cases in sets.values()]
    rows["chosen without this system"] = []
    for system in sets:
        chosen = max(rates, key=lambda name: sum(rate for other, rate in rates[name].items() if other != system))
        rows["chosen without this system"].append(f"{chosen}: {100 * rates[chosen][system]:.1f}")
    print_table("Guess", [f"{name} ({len(cases)})" for name, cases in sets.items()], rows)


def _case(run: Run) -> Case:
    return Case(run, Evidence(run.trajectory))


@cache
def _cases(folder: str) -> list[Case]:
    return [_case(run) for run in public_runs.read(folder)]


def _labelled(system: str) -> list[Case]:
    return [case for case in _cases(LABELLED[system]) if case.run.label and case.run.label.step is not None]


@cache
def _aegis() -> list[Case]:
    _, sample = public_runs.aegis(training=0)
    return [_case(Run(trajectory=e.trajectory, label=e.label, source="", format="", system="Aegis")) for e in sample]


def _sessions() -> list[Run]:
    """The real logs of frameworks and coding agents that are not known to have failed."""
    runs: dict[str, Run] = {}
    for folder in (DATA / "coding-agents", DATA.parent / "traces"):
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            try:
                runs |= {run.id: run for run in load_runs(path) if run.outcome != "failed"}
            except MisstepError:  # a licence or an index
                continue
    return list(runs.values())


def _rules(cases: Sequence[Case]) -> list[str]:
    return [*sorted({rule for case in cases for rule in case.blamed} - {ANY}), ANY]


def _fired(cases: Sequence[Case], rule: str) -> list[Case]:
    return [case for case in cases if rule in case.blamed]


def _right(cases: Sequence[Case], rule: str) -> int:
    return sum(_is_right(case.run, case.blamed[rule]) for case in _fired(cases, rule))


def _guessed(case: Case, name: str) -> int | None:
    step = GUESSES[name](case.evidence)
    return GUESSES["early work"](case.evidence) if step is None else step


def _is_right(run: Run, step: int | None) -> bool:
    if run.label.step is not None or step is None:
        return step is not None and step == run.label.step
    return any(same_agent(fault.agent, run.steps[step].agent) for fault in run.label.faults)


def _chance(run: Run) -> float:
    return fmean(_is_right(run, step.index) for step in run.steps)


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        misses.append(otherwise)


if __name__ == "__main__":
    run_tables([firings, precision, chance, guess], __doc__)
    sys.exit("\n".join(misses) or None)
