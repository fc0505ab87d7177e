"""What the methods that learn have in common: the model that answers, and the verdict made from its probabilities."""

from collections.abc import Sequence

from attribution.core import UNFAMILIAR, Trajectory, Verdict, count, ranking_of
from attribution.evidence import Evidence
from attribution.learning import KINDS, Chosen, LearningError, Member, choose
from attribution.methods.context import Context

_SUREST_STRANGER = 0.4
"""A model's probabilities were checked on its own system only, so on another they are not taken at their word."""


def members_of(chosen: Chosen, trajectory: Trajectory) -> tuple[Member, ...]:
    members = chosen.model.members_for(trajectory)
    if not members:
        raise LearningError(f"Every member of {chosen.stored.path} was trained on this task. Train the model again.")
    return members


def stamp_of(method: str, trajectory: Trajectory, context: Context) -> str:
    """Changes with the files of the models that answer for this run."""
    models = [choose(kind, trajectory, context.system, context.home) for kind in KINDS[method]]
    return " ".join(part for chosen in models for part in (chosen.stored.stamp, *chosen.skipped))


def verdict_of(chosen: Chosen, evidence: Evidence, chances: Sequence[float], reason: str) -> Verdict:
    """What the heuristic's rules found in the blamed step is added to the reason, with its quotes."""
    ranking = ranking_of(chances)
    best, confidence = ranking[0].step, ranking[0].probability
    fired = evidence.strongest_suspicions(best)
    sentences = [reason, *(suspicion.reason for suspicion in fired)]
    notes = [f"{chosen.name}, {count(chosen.model.runs, 'run')}"]
    if not chosen.familiar:
        sentences.append("This run is unlike those that the model was trained on, so trust the verdict less.")
        notes.append(UNFAMILIAR)
        confidence = min(confidence, _SUREST_STRANGER)
    return Verdict(
        agent=evidence.trajectory.steps[best].agent,
        step=best,
        reason=" ".join(sentences),
        confidence=confidence,
        ranking=ranking,
        quotes=evidence.quotes_for(best, fired),
        notes=(*notes, *chosen.skipped),
    )
