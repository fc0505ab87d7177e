"""The trail of a value through a run."""

import re
from dataclasses import dataclass

from attribution.core import Trajectory

_AMOUNT = re.compile(r"[$€£]?(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?")


@dataclass(frozen=True)
class Hit:
    step: int
    count: int
    start: int
    end: int
    """Where in the step's content the first match lies."""


def pattern_for(query: str) -> re.Pattern[str] | None:
    """Text matches in any case and across line breaks. A number matches whole, in any spelling: 1200, $1,200.00."""
    query = query.strip()
    if not query:
        return None
    if amount := _AMOUNT.fullmatch(query):
        digits = amount[1].replace(",", "")
        groups = [digits[max(0, end - 3) : end] for end in range(len(digits), 0, -3)]
        decimals = (amount[2] or "").rstrip("0")
        fraction = rf"\.{decimals}0*" if decimals else r"(?:\.0+)?"
        whole = ",?".join(reversed(groups))
        # Looking back only after the first digit lets the search skip to that digit.
        return re.compile(rf"{whole[0]}(?<!\d.)(?<!\d[.,].){whole[1:]}{fraction}(?!\d|\.\d|,\d{{3}})")
    words = r"\s+".join(map(re.escape, query.split()))
    return re.compile((r"(?<!\d)" if query[0].isdigit() else "") + words, re.IGNORECASE)


def trace(trajectory: Trajectory, query: str) -> list[Hit]:
    """Every step that holds the query, from its first appearance on. Folded text counts."""
    pattern = pattern_for(query)
    if pattern is None:
        return []
    hits = []
    for step in trajectory.steps:
        if matches := [found.span() for found in pattern.finditer(step.content)]:
            hits.append(Hit(step.index, len(matches), *matches[0]))
    return hits
