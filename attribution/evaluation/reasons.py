"""Grouping reasons that say much the same."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

# What differs from run to run: quotations, code, names such as WebSurfer or billing_agent, and anything with a digit.
_PARTICULARS = re.compile(r"“[^”]*”|\"[^\"]*\"|`[^`]*`|\b\w*(?:[\d_]|[a-z][A-Z])\w*")
_WORD = re.compile(r"[^\W\d_]{3,}")
_ENDING = re.compile(r"(?<=...)(?:ations?|ing|ed|es|ly|s|e)$")
_FILLER = re.compile(
    "the[ny]?|their|there|and|that|this|than|with|for|was|were|ha[sd]|have|been|its|are|but|not|also|from|into"
    "|which|when|while|because|steps?|agents?"
)
_ALIKE = 0.45
_MOST_GROUPS = 500


@dataclass(frozen=True)
class Theme:
    example: str
    """The reason that is most like the others."""
    runs: tuple[str, ...]


def recurring_reasons(reasons: Iterable[tuple[str, str, str]]) -> list[Theme]:
    """From each run's id, blamed agent and reason, the groups of two or more, the largest first.

    Reasons are compared by the cosine of their words, with rare words weighing more.
    """
    runs: dict[frozenset[str], list[str]] = defaultdict(list)
    examples: dict[frozenset[str], str] = {}
    for run_id, agent, reason in reasons:
        if words := _words(reason.replace(agent, " ") if len(agent) > 2 else reason):
            runs[words].append(run_id)
            examples.setdefault(words, reason)
    spread = Counter(word for words in runs for word in words)
    weights = {word: math.log(2 + len(runs) / times) for word, times in spread.items()}
    typical = sorted(runs, key=lambda words: (-len(runs[words]), -sum(spread[w] for w in words) / len(words)))
    leaders: list[frozenset[str]] = []
    members: list[list[str]] = []
    index: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for words in typical:
        length = math.hypot(*(weights[word] for word in words))
        likeness: dict[int, float] = defaultdict(float)
        for word in words:
            for group, weight in index[word]:
                likeness[group] += weight * weights[word] / length
        best = max(sorted(likeness), key=likeness.__getitem__, default=None)
        if best is not None and likeness[best] >= _ALIKE:
            members[best] += runs[words]
        elif len(leaders) < _MOST_GROUPS:
            for word in words:
                index[word].append((len(leaders), weights[word] / length))
            leaders.append(words)
            members.append(list(runs[words]))
    themes = [Theme(examples[words], tuple(ids)) for words, ids in zip(leaders, members, strict=True) if len(ids) > 1]
    return sorted(themes, key=lambda theme: -len(theme.runs))


def _words(reason: str) -> frozenset[str]:
    words = _WORD.findall(_PARTICULARS.sub(" ", reason).casefold())
    return frozenset(_ENDING.sub("", word) for word in words if not _FILLER.fullmatch(word))
