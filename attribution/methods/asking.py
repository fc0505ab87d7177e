"""Shared by the methods that ask a model: choosing steps, common questions, and turning answers into a verdict."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from pydantic import BaseModel, Field

from attribution.core import Edge, Fault, Quote, Ranked, Relation, Trajectory, Verdict
from attribution.evidence import Evidence, preview
from attribution.judges import Answer, LongText, Mode, PickStep, Query, ShortText, State, Write
from attribution.methods.base import Context

RELATIONS: tuple[Relation, ...] = get_args(Relation)
_MIN_QUOTE_LENGTH = 4
_MAX_LOOKBACK = 254
_TOP = 3  # how many sources the model may name for a step


class Explanation(BaseModel):
    reason: LongText = Field(description="what is wrong in that step and how it led to the failure, in two sentences")
    quote: ShortText = Field("", description="a few words copied exactly from that step")
    mode: Mode = None


def steps_to_judge(context: Context) -> list[int]:
    """The agents' steps, except for routing. The other steps are still shown to the model."""
    steps = context.evidence.trajectory.steps
    work = [step.index for step in steps if step.kind == "agent" and step.purpose != "routing"]
    return work if work and not context.settings.all_steps else list(context.step_range)


def top_steps(answer: Answer, limit: int) -> list[int]:
    """The likeliest steps, without those that the model did not name and that share the remaining probability."""
    chances = answer.steps
    least = min(chances.values())
    named = [step for step in chances if chances[step] > least] if list(chances.values()).count(least) > 1 else []
    return (named or list(chances))[:limit]


def find_quote(trajectory: Trajectory, words: str, near: int, among: Sequence[int] | None = None) -> Quote | None:
    """These words as the log spells them, from the step nearest to `near` that has them."""
    pattern, steps = quote_pattern(words), trajectory.steps
    for index in sorted(among or range(len(steps)), key=lambda index: abs(index - near)):
        if found := pattern and pattern.search(steps[index].content):
            return Quote(step=index, text=found[0])
    return None


def quote_pattern(words: str) -> re.Pattern[str] | None:
    """A pattern for a quote, ignoring case and white space. None if the quote is too short to prove anything."""
    parts = words.strip().strip("\"'“”‘’`").removesuffix("...").strip("… ").split()
    if len(" ".join(parts)) < _MIN_QUOTE_LENGTH:
        return None
    return re.compile(r"\s+".join(map(re.escape, parts[:120])), re.IGNORECASE)


def blame(context: Context, chances: Mapping[int, float], answer: Answer, fallback: str = "") -> Verdict:
    """Blame the likeliest step, the first on a tie. If `answer` has no reason, use `fallback` and the evidence."""
    evidence = context.evidence
    order = sorted(chances, key=lambda step: -chances[step])
    step, agent = order[0], evidence.trajectory.steps[order[0]].agent
    quote = find_quote(evidence.trajectory, answer.quote, step)
    reason = answer.reason
    quotes: tuple[Quote, ...] = (quote,) if quote else ()
    notes = {
        "the model's quote is not in the log, and was left out": answer.quote and not quote,
        "no confidence available: the model gave no probability": not answer.weighed,
        "probabilities are the model's own estimate": answer.weighed and context.judge.can_write,
        "reason composed from the log, not by the model": not reason,
    }
    if not reason:
        reason, quotes = _reason_from_evidence(evidence, step, fallback)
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


def explain(context: Context, step: int, weighed: bool) -> Answer:
    """Ask why a step that is already chosen is to blame. A decision model is not asked."""
    if not context.judge.can_write:
        return Answer(weighed=weighed)
    state, text = State(context.step_range), context.prompt("explain", step=step)
    written = context.judge.write(state, text, Explanation, about=(step,))
    return Answer(weighed=weighed, **dict(written))


def explain_worst_case(context: Context) -> Iterator[Query]:
    """What `explain` asks, for an estimate."""
    last = context.step_range[-1]
    if context.judge.can_write:
        yield State(context.step_range), [Write(context.prompt("explain", step=last), Explanation, about=(last,))]


def infer_edges(context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP) -> list[Edge]:
    """Ask how each step relates to earlier ones. Methods that do so share these answers through the cache.

    Returns the edges whose probability reaches the threshold, with each step's likeliest source first.
    """
    answers = context.judge.ask(*relations_query(context, relations, sources))
    return [
        Edge(step=step, source=source, relation=relation, probability=round(chance, 2), observed=False)
        for (relation, step), answer in zip(_pairs(context, relations), answers, strict=True)
        for source, chance in answer.steps.items()
        if chance >= context.settings.blade_threshold
    ]


def relations_query(context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP) -> Query:
    questions = [relation_question(context, *pair, sources) for pair in _pairs(context, relations)]
    return State(context.step_range), questions


def relation_question(context: Context, relation: Relation, step: int, sources: int = _TOP) -> PickStep:
    """`sources` is how many earlier steps the model has to be able to name."""
    text, top = context.prompt("relation", relation=relation, step=step), max(_TOP, sources)
    return PickStep(text, range(max(0, step - _MAX_LOOKBACK), step), top=top, or_none=True, about=(step,))


def _reason_from_evidence(evidence: Evidence, step: int, fallback: str) -> tuple[str, tuple[Quote, ...]]:
    fired = evidence.strongest_suspicions(step, most=1)
    sentences = [fallback or "The model finds this step the likeliest cause."]
    if fired:
        sentences.append(fired[0].reason)
    elif step in evidence.signals_by_step:
        sentences.append(evidence.signals_by_step[step][0].detail)
    elif not fallback:
        sentences.append(f"No rule fires on it. It reads: “{preview(evidence.trajectory.steps[step], 140)}”")
    return " ".join(sentences), evidence.quotes_for(step, fired)


def _pairs(context: Context, relations: Sequence[Relation]) -> list[tuple[Relation, int]]:
    return [(relation, step) for relation in relations for step in context.step_range[1:]]
