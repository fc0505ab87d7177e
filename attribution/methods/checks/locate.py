"""A problem that the grader's knowledge shows, and finding the step to blame for a missing call or a wrong value."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from attribution.core import Quote, Signature, one_line
from attribution.evidence import Evidence, StepText, find_values, pattern_for, stems
from attribution.methods.checks.calls import ABSENT, Call, Difference, leaves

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


def shown(value: Any, width: int = 90) -> str:
    """An argument's value, for a sentence."""
    if value is ABSENT:
        return "nothing"
    return (
        f"“{one_line(value, width)}”"
        if isinstance(value, str)
        else one_line(json.dumps(value, ensure_ascii=False), width)
    )


class Place(NamedTuple):
    step: int
    why: str
    confidence: float
    quotes: tuple[Quote, ...] = ()


def name_words(name: str) -> list[str]:
    """`getUser` and `mcp__shop__get_user` both give `get` and `user`."""
    return [word.lower() for word in _NAME_WORD.findall(re.split(r"__|\.", name)[-1])] or [name]


def is_handover(tool: str) -> bool:
    return bool(_HANDOVER.search(" ".join(name_words(tool))))


def last_work(evidence: Evidence) -> StepText:
    """The last step in which an agent did or said something, or else the last step."""
    run = evidence.run_index
    return next((text for text in reversed(run.work) if text.content.strip()), run.texts[-1])


def requested_at(evidence: Evidence, call: Call) -> int:
    """The call's step. For a call that the user made, the agent's message before it."""
    earlier = (text.index for text in reversed(evidence.run_index.work) if text.index < call.step)
    return next(earlier, call.step) if call.by_user else call.step


def gave_up(evidence: Evidence, missing: Call, made: Sequence[Call]) -> Place:
    """Where the agent refused to do what the call does, or else handed over, or else stopped."""
    handover = next((call for call in reversed(made) if is_handover(call.tool) and not call.by_user), None)
    last = last_work(evidence)
    if handover and len(evidence.run_index.after(handover.step, 6)) == 6:
        handover = None  # the run went on, so another agent took over
    if refusal := _refusal(evidence, missing):
        then = f", and it hands over at step {handover.step}" if handover else ""
        why = f"A missing call has no step of its own; step {refusal.step} is where the agent seems to refuse it{then}."
        return Place(refusal.step, why, 0.45, (refusal,))
    if handover:
        why = f"A missing call has no step of its own; at step {handover.step} the agent hands over ({handover.tool})."
        return Place(handover.step, why, 0.35, (handover.quote,))
    why = f"A missing call has no step of its own; step {last.index} is where the agent stops without it."
    return Place(last.index, why, 0.2, last.opening())


def value_origin(evidence: Evidence, difference: Difference, call_step: int, blamed: int) -> Place:
    """The call is blamed, unless an agent had made up or worked out the wrong value before."""
    made, expected = list(leaves(difference.made)), list(leaves(difference.expected))
    wrong = next((value for value in made if value not in expected and _is_traceable(value)), None)
    right = next((value for value in expected if value not in made and _is_traceable(value)), None)
    place = Place(blamed, "", 0.55)
    quotes: tuple[Quote, ...] = ()
    if wrong is not None:
        text, quotes = first_with(evidence, str(wrong), call_step) or (None, ())
        if text is None and not _is_given(evidence, str(wrong)):
            place = Place(blamed, f"No earlier step has {shown(wrong)}.", 0.65)
        elif text and text.is_work and not text.given_parts:
            place = Place(
                text.index, f"{shown(wrong)} first comes in at step {text.index}, from {text.agent}.", 0.5, quotes
            )
        elif text:
            place = Place(blamed, f"{shown(wrong)} was taken from {described(text)}.", 0.5, quotes)
    if right is not None and (found := first_with(evidence, str(right), call_step)):
        if quotes and quotes[0].step == found[0].index:
            return place._replace(why=f"{place.why} The right value is in that step too.")
        return place._replace(why=f"{place.why} The right value, {shown(right)}, is in {described(found[0])}.".strip())
    if right is not None and not _is_given(evidence, str(right)):
        return place._replace(why=f"{place.why} The right value appears nowhere before the call.".strip())
    return place if place.why else place._replace(why="The choice of that value may lie in an earlier step.")


def first_with(evidence: Evidence, value: str, before: int) -> tuple[StepText, tuple[Quote, ...]] | None:
    """The first step that has the value, in any spelling of a number, with the words around it."""
    pattern = whole(value)
    for text in evidence.run_index.texts[:before]:
        for offset, part in text.parts:
            if found := pattern.search(part):
                return text, text.quote(offset + found.start(), offset + found.end())
    return None


def whole(value: str) -> re.Pattern[str]:
    """Matches the value, but not as a part of a longer word."""
    pattern = pattern_for(value)
    assert pattern
    return re.compile(rf"(?<![A-Za-z\d]){pattern.pattern}(?![A-Za-z\d])", pattern.flags)


def _is_traceable(value: Any) -> bool:
    """A small count or a common word is found anywhere, and says nothing of where it came from."""
    text = str(value).strip()
    if isinstance(value, bool) or not 2 < len(text) < 80:
        return False
    if isinstance(value, int | float):
        return any(found.is_distinctive for found in find_values(text))
    is_date = bool(re.match(r"\d{4}-\d\d-\d\d", text))  # people write one in too many other ways
    return not is_date and (any(map(str.isdigit, text)) or not text.islower() or not text.replace("_", "").isalpha())


def _is_given(evidence: Evidence, value: str) -> bool:
    return any(map(whole(value).search, [evidence.trajectory.task, *evidence.trajectory.descriptions.values()]))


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
