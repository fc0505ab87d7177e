"""A problem that the grader's knowledge shows, and finding the step to blame for it."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import accumulate, takewhile
from typing import Any, Literal, NamedTuple

from attribution.core import Quote, Signature, one_line
from attribution.evidence import Evidence, StepText, find_values, pattern_for, stems
from attribution.methods.checks.calls import ABSENT, Call, Difference, leaves, made_calls

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_HANDOVER = re.compile(r"transfer to|hand ?(?:off|over)|escalat|\bhuman")
_REFUSAL = re.compile(
    r"\b(?:cannot|can['’]t|unable to|not able to|won['’]t be able|ineligible|not qualify|no way to"
    r"|(?:not|n['’]t)(?: \w+)? (?:possible|eligible|allowed|permitted|allow|permit))\b",
    re.IGNORECASE,
)
_OF_THE_USER = re.compile(r"\b(?:if|since|still|you(?: are|['’]re)?)\s*$|\bif\b", re.IGNORECASE)
"""Before `cannot`, these make it a condition, or the user's trouble."""
_SYNONYMS = ("update modify change edit", "delete remove", "create add", "send issue offer provide")
_WORD = re.compile("[a-z0-9]+")
_GROUPED_NUMBER = re.compile("[0-9](?<![0-9]{2})[0-9]*+(?:,[0-9]{3})+")
_SENTENCE = re.compile(r"\S(?:[^.!?\n]|[.!?](?=\S))*[.!?]?")


ProblemKind = Literal[
    "missing call",
    "missing user call",
    "unwanted call",
    "wrong argument",
    "rejected call",
    "wrong answer",
    "missing file",
    "failed test",
    "failed check",
    "missing agent",
    "limit",
    "provider error",
    "crash",
]
_LAST_CALLS = 20
_MIN_REPEATS = 3
_MIN_WASTED_CALLS = 5
_USEFUL_CALL_WEIGHT = 5
"""A streak of wasted calls goes on past a useful one if at least so many more come before that."""


class Rank(IntEnum):
    """Which of a run's problems is blamed: the one of the lowest rank, and among those the earliest."""

    STOPPED = 0
    """The run was cut short."""
    DECISIVE = 1
    """It explains a failed check that decided the outcome."""
    LIKELY = 2
    """It may explain one, but no passing run shows whether it matters; or a passing trial differs here."""
    UNPLACED = 3
    """A check that decided the outcome, and that no step can be tied to."""
    MINOR = 4
    """It may have had no part in the outcome."""


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    rank: Rank
    step: int
    what: str
    """Sentences on what went wrong, which the grader is sure of."""
    where: str
    """Sentences on why this step is blamed for it."""
    summary: str
    """A few words, for when another problem is blamed."""
    confidence: float
    """A rough chance that the step is the right one. It is set by the kind of evidence, and not fitted."""
    quotes: tuple[Quote, ...] = ()
    tool: str | None = None
    detail: str | None = None
    """The argument, check, error or agent, in words that other runs with this fault would share."""

    @property
    def signature(self) -> Signature | None:
        """None where only the meaning of the grader's message tells the fault."""
        is_told = self.detail or self.kind != "failed check"
        return Signature(kind=self.kind, tool=self.tool, detail=self.detail) if is_told else None


class Place(NamedTuple):
    step: int
    why: str
    confidence: float
    quotes: tuple[Quote, ...] = ()


