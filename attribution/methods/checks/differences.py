"""How a run differs from the calls that its grader expected, and from the trials of its task that passed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from attribution.core import Quote, count, listing, one_line
from attribution.evaluation.cause_wording import role_of
from attribution.evidence import Evidence
from attribution.methods.checks.calls import Call, Pair, Pairing, call_key, expected_calls, made_calls, pair_calls
from attribution.methods.checks.grading import Grading, ToolRecord
from attribution.methods.checks.locate import Locator, Problem, Rank, is_handover, name_words, shown, whole

_LOOKS_UP = re.compile("get|list|find|search|read|check|look|lookup|view|show|query|fetch|describe|calculate|think")
"""A tool's first word. It only orders the problems of a tool that passing runs have not shown to matter."""
_MOST_DIFFERENCES = 3
_FREE_TEXT_WORDS = 8


def against_expected(locator: Locator, grading: Grading) -> list[Problem]:
    made, expected = locator.calls, expected_calls(grading.checks)
    states = [check for check in grading.checks if check.kind == "state" and check.decisive]
    if not made and any(check.call and check.passed for check in grading.checks):
        return []  # the agent writes its calls as text, so only the grader's own words can be given
    if not expected and not states:
        return []
    pairing = pair_calls(made, expected, grading.tools.free)
    _trust_the_grader(pairing)
    state_is_right = bool(states) and all(check.passed for check in states)
    problems = list(_CallProblems(locator, grading.tools, state_is_right).problems(pairing))
    # Unless a test of the whole state decides the outcome, the grader may not mind further calls.
    if states and all(check.decisive for check in grading.checks if check.kind == "state"):
        return problems
    return [replace(p, rank=max(p.rank, Rank.LIKELY)) if p.kind == "unwanted call" else p for p in problems]


def _trust_the_grader(pairing: Pairing) -> None:
    """It may compare more leniently than `pair_calls` does."""

    def is_unmet(call: Call) -> bool:
        return not (call.check and call.check.passed)

    pairing.wrong = [pair for pair in pairing.wrong if is_unmet(pair.expected)]
    pairing.missing = list(filter(is_unmet, pairing.missing))


