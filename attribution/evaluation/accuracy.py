"""Exact agent and step accuracy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from pydantic import BaseModel

from attribution.core import Correction, Label, Run, Verdict, same_agent


@dataclass(frozen=True)
class Case:
    """One run's right answer beside one method's answer."""

    source: str
    truth: Label
    verdict: Verdict | None


class Score(BaseModel, frozen=True):
    runs: int
    agent_accuracy: float | None
    step_accuracy: float | None
    """Each over the runs whose label names an agent, or a step; None when none does."""


class Scores(Score, frozen=True):
    method: str
    corrected: int
    """How many of the runs were scored against a correction."""
    sources: dict[str, Score]
    """The same, folder by folder."""


def truth_of(run: Run, correction: Correction | None) -> Label | None:
    """A correction outranks the label. One that blames nobody takes the run out of the score."""
    if correction is None:
        return run.label if run.label and (run.label.agent or run.label.step is not None) else None
    if correction.call != "blame":
        return None
    return Label(agent=correction.agent, step=correction.step, other_steps=correction.other_steps, origin="correction")


def score(method: str, cases: Sequence[Case]) -> Scores:
    folders: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        folders[str(PurePath(case.source).parent)].append(case)
    return Scores(
        method=method,
        corrected=sum(case.truth.origin == "correction" for case in cases),
        sources={folder: _score(group) for folder, group in folders.items()},
        **dict(_score(cases)),
    )


def _score(cases: Sequence[Case]) -> Score:
    """A verdict that is missing, failed or abstained counts as wrong."""
    answers = [(case.truth, case.verdict if case.verdict and case.verdict.status == "ok" else None) for case in cases]
    agents = [bool(said and same_agent(said.agent, truth.agent)) for truth, said in answers if truth.agent]
    steps = [bool(said and said.step == truth.step) for truth, said in answers if truth.step is not None]
    return Score(
        runs=len(cases),
        agent_accuracy=sum(agents) / len(agents) if agents else None,
        step_accuracy=sum(steps) / len(steps) if steps else None,
    )
