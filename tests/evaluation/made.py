"""Cases written out in a line each."""

from itertools import count

from attribution.evaluation import Blame, Case, Evaluation

_NUMBERS = count()


def blame(agent=None, step=None, **more):
    return Blame(agent=agent, step=step, **more)


def case(
    label, said=None, *, steps=20, source="logs/run.json", task=None, correction=None, agents=("A", "B"), **others
):
    """`said` is the verdict of the variant `m`; `others` are those of more variants."""
    number = next(_NUMBERS)
    verdicts = ({"m": said} if said else {}) | others
    return Case(f"run{number}", source, task or f"task{number}", steps, agents, label, correction, verdicts)


def score(cases, against="both"):
    return Evaluation(cases, against, ["m"]).board.scores[0]
