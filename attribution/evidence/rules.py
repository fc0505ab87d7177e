"""Rules that turn evidence into suspicion of single steps, and each step's score from rules and position."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from attribution.core import Quote, Step, best_step, listing, softmax
from attribution.evidence.index import RunIndex
from attribution.evidence.signals import Signal
from attribution.evidence.text import sentence_bounds, stems
from attribution.evidence.values import find_values

# Rules that turn evidence into suspicion of single steps. Weights are log-odds, added to a prior from position.


if TYPE_CHECKING:
    from attribution.evidence.evidence import Evidence

_MADE_UP = re.compile(
    r"""\b(?:(?:simulat|fabricat)(?:e|ed|ing)\b|hypothetical|made[ -]up|(?<!:)placeholder(?![\\"']*[=:])
    | (?:sample|dummy|mock|fake|synthetic|example|assumed|representative)[ ](?:\w+[ ])?
      (?:data|dataset|values?|figures|numbers|prices?|rows|records)
    | (?:let's|let[ ]us|I[ ]will|I'll|we[ ]will|we'll|we[ ]can|I|we)[ ](?:just[ ])?(?:assume|guess)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_PASSING = re.compile(r"time[d ]*out|rate.?limit|\b(?:429|50\d)\b|unavailable|connection|temporar", re.IGNORECASE)
_WEIGHTS = {"changed": 3.4, "miscalculated": 3.2, "false_success": 3.6, "contradiction": 3.2, "unsourced": 1.0}


@dataclass(frozen=True)
class Suspicion:
    rule: str
    step: int
    weight: float
    reason: str
    quotes: tuple[Quote, ...] = ()


def find_suspicions(evidence: Evidence) -> list[Suspicion]:
    """In step order. Later suspicions of a kind count for less: they tend to follow from the first."""
    found: list[Suspicion] = []
    earlier: dict[str, float] = {}
    raised = [suspicion for rule in _RULES for suspicion in rule(evidence)]
    for suspicion in sorted(raised, key=lambda suspicion: suspicion.step):
        family = "false statement" if suspicion.rule in _WEIGHTS else suspicion.rule
        strongest = earlier.get(family, 0)
        earlier[family] = max(strongest, suspicion.weight)
        weight = suspicion.weight - 0.5 * min(strongest, suspicion.weight)
        found.append(replace(suspicion, weight=weight))
    return found


def _false_statements(evidence: Evidence) -> Iterator[Suspicion]:
    """A value that later steps build on weighs more, and more again if it reaches the answer."""
    answer = {value.key for value in find_values(evidence.answer.text)} if evidence.answer else set()
    for signal in evidence.signals:
        if signal.kind not in _WEIGHTS:
            continue
        weight, reason = _WEIGHTS[signal.kind] * signal.strength, signal.detail
        if signal.key and (uses := evidence.reading.later_uses(signal.key, signal.step)):
            weight += 0.6
            reason += f" It is carried on in step{'s' if len(uses) > 1 else ''} {listing(uses, 5)}"
            reason += " and reaches the answer." if signal.key in answer else "."
        yield Suspicion(signal.kind, signal.step, weight + 0.5 * (signal.key in answer), reason, signal.quotes)


def _made_up_data(evidence: Evidence) -> Iterator[Suspicion]:
    if _MADE_UP.search(evidence.trajectory.task):
        return
    for passage in evidence.reading.work:
        if found := _MADE_UP.search(passage.own):
            invents = any(evidence.reading.is_new(value.key, passage.index) for value in passage.own_values)
            reason = f"{passage.step.agent} goes on with assumed or made-up data in place of the real thing."
            weight = 2.2 if invents and (passage.acts or not passage.step.purpose) else 0.8
            yield Suspicion("made_up", passage.index, weight, reason, passage.quote(*found.span()))


def _failed_calls(evidence: Evidence) -> Iterator[Suspicion]:
    """The caller is blamed, not the tool that reports the error. A passing outage is nobody's fault."""
    steps = evidence.trajectory.steps
    misreported = {signal.other for signal in evidence.signals if signal.kind == "false_success"}
    for error in evidence.errors:
        caller = error.cause
        passage = evidence.reading.passages[caller]
        if not passage.is_work or not (passage.acts or error.other is not None) or error.step in evidence.repaired:
            continue
        if error.step == evidence.ending.step and evidence.ending.kind == "provider error":
            continue
        where = "" if caller == error.step else f" at step {error.step}"
        reason = f"{steps[caller].agent}'s call fails{where}, and no later call to that tool succeeds."
        weight = 0.9 if _PASSING.search(error.detail) or error.step in misreported else 1.6
        weight *= 0.7 if len(evidence.reading.after(error.step, 8)) == 8 else 1  # the run found a way to go on
        yield Suspicion("failed_call", caller, weight, reason, _call(evidence, caller) + error.quotes)


def _call(evidence: Evidence, step: int) -> tuple[Quote, ...]:
    calls = evidence.trajectory.steps[step].tool_calls
    return (Quote(step=step, text=str(calls[-1])[:220]),) if calls else evidence.reading.passages[step].opening()


def _silences(evidence: Evidence) -> Iterator[Suspicion]:
    """Silence matters when the silent agent is never heard again, unless the run was cut short from outside."""
    steps = evidence.trajectory.steps
    last_heard = {passage.step.agent.casefold(): passage.index for passage in evidence.reading.work if passage.content}
    for signal in evidence.signals:
        if signal.kind == "no_reply":
            step = steps[signal.step]
            spoke = bool(step.text.strip())
            silent = (step.recipient or "") if spoke else step.agent
            cut_short = spoke and evidence.ending.kind in ("limit", "provider error")
            if last_heard.get(silent.casefold(), -1) <= signal.step and not cut_short:
                yield Suspicion("no_reply", signal.step, 2.2, signal.detail, signal.quotes)


def _loops(evidence: Evidence) -> Iterator[Suspicion]:
    """One repeat is a retry. Two or more of the same thing are a loop, which begins with the first."""
    chains: dict[int, list[Signal]] = {}
    for signal in evidence.signals:
        if signal.kind == "repeat" and signal.other is not None:
            chains[signal.step] = chains.setdefault(signal.other, [])
            chains[signal.step].append(signal)
    for step, chain in chains.items():
        if len(chain) > 1 and step == chain[0].step:
            again = listing([signal.step for signal in chain[1:]], 5)
            reason = f"{chain[0].detail} It does so again at {again}, with no change of approach."
            share = len(chain) / len(evidence.reading.work)
            yield Suspicion("loop", step, min(3.0, 1 + 6 * share), reason, chain[0].quotes)


def _dropped_conditions(evidence: Evidence) -> Iterator[Suspicion]:
    """A brief restates nearly all of the task but a firm condition, which no agent mentions again.

    It weighs most where it is all that its reader is told: in a new plan, or in the first instruction.
    """
    reading, task = evidence.reading, evidence.trajectory.task
    briefs = [p for p in reading.work[:-1] if p.step.purpose or reading.instructs(p.step) or p is reading.work[0]]
    for condition in (condition for condition in evidence.conditions if condition.firm):
        last = condition.mentions[-1] if condition.mentions else -1
        others = [other for other in evidence.conditions if other is not condition]
        mentioned = Counter(step for other in others for step in other.mentions)
        # The rest of the condition's own sentence may go with it.
        left, right = sentence_bounds(task, condition.start, condition.end)
        rest = stems(task[: left or condition.start] + " " + task[right if left else condition.end :])
        for passage in (brief for brief in briefs if brief.index > last):
            kept = mentioned[passage.index]
            whole = len(rest) > 2 and len(rest & passage.own_stems) >= 0.7 * len(rest) and kept == len(others)
            if not whole and kept < max(2, 0.7 * len(others)):
                continue
            if passage.step.purpose == "replan" and last >= 0:
                weight = 3.2
            elif whole and passage is briefs[0]:
                weight = 2.8
            else:  # a later instruction may rightly cover only what is left to do
                weight = 1.8 if whole else 0.8
            reason = f"{passage.step.agent} restates the task without “{condition.text}”"
            reason += ", and no later step mentions that condition."
            cues = [other.cue for other in others if other.firm] or [other.cue for other in others]
            cue = re.search("|".join(cues), passage.own, re.IGNORECASE) if cues else None
            quotes = passage.quote(*cue.span()) if cue else passage.opening()
            yield Suspicion("dropped", passage.index, weight, reason, quotes)
            break


def _off_task(evidence: Evidence) -> Iterator[Suspicion]:
    """The opening plan has next to nothing in common with the task."""
    wanted = stems(evidence.trajectory.task)
    for passage in evidence.reading.work[:1]:
        long_enough = len(wanted) >= 8 and len(passage.own_stems) >= 30
        if passage.step.purpose == "plan" and long_enough and len(wanted & passage.own_stems) < 0.2 * len(wanted):
            reason = f"{passage.step.agent}'s plan is about something else: it shares almost no words with the task."
            yield Suspicion("off_task", passage.index, 3.0, reason, passage.opening())


_RULES: tuple[Callable[[Evidence], Iterator[Suspicion]], ...] = (
    _false_statements,
    _made_up_data,
    _failed_calls,
    _silences,
    _loops,
    _dropped_conditions,
    _off_task,
)


# How likely each step is to be the decisive one, by position and rules together.


_ORIGIN = 0.8
"""What a step gains by bringing the answer in."""
_DOUBT = 0.25
"""Rules cannot see most faults of reasoning, so this share of the probability always stays with position alone."""
_BESIDE_THE_POINT = 0.2
"""What a rule finds may be real and still not be what sank the run. This share, fitted on Who&When, is spread out."""
_LATEST = -2.5
"""However late in a long run a rule fires, position costs its step no more than this."""


def score_positions(reading: RunIndex, answer_origin: int | None) -> list[float]:
    """Early work is likeliest, since all that follows builds on it, and so is the step that brought the answer in.

    Tools, users and bookkeeping seldom cause a fault.
    """
    scores = []
    turns = 0
    for passage in reading.passages:
        step = passage.step
        score = -0.7 * math.log1p(turns)
        if step.kind != "agent":
            score -= 9 if step.kind == "system" else 7
        elif not passage.is_work:
            score -= 2.5
        elif step.purpose == "plan" and not passage.acts:
            score -= 1.2
        elif step.purpose == "replan" or (reading.instructs(step) and not passage.acts):
            score -= 1.0
        else:
            turns += 1
        scores.append(score + _ORIGIN if passage.index == answer_origin else score)
    return scores


def weigh_steps(steps: Sequence[Step], prior: Sequence[float], suspicions: Sequence[Suspicion]) -> list[float]:
    """A probability for each step, from its score by position and the suspicions. All are above 0."""
    scores = list(prior)
    for suspicion in suspicions:
        scores[suspicion.step] = max(scores[suspicion.step], _LATEST) + suspicion.weight
    mixed = [
        (1 - _DOUBT) * ruled + _DOUBT * placed for ruled, placed in zip(softmax(scores), softmax(prior), strict=True)
    ]
    if best_step(mixed) not in {suspicion.step for suspicion in suspicions}:
        return mixed
    share = _BESIDE_THE_POINT / sum(step.kind == "agent" for step in steps)
    return [
        (1 - _BESIDE_THE_POINT) * probability + (share if step.kind == "agent" else 0)
        for probability, step in zip(mixed, steps, strict=True)
    ]
