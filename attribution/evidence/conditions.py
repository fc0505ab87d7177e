"""The task's conditions, and where the agents stop mentioning each."""

import re
from dataclasses import dataclass

from attribution.evidence.index import RunIndex, StepText
from attribution.evidence.text import STOP_WORDS, stems
from attribution.evidence.values import find_values

_BOUND = r"""at[ ](?:least|most)|(?:no[ ]|not[ ])?(?:more|less|fewer|later|earlier|heavier|longer)[ ]than|up[ ]to
    |under|over|below|above|within|before|after|between|exactly|without|excluding|except|only|not|no|as[ ]of"""
_TOKEN = re.compile(rf"(?P<bound>\b(?:{_BOUND})\b)|[$€£]?\w+(?:[.,:'’/-]\w+)*%?|(?P<stop>[^\w ])", re.I | re.VERBOSE)
_DEMAND = re.compile(
    r"\b(?:must|needs?|should|has to|have to|requires?|with|and is|that|who)(?: \w{1,4}){0,2} \Z", re.I
)
_EXCLUDING = ("no", "not", "without", "excluding", "except")
_SUPERLATIVE = re.compile(r"\b(?:\w{3,}[^rw\W]est|most|least|best|lowest|fewest|first|last)\b", re.IGNORECASE)
_ASKING = """find give tell list show make write book plan compute calculate work answer provide return determine
    express include identify get send check help many name based following according attached""".split()  # noqa: SIM905
_WANTED = re.compile(
    r"\b(?:find|book|pick|choose|buy|order|get|plan|suggest|recommend|want|need)(?: me| us)? an? \Z", re.I
)
_WORDING = re.compile(
    r"\b(?:punctuation|format\w*|decimals?|capital\w*|commas?|articles|zeros?|spaces|abbrev\w+)\b", re.I
)
_MOST = 8


@dataclass(frozen=True)
class Condition:
    text: str
    start: int
    end: int
    """Where it stands in the task."""
    firm: bool
    """Worded as a bound or a demand, as opposed to naming the subject."""
    mentions: tuple[int, ...]
    """The steps in which an agent mentions it in its own words."""
    dropped_at: int | None
    """The first instruction, or else turn, after which none mentions it again."""
    cue: str
    """A pattern that finds its mentions."""


def find_conditions(reading: RunIndex) -> list[Condition]:
    """Cut the task at its small words, and keep the phrases that bound, demand, rank or name something."""
    task = reading.trajectory.task[:3000]
    weighed: list[tuple[int, tuple[int, int]]] = []
    for start, end in _phrases(task):
        joined = weighed and weighed[-1][0] == 3 and task[weighed[-1][1][1] : start] in (" and ", " and a ", ", ")
        weighed.append((max(_weight(task, start, end), 3 if joined else 0), (start, end)))
    ranked = sorted(weighed, key=lambda item: -item[0])
    instructions = [passage for passage in reading.work if passage.step.purpose or reading.instructs(passage.step)]
    carriers = instructions if sum(bool(p.step.recipient) for p in instructions) > 1 else reading.work
    conditions: dict[str, Condition] = {}
    for weight, (start, end) in ranked:
        text = task[start:end]
        if not weight or len(conditions) == _MOST or text.lower() in conditions:
            continue
        numbers = {value.key for value in find_values(text)}
        words = stems(re.sub(_BOUND, "", text, flags=re.I | re.VERBOSE) if numbers else text)
        if _is_kind_wanted(task, start, end):  # in `a vegetarian restaurant`, the noun alone is no mention
            words = stems(text.rpartition(" ")[0])
        if not numbers and not words:
            continue
        mentions = tuple(passage.index for passage in reading.work if _mentions(passage, numbers, words))
        last = max({passage.index for passage in carriers}.intersection(mentions[-50:]), default=-1)
        dropped_at = next((p.index for p in carriers if p.index > last and len(p.own_stems) > 4), None)
        cue = "|".join(
            [re.escape(value.text) for value in find_values(text)] + [rf"{word}\w*" for word in sorted(words)]
        )
        conditions[text.lower()] = Condition(text, start, end, weight >= 3, mentions, dropped_at, rf"\b(?:{cue})")
    return sorted(conditions.values(), key=lambda condition: condition.start)


def _phrases(task: str) -> list[tuple[int, int]]:
    phrases: list[tuple[int, int]] = []
    start, end, bound_only = None, 0, False
    for token in _TOKEN.finditer(task + "."):
        word = token[0].lower()
        if bound_only and word in ("a", "an", "the"):
            continue
        breaks = (
            token["stop"]
            or token["bound"]
            or re.split("['’]", word)[0] in STOP_WORDS
            or (word in _ASKING and start is None)
        )
        if breaks and start is not None:
            if not bound_only:
                phrases.append((start, end))
            start = None
        if token["bound"] or not breaks:
            start, end = token.start() if start is None else start, token.end()
        bound_only = bool(token["bound"])
    return [(start, end) for start, end in phrases if 2 < end - start < 60]


def _weight(task: str, start: int, end: int) -> int:
    text = task[start:end]
    first = _TOKEN.match(text)
    if _WORDING.search(text):  # how to write the answer down is no concern of those who look for it
        return 1
    if first and first["bound"]:
        bound = first[0].lower()
        return 4 if bound in _EXCLUDING or (bound != "as of" and any(map(str.isdigit, text))) else 2
    if _is_kind_wanted(task, start, end):
        return 3
    substantial = " " in text or text.endswith("ble")
    if _DEMAND.search(task, max(0, start - 24), start) and substantial and not text[0].isupper():
        return 3
    if _SUPERLATIVE.search(text) or any(character.isdigit() for character in text):
        return 2
    return int((text[0].isupper() and start > 0) or " " in text or "-" in text)


def _is_kind_wanted(task: str, start: int, end: int) -> bool:
    text = task[start:end]
    return 0 < text.count(" ") < 3 and text.islower() and bool(_WANTED.search(task, max(0, start - 24), start))


def _mentions(passage: StepText, numbers: set[str], words: set[str]) -> bool:
    shared = len(words & passage.own_stems)
    if not numbers:
        return shared * 2 >= len(words) or (len(words) > 2 and max(sorted(words), key=len) in passage.own_stems)
    stated = any(value.key in numbers for value in passage.own_values)
    return stated and (shared > 0 or not words or any(len(number) > 1 for number in numbers))
