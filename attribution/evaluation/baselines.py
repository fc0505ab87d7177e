"""What guessing scores. A method that does not beat these has found nothing."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np

from attribution.evaluation.cases import agent_key
from attribution.evaluation.columns import Columns, Floats
from attribution.evaluation.scorecards import OUTSIDE


@dataclass(frozen=True)
class Baseline:
    guesses: dict[str, str]
    """What it answers in each source, in a few words."""
    agent: Floats
    step: Floats
    """For each run, the chance of being right; NaN where the truth or the baseline is silent."""


def baselines(runs: Columns) -> dict[str, Baseline]:
    """The two constants are picked for each source with its truths in view."""
    inside = np.where(np.isnan(runs.true_step), np.nan, runs.true_step != OUTSIDE)
    return {
        "random": Baseline(dict.fromkeys(runs.sources, "any step, any agent"), runs.agent_chance, inside / runs.steps),
        "best constant": _best_constant(runs),
        "most common agent": _most_common_agent(runs),
    }


def _best_constant(runs: Columns) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.true_step[rows]
        tally = np.bincount(truths[truths >= 0].astype(int))
        guesses[source] = f"step {tally.argmax()}" if len(tally) else ""
        right[rows] = len(tally) and truths == tally.argmax()
    return Baseline(guesses, np.full_like(right, np.nan), np.where(np.isnan(runs.true_step), np.nan, right))


def _most_common_agent(runs: Columns) -> Baseline:
    guesses, right = {}, np.zeros(len(runs.steps))
    for source, rows in runs.sources.items():
        truths = runs.culprits[rows].tolist()
        alike = Counter(truths)
        culprits = dict(zip(alike, json.loads(f"[{','.join(alike)}]"), strict=True))
        tally: Counter[str] = Counter()
        for text, names in culprits.items():
            for name in names:
                tally[agent_key(name)] += alike[text]
        best = min(tally, key=lambda name: (-tally[name], name), default=None)
        spelt = {text: name for text, names in culprits.items() for name in names if agent_key(name) == best}
        guesses[source] = min(spelt.values(), default="")
        right[rows] = [text in spelt for text in truths]
    return Baseline(guesses, np.where(np.isnan(runs.agent_chance), np.nan, right), np.full_like(right, np.nan))
