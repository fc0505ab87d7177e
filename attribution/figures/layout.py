"""What the figures share: each step's lane, the steps marked as blamed, and text made safe for plotly."""

import html
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from attribution.core import Correction, Run, Trajectory, Verdict, printable

# Which row of a figure each step goes in.


_MOST_LANES = 8


def lanes(trajectory: Trajectory) -> tuple[list[str], list[int]]:
    """The lanes' names, and each step's lane. Several tools share a lane, as do the quietest of a large team."""
    tools = {step.agent for step in trajectory.steps if step.kind == "tool"} - set(trajectory.agents)
    turns = Counter(step.agent for step in trajectory.steps if step.agent not in tools)
    own = set(turns) if len(turns) <= _MOST_LANES else {name for name, _ in turns.most_common(_MOST_LANES - 1)}
    names = [name for name in turns if name in own]
    lane = {name: position for position, name in enumerate(names)}
    for group, title in ((set(turns) - own, "others"), (tools, "tools")):
        if group:
            lane.update(dict.fromkeys(group, len(names)))
            names.append(title if len(group) > 1 else min(group))
    return names, [lane[step.agent] for step in trajectory.steps]


# The steps that a figure marks as blamed.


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


# Text from logs in a plotly figure.


def plain(text: str) -> str:
    """Plotly reads some HTML, live links included, and LaTeX between dollar signs."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")
