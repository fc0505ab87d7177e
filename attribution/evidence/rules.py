"""Rules that turn evidence into suspicion of single steps, and each step's probability.

A rule's weight is in log-odds, and is added to a prior that comes from the step's position. Stored rankers add to these
scores, so they never change: a rule is mended in `suspects`, and a new one goes in `tool_use`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attribution.core import Quote, Signature, Step, best_step, listing, softmax
from attribution.evidence.ending import Ending, FinalAnswer
from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import Range, StepText, once_per_step
from attribution.evidence.task_conditions import Condition
from attribution.evidence.values import value_keys
from attribution.evidence.words import fold_case, sentence_bounds, stems

_MADE_UP = re.compile(
    r"""\b(?:(?:simulat|fabricat)(?:e|ed|ing)\b|hypothetical|made[ -]up|(?<!:)placeholder(?![\\"']*[=:])
    | (?:sample|dummy|mock|fake|synthetic|example|assumed|representative)[ ](?:\w+[ ])?
      (?:data|dataset|values?|figures|numbers|prices?|rows|records)
    | (?:let's|let[ ]us|I[ ]will|I'll|we[ ]will|we'll|we[ ]can|I|we)[ ](?:just[ ])?(?:assume|guess)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_MADE_UP_WORDS = {
    **dict.fromkeys(("simulat", "fabricat", "hypothetical", "made up", "made-up", "placeholder", "sample"), 0),
    **dict.fromkeys(("dummy", "mock", "fake", "synthetic", "example", "representative"), 0),
    **dict.fromkeys(("assume", "guess"), len("we will just ")),
}
"""Every match of `_MADE_UP` has one of these, at most so many characters after its start."""
_TRANSIENT = re.compile(r"time[d ]*out|rate.?limit|\b(?:429|50\d)\b|unavailable|connection|temporar", re.IGNORECASE)
_FALSE_STATEMENTS = {"changed": 3.4, "miscalculated": 3.2, "false_success": 3.6, "contradiction": 3.2, "unsourced": 1.0}
_ANSWER_ORIGIN_BONUS = 0.8
_POSITION_SHARE = 0.25
"""Rules cannot see most faults of reasoning, so this share of the probability comes from position alone."""
_UNIFORM_SHARE = 0.2
"""A rule may find a real fault that did not fail the run, so this share, fitted on Who&When, is spread evenly."""
_MIN_PRIOR = -2.5
"""The lowest position score of a step at which a rule fires, however late in a long run that is."""


class Suspicion(NamedTuple):
    rule: str
    """The kind of fault, a key of `RULE_NAMES`."""
    step: int
    weight: float
    reason: str
    quotes: tuple[Quote, ...] = ()
    tool: str | None = None
    """The tool whose call is at fault or is misreported."""
    argument: str | None = None
    """The key of the argument at fault, in snake case."""

    @property
    def signature(self) -> Signature:
        return Signature(kind=self.rule, tool=self.tool, detail=self.argument)


def discount_later(suspicions: list[Suspicion]) -> Iterator[Suspicion]:
    """The suspicions in step order. Later ones of a kind weigh less, as they tend to follow from the first."""
    earlier: dict[str, float] = {}
    for suspicion in sorted(suspicions, key=lambda suspicion: suspicion.step):
        family = "false statement" if suspicion.rule in _FALSE_STATEMENTS else suspicion.rule
        strongest = earlier.get(family, 0)
        earlier[family] = max(strongest, suspicion.weight)
        yield suspicion._replace(weight=suspicion.weight - 0.5 * min(strongest, suspicion.weight))


def score_positions(run: RunIndex, answer_origin: int | None) -> list[float]:
    """Each step's prior. Early work is likeliest, since the rest builds on it, and so is the origin of the answer.

    Tools, users and routing steps seldom cause a fault.
    """
    scores = []
    turns = 0
    for text in run.texts:
        step = text.step
        score = -0.7 * math.log1p(turns)
        if step.kind != "agent":
            score -= 9 if step.kind == "system" else 7
        elif not text.is_work:
            score -= 2.5
        elif step.purpose == "plan" and not text.acts:
            score -= 1.2
        elif step.purpose == "replan" or (run.instructs(step) and not text.acts):
            score -= 1.0
        else:
            turns += 1
        scores.append(score + _ANSWER_ORIGIN_BONUS if text.index == answer_origin else score)
    return scores


def step_probabilities(steps: Sequence[Step], prior: Sequence[float], suspicions: Sequence[Suspicion]) -> list[float]:
    """A probability for each step, from its score by position and the suspicions. All are above 0."""
    scores = list(prior)
    for suspicion in suspicions:
        scores[suspicion.step] = max(scores[suspicion.step], _MIN_PRIOR) + suspicion.weight
    mixed = [
        (1 - _POSITION_SHARE) * by_rules + _POSITION_SHARE * by_position
        for by_rules, by_position in zip(softmax(scores), softmax(prior), strict=True)
    ]
    if best_step(mixed) not in {suspicion.step for suspicion in suspicions}:
        return mixed
    share = _UNIFORM_SHARE / sum(step.kind == "agent" for step in steps)
    return [
        (1 - _UNIFORM_SHARE) * probability + (share if step.kind == "agent" else 0)
        for probability, step in zip(mixed, steps, strict=True)
    ]


def false_statements(run: RunIndex, signals: list[Signal], answer: FinalAnswer | None) -> Iterator[Suspicion]:
    """A value that later steps build on weighs more, and more again if it reaches the answer."""
    answer_keys = value_keys(answer.text) if answer else set()
    for signal in (signal for signal in signals if signal.kind in _FALSE_STATEMENTS):
        weight, reason = _FALSE_STATEMENTS[signal.kind] * signal.strength, signal.detail
        if signal.key and (uses := run.later_uses(signal.key, signal.step)):
            weight += 0.6
            reason += f" It is carried on in step{'s' if len(uses) > 1 else ''} {listing(uses, 5)}"
            reason += " and reaches the answer." if signal.key in answer_keys else "."
        yield Suspicion(signal.kind, signal.step, weight + 0.5 * (signal.key in answer_keys), reason, signal.quotes)


def made_up_data(run: RunIndex) -> list[Suspicion]:
    """It is no fault where the task itself speaks of such data."""
    found = [suspicion for text in run.work if (suspicion := _made_up_in(run, text))]
    return [] if found and _MADE_UP.search(run.trajectory.task) else found


@looks_only_back
def _made_up_in(run: RunIndex, text: StepText) -> Suspicion | None:
    words = _made_up_words(text)
    if words is None:
        return None
    invents = any(run.is_new(key, text.index) for key in text.keys.own)
    reason = f"{text.agent} goes on with assumed or made-up data in place of the real thing."
    weight = 2.2 if invents and (text.acts or not text.step.purpose) else 0.8
    return Suspicion("made_up", text.index, weight, reason, text.quote(*words))


@once_per_step
def _made_up_words(text: StepText) -> Range | None:
    folded = fold_case(text.own)
    starts: list[int] = []
    for word in filter(folded.__contains__, _MADE_UP_WORDS):
        for place in re.finditer(word, folded):
            starts += range(max(0, place.start() - _MADE_UP_WORDS[word]), place.start() + 1)
    for start in sorted(starts):
        if found := _MADE_UP.match(text.own, start):
            return found.span()
    return None


def failed_calls(run: RunIndex, signals: list[Signal], errors: list[Signal], ending: Ending) -> Iterator[Suspicion]:
    """Blames the caller, not the tool that reports the error. A transient failure weighs less."""
    misreported = {signal.other for signal in signals if signal.kind == "false_success"}
    for error in errors:
        caller = error.cause
        text = run.texts[caller]
        from_provider = error.step == ending.step and ending.kind == "provider error"
        if from_provider or not text.is_work or not (text.acts or error.other is not None):
            continue
        where = "" if caller == error.step else f" at step {error.step}"
        reason = f"{text.agent}'s call fails{where}, and no later call to that tool succeeds."
        weight = 0.9 if _TRANSIENT.search(error.detail) or error.step in misreported else 1.6
        weight *= 0.7 if len(run.after(error.step, 8)) == 8 else 1  # the run found a way to go on
        calls = text.step.tool_calls
        quotes = (Quote(step=caller, text=str(calls[-1])[:220]),) if calls else text.opening()
        yield Suspicion("failed_call", caller, weight, reason, quotes + error.quotes)


def missing_replies(run: RunIndex, signals: list[Signal], ending: Ending) -> Iterator[Suspicion]:
    """A missing reply counts if the silent agent never speaks again, unless a limit or the provider ended the run."""
    missing = [signal for signal in signals if signal.kind == "no_reply"]
    last_message = {text.agent.casefold(): text.index for text in run.work if text.content} if missing else {}
    for signal in missing:
        step = run.steps[signal.step]
        spoke = bool(step.text.strip())
        silent = (step.recipient or "") if spoke else step.agent
        cut_short = spoke and ending.kind in ("limit", "provider error")
        if last_message.get(silent.casefold(), -1) <= signal.step and not cut_short:
            yield Suspicion("no_reply", signal.step, 2.2, signal.detail, signal.quotes)


def loops(run: RunIndex, signals: list[Signal]) -> Iterator[Suspicion]:
    """One repeat is a retry. Two or more of the same step are a loop, and the first repeat is blamed."""
    chains: dict[int, list[Signal]] = {}
    for signal in signals:
        if signal.kind == "repeat" and signal.other is not None:
            chains[signal.step] = chains.setdefault(signal.other, [])
            chains[signal.step].append(signal)
    for step, chain in chains.items():
        if len(chain) > 1 and step == chain[0].step:
            again = listing([signal.step for signal in chain[1:]], 5)
            reason = f"{chain[0].detail} It does so again at {again}, with no change of approach."
            share = len(chain) / len(run.work)
            yield Suspicion("loop", step, min(3.0, 1 + 6 * share), reason, chain[0].quotes)


def dropped_conditions(run: RunIndex, conditions: list[Condition]) -> Iterator[Suspicion]:
    """A plan or instruction restates nearly all of the task except a firm condition, which is not mentioned again.

    It weighs most in a new plan or the first instruction, since the reader is then told nothing else.
    """
    task = run.trajectory.task
    instructions = [text for text in run.work[:-1] if run.directs(text.step) or text is run.work[0]]
    for condition in (condition for condition in conditions if condition.firm):
        last = condition.mentions[-1] if condition.mentions else -1
        others = [other for other in conditions if other is not condition]
        mentioned = Counter(step for other in others for step in other.mentions)
        # The rest of the condition's sentence may be left out too.
        left, right = sentence_bounds(task, condition.start, condition.end)
        rest = stems(task[: left or condition.start] + " " + task[right if left else condition.end :])
        for text in (text for text in instructions if text.index > last):
            kept = mentioned[text.index]
            whole = kept == len(others) and len(rest) > 2 and len(rest.intersection(text.own_stems)) >= 0.7 * len(rest)
            if not whole and kept < max(2, 0.7 * len(others)):
                continue
            if text.step.purpose == "replan" and last >= 0:
                weight = 3.2
            elif whole and text is instructions[0]:
                weight = 2.8
            else:  # a later instruction may rightly cover only what is left to do
                weight = 1.8 if whole else 0.8
            reason = f"{text.agent} restates the task without “{condition.text}”"
            reason += ", and no later step mentions that condition."
            cues = [other.cue for other in others if other.firm] or [other.cue for other in others]
            cue = re.search("|".join(cues), text.own, re.IGNORECASE) if cues else None
            quotes = text.quote(*cue.span()) if cue else text.opening()
            yield Suspicion("dropped", text.index, weight, reason, quotes)
            break


def off_task(run: RunIndex) -> Iterator[Suspicion]:
    """The opening plan shares almost no words with the task."""
    task = run.task_stems
    for text in run.work[:1]:
        is_long_plan = text.step.purpose == "plan" and len(task) >= 8 and len(text.own_stems) >= 30
        if is_long_plan and len(task.intersection(text.own_stems)) < 0.2 * len(task):
            reason = f"{text.agent}'s plan is about something else: it shares almost no words with the task."
            yield Suspicion("off_task", text.index, 3.0, reason, text.opening())
