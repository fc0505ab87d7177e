"""What the methods that ask a model share: what to show it, and how its answers become a verdict."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from pydantic import BaseModel, Field

from attribution.core import Edge, Fault, Quote, Ranked, Relation, Trajectory, Verdict
from attribution.evidence import Evidence, preview
from attribution.judges import Answer, Ask, Mode, Phrase, PickStep, Prose, State, Write
from attribution.methods.base import Context

# What to show a model, which steps to ask about, and which of those that it names to go on with.


def whole(trajectory: Trajectory) -> State:
    return State(range(len(trajectory.steps)))


def steps_to_judge(trajectory: Trajectory, context: Context) -> list[int]:
    """What agents wrote, without bookkeeping. The others stay in view as context."""
    work = [step.index for step in trajectory.steps if step.kind == "agent" and step.purpose != "routing"]
    return work if work and not context.settings.all_steps else list(range(len(trajectory.steps)))


def leading(answer: Answer, most: int) -> list[int]:
    """The likeliest steps, without those that only share what the model left over."""
    chances = answer.steps
    least = min(chances.values())
    named = [step for step in chances if chances[step] > least] if list(chances.values()).count(least) > 1 else []
    return (named or list(chances))[:most]


# Finding in the log the words that a model or a plug-in says it quotes.


_SHORTEST_QUOTE = 4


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


# From a model's answers to a verdict.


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


# Asking a model how each step bears on earlier ones. Methods that do so share the answers through the cache.


RELATIONS: tuple[Relation, ...] = get_args(Relation)
_LATEST = 254
_TOP = 3


def infer_edges(
    trajectory: Trajectory, context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP
) -> list[Edge]:
    """An edge for each earlier step that reaches the threshold. A step's likeliest source comes first."""
    answers = context.judge.ask(*relations_ask(trajectory, context, relations, sources))
    return [
        Edge(step=step, source=source, relation=relation, probability=round(chance, 2), observed=False)
        for (relation, step), answer in zip(_pairs(trajectory, relations), answers, strict=True)
        for source, chance in answer.steps.items()
        if chance >= context.settings.blade_threshold
    ]


def relations_ask(
    trajectory: Trajectory, context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP
) -> Ask:
    return whole(trajectory), [relation_question(context, *pair, sources) for pair in _pairs(trajectory, relations)]


def relation_question(context: Context, relation: Relation, step: int, sources: int = _TOP) -> PickStep:
    """`sources` is how many earlier steps the model has to be able to name."""
    text, top = context.prompt("relation", relation=relation, step=step), max(_TOP, sources)
    return PickStep(text, range(max(0, step - _LATEST), step), top=top, or_none=True, about=(step,))


def _pairs(trajectory: Trajectory, relations: Sequence[Relation]) -> list[tuple[Relation, int]]:
    return [(relation, step) for relation in relations for step in range(1, len(trajectory.steps))]
