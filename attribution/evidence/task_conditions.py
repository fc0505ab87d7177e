"""The task's conditions, and where the agents stop mentioning each."""

import re
from bisect import bisect_right
from typing import NamedTuple

from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.step_text import StepText, once_per_step
from attribution.evidence.values import find_values
from attribution.evidence.words import STOP_WORDS, stems

_BOUND = r"""at[ ](?:least|most)|(?:no[ ]|not[ ])?(?:more|less|fewer|later|earlier|heavier|longer)[ ]than|up[ ]to
    |under|over|below|above|within|before|after|between|exactly|without|excluding|except|only|not|no|as[ ]of"""
_TOKEN = re.compile(rf"(?P<bound>\b(?:{_BOUND})\b)|[$€£]?\w+(?:[.,:'’/-]\w+)*%?|(?P<stop>[^\w ])", re.I | re.VERBOSE)
_DEMAND = re.compile(
    r"\b(?:must|needs?|should|has to|have to|requires?|with|and is|that|who)(?: \w{1,4}){0,2} \Z", re.I
)
_EXCLUDING = ("no", "not", "without", "excluding", "except")
_SUPERLATIVE = re.compile(r"\b(?:\w{3,}[^rw\W]est|most|least|best|lowest|fewest|first|last)\b", re.IGNORECASE)
_REQUEST_WORDS = """find give tell list show make write book plan compute calculate work answer provide return determine
    express include identify get send check help many name based following according attached""".split()  # noqa: SIM905
_ASKS_FOR = re.compile(
    r"\b(?:find|book|pick|choose|buy|order|get|plan|suggest|recommend|want|need)(?: me| us)? an? \Z", re.I
)
_ANSWER_FORMAT = re.compile(
    r"\b(?:punctuation|format\w*|decimals?|capital\w*|commas?|articles|zeros?|spaces|abbrev\w+)\b", re.I
)
_MAX_CONDITIONS = 8


class Condition(NamedTuple):
    text: str
    start: int
    end: int
    """Its range in the task."""
    firm: bool
    """Worded as a bound or a demand, as opposed to naming the subject."""
    mentions: tuple[int, ...]
    """The steps in which an agent mentions it in its own words."""
    dropped_at: int | None
    """The first instruction, or in a run without them the first turn, from which on it is not mentioned."""
    cue: str
    """A pattern that finds its mentions."""


class _Phrase(NamedTuple):
    """A condition as the task words it, and the keys and stems that show a mention of it."""

    condition: Condition
    numbers: frozenset[str]
    words: frozenset[str]


def find_conditions(run: RunIndex) -> list[Condition]:
    phrases = _read_task(run.task)
    instructions = [text for text in run.work if run.directs(text.step)]
    candidates = instructions if sum(bool(text.step.recipient) for text in instructions) > 1 else run.work
    indexes = [text.index for text in candidates]
    mentions: list[list[int]] = [[] for _ in phrases]
    for text in run.work if phrases else ():
        for position in _mentioned(run, text):
            mentions[position].append(text.index)
    conditions = []
    for phrase, steps in zip(phrases, mentions, strict=True):
        last = max(set(steps[-50:]).intersection(indexes), default=-1)
        later = candidates[bisect_right(indexes, last) :]
        dropped_at = next((text.index for text in later if len(text.own_stems) > 4), None)
        conditions.append(phrase.condition._replace(mentions=tuple(steps), dropped_at=dropped_at))
    return conditions


def has_firm_condition(run: RunIndex) -> bool:
    """This reads only the task, whereas `find_conditions` reads every step."""
    return any(phrase.condition.firm for phrase in _read_task(run.task))


