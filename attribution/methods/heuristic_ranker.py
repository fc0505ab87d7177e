"""The methods that call no model: `heuristic`, `ranker`, and `auto`, which picks between them."""

from collections.abc import Sequence

from attribution.core import GUESS, UNFAMILIAR, Trajectory, Verdict, best_step, count, listing, one_line, ranking_of
from attribution.evidence import Evidence
from attribution.evidence.suspects import first_report
from attribution.learning import KINDS, ChosenModel, FoldModel, LearningError
from attribution.learning.ranker import mean_weights, phrases, probabilities, ranker_input, top_features
from attribution.methods.base import Context

_MAX_GUESS_CONFIDENCE = 0.3
_MAX_UNFAMILIAR_CONFIDENCE = 0.4
"""A trained model's probabilities are calibrated on its own system only, so on another they are capped."""


def heuristic(trajectory: Trajectory, context: Context) -> Verdict:
    """Name the likeliest step at which a rule fired, or else guess from position."""
    evidence = context.evidence
    chances = evidence.probabilities
    best = best_step(chances)
    fired = evidence.strongest_suspicions(best)
    scale = 1 if fired else min(1, _MAX_GUESS_CONFIDENCE / chances[best])
    ranking = ranking_of([scale * chance for chance in chances])
    ending = _ending_sentence(evidence, best)
    sentences = (
        [*(suspicion.reason for suspicion in fired), ending] if fired else [ending, _guess_reason(evidence, best)]
    )
    return Verdict(
        agent=trajectory.steps[best].agent,
        step=best,
        basis="rule" if fired else "guess",
        reason=" ".join(filter(None, sentences)),
        confidence=ranking[0].probability,
        ranking=ranking,
        quotes=evidence.quotes_for(best, fired),
        signature=fired[0].signature if fired else None,
        notes=() if fired else (GUESS,),
    )


def ranker(trajectory: Trajectory, context: Context) -> Verdict:
    chosen = context.trained_model("ranker")
    table = ranker_input(context.evidence)
    weights = mean_weights(members_of(chosen, trajectory), table, chosen.familiar)
    chances = probabilities(weights, table)
    best = best_step(chances)
    why = listing(phrases(top_features(weights, table, chances, best), context.evidence.run_index.texts[best]))
    was_learned = chosen.familiar or best != best_step(table.prior)
    if len(chances) == 1:
        reason = "This is the run's only step."
    elif why and was_learned:
        reason = f"Like the faulty steps in the training runs, this step {why}."
    else:
        reason = "Its position and wording put this step first, and training gives no cause to prefer another."
    if len(chances) > 1 and chosen.is_proven and not context.evidence.strongest_suspicions(best):
        reason += " That tells where to look, and not what is wrong."
    return learned_verdict(chosen, context.evidence, chances, reason)


def auto(trajectory: Trajectory, context: Context) -> Verdict:
    """With a model, the registry returns `fused` in place of this."""
    return context.run(best_free_method(context))


def best_free_method(context: Context) -> str:
    """`ranker`, if this system's model beat the heuristic on real runs, unless it only guesses where a rule fired."""
    chosen = familiar_ranker(context)
    if (
        not chosen
        or not chosen.is_own_system
        or chosen.record.injected
        or chosen.record.score <= chosen.record.baseline
    ):
        return "heuristic"
    return "ranker" if chosen.is_proven or not context.evidence.suspicions else "heuristic"


def familiar_ranker(context: Context) -> ChosenModel | None:
    """The trained ranker for this run, if it was trained on runs like it."""
    try:
        chosen = context.trained_model("ranker")
    except LearningError:  # running `ranker` itself reports the error
        return None
    return chosen if chosen.familiar else None


def members_of(chosen: ChosenModel, trajectory: Trajectory) -> tuple[FoldModel, ...]:
    members = chosen.model.members_for(trajectory)
    if not members:
        raise LearningError(f"Every member of {chosen.stored.path} was trained on this task. Train the model again.")
    return members


def model_stamp(method: str, trajectory: Trajectory, context: Context) -> str:
    """A string that changes with the files of the trained models that this method uses for this run."""
    models = [context.trained_model(kind) for kind in KINDS[method]]
    return " ".join(part for chosen in models for part in (chosen.stored.stamp, *chosen.skipped))


def learned_verdict(chosen: ChosenModel, evidence: Evidence, chances: Sequence[float], reason: str) -> Verdict:
    """A trained model's verdict. What the rules found in the blamed step is added to the reason and the quotes."""
    ranking = ranking_of(chances)
    best, confidence = ranking[0].step, ranking[0].probability
    fired = evidence.strongest_suspicions(best)
    sentences = [reason, *(suspicion.reason for suspicion in fired)]
    notes = [f"{chosen.name}, {count(chosen.model.runs, 'run')}"]
    if not chosen.familiar:
        sentences.append("This run is unlike those that the model was trained on, so trust the verdict less.")
        notes.append(UNFAMILIAR)
        confidence = min(confidence, _MAX_UNFAMILIAR_CONFIDENCE)
    elif not chosen.is_proven:
        sentences.append(f"This is only a guess: {_why_unproven(chosen)}.")
    return Verdict(
        agent=evidence.trajectory.steps[best].agent,
        step=best,
        basis="learned" if chosen.is_proven else "guess",
        reason=" ".join(sentences),
        confidence=confidence,
        ranking=ranking,
        quotes=evidence.quotes_for(best, fired),
        signature=fired[0].signature if fired else None,
        notes=(*notes, *chosen.skipped),
    )


def _why_unproven(chosen: ChosenModel) -> str:
    if not chosen.is_own_system:
        return "the model was trained on another agent system"
    if chosen.record.injected:
        return "the model was tested only on planted faults"
    if chosen.record.constant is None:
        return "train the model again to measure whether it beats always naming the same step"
    return "on tasks that it had not seen, the model did no better than always naming the same step"


def _ending_sentence(evidence: Evidence, step: int) -> str:
    """How the run ended, if something stopped it. An error is left to the rule that fired, if one did."""
    ending = evidence.ending
    how = {"provider error": "in a provider's error", "limit": "at a limit", "error": "in an error"}.get(ending.kind)
    fired = evidence.strongest_suspicions(step)
    if not how or (fired and ending.kind == "error"):
        return ""
    last = evidence.trajectory.steps[ending.step]
    said = next((error.detail for error in evidence.errors if error.step == ending.step), last.text)
    return f"The run ended {how} at step {ending.step}: “{one_line(said, 160).rstrip('.')}”."


def _guess_reason(evidence: Evidence, step: int) -> str:
    if evidence.answer and step == evidence.answer_origin:
        where = f"the answer's “{one_line(evidence.answer.terms[0], 60)}” first comes in with it"
    elif step == first_report(evidence.run_index):
        where = "it is the first to say what a tool's result means"
    elif evidence.run_index.texts[step].is_work:
        where = "it is early work that the rest of the run builds on"
    else:
        where = "the log shows no work by an agent"
    return f"No rule fired, so step {step} is only a guess from position: {where}."
