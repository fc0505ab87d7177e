"""`ranker`: the heuristic's ranking, corrected by what one agent system's labels have taught."""

from functools import partial

from attribution.core import Trajectory, Verdict, best_step, listing
from attribution.learning import Chosen, LearningError, choose
from attribution.learning.phrases import phrases
from attribution.learning.ranker import deciding, mean_weights, probabilities, table_of
from attribution.methods.context import Context
from attribution.methods.learned import members_of, stamp_of, verdict_of
from attribution.methods.method import Method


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


METHOD = Method(
    "ranker",
    ranker,
    "The heuristic, corrected by what one agent system's labels have taught.",
    stamp=partial(stamp_of, "ranker"),
)