class Locator:
    """Finds the step to blame in one run. What several of its problems need is worked out once."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.calls = evidence, made_calls(evidence.trajectory)
        self._answered_calls = [call for call in self.calls if call.result and not call.by_user]

    @cached_property
    def last_work(self) -> StepText:
        return last_work(self.evidence)

    def requested_at(self, call: Call) -> int:
        """The call's step. For a call that the user made, the agent's message before it."""
        work = self.evidence.run_index.work
        earlier = bisect_left(work, call.step, key=lambda text: text.index)
        return work[earlier - 1].index if call.by_user and earlier else call.step

    def gave_up(self, missing: Call) -> Place:
        """Where the agent refused to do what the call does, or else handed over, or else stopped."""
        handover = next((call for call in reversed(self.calls) if is_handover(call.tool) and not call.by_user), None)
        last = self.last_work
        if handover and len(self.evidence.run_index.after(handover.step, 6)) == 6:
            handover = None  # the run went on, so another agent took over
        no_step = "A missing call has no step of its own"
        if refusal := _refusal(self.evidence, missing):
            then = f", and it hands over at step {handover.step}" if handover else ""
            why = f"{no_step}; step {refusal.step} is where the agent seems to refuse it{then}."
            return Place(refusal.step, why, 0.45, (refusal,))
        if handover:
            why = f"{no_step}; at step {handover.step} the agent hands over ({handover.tool})."
            return Place(handover.step, why, 0.35, (handover.quote,))
        why = f"{no_step}; step {last.index} is where the agent stops without it."
        return Place(last.index, why, 0.2, last.opening())

    def value_origin(self, difference: Difference, call: Call) -> Place:
        """The call is blamed, unless an agent had made up or worked out the wrong value before."""
        made, expected = list(leaves(difference.made)), list(leaves(difference.expected))
        wrong = next((value for value in made if value not in expected and _is_traceable(value)), None)
        right = next((value for value in expected if value not in made and _is_traceable(value)), None)
        blamed = self.requested_at(call)
        place = Place(blamed, "", 0.55)
        quotes: tuple[Quote, ...] = ()
        if wrong is not None:
            text, quotes = self.first_with(str(wrong), call.step) or (None, ())
            if text is None and not self._is_given(str(wrong)):
                place = Place(blamed, f"No earlier step has {shown(wrong)}.", 0.65)
            elif text and text.is_work and not text.given_parts:
                why = f"{shown(wrong)} first comes in at step {text.index}, from {text.agent}."
                place = Place(text.index, why, 0.5, quotes)
            elif text:
                place = Place(blamed, f"{shown(wrong)} was taken from {described(text)}.", 0.5, quotes)
        if right is not None and (found := self.first_with(str(right), call.step)):
            if quotes and quotes[0].step == found[0].index:
                return place._replace(why=f"{place.why} The right value is in that step too.")
            why = f"{place.why} The right value, {shown(right)}, is in {described(found[0])}."
            return place._replace(why=why.strip())
        if right is not None and not self._is_given(str(right)):
            return place._replace(why=f"{place.why} The right value appears nowhere before the call.".strip())
        return place if place.why else place._replace(why="The choice of that value may lie in an earlier step.")

    def first_with(self, value: str, before: int) -> tuple[StepText, tuple[Quote, ...]] | None:
        """The first step that has the value, in any spelling of a number, with the words around it."""
        texts = self.evidence.run_index.texts
        having = [self._steps_by_word.get(word, []) for word in _required_words(value)]
        steps: Sequence[int] = min(having, key=len) if having else range(before)
        for text in (texts[step] for step in steps[: bisect_left(steps, before)]):
            for offset, part in text.parts:
                if found := whole(value).search(part):
                    return text, text.quote(offset + found.start(), offset + found.end())
        return None

    def activity(self, was_stopped: bool) -> Place:
        """What the agent was doing when the run ended."""
        calls, last = self.calls, self.last_work
        if not last.is_work:
            return Place(last.index, "The log shows no work by the agent.", 0.3)
        if loop := self.closing_loop:
            [(text, times)] = Counter(call.text for call in loop).most_common(1)
            first, again = [call for call in loop if call.text == text][:2]
            why = f"It was in a loop: {one_line(text, 140)} is called {times} times from step {first.step} on."
            return Place(self.requested_at(again), why, 0.45, (again.quote,))
        final = next((call for call in reversed(calls) if call.step == last.index), None)
        waiting = was_stopped and final is not None and final.result is None
        if not waiting and (streak := self.closing_streak):
            return streak
        if final is None:
            said = f": “{one_line(last.opening()[0].text, 160)}”" if last.opening() else "."
            return Place(last.index, f"{last.agent} last wrote at step {last.index}{said}", 0.2, last.opening())
        doing = "was still waiting for" if waiting else "made its last call,"
        why = f"At step {last.index}, {last.agent} {doing} {one_line(final.text, 200)}."
        return Place(last.index, why, 0.4 if waiting else 0.25, (final.quote,))

    @cached_property
    def closing_loop(self) -> list[Call]:
        """The stretch at the end in which the run makes only calls that it keeps repeating."""
        recent = Counter(call.text for call in self.calls[-_LAST_CALLS:])
        loop = list(takewhile(lambda call: recent[call.text] >= _MIN_REPEATS, reversed(self.calls)))[::-1]
        return loop if len(loop) >= _MIN_REPEATS * len({call.text for call in loop}) else []

    @cached_property
    def closing_streak(self) -> Place | None:
        """Where the stretch at the end begins in which nearly every call fails or gets one and the same result."""
        calls = self._answered_calls
        same, _, _ = _same_result(calls)
        wasted = [call.rejected or _result_text(call) == same for call in calls]
        scores = list(accumulate(1 if is_wasted else -_USEFUL_CALL_WEIGHT for is_wasted in reversed(wasted)))
        if max(scores, default=0) < _MIN_WASTED_CALLS or not wasted[-1]:
            return None
        streak = calls[-1 - scores.index(max(scores)) :]
        failed = [call for call in streak if call.rejected]
        alike = [call for call in streak if not call.rejected and _result_text(call) == same]
        first, *_, last = most = max(failed, alike, key=len)
        what = "failed" if most is failed else f"got {_same_words(same or '')}"
        made = sum(call.step >= first.step for call in streak)
        share = "all" if len(most) == made else f"{len(most)} of"
        why = f"From step {first.step} to the end, {share} its {made} calls {what}."
        return Place(first.step, why, 0.4, (first.quote, last.quote))

    @cached_property
    def wasted_calls(self) -> str:
        """A sentence if many calls failed or got one and the same result, as when a tool is misused."""
        calls = self._answered_calls
        same, times, distinct = _same_result(calls)
        if same is not None:
            return f"Of its {distinct} different calls, {times} got {_same_words(same)}."
        failed = [call for call in calls if call.rejected]
        if len(failed) < max(_MIN_WASTED_CALLS, len(calls) / 3):
            return ""
        return f"Of its {len(calls)} calls, {len(failed)} failed, the first at step {failed[0].step}."

    def _is_given(self, value: str) -> bool:
        trajectory = self.evidence.trajectory
        return any(map(whole(value).search, [trajectory.task, *trajectory.descriptions.values()]))

    @cached_property
    def _steps_by_word(self) -> dict[str, list[int]]:
        """So that tracing thousands of values does not search the whole run for each."""
        steps = defaultdict(list)
        for text in self.evidence.run_index.texts:
            content = "\n".join(part for _, part in text.parts).lower()
            numbers = (number.replace(",", "") for number in _GROUPED_NUMBER.findall(content))
            for word in {*_WORD.findall(content), *numbers}:
                steps[word].append(text.index)
        return steps


def shown(value: Any, width: int = 90) -> str:
    """An argument's value, for a sentence."""
    if value is ABSENT:
        return "nothing"
    if isinstance(value, str):
        return f"“{one_line(value, width)}”"
    return one_line(json.dumps(value, ensure_ascii=False), width)


