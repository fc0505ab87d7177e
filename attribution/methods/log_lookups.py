"""What a model can ask to see of a log in `investigate`: `read`, `outline`, `search` and `trace`.

`Lookups` answers a request, and `Excerpts` fits the result into a number of tokens. All text comes from the judge's
`LogFitter`, so credentials are masked before anything is searched or cut.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from attribution.core import Step, count, listing, one_line
from attribution.evidence import SIGNAL_NAMES, Evidence, Signal, pattern_for
from attribution.judges import MASK
from attribution.judges.context_window import LogFitter, clip
from attribution.judges.models import count_tokens_uncached

Excerpt = Callable[[int], str]
"""Given a number of tokens, returns a text that takes no more."""

# Sizes in characters.
_STEP_WIDTHS = [round(150 * 1.15**level) for level in range(52)]
_LINE_WIDTHS = [round(50 * 1.15**level) for level in range(18)]
_READABLE_WIDTH = 300
_MATCH_REACH = 110
# Sizes in tokens.
_STRETCH_TOKENS = 100
_MATCH_TOKENS = 90
_ORIGIN_TOKENS = 400
_LEAST_LINE_TOKENS = 10
_MOST_MATCHES = 40
_MOST_LEADS = 15

_RANGE = r"(?:steps? )?(?P<first>\d{1,9})(?: ?(?:-|–|to|\.\.) ?(?P<last>\d{1,9}))?"
_STEPS = re.compile(rf"(?P<action>read|outline) {_RANGE}(?: from (?P<start>\d{{1,9}}))?", re.IGNORECASE)
_WORDS = re.compile(rf"(?P<action>search|trace)\b ?(?P<words>.*?)(?: in (?=.*\d\D+\d){_RANGE})?", re.IGNORECASE)


class Match(NamedTuple):
    step: int
    start: int
    end: int


class Excerpts:
    def __init__(self, evidence: Evidence, fitter: LogFitter) -> None:
        self._evidence, self._fitter, self._steps = evidence, fitter, evidence.trajectory.steps
        self._errors = {signal.step for signal in evidence.signals if signal.kind == "error"}

    def text(self, index: int, folded: bool = False) -> str:
        return self._fitter.step(index, folded)[1]

    def read(self, steps: Sequence[int], tokens: int, focus: Collection[int] = ()) -> str:
        """The steps with their noise folded and the longest cut. If even that is too much, only the first ones.

        Those in `focus` get more room.
        """

        def render(shown: int, width: int) -> str:
            rest = f"\n(No room for steps {steps[shown]} to {steps[-1]}.)" if shown < len(steps) else ""
            return "\n".join(self._cut_step(i, width * (4 if i in focus else 1)) for i in steps[:shown]) + rest

        numbers = range(1, min(len(steps), 1 + tokens // _LEAST_LINE_TOKENS) + 1)
        shown = _largest(numbers, lambda shown: render(shown, _READABLE_WIDTH), tokens)
        return _widest(_STEP_WIDTHS, partial(render, shown), tokens)

    def read_one(self, index: int, start: int | None, tokens: int) -> str:
        """One step with its noise: from a character on, or else cut in the middle if it has to be."""
        if start is None:
            return _widest(_STEP_WIDTHS, partial(self._cut_step, index, folded=False), tokens)
        tag, text = self._fitter.step(index, False)

        def render(width: int) -> str:
            end = start + width
            after = _gap(len(text) - end, f"{index} from {end}") if end < len(text) else ""
            return f"{tag}\n{'… ' * (start > 0)}{text[start:end]}{after}\n</step>"

        return _widest(_STEP_WIDTHS, render, tokens)

    def outline(self, steps: range, tokens: int) -> str:
        """The finest that fits: the steps whole, a line for each step, or a line for each stretch of steps."""

        def stretches(size: int, width: int) -> str:
            return "\n".join(self._stretch(steps[at : at + size], width) for at in range(0, len(steps), size))

        if len(steps) * _LEAST_LINE_TOKENS <= tokens:
            if _fits(whole := "\n".join(self._cut_step(index, tokens * 4) for index in steps), tokens):
                return whole
            if _fits(self._lines(steps, _LINE_WIDTHS[0]), tokens):
                return self.lines(steps, tokens)
        size = math.ceil(len(steps) / max(1, tokens // _STRETCH_TOKENS))
        while size < len(steps) and not _fits(stretches(size, _LINE_WIDTHS[0]), tokens):
            size = math.ceil(size * 1.3)
        return _widest(_LINE_WIDTHS, partial(stretches, size), tokens)

    def lines(self, steps: Sequence[int], tokens: int) -> str:
        return _widest(_LINE_WIDTHS, partial(self._lines, steps), tokens)

    def matches(self, matches: Sequence[Match], tokens: int) -> str:
        """A line for each match. Of too many, those that read alike share a line, and then an even sample is shown."""
        most = max(2, min(_MOST_MATCHES, tokens // _MATCH_TOKENS))
        snippets = {match: self._snippet(match) for match in matches}
        groups = [[match] for match in matches]
        for ignored in (r"\s", r"[\s\d]"):
            if len(groups) > most:
                alike = defaultdict(list)
                for match, snippet in snippets.items():
                    alike[re.sub(ignored, "", snippet)].append(match)
                groups = list(alike.values())
        shown = groups if len(groups) <= most else [groups[n * (len(groups) - 1) // (most - 1)] for n in range(most)]
        lines = []
        for first, *others in shown:
            place = f" at character {first.start}" if first.start > _READABLE_WIDTH else ""
            more = f" (and {len(others)} like it, up to step {others[-1].step})" if others else ""
            lines.append(f"{self._label(first.step)}{place}: {snippets[first]}{more}")
        if len(shown) < len(groups):
            lines.insert(0, "(This is a sample. Search a range of steps, or for more words, to see the others.)")
        return clip("\n".join(lines), tokens)

    def leads(self, tokens: int) -> str:
        """The signals of each kind in turn, so that a frequent kind hides no rare one."""
        evidence = self._evidence
        by_kind = [[signal for signal in evidence.signals if signal.kind == kind] for kind in SIGNAL_NAMES]
        ordered = [signals[turn] for turn in range(_MOST_LEADS) for signals in by_kind if turn < len(signals)]
        totals = ", ".join(f"{signals[0].name} {len(signals)}" for signals in by_kind if signals)
        opening = [f"Flags in the whole log: {totals or 'none'}."]
        if evidence.answer_origin is not None:
            opening.append(f"{self._label(evidence.answer_origin)}: the run's answer seems to come in here.")

        def render(shown: int) -> str:
            return "\n".join([*opening, *map(self._lead, sorted(ordered[:shown], key=lambda signal: signal.step))])

        return _widest(range(_MOST_LEADS + 1), render, tokens)

    def _lead(self, signal: Signal) -> str:
        """A signal's detail is cut from unmasked text, so it is left out where it might hold part of a credential."""
        if any(MASK in self.text(index) for index in (signal.step, signal.cause)):
            return f"{self._label(signal.step)}: {signal.name}"
        return f"{self._label(signal.step)}: {signal.name}: {self._short(signal.detail, 200)}"

    def _cut_step(self, index: int, width: int, folded: bool = True) -> str:
        """What a step says and what it calls are cut apart, so that long reasoning never hides a call."""
        width = width // 3 if folded and self._steps[index].purpose == "routing" else width
        said, calls = self._said_and_calls(index, folded)
        said_width = max(width // 2, width - len(calls))
        parts = []
        for text, most in ((said, said_width), (calls, width - min(len(said), said_width))):
            head, tail = text[: most * 2 // 3], text[-(most // 3) :]
            if len(text) <= most + 60:
                parts.append(text)
            else:
                place = self.text(index).find(head)  # folding moves the text
                request = f"{index} from {place + len(head)}" if place >= 0 else str(index)
                parts.append(f"{head}{_gap(len(text) - most, request)}{tail}")
        return f"{self._fitter.step(index, folded)[0]}\n{''.join(parts)}\n</step>"

    def _lines(self, steps: Sequence[int], width: int) -> str:
        """A long step that repeats an earlier one exactly only names it, which also shows loops."""
        first_with: dict[str, int] = {}
        lines = []
        for index in steps:
            text = self.text(index, folded=True)
            first = first_with.setdefault(text, index) if len(text) > _LINE_WIDTHS[0] else index
            lines.append(self._line(index, width) if first == index else f"{self._label(index)}: (same as {first})")
        return "\n".join(lines)

    def _line(self, index: int, width: int) -> str:
        """The start of what a step says, after its reasoning if anything follows that, and of what it calls."""
        width = width // 3 if self._steps[index].purpose == "routing" else width
        said, calls = self._said_and_calls(index, True)
        said = said.rpartition("[/thinking]")[2].strip() or ("" if calls else said)
        said = one_line(said, max(width // 3, width - len(calls)))
        return " ".join(filter(None, [f"{self._label(index)}:", said, one_line(calls, max(1, width - len(said)))]))

    def _said_and_calls(self, index: int, folded: bool) -> tuple[str, str]:
        text, calls = self.text(index, folded), self._steps[index].tool_calls
        start = text.find(f"calls {calls[0].name}(") if calls else -1
        return (text, "") if start < 0 else (text[:start], text[start:])

    def _stretch(self, indexes: range, width: int) -> str:
        """Who speaks in these steps, what they call, their errors, and the step likeliest to tell their subject."""
        steps = self._steps[indexes.start : indexes.stop]
        calls = Counter(call.name for step in steps for call in step.tool_calls)
        errors = [index for index in indexes if index in self._errors]
        facts = [
            self._commonest(Counter(step.agent for step in steps if step.kind != "tool")),
            calls and f"calls {self._commonest(calls)}",
            errors and f"{count(len(errors), 'error')} from step {errors[0]}",
        ]
        summary = "; ".join(str(fact) for fact in facts if fact)
        return f"steps {indexes[0]}-{indexes[-1]}: {summary} | {self._line(min(steps, key=_rank).index, width)}"

    def _commonest(self, names: Counter[str]) -> str:
        return ", ".join(f"{self._short(name, 30)} ×{times}" for name, times in names.most_common(3))

    def _snippet(self, match: Match) -> str:
        text, start = self.text(match.step), max(0, match.start - _MATCH_REACH)
        end = match.end + _MATCH_REACH
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))

    def _label(self, index: int) -> str:
        step = self._steps[index]
        kind = "" if step.kind in ("agent", step.agent) else f" ({step.kind})"
        return f"{index} {self._short(step.agent, 40)}{kind}{' [error]' * (index in self._errors)}"

    def _short(self, text: str, width: int) -> str:
        return one_line(self._fitter.escape(text), width)


def share(excerpts: Sequence[tuple[Excerpt, float]], tokens: int) -> list[str]:
    """The texts of several excerpts, within these tokens in all. They share by weight, and pass on what they leave."""
    texts = [excerpt(tokens) for excerpt, _ in excerpts]
    weights = sum(weight for _, weight in excerpts)
    demands = [count_tokens_uncached(text) / weight for text, (_, weight) in zip(texts, excerpts, strict=True)]
    for position in sorted(range(len(texts)), key=demands.__getitem__):
        excerpt, weight = excerpts[position]
        if not _fits(texts[position], allowed := int(tokens * weight / weights)):
            texts[position] = excerpt(allowed)
        tokens, weights = tokens - count_tokens_uncached(texts[position]), weights - weight
    return texts


def _gap(characters: int, request: str) -> str:
    return f" [… {characters} more characters: read {request}] "


def _rank(step: Step) -> tuple[bool, ...]:
    """A user's words tell most about a stretch, then a plan, then what an agent says."""
    return step.kind != "user", step.purpose not in ("plan", "replan"), not step.is_work, not step.text


def _fits(text: str, tokens: int) -> bool:
    return len(text) <= tokens * 4 and count_tokens_uncached(text) <= tokens


def _largest(sizes: Sequence[int], render: Callable[[int], str], tokens: int) -> int:
    """The largest size whose text fits, or else the smallest."""
    return sizes[max(0, bisect_left(sizes, True, key=lambda size: not _fits(render(size), tokens)) - 1)]


def _widest(sizes: Sequence[int], render: Callable[[int], str], tokens: int) -> str:
    text = render(_largest(sizes, render, tokens))
    return text if _fits(text, tokens) else clip(text, tokens)


@dataclass(frozen=True)
class Lookup:
    """A request with its result. The remark is ours, and the excerpt is the log's text."""

    request: str
    remark: str
    excerpt: Excerpt | None = None
    step: int | None = None
    """The first step that the result shows."""


class Lookups:
    def __init__(self, excerpts: Excerpts, length: int, task: str) -> None:
        self._excerpts, self._length, self._task = excerpts, length, task
        self._rounds: dict[str, int] = {}

    @property
    def asked(self) -> list[str]:
        return list(self._rounds)

    def answer(self, request: str, number: int) -> Lookup:
        """A request from an earlier round is answered again, since the model no longer has that round's results."""
        earlier, self._rounds[request] = self._rounds.get(request), number
        if earlier == number:
            return Lookup(request, "Asked twice in one round.")
        lookup = self._answer(request)
        return replace(lookup, remark=f"Already asked in round {earlier}. {lookup.remark}") if earlier else lookup

    def _answer(self, request: str) -> Lookup:
        parsed = _STEPS.fullmatch(request) or _WORDS.fullmatch(request)
        if not parsed:
            return Lookup(request, "Not understood. Use one of the forms of read, outline, search and trace.")
        ends = [int(end) for end in (parsed["first"], parsed["last"]) if end] or [0, self._length - 1]
        steps = range(min(ends), min(max(ends) + 1, self._length))
        if not steps:
            return Lookup(request, f"There is no step {min(ends)}. The steps are 0 to {self._length - 1}.")
        action, excerpts = parsed["action"].lower(), self._excerpts
        if action in ("search", "trace"):
            return self.find(request, parsed["words"], steps, tracing=action == "trace")
        if action == "read" and (len(steps) == 1 or parsed["start"]):
            start, size = int(parsed["start"]) if parsed["start"] else None, len(excerpts.text(steps[0]))
            remark = f"Step {steps[0]} has {count(size, 'character')}."
            excerpt = partial(excerpts.read_one, steps[0], start) if (start or 0) <= size else None
            return Lookup(request, remark, excerpt, steps[0])
        excerpt = partial(excerpts.read, steps) if action == "read" else partial(excerpts.outline, steps)
        return Lookup(request, f"Steps {steps[0]} to {steps[-1]}.", excerpt, steps[0])

    def find(self, request: str, words: str, steps: range, tracing: bool) -> Lookup:
        """Search for any of the phrases. If none occurs, search for the steps that have all the words of one."""
        phrases = [phrase for part in words.split("|") if (phrase := part.strip().strip("\"'“”`").strip())]
        if not phrases:
            return Lookup(request, "There is nothing to look for. Give some words or a value.")
        matches, loosely = self._matches([[phrase] for phrase in phrases], steps), ""
        if not matches and not tracing:
            matches, loosely = self._matches([phrase.split() for phrase in phrases], steps), " as separate words"
        in_task = any(pattern.search(self._task) for pattern in filter(None, map(pattern_for, phrases)))
        task = f" The task {'has' if in_task else 'does not have'} it." if tracing else ""
        if not matches:
            return Lookup(request, f"Found in none of steps {steps[0]} to {steps[-1]}.{task}")
        first = matches[0].step
        remark = f"Found{loosely} in {count(len(matches), 'step')}: {listing([match.step for match in matches], 12)}."
        excerpt = partial(self._origin if tracing else self._excerpts.matches, matches)
        return Lookup(request, remark + task, excerpt, first)

    def _origin(self, matches: Sequence[Match], tokens: int) -> str:
        """The text around a value's first mention, after a line for the step before it, and then every mention."""
        excerpts, (step, start, _) = self._excerpts, matches[0]
        each = min(tokens // 3, _ORIGIN_TOKENS)
        before = [excerpts.lines([step - 1], each // 2)] if step else []
        # A token holds about four characters, so the mention comes a quarter of the way in.
        around = excerpts.read_one(step, max(0, start - each), each)
        return "\n".join([*before, around, excerpts.matches(matches, tokens // 2 - 2)])

    def _matches(self, alternatives: list[list[str]], steps: range) -> list[Match]:
        """For each step that has all the terms of an alternative, where the first of them stands."""
        patterns = [list(filter(None, map(pattern_for, terms))) for terms in alternatives]
        matches = []
        for index in steps:
            text = self._excerpts.text(index)
            for first, *others in patterns:
                if (found := first.search(text)) and all(other.search(text) for other in others):
                    matches.append(Match(index, *found.span()))
                    break
        return matches
