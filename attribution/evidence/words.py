"""Words, names and sentences in a text, and a step's one-line preview. All word lists in this package are English."""

import re
import string
from collections.abc import Callable, Iterable
from functools import lru_cache

from attribution.core import Step, one_line
from attribution.readers.builder.blocks import THOUGHT_END

STOP_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before being below between both but
    by can could did do does doing done down during each either else for from further get give go got had has have
    having he her here hers him his how i if in into is it its just let lets like ll may me might more much must my
    need needs no nor not now of off ok okay on once one only onto or other our out over own per please re same shall
    she should so some such tell than thank thanks that the their them then there these they this those through to too
    under until up upon us use used using ve very via want was we well were what when where whether which while who whom
    whose why will with within without would yes yet you your""".split()  # noqa: SIM905
)
WORD = re.compile(r"[^\W\d_]{2,}")
_SENTENCE_END = re.compile(r"[.!?](?=\s)|\n")
FENCED_CODE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_NAME = re.compile(r"[A-Z][a-z]{2,20}(?: [A-Z][a-z]{1,20}){1,4}")


def _splitter(ascii_characters: str, character_class: str) -> Callable[[str], list[str]]:
    """A function that finds the runs of a class of characters, several times faster than a pattern does."""
    table = bytes(code if code > 127 or chr(code) in ascii_characters else ord(" ") for code in range(256))
    others = re.compile(rf"[^\x00-\x7f](?<!{character_class})")

    def split(text: str) -> list[str]:
        return (text if text.isascii() else others.sub(" ", text)).encode().translate(table).decode().split()

    return split


tokens = _splitter(string.ascii_letters + string.digits + "_", r"\w")
"""A text's runs of letters, digits and underscores."""
_letter_runs = _splitter(string.ascii_letters, r"[^\W\d_]")
_NO_STEM = STOP_WORDS | set(string.ascii_lowercase)


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """A crude stem, which is the same for `accessible` and `accessibility`, and for `prices` and `price`."""
    for ending in ("ing", "ies", "ed", "es", "s", "e", "y"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            return word[: -len(ending)][:6]
    return word[:6]


def stems(text: str) -> set[str]:
    """The stems of the words that carry meaning."""
    words = set(_letter_runs(text.lower())) - _NO_STEM
    return set(map(stem, words if text.isascii() else (word for word in words if len(word) > 1)))


def fold_case(text: str) -> str:
    """The text as a pattern that ignores case reads it, and of the same length.

    Such a pattern is slow, so a long text is first searched in this form for words that a match must have.
    """
    if not text.isascii():
        text = text.replace("İ", "i").replace("ı", "i").replace("ſ", "s")
    return text.lower()


def has_any(text: str, parts: Iterable[str]) -> bool:
    return any(map(text.__contains__, parts))


def find_names(text: str) -> list[str]:
    """Capitalised words in a row, such as `Harbour View Hotel`."""
    return _NAME.findall(text)


def sentence_bounds(text: str, start: int, end: int, reach: int = 110) -> tuple[int, int]:
    """Widen a range to its sentence, by at most `reach` characters a side and never into half a word."""
    floor, ceiling = max(0, start - reach), min(len(text), end + reach)
    stops = [found.end() for found in _SENTENCE_END.finditer(text, floor, start)]
    first_whole_word = max(text.find(" ", floor, start) + 1, floor) if floor else 0
    left = stops[-1] if stops else first_whole_word
    stop = _SENTENCE_END.search(text, end, ceiling)
    if stop or ceiling == len(text):
        return left, stop.end() if stop else ceiling
    return left, max(text.rfind(" ", end, ceiling), end)


def sentence(text: str, start: int, end: int) -> str:
    left, right = sentence_bounds(text, start, end)
    return text[left:right].strip()


def preview(step: Step, width: int) -> str:
    """The start of the step's text, without noise and reasoning. If it is all noise, the label of the noise."""
    own = " ".join(text for _, text, span in step.pieces() if span is None)
    parts = [own.rpartition(THOUGHT_END)[2].strip() or own]
    parts += map(str, step.tool_calls)
    parts += [text for _, text, span in step.pieces() if span and span.kind == "output"]
    folded = f"({step.spans[0].label})" if step.spans else ""
    return one_line(" ".join(part[: width * 8] for part in parts), width) or one_line(step.error or folded, width)
