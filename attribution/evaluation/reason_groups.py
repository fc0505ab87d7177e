"""Grouping similar reasons for blame, to find those that recur across runs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

# What differs from run to run: quotations, code, names such as WebSurfer or billing_agent, and anything with a digit.
_SPECIFICS = re.compile(r"“[^”]*”|\"[^\"]*\"|`[^`]*`|\b\w*(?:[\d_]|[a-z][A-Z])\w*")
_WORD = re.compile(r"[^\W\d_]{3,}")
_SUFFIX = re.compile(r"(?<=...)(?:ations?|ing|ed|es|ly|s|e)$")
_STOP_WORDS = re.compile(
    "the[ny]?|their|there|and|that|this|than|with|for|was|were|ha[sd]|have|been|its|are|but|not|also|from|into"
    "|which|when|while|because|steps?|agents?"
)
_MIN_SIMILARITY = 0.45
_MAX_GROUPS = 500


@dataclass(frozen=True)
class ReasonGroup:
    example: str
    """The reason that is most like the others."""
    runs: tuple[str, ...]


def wording_of(reason: str, agent: str) -> str:
    """The stems of a reason's words, sorted, without the blamed agent and other specifics."""
    general = _SPECIFICS.sub(" ", reason.replace(agent, " ") if len(agent) > 2 else reason)
    return " ".join(sorted({_stem(word) for word in _WORD.findall(general.casefold())} - {""}))


def recurring_reasons(wordings: Iterable[tuple[str, str, Sequence[str]]]) -> list[ReasonGroup]:
    """The groups of two runs or more, the largest first. Each wording comes with an example reason and its run ids.

    Wordings are compared by cosine similarity, with rare words weighing more.
    """
    runs: dict[tuple[str, ...], Sequence[str]] = {}
    examples: dict[tuple[str, ...], str] = {}
    for wording, reason, ids in wordings:
        if words := tuple(wording.split()):
            runs[words], examples[words] = ids, reason
    frequency = Counter(word for words in runs for word in words)
    weights = {word: math.log(2 + len(runs) / times) for word, times in frequency.items()}
    typical_first = sorted(runs, key=lambda words: (-len(runs[words]), -sum(frequency[w] for w in words) / len(words)))
    centres: list[tuple[str, ...]] = []
    members: list[list[str]] = []
    index: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for words in typical_first:
        length = math.hypot(*(weights[word] for word in words))
        similarity: dict[int, float] = defaultdict(float)
        for word in words:
            ours = weights[word] / length
            for group, theirs in index[word]:
                similarity[group] += ours * theirs
        best = max(sorted(similarity), key=similarity.__getitem__, default=None)
        if best is not None and similarity[best] >= _MIN_SIMILARITY:
            members[best] += runs[words]
        elif len(centres) < _MAX_GROUPS:
            for word in words:
                index[word].append((len(centres), weights[word] / length))
            centres.append(words)
            members.append(list(runs[words]))
    groups = [ReasonGroup(examples[words], tuple(ids)) for words, ids in zip(centres, members, strict=True)]
    return sorted((group for group in groups if len(group.runs) > 1), key=lambda group: -len(group.runs))


@lru_cache(10_000)
def _stem(word: str) -> str:
    return "" if _STOP_WORDS.fullmatch(word) else _SUFFIX.sub("", word)
