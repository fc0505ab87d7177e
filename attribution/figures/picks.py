"""The steps that a figure marks as blamed."""

from dataclasses import dataclass
from typing import Literal

from attribution.core import Correction, Run, Verdict

_LEAST_ODDS = 0.005


@dataclass(frozen=True)
class Pick:
    """The step that a method, the label or a person blames."""

    name: str
    kind: Literal["verdict", "label", "correction"]
    step: int
    others: tuple[int, ...] = ()
    """Runners-up, or other acceptable steps."""
    odds: tuple[tuple[int, float], ...] = ()
    """A verdict's steps with their probabilities, but for those too small to see."""


def picks_of(run: Run, verdicts: dict[str, Verdict], correction: Correction | None) -> tuple[Pick, ...]:
    """The leading verdict comes first. A verdict without a step, or a label outside the run, is left out."""
    picks = [
        Pick(
            name,
            "verdict",
            verdict.step,
            tuple(other.step for other in verdict.runners_up),
            tuple((ranked.step, ranked.probability) for ranked in verdict.ranking if ranked.probability >= _LEAST_ODDS),
        )
        for name, verdict in verdicts.items()
        if verdict.status == "ok" and verdict.step is not None
    ]
    if run.label and run.label.step in range(len(run.steps)):
        others = tuple(step for step in run.label.other_steps if step in range(len(run.steps)))
        picks.append(Pick("label", "label", run.label.step or 0, others))
    if correction and correction.step is not None:
        picks.append(Pick("correction", "correction", correction.step, correction.other_steps))
    return tuple(picks)
