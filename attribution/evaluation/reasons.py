"""Grouping reasons that say much the same."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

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
class ReasonGroup:
    example: str
    """The reason that is most like the others."""
    runs: tuple[str, ...]


def wording_of(reason: str, agent: str) -> str:
    """The stems of a reason's words in order, without the blamed agent and other particulars."""
    general = _PARTICULARS.sub(" ", reason.replace(agent, " ") if len(agent) > 2 else reason)
    return " ".join(sorted({_stem(word) for word in _WORD.findall(general.casefold())} - {""}))


def recurring_reasons(alike: Iterable[tuple[str, str, Sequence[str]]]) -> list[ReasonGroup]:
    """From each wording, a reason that has it and its runs, the groups of two runs or more, the largest first.

    Wordings are compared by their cosine, with rare words weighing more.
    """
    runs: dict[tuple[str, ...], Sequence[str]] = {}
    examples: dict[tuple[str, ...], str] = {}
    for wording, reason, ids in alike:
        if words := tuple(wording.split()):
            runs[words], examples[words] = ids, reason
    spread = Counter(word for words in runs for word in words)
    weights = {word: math.log(2 + len(runs) / times) for word, times in spread.items()}
    typical = sorted(runs, key=lambda words: (-len(runs[words]), -sum(spread[w] for w in words) / len(words)))
    leaders: list[tuple[str, ...]] = []
    members: list[list[str]] = []
    index: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for words in typical:
        length = math.hypot(*(weights[word] for word in words))
        likeness: dict[int, float] = defaultdict(float)
        for word in words:
            ours = weights[word] / length
            for group, theirs in index[word]:
                likeness[group] += ours * theirs
        best = max(sorted(likeness), key=likeness.__getitem__, default=None)
        if best is not None and likeness[best] >= _ALIKE:
            members[best] += runs[words]
        elif len(leaders) < _MOST_GROUPS:
            for word in words:
                index[word].append((len(leaders), weights[word] / length))
            leaders.append(words)
            members.append(list(runs[words]))
    themes = [
        ReasonGroup(examples[words], tuple(ids)) for words, ids in zip(leaders, members, strict=True) if len(ids) > 1
    ]
    return sorted(themes, key=lambda theme: -len(theme.runs))


@lru_cache(10_000)
def _stem(word: str) -> str:
    return "" if _FILLER.fullmatch(word) else _ENDING.sub("", word)
