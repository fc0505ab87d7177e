"""Making text from logs safe to store and print, comparing and hashing it, and wording counts and lists."""

import hashlib
import json
import re
from collections.abc import Sequence

_UNSTORABLE = re.compile("[\ud800-\udfff\x00]")
# Control characters, and the overrides that make a terminal or page show text in another order.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clean(text: str) -> str:
    """Replace lone surrogates and NUL, which JSON allows but UTF-8 and databases refuse."""
    try:
        if "\x00" not in text and (text.isascii() or text.encode()):  # many times as fast as the pattern
            return text
    except UnicodeEncodeError:
        pass
    return _UNSTORABLE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal escape is shown and not executed."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    """Collapse white space and cut to `width` characters, with an ellipsis where text was lost."""
    text = text.strip()
    head = text[: width * 8]
    line = " ".join(head.split())
    if len(line) <= width and len(head) == len(text):
        return line
    return line[: width - 1].rstrip() + "…"


def count(number: int, noun: str) -> str:
    """`1 step`, `2 steps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    """`$1.25`, `$0.0031`; and `unknown`, never $0, for a model with no known price."""
    if cost is None:
        return "unknown"
    if cost >= 0.1 or cost == 0:
        return f"${cost:,.2f}"
    return "under $0.0001" if cost < 0.0001 else f"${cost:.4f}"


def listing(items: Sequence[object], most: int = 6) -> str:
    """`3, 5 and 8`; past `most` items, `3, 5 and 7 more`."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(words) if len(words) < 3 else f"{', '.join(words[:-1])} and {words[-1]}"


def digest(*parts: object) -> str:
    """A short hash of JSON-like values that is the same in every process and release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def agent_key(name: str) -> str:
    """Agents' names are compared whole, without regard to case."""
    return name.strip().casefold()


def same_agent(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and agent_key(one) == agent_key(other)