@dataclass(frozen=True)
class _CallProblems:
    """Ranks, places and words each difference between the calls of a run and the right ones."""

    locator: Locator
    tools: ToolRecord
    state_is_right: bool = False
    trials: int = 0
    """How many passing trials the run is held against. With none, it is held against the grader's list."""

    def problems(self, pairing: Pairing) -> Iterator[Problem]:
        by_tool: dict[str, list[Call]] = defaultdict(list)
        for call in pairing.missing:
            by_tool[call.tool].append(call)
        yield from map(self._missing, by_tool.values())
        yield from map(self._rejected, pairing.rejected)
        yield from map(self._wrong, pairing.wrong)
        yield from self._unwanted(pairing.unwanted)

    def _unwanted(self, calls: Sequence[Call]) -> Iterator[Problem]:
        first_made = {call.text: call.step for call in reversed(self.locator.calls) if not call.rejected}
        for call in (call for call in calls if call.tool not in self.tools.harmless):
            who, step = self._caller(call), call.step
            repeats = first_made[call.text] < step
            why = "which no passing trial did" if self.trials else "which the grader did not expect"
            known = call.tool in self.tools.called and not call.by_user
            weak = self.state_is_right or call.by_user or is_handover(call.tool)
            weak = weak or ((self.trials > 0 or not known) and self._seems_harmless(call.tool))
            blamed = self.locator.requested_at(call)
            yield Problem(
                "unwanted call",
                Rank.MINOR if weak else Rank.DECISIVE if known else Rank.LIKELY,
                blamed,
                f"{who} called {_written(call)}{' again' * repeats}, {why}.",
                f"The call is at step {step}; the decision to make it may lie earlier.",
                f"{call.tool} should not be called at step {step}",
                0.6 if known else 0.45,
                (call.quote,),
                call.tool,
            )

    @property
    def _source(self) -> str:
        if self.trials:
            return "the passing trial has" if self.trials == 1 else "a passing trial has"
        return "the grader expected"

    def _rank(self, expected: Call) -> Rank:
        """A tool that does no harm when it is called too often mostly only reads, but it may still be needed."""
        tool, tools = expected.tool, self.tools
        if expected.check and expected.check.decisive and expected.check.passed is False:
            return Rank.DECISIVE
        may_only_read = tool in tools.harmless or tool not in tools.called or bool(self.trials)
        if self.state_is_right or tool in tools.optional or (may_only_read and self._seems_harmless(tool)):
            return Rank.MINOR
        return Rank.LIKELY if tool in tools.harmless else Rank.DECISIVE

    @staticmethod
    def _seems_harmless(tool: str) -> bool:
        return bool(_LOOKS_UP.fullmatch(name_words(tool)[0])) or is_handover(tool)

    def _caller(self, call: Call) -> str:
        return "The user" if call.by_user else self.locator.evidence.trajectory.steps[call.step].agent

    def _missing(self, calls: Sequence[Call]) -> Problem:
        first = calls[0]
        place = self.locator.gave_up(first)
        agent = self.locator.evidence.trajectory.steps[place.step].agent
        verb = "never had the user call" if first.by_user else "never called"
        more = f" and {count(len(calls) - 1, 'more call')} of it" * (len(calls) > 1)
        by = ("the grader expected", "the passing trial did", "every passing trial did")[min(self.trials, 2)]
        return Problem(
            "missing user call" if first.by_user else "missing call",
            min(map(self._rank, calls)),
            place.step,
            f"{agent} {verb} {_written(first)}{more}, which {by}.",
            place.why,
            f"{first.tool} is never called" if len(calls) == 1 else f"{len(calls)} calls of {first.tool} are missing",
            place.confidence,
            place.quotes,
            first.tool,
        )

    def _wrong(self, pair: Pair) -> Problem:
        call, first, step = pair.made, pair.differences[0], pair.made.step
        place = self.locator.value_origin(first, call)
        return Problem(
            "wrong argument",
            self._rank(pair.expected),
            place.step,
            f"{self._caller(call)} called {call.tool} at step {step} with {self._differences(pair)}.",
            place.why,
            f"{first.argument} is wrong in {call.tool} at step {step}",
            place.confidence,
            (*place.quotes, call.quote),
            call.tool,
            first.argument,
        )

    def _rejected(self, pair: Pair) -> Problem:
        call, step = pair.made, pair.made.step
        assert call.result
        error = one_line(call.result.error or "", 160)
        arguments = f" It had {self._differences(pair)}." if pair.differences else ""
        quotes = [Quote(step=call.result.index, text=error)] if error in call.result.content else []
        return Problem(
            "rejected call",
            self._rank(pair.expected),
            self.locator.requested_at(call),
            f"{self._caller(call)}'s call of {call.tool} was rejected (“{error}”), and never made to work.{arguments}",
            f"The rejected call is at step {step}.",
            f"{call.tool} is rejected at step {step}",
            0.5,
            (call.quote, *quotes),
            call.tool,
        )

    def _differences(self, pair: Pair) -> str:
        """Both values of the first few."""
        words: list[str] = []
        for found in pair.differences[:_MOST_DIFFERENCES]:
            width = 200 if isinstance(found.expected, dict | list) else 90
            source = self._source if not words else "against"
            made, expected = shown(found.made, width), shown(found.expected, width)
            words.append(f"{found.path} = {made}{', where' * (not words)} {source} {expected}")
        more = len(pair.differences) - len(words)
        return "; ".join(words) + f"; and {count(more, 'more difference')}" * bool(more)


def _written(call: Call) -> str:
    """With its short arguments, which tell it from other calls of its tool."""
    names = [name for name in call.arguments if call.compared is None or name in call.compared]
    short = [f"{name}={text}" for name in names if len(text := shown(call.arguments[name])) < 40][:3]
    return f"{call.tool}({', '.join([*short, '…'] if len(short) < len(names) else short)})"


