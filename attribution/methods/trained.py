"""What the methods that learn have in common: the model that answers, and the verdict made from its probabilities."""

from collections.abc import Sequence

from attribution.core import Quote, Ranked, Trajectory, Verdict, count
from attribution.evidence import Evidence, find_suspicions
from attribution.learning import Choice, LearningError, Member

_SUREST_STRANGER = 0.4
"""A model's probabilities were checked on its own system only, so on another they are not taken at their word."""


def members_of(choice: Choice, trajectory: Trajectory) -> tuple[Member, ...]:
    members = choice.model.members_for(trajectory)
    if not members:
        raise LearningError(f"Every member of {choice.stored.path} was trained on this task. Train the model again.")
    return members


def best_step(chances: Sequence[float]) -> int:
    return max(range(len(chances)), key=chances.__getitem__)


def verdict_of(choice: Choice, evidence: Evidence, chances: Sequence[float], reason: str) -> Verdict:
    """What the heuristic's rules found in the blamed step is added to the reason, with its quotes."""
    best = best_step(chances)
    finds = sorted((find for find in find_suspicions(evidence) if find.step == best), key=lambda find: -find.weight)[:2]
    quotes: tuple[Quote, ...] = tuple(dict.fromkeys(quote for find in finds for quote in find.quotes))
    sentences = [reason, *(find.reason for find in finds)]
    if not choice.familiar:
        sentences.append("This run is unlike those that the model was trained on, so trust the verdict less.")
    order = sorted(range(len(chances)), key=lambda step: -chances[step])
    ranking = tuple(Ranked(step=step, probability=round(chances[step], 6)) for step in order)
    return Verdict(
        agent=evidence.trajectory.steps[best].agent,
        step=best,
        reason=" ".join(sentences),
        confidence=min(ranking[0].probability, 1 if choice.familiar else _SUREST_STRANGER),
        ranking=ranking,
        quotes=quotes or evidence.reading.passages[best].opening(),
        notes=(
            f"{choice.name}, {count(choice.model.runs, 'run')}",
            *(() if choice.familiar else ("unfamiliar",)),
            *choice.skipped,
        ),
    )