@once_per_step
def _read_task(text: StepText) -> list[_Phrase]:
    """Split the task at its stop words, and keep the phrases that limit, demand, rank or name something."""
    task = text.content[:3000]
    weighted: list[tuple[int, int, int]] = []
    for start, end in _phrases(task):
        joined = weighted and weighted[-1][0] == 3 and task[weighted[-1][2] : start] in (" and ", " and a ", ", ")
        weighted.append((max(_weight(task, start, end), 3 if joined else 0), start, end))
    kept: dict[str, _Phrase] = {}
    for weight, start, end in sorted(weighted, key=lambda phrase: -phrase[0]):
        phrase = task[start:end]
        if not weight or len(kept) == _MAX_CONDITIONS or phrase.lower() in kept:
            continue
        values = list(find_values(phrase))
        numbers = frozenset(value.key for value in values)
        words = stems(re.sub(_BOUND, "", phrase, flags=re.I | re.VERBOSE) if numbers else phrase)
        if _is_requested_item(task, start, end):  # in `a vegetarian restaurant`, the noun alone does not count
            words = stems(phrase.rpartition(" ")[0])
        if numbers or words:
            cue = "|".join([re.escape(value.text) for value in values] + [rf"{word}\w*" for word in sorted(words)])
            condition = Condition(phrase, start, end, weight >= 3, (), None, rf"\b(?:{cue})")
            kept[phrase.lower()] = _Phrase(condition, numbers, frozenset(words))
    return sorted(kept.values(), key=lambda phrase: phrase.condition.start)


def _phrases(task: str) -> list[tuple[int, int]]:
    phrases: list[tuple[int, int]] = []
    start, end, bound_only = None, 0, False
    for token in _TOKEN.finditer(task + "."):
        word = token[0].lower()
        if bound_only and word in ("a", "an", "the"):
            continue
        is_filler = word.replace("’", "'").partition("'")[0] in STOP_WORDS or (word in _REQUEST_WORDS and start is None)
        breaks = token["stop"] or token["bound"] or is_filler
        if breaks and start is not None:
            if not bound_only:
                phrases.append((start, end))
            start = None
        if token["bound"] or not breaks:
            start, end = token.start() if start is None else start, token.end()
        bound_only = bool(token["bound"])
    return [(start, end) for start, end in phrases if 2 < end - start < 60]


def _weight(task: str, start: int, end: int) -> int:
    """How much a phrase looks like a condition, from 0 to 4. From 3 on, it is firm."""
    text = task[start:end]
    first = _TOKEN.match(text)
    if _ANSWER_FORMAT.search(text):  # the answer's format does not matter to the agents that search for it
        return 1
    if first and first["bound"]:
        bound = first[0].lower()
        return 4 if bound in _EXCLUDING or (bound != "as of" and any(map(str.isdigit, text))) else 2
    if _is_requested_item(task, start, end):
        return 3
    substantial = " " in text or text.endswith("ble")
    if _DEMAND.search(task, max(0, start - 24), start) and substantial and not text[0].isupper():
        return 3
    if _SUPERLATIVE.search(text) or any(character.isdigit() for character in text):
        return 2
    return int((text[0].isupper() and start > 0) or " " in text or "-" in text)


def _is_requested_item(task: str, start: int, end: int) -> bool:
    text = task[start:end]
    return 0 < text.count(" ") < 3 and text.islower() and bool(_ASKS_FOR.search(task, max(0, start - 24), start))


@looks_only_back
def _mentioned(run: RunIndex, text: StepText) -> list[int]:
    """The positions of the conditions that a step mentions."""
    said = set(text.own_stems)
    positions = []
    for position, (_, numbers, words) in enumerate(_read_task(run.task)):
        if numbers:
            is_named = not words or not said.isdisjoint(words) or max(map(len, numbers)) > 1
            is_mentioned = is_named and not numbers.isdisjoint(text.keys.own)
        elif shared := len(words & said):
            is_mentioned = shared * 2 >= len(words) or (len(words) > 2 and max(sorted(words), key=len) in said)
        else:
            continue
        if is_mentioned:
            positions.append(position)
    return positions