def other_calls(locator: Locator, grading: Grading) -> list[Problem]:
    """The calls that no passing trial made, and those that all of them made and this run did not."""
    made = locator.calls
    trials = [[call for call in made_calls(trial) if not call.rejected] for trial in grading.passing_trials]
    free = grading.tools.free | set(_free_text(made, trials))
    pairings = [pair_calls(made, trial, free) for trial in trials]
    nearest = max(pairings, key=lambda pairing: len(pairing.matched) - len(pairing.missing))
    seen = {call_key(call, free) for trial in trials for call in trial}
    seen |= {call_key(pair.made, free) for pairing in pairings for pair in pairing.matched}
    in_all = set.intersection(*({call_key(call, free) for call in trial} for trial in trials))
    in_all -= {call_key(call, free) for call in made if not call.rejected}
    used_by_all = set.intersection(*({call.tool for call in trial} for trial in trials)) - {call.tool for call in made}

    def was_needed(call: Call) -> bool:
        return call.tool in used_by_all or call_key(call, free) in in_all

    pairing = Pairing(
        wrong=[pair for pair in nearest.wrong if call_key(pair.made, free) not in seen],
        rejected=[pair for pair in nearest.rejected if was_needed(pair.expected)],
        missing=list(filter(was_needed, nearest.missing)),
        unwanted=[call for call in nearest.unwanted if call_key(call, free) not in seen],
    )
    problems = _CallProblems(locator, grading.tools, trials=len(trials)).problems(pairing)
    return [replace(p, rank=max(p.rank, Rank.LIKELY), confidence=round(0.8 * p.confidence, 2)) for p in problems]


def other_answer(locator: Locator, grading: Grading) -> Iterator[Problem]:
    """A value in the answer that no passing trial has anywhere."""
    evidence = locator.evidence
    answer, steps = evidence.answer, evidence.trajectory.steps
    if not (answer and answer.terms and (theirs := Evidence(grading.passing_trials[0]).answer)):
        return
    term, pattern = answer.terms[0], whole(answer.terms[0])
    found = locator.first_with(term, len(steps))
    if found and not any(pattern.search(step.content) for trial in grading.passing_trials for step in trial.steps):
        origins = (evidence.answer_origin, answer.step, locator.last_work.index)
        step = next(index for index in origins if index is not None)
        is_the_result = answer.stated or not any(other.tool_calls for other in steps)
        yield Problem(
            "wrong answer",
            Rank.LIKELY if is_the_result else Rank.MINOR,
            step,
            f"The answer has {shown(term)}, which no passing trial has; one of them answers {shown(theirs.text, 140)}.",
            f"It first comes in with step {step}.",
            f"the answer has {shown(term)}",
            0.35,
            found[1],
        )


def absent_agents(locator: Locator, grading: Grading) -> Iterator[Problem]:
    """Agents that take part in every passing trial, and not in this run."""
    first, *others = grading.passing_trials
    own = set(locator.evidence.trajectory.agents)
    absent = [agent for agent in first.agents if agent not in own and all(agent in trial.agents for trial in others)]
    if absent and own.intersection(first.agents):
        last, summary = locator.last_work, f"{listing(absent)} never took part"
        what = f"{summary}, unlike in every passing trial."
        where = f"Step {last.index} is where the run stops without that; the choice may lie earlier."
        agent = role_of(absent[0])
        yield Problem("missing agent", Rank.LIKELY, last.index, what, where, summary, 0.2, last.opening(), detail=agent)


def _free_text(made: Sequence[Call], trials: Sequence[Sequence[Call]]) -> Iterator[tuple[str, str]]:
    """Arguments that no two runs would write alike: long texts, and those of many calls that mostly differ."""
    own, others = (defaultdict[tuple[str, str], list[object]](list) for _ in range(2))
    for values, calls in ((own, made), (others, [call for trial in trials for call in trial])):
        for call in calls:
            for name, value in call.arguments.items():
                values[call.tool, name].append(value)
    for key in own.keys() | others.keys():
        texts = [value for value in own[key] + others[key] if isinstance(value, str)]
        theirs = set(map(repr, others[key]))
        shared = sum(repr(value) in theirs for value in own[key])
        are_phrases = sum(" " in text for text in texts) * 2 > len(texts)
        is_long = any(len(text.split(maxsplit=_FREE_TEXT_WORDS)) > _FREE_TEXT_WORDS for text in texts)
        if is_long or (are_phrases and len(own[key]) > 2 and shared * 2 < len(own[key])):
            yield key
