"""From a model's answers to a verdict."""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel, Field

from attribution.core import Fault, Quote, Ranked, Trajectory, Verdict
from attribution.evidence import Evidence, preview
from attribution.judges import Answer, Ask, Mode, Phrase, Prose, State, Write
from attribution.methods.asking import whole
from attribution.methods.context import Context
from attribution.methods.quotes import find_quote


class Explanation(BaseModel):
    reason: Prose = Field(description="what is wrong in that step and how it led to the failure, in two sentences")
    quote: Phrase = Field("", description="a few words copied exactly from that step")
    mode: Mode = None


def blame(context: Context, chances: Mapping[int, float], answer: Answer, composed: str = "") -> Verdict:
    """Blame the likeliest step, the first on a tie. Where the model gave no reason, `composed` or the evidence does."""
    evidence = context.evidence
    order = sorted(chances, key=lambda step: -chances[step])
    step, agent = order[0], evidence.trajectory.steps[order[0]].agent
    quote = find_quote(evidence.trajectory, answer.quote, step)
    reason = answer.reason
    quotes: tuple[Quote, ...] = (quote,) if quote else ()
    notes = {
        "the model's quote is not in the log, and was left out": answer.quote and not quote,
        "no confidence available: the model gave no probability": not answer.weighed,
        "probabilities are the model's own estimate": answer.weighed and context.judge.writes,
        "reason composed from the log, not by the model": not reason,
    }
    if not reason:
        reason, quotes = _from_evidence(evidence, step, composed)
    return Verdict(
        agent=agent,
        step=step,
        reason=reason,
        confidence=round(chances[step], 6) if answer.weighed else None,
        ranking=tuple(Ranked(step=i, probability=round(chances[i], 6)) for i in order if chances[i] > 0 or i == step),
        quotes=quotes,
        faults=(Fault(agent=agent, mode=answer.mode),) if answer.mode else (),
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def explain(context: Context, state: State, step: int, weighed: bool = True) -> Answer:
    """Ask why a step that is already chosen is to blame. A decision model is not asked."""
    if not context.judge.writes:
        return Answer(weighed=weighed)
    written = context.judge.write(state, context.prompt("explain", step=step), Explanation, about=(step,))
    return Answer(weighed=weighed, **dict(written))


def explaining(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    """What `explain` asks, for an estimate."""
    last = len(trajectory.steps) - 1
    if context.judge.writes:
        yield whole(trajectory), [Write(context.prompt("explain", step=last), Explanation, about=(last,))]


def _from_evidence(evidence: Evidence, step: int, composed: str) -> tuple[str, tuple[Quote, ...]]:
    fired = evidence.strongest_suspicions(step, most=1)
    sentences = [composed or "The model finds this step the likeliest cause."]
    if fired:
        sentences.append(fired[0].reason)
    elif step in evidence.signals_by_step:
        sentences.append(evidence.signals_by_step[step][0].detail)
    elif not composed:
        sentences.append(f"No rule fires on it. It reads: “{preview(evidence.trajectory.steps[step], 140)}”")
    return " ".join(sentences), evidence.quotes_for(step, fired)
