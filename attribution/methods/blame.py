"""From a model's answers to a verdict."""

import re
from collections.abc import Mapping

from pydantic import BaseModel, Field

from attribution.core import Fault, Quote, Ranked, Trajectory, Verdict
from attribution.evidence import Evidence, find_suspicions, preview
from attribution.judges import Answer, Mode, Phrase, Prose, State
from attribution.methods.context import Context

_SHORTEST_QUOTE = 4


class Explanation(BaseModel):
    reason: Prose = Field(description="what is wrong in that step and how it led to the failure, in two sentences")
    quote: Phrase = Field("", description="a few words copied exactly from that step")
    mode: Mode = None


def whole(trajectory: Trajectory) -> State:
    return State(range(len(trajectory.steps)))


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


def find_quote(trajectory: Trajectory, words: str, near: int, only_there: bool = False) -> Quote | None:
    """The log's own spelling of these words, in the step nearest to `near`. Case and white space may differ."""
    parts = words.strip().strip("\"'“”‘’`").removesuffix("...").strip("… ").split()
    if len(" ".join(parts)) < _SHORTEST_QUOTE:
        return None
    pattern = re.compile(r"\s+".join(map(re.escape, parts[:120])), re.IGNORECASE)
    steps = [trajectory.steps[near]] if only_there else sorted(trajectory.steps, key=lambda s: abs(s.index - near))
    return next((Quote(step=s.index, text=found[0]) for s in steps if (found := pattern.search(s.content))), None)


def _from_evidence(evidence: Evidence, step: int, composed: str) -> tuple[str, tuple[Quote, ...]]:
    fired = sorted((find for find in find_suspicions(evidence) if find.step == step), key=lambda find: -find.weight)[:1]
    seen = [find.reason for find in fired] or [signal.detail for signal in evidence.signals_by_step.get(step, ())][:1]
    if not seen and not composed:
        seen = [f"No rule fires on it. It reads: “{preview(evidence.trajectory.steps[step], 140)}”"]
    quotes = tuple(quote for find in fired for quote in find.quotes) or evidence.reading.passages[step].opening()
    return " ".join([composed or "The model finds this step the likeliest cause.", *seen]), quotes