def name_words(name: str) -> list[str]:
    """`getUser` and `mcp__shop__get_user` both give `get` and `user`."""
    return [word.lower() for word in _NAME_WORD.findall(re.split(r"__|\.", name)[-1])] or [name]


def is_handover(tool: str) -> bool:
    return bool(_HANDOVER.search(" ".join(name_words(tool))))


def last_work(evidence: Evidence) -> StepText:
    """The last step in which an agent did or said something, or else the last step."""
    run = evidence.run_index
    return next((text for text in reversed(run.work) if text.content.strip()), run.texts[-1])


@lru_cache(maxsize=256)
def whole(value: str) -> re.Pattern[str]:
    """Matches the value, but not as a part of a longer word."""
    pattern = pattern_for(value)
    assert pattern
    return re.compile(rf"(?<![A-Za-z\d]){pattern.pattern}(?![A-Za-z\d])", pattern.flags)


def _required_words(value: str) -> list[str]:
    """Words that a text has if `whole(value)` matches in it. Of a number, only its whole part is always written."""
    if re.search("[A-Za-z]", value):
        return _WORD.findall(value.lower())
    return [number.replace(",", "") for number in re.findall("[0-9]+(?:,[0-9]{3})*", value)[:1]]


def _is_traceable(value: Any) -> bool:
    """A small count or a common word is found anywhere, and says nothing of where it came from."""
    text = str(value).strip()
    if isinstance(value, bool) or not 2 < len(text) < 80:
        return False
    if isinstance(value, int | float):
        return any(found.is_distinctive for found in find_values(text))
    is_date = bool(re.match(r"\d{4}-\d\d-\d\d", text))  # people write one in too many other ways
    return not is_date and (any(map(str.isdigit, text)) or not text.islower() or not text.replace("_", "").isalpha())


def described(text: StepText) -> str:
    if text.step.kind == "tool":
        return f"the result of {one_line(text.agent, 60)} at step {text.index}"
    return f"{'the user' if text.step.kind == 'user' else text.agent}'s message at step {text.index}"


def _refusal(evidence: Evidence, missing: Call) -> Quote | None:
    """The first of the refusals that say most about the call: its verb, the other words of its name, and its ids."""
    verb, *others = name_words(missing.tool)
    verb_stems = stems(next((verbs for verbs in _SYNONYMS if verb in verbs.split()), verb))
    other_stems = stems(" ".join([*others, *name_words(" ".join(missing.arguments))]))
    ids = [whole(str(value)) for value in list(leaves(missing.arguments))[:1] if _is_traceable(value)]
    best, most = None, 1
    for text in evidence.run_index.work:
        for found in _SENTENCE.finditer(text.prose) if _REFUSAL.search(text.prose) else ():
            refusal = _REFUSAL.search(found[0])
            if refusal and not _OF_THE_USER.search(found[0], 0, refusal.start()):
                words = stems(found[0])
                score = 2 * bool(words & verb_stems) + bool(words & other_stems)
                score += bool(score) and any(pattern.search(text.prose) for pattern in ids)
                if score > most:
                    best, most = Quote(step=text.index, text=found[0][:300]), score
    return best


def _same_result(calls: Sequence[Call]) -> tuple[str | None, int, int]:
    """The result that most of the different calls got, if there is one; how many got it; and how many there are."""
    distinct = {call.text: call for call in reversed(calls)}.values()
    results = Counter(_result_text(call) for call in distinct if not call.rejected)
    text, times = next(iter(results.most_common(1)), (None, 0))
    return text if times >= max(_MIN_WASTED_CALLS, len(distinct) / 2) else None, times, len(distinct)


def _result_text(call: Call) -> str:
    return call.result.text.strip() if call.result else ""


def _same_words(result: str) -> str:
    return f"the same result, “{one_line(result, 60)}”" if result else "an empty result"
