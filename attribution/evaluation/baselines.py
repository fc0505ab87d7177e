"""What guessing scores. A method that does not beat these has found nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from attribution.evaluation.cases import Blame, Case, agent_key


@dataclass(frozen=True)
class Baseline:
    name: str
    guess: str
    """What it answers, in a few words."""
    agent_hits: list[float | None]
    step_hits: list[float | None]
    """For each run, the chance of being right; None where the truth or the baseline is silent."""


def baselines(runs: Sequence[tuple[Case, Blame]]) -> list[Baseline]:
    """For the runs of one source, each with its truth. The two constants are picked with the truths in view."""
    steps = Counter(truth.step for case, truth in runs if truth.step in range(case.steps))
    agents = Counter(name for _, truth in runs for name in truth.culprits)
    step = min(steps, key=lambda index: (-steps[index], index), default=None)
    agent = min(agents, key=lambda name: (-agents[name], name), default=None)
    spelt = next((name for case, _ in runs for name in case.agents if agent_key(name) == agent), agent)
    silent: list[float | None] = [None] * len(runs)
    return [
        Baseline(
            "random",
            "any step, any agent",
            [_chance_of_agent(case, truth) for case, truth in runs],
            [None if truth.step is None else (truth.step in range(case.steps)) / case.steps for case, truth in runs],
        ),
        Baseline(
            "best constant",
            "" if step is None else f"step {step}",
            silent,
            [None if truth.step is None else float(truth.step == step) for _, truth in runs],
        ),
        Baseline(
            "most common agent",
            spelt or "",
            [float(agent in truth.culprits) if truth.culprits else None for _, truth in runs],
            silent,
        ),
    ]


def _chance_of_agent(case: Case, truth: Blame) -> float | None:
    agents = set(map(agent_key, case.agents))
    return len(agents & truth.culprits) / max(len(agents), 1) if truth.culprits else None
