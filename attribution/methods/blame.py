"""From a model's answers to a verdict."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel, Field

from attribution.core import Fault, Quote, Ranked, Trajectory, Verdict
from attribution.evidence import Evidence, find_suspicions, preview
from attribution.judges import Answer, Ask, Mode, Phrase, Prose, State, Write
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


def explaining(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    """What `explain` asks, for an estimate."""
    last = len(trajectory.steps) - 1
    if context.judge.writes:
        yield whole(trajectory), [Write(context.prompt("explain", step=last), Explanation, about=(last,))]


def leading(answer: Answer, most: int) -> list[int]:
    """The likeliest steps, without those that only share what the model left over."""
    chances = answer.steps
    least = min(chances.values())
    named = [step for step in chances if chances[step] > least] if list(chances.values()).count(least) > 1 else []
    return (named or list(chances))[:most]


def find_quote(trajectory: Trajectory, words: str, near: int, among: Sequence[int] | None = None) -> Quote | None:
    """The log's own spelling of these words, in the step nearest to `near`."""
    pattern, steps = pattern_of(words), trajectory.steps
    for index in sorted(among or range(len(steps)), key=lambda index: abs(index - near)):
        if found := pattern and pattern.search(steps[index].content):
            return Quote(step=index, text=found[0])
    return None


def pattern_of(words: str) -> re.Pattern[str] | None:
    """Finds a model's quote, whose case and white space may differ. None if it is too short to prove anything."""
    parts = words.strip().strip("\"'“”‘’`").removesuffix("...").strip("… ").split()
    if len(" ".join(parts)) < _SHORTEST_QUOTE:
        return None
    return re.compile(r"\s+".join(map(re.escape, parts[:120])), re.IGNORECASE)


def _from_evidence(evidence: Evidence, step: int, composed: str) -> tuple[str, tuple[Quote, ...]]:
    fired = sorted((find for find in find_suspicions(evidence) if find.step == step), key=lambda find: -find.weight)[:1]
    seen = [find.reason for find in fired] or [signal.detail for signal in evidence.signals_by_step.get(step, ())][:1]
    if not seen and not composed:
        seen = [f"No rule fires on it. It reads: “{preview(evidence.trajectory.steps[step], 140)}”"]
    quotes = tuple(quote for find in fired for quote in find.quotes) or evidence.reading.passages[step].opening()
    return " ".join([composed or "The model finds this step the likeliest cause.", *seen]), quotes
