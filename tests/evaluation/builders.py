"""Short ways to build cases and to score them."""

from itertools import count

from attribution.evaluation import Blame, Case, Scorecards
from attribution.evaluation.scoring import Evaluation

_NUMBERS = count()


def blame(agent=None, step=None, **more):
    return Blame(agent=agent, step=step, **more)


def case(
    label, verdict=None, *, steps=20, source="logs/run.json", task=None, correction=None, agents=("A", "B"), **others
):
    """`verdict` is the verdict of the variant `m`; `others` are those of more variants."""
    number = next(_NUMBERS)
    verdicts = ({"m": verdict} if verdict else {}) | others
    return Case(f"run{number}", source, task or f"task{number}", steps, agents, label, correction, verdicts)


def evaluate(cases, against="both", variants=None):
    return Evaluation(Scorecards.of(cases, against), against, variants)


def score(cases):
    return evaluate(cases, variants=["m"]).board.scores[0]
