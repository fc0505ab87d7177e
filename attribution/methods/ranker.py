"""`ranker`: the heuristic's ranking, corrected by what one agent system's labels have taught."""

from attribution.core import Trajectory, Verdict, listing
from attribution.learning import choose
from attribution.learning.phrases import phrases
from attribution.learning.ranker import deciding, mean_weights, probabilities, table_of
from attribution.methods.context import Context
from attribution.methods.trained import best_step, members_of, verdict_of


def ranker(trajectory: Trajectory, context: Context) -> Verdict:
    choice = choose("ranker", trajectory, context.system, context.home)
    table = table_of(context.evidence)
    weights = mean_weights(members_of(choice, trajectory), table, choice.familiar)
    chances = probabilities(weights, table)
    best = best_step(chances)
    why = listing(phrases(deciding(weights, table, chances, best), context.evidence.reading.passages[best]))
    agreed = best == best_step(table.prior)
    if len(chances) == 1:
        reason = "This is the run's only step."
    elif agreed and why and choice.familiar:
        reason = f"The heuristic ranks this step first, and the labels agree: it {why}."
    elif why and not agreed:
        reason = f"Like the faulty steps in the labelled runs, this step {why}."
    else:
        reason = "The heuristic ranks this step high, and the labels give no cause to prefer another."
    return verdict_of(choice, context.evidence, chances, reason)
