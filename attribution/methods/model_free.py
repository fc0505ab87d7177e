"""The methods that call no model: `heuristic`, `ranker`, and `auto`, which picks between them."""

from collections.abc import Sequence
from functools import partial

from attribution.core import UNFAMILIAR, Trajectory, Verdict, best_step, count, listing, one_line, ranking_of
from attribution.evidence import Evidence
from attribution.learning import KINDS, Chosen, FoldModel, LearningError, choose
from attribution.learning.ranker import deciding, mean_weights, phrases, probabilities, table_of
from attribution.methods.base import Context, Method

# `heuristic`: rank every step by its position and by the rules that it trips.


_SUREST_GUESS = 0.3


def heuristic(trajectory: Trajectory, context: Context) -> Verdict:
    evidence = context.evidence
    ranking = ranking_of(evidence.probabilities)
    best, confidence = ranking[0].step, ranking[0].probability
    fired = evidence.strongest_suspicions(best)
    return Verdict(
        agent=trajectory.steps[best].agent,
        step=best,
        reason=" ".join(suspicion.reason for suspicion in fired) if fired else _guess(evidence, best),
        confidence=confidence if fired else min(confidence, _SUREST_GUESS),
        ranking=ranking,
        quotes=evidence.quotes_for(best, fired),
        notes=() if fired else ("guess from position",),
    )


def _guess(evidence: Evidence, step: int) -> str:
    opening = "No rule fired here, and those that did elsewhere are weak" if evidence.suspicions else "No rule fired"
    if evidence.answer and step == evidence.answer_origin:
        where = f"the answer's “{one_line(evidence.answer.terms[0], 60)}” first comes in with this step"
    elif evidence.reading.passages[step].is_work:
        where = "it is early work that the rest of the run builds on"
    else:
        where = "the log shows no work by an agent"
    return f"{opening}, so this is only a guess from position: {where}."


HEURISTIC = Method("heuristic", heuristic, "A rule-based baseline: instant, but blind to most faults of reasoning.")


# What the methods that learn have in common: the model that answers, and the verdict made from its probabilities.


_SUREST_STRANGER = 0.4
"""A model's probabilities were checked on its own system only, so on another they are not taken at their word."""


def members_of(chosen: Chosen, trajectory: Trajectory) -> tuple[FoldModel, ...]:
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


# `ranker`: the heuristic's ranking, corrected by what one agent system's labels have taught.


def ranker(trajectory: Trajectory, context: Context) -> Verdict:
    chosen = choose("ranker", trajectory, context.system, context.home)
    table = table_of(context.evidence)
    weights = mean_weights(members_of(chosen, trajectory), table, chosen.familiar)
    chances = probabilities(weights, table)
    best = best_step(chances)
    why = listing(phrases(deciding(weights, table, chances, best), context.evidence.reading.passages[best]))
    agreed = best == best_step(table.prior)
    if len(chances) == 1:
        reason = "This is the run's only step."
    elif agreed and why and chosen.familiar:
        reason = f"The heuristic ranks this step first, and training bears that out: it {why}."
    elif why and not agreed:
        reason = f"Like the faulty steps in the training runs, this step {why}."
    else:
        reason = "The heuristic ranks this step high, and training gives no cause to prefer another."
    return verdict_of(chosen, context.evidence, chances, reason)


def familiar_ranker(trajectory: Trajectory, context: Context) -> Chosen | None:
    """The model that would answer, if it knows runs like this one."""
    try:
        chosen = choose("ranker", trajectory, context.system, context.home)
    except LearningError:  # `ranker` itself tells what is wrong
        return None
    return chosen if chosen.familiar else None


RANKER = Method(
    "ranker",
    ranker,
    "The heuristic, corrected by what one agent system's labels have taught.",
    stamp=partial(stamp_of, "ranker"),
)


# `auto`: the best method that is at hand. With a model, the registry gives `fused` in its place.


def auto(trajectory: Trajectory, context: Context) -> Verdict:
    return context.run(best_free(trajectory, context))


def best_free(trajectory: Trajectory, context: Context) -> str:
    """`ranker`, if the run is familiar to a model that beat the heuristic out-of-fold, on real runs."""
    chosen = familiar_ranker(trajectory, context)
    proven = chosen and chosen.record.score > chosen.record.baseline and not chosen.record.injected
    return "ranker" if proven else "heuristic"


AUTO = Method("auto", auto, "The best at hand: fused with a model, else ranker on a familiar system, else heuristic.")
