"""Failed tests and assertions, and runs that were cut short: from the message to the step that it points to."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from attribution.core import GRADER, Check, Quote, one_line
from attribution.evaluation.cause_wording import VALUE, error_name, without_names, without_values
from attribution.evidence import Evidence, StepText, find_values, stems
from attribution.methods.checks.calls import Call, is_about_calls, leaves
from attribution.methods.checks.grading import Grading
from attribution.methods.checks.locate import (
    Locator,
    Place,
    Problem,
    ProblemKind,
    Rank,
    described,
    name_words,
    shown,
    whole,
)

_PATH = re.compile(
    r"(?<![\w:/.])(?:/?[\w.-]+/)*[\w-]{2,}(?:\.[\w-]+)*\.[A-Za-z]\w{0,6}\b(?!\()|(?<![\w:/])(?:/[\w.-]+){2,}"
)
_IS_ABSENT = re.compile(r"not (?:exist|found|created)|n['’]t exist|no such file|NotFound|is missing|exists\(\)", re.I)
_NAME = re.compile(r"""\b[a-z]+(?:_[a-z\d]+)+\b|\b[A-Za-z][a-z]+(?:[A-Z][a-z]+)+\b|(?<=['"`])[\w.-]{4,60}(?=['"`])""")
_TEST_WORDS = re.compile(r"test_|assert|\w*(?:Error|Exception|Warning)$|PosixPath|CompletedProcess")
_INTROSPECTION = re.compile(r"\n(?:assert (?:np\.)?False_?$|\s*\+\s+(?:where|and) .*)", re.MULTILINE)
"""What pytest adds to an assertion's own message."""
_WRITES = re.compile("write|edit|create|patch|replace|insert|save|append|editor")
_AT_A_LIMIT = re.compile(r"time[d -]*out|\b(?:step|turn|time|token|cost) limit", re.IGNORECASE)
_COMPARED = re.compile(r"(?:(?<=\bgot )|(?<=[Ee]xpected )(?=\S+,? (?:but )?got ))[^\s,]+")
_MOST_DETAIL_WORDS = 8
_MOST_PLACED = 20
_LONGEST_MESSAGE = 260


def failed_checks(locator: Locator, grading: Grading, explained: bool) -> list[Problem]:
    """A check of a call or of the state is left out if wrong calls have `explained` it."""
    finder = _CheckProblems(locator, grading.reference)
    failed = [check for check in grading.failed_checks if not (explained and is_about_calls(check))]
    failed = [check for check in failed if not _tells_of_the_stop(check, locator.evidence)]
    problems = []
    for check in sorted(failed, key=lambda check: not check.decisive)[:_MOST_PLACED]:
        problem = finder.problem(check)
        problems.append(problem if check.decisive else replace(problem, rank=Rank.MINOR))
    return problems


def cut_short(locator: Locator, failed: Sequence[Check]) -> Problem | None:
    """A time-out or another limit, a provider's error, or a crash of the harness."""
    evidence = locator.evidence
    ending, last = evidence.ending, evidence.trajectory.steps[-1]
    was_stopped = last.kind == "system" and last.purpose == "stop" and bool(last.error)
    told = next((check.message for check in failed if _tells_of_the_stop(check, evidence)), None)
    if ending.kind not in ("limit", "provider error") and not (was_stopped or told):
        return None
    stop = evidence.trajectory.steps[ending.step]
    message = one_line(told or stop.error or stop.text, 200).rstrip(".")
    kind: ProblemKind
    tool = detail = None
    if ending.kind == "provider error":
        kind, what = "provider error", f"The model's provider failed, which is no mistake of the agent's: {message}."
    elif ending.kind == "limit" or _AT_A_LIMIT.search(message):
        kind, what = "limit", f"The run was stopped at a limit: {message}."
        tool = next((call.tool for call in locator.closing_loop), None)
        detail = "many of its calls fail or get the same result" if not tool and locator.wasted_calls else None
    else:
        kind, what, detail = "crash", f"The run was stopped by an error: {message}.", error_name(message)
    before = evidence.trajectory.steps[-2:-1] if stop is last else ()
    for step in (step for step in before if step.kind == "system" and step.error):
        what += f" Just before that, the harness reported: {one_line(step.error or '', 160).rstrip('.')}."
        if kind == "limit":
            tool, detail = None, "its harness or its model's provider reports errors"
    doing = locator.activity(was_stopped=True)
    summary = f"the run was cut short at step {ending.step}"
    return Problem(
        kind, Rank.STOPPED, doing.step, what, doing.why, summary, doing.confidence, doing.quotes, tool, detail
    )


def _tells_of_the_stop(check: Check, evidence: Evidence) -> bool:
    """Whether a check only says that the run was cut short. A test that timed out says something else."""
    last, message = evidence.trajectory.steps[-1], check.message or ""
    is_brief = check.kind == "other" and len(message.split()) < 8
    return (last.purpose == "stop" and message == last.text) or bool(is_brief and _AT_A_LIMIT.search(message))


class _CheckProblems:
    """Places and words each failed check."""

    def __init__(self, locator: Locator, reference: str | None) -> None:
        self.locator, self.evidence, self.reference = locator, locator.evidence, reference

    def problem(self, check: Check) -> Problem:
        name, message = check.name.rpartition("::")[2], _INTROSPECTION.sub("", check.message or "")
        kind: ProblemKind = "failed test" if check.kind == "test" else "failed check"
        absent = self._absent_file(message)
        if absent:
            kind, place = "missing file", absent
        elif check.kind == "answer" or not (self._writes or (check.kind == "test" and _PATH.search(message))):
            place = self._said(check) or self._last_step(check)
            kind = "wrong answer" if check.kind == "answer" or self.reference else kind
        else:
            place = next(self._written(f"{message}\n{name}"), None) or self._last_step(check)
        what = "The grader failed the run" if check.name == GRADER else f"The check “{one_line(name, 140)}” failed"
        message = one_line(message, _LONGEST_MESSAGE).rstrip(".")
        message = message or (self.reference and f"it expected {shown(self.reference)}") or ""
        return Problem(
            kind,
            Rank.DECISIVE if place.confidence > 0.2 else Rank.UNPLACED,
            place.step,
            f"{what}: {message}." if message else f"{what}.",
            place.why,
            f"the check “{one_line(name, 60)}” failed" + f" ({message})" * (0 < len(message) <= 80),
            place.confidence,
            place.quotes,
            detail=_detail(kind, check),
        )

    @cached_property
    def _calls(self) -> list[tuple[Call, str]]:
        """The agents' calls, each with its arguments as plain text. A command in a code block counts as a call."""
        calls = [call for call in self.locator.calls if not call.by_user]
        blocks = (text for text in self.evidence.run_index.work if not text.step.tool_calls and "```" in text.own)
        calls += [Call("", {"code": text.own}, step=text.index, text=text.own.strip()) for text in blocks]
        return [(call, "\n".join(map(str, leaves(call.arguments)))) for call in sorted(calls, key=lambda c: c.step)]

    @cached_property
    def _writes(self) -> list[tuple[Call, str, list[str]]]:
        """The calls that wrote files, newest first, each with its text and those files."""
        found = [(call, text, _written_paths(call, text)) for call, text in reversed(self._calls)]
        return [write for write in found if write[2] and not (write[0].rejected and _edits(write[0]))]

    def _absent_file(self, message: str) -> Place | None:
        """A file that the check could not find."""
        for line in filter(_IS_ABSENT.search, message.splitlines()):
            for path in _PATH.findall(line):
                name = PurePosixPath(path).name
                mention = next((call for call, text in reversed(self._calls) if whole(name).search(text)), None)
                write = next((write for write in self._writes if whole(name).search(write[1])), None)
                if write:
                    why = f"Step {write[0].step} is the last write that names {name}, yet the file is not there."
                    return _at(write[0], why, 0.35, name)
                if mention:
                    return _at(
                        mention, f"Step {mention.step} is the last to name {name}, yet it is not there.", 0.3, name
                    )
                if self._calls:
                    return self._never_written(path)
        return None

    def _never_written(self, path: str) -> Place:
        if streak := self.locator.closing_streak:
            return streak._replace(why=f"{streak.why} No step writes {path} or names it.")
        last = self.locator.last_work
        why = f"No step writes {path} or names it; step {last.index} is where the agent stops without that."
        return Place(last.index, why, 0.3, last.opening())

    def _written(self, message: str) -> Iterator[Place]:
        """The last write that has what the message names, from the surest sign to the weakest."""
        names = {PurePosixPath(path).name for path in _PATH.findall(message)}
        task = self.evidence.trajectory.task
        values = [value.text for value in find_values(message) if value.is_distinctive and value.text not in task]
        identifiers = [name for name in _NAME.findall(message) if not _TEST_WORDS.match(name)]
        for term in [*values[:6], *identifiers[:12]]:
            writes = [call for call, text, _ in self._writes if whole(term).search(text)]
            if writes and (len(writes) < 4 or term in values):
                why = f"Step {writes[0].step} is the last to write {shown(term)}, which the message names."
                yield _at(writes[0], why, 0.45 if term in values else 0.35, term)
        asked_for = {PurePosixPath(path).name for path in _PATH.findall(task)}
        words = stems(message.replace("_", " "))
        signs: list[tuple[Callable[[PurePosixPath], object], str, float]] = [
            (lambda path: path.name in names, "which the message names", 0.4),
            (
                lambda path: path.name in asked_for and words & stems(path.stem.replace("_", " ")),
                "which it tests",
                0.35,
            ),
            (lambda path: path.name in asked_for, "which the task names", 0.3),
        ]
        for fits, which, confidence in signs:
            for call, _, paths in self._writes:
                for path in (path for path in paths if fits(PurePosixPath(path))):
                    yield _at(call, f"Step {call.step} is the last to write {path}, {which}.", confidence, path)
        for name in (name for name in sorted(names) if "test" not in name):
            if not any(whole(name).search(text) for _, text in self._calls):
                yield self._never_written(name)
        for call, text, _ in self._writes:
            for name in sorted(names or asked_for):
                if whole(name).search(text):
                    yield _at(call, f"Step {call.step} is the last to write code that names {name}.", 0.25, name)

    def _said(self, check: Check) -> Place | None:
        """Where a wrong value in the message, or in the answer, came in; or that the expected one was never given."""
        run, answer = self.evidence.run_index, self.evidence.answer
        text = f"{check.message or ''} {check.name}"
        expected = _keys(self.reference or "") or (_keys(check.name) if check.kind == "answer" else set())
        named = [value for value in find_values(text) if value.key not in expected and value.key not in run.task.keys]
        candidates = [value.text for value in named if value.is_distinctive or len(value.key) > 1]
        candidates = [term for term in candidates if any(whole(term).search(work.own) for work in run.work)]
        if expected or self.reference:
            candidates += [*self._amounts(expected), *(answer.terms if answer else ())]
        unsaid = self._never_said(check)
        for term in (term for term in candidates if len(term.strip()) > 1 and not _keys(term) & expected):
            if (first := self.locator.first_with(term, len(run.steps))) and first[0].step.kind != "system":
                return self._from(term, *first, unsaid)
        return None

    def _amounts(self, expected: set[str]) -> Iterator[str]:
        """Numbers that an agent worked out in its last messages, which may stand where the expected one should."""
        run, sizes = self.evidence.run_index, [len(key) for key in expected if key.isdecimal()]
        for text in reversed(run.work) if sizes else ():
            numbers = (value for value in reversed(text.own_values) if value.kind == "number" and text.in_prose(value))
            for value in (value for value in numbers if value.is_distinctive):
                origin = run.occurrences[value.key][0]
                if origin >= 0 and run.texts[origin].is_work and any(abs(len(value.key) - n) < 2 for n in sizes):
                    yield value.text

    def _never_said(self, check: Check) -> str:
        wanted = next(iter(re.findall(r'["“](.+?)["”]', check.name) if check.kind == "answer" else ()), self.reference)
        if not wanted or not 2 < len(wanted.strip()) < 80:
            return ""
        found = self.locator.first_with(wanted, len(self.evidence.trajectory.steps))
        if not found:
            return f" {shown(wanted)} appears nowhere in the run."
        return f" {shown(wanted)} is in {described(found[0])}."

    def _from(self, term: str, first: StepText, quotes: tuple[Quote, ...], unsaid: str) -> Place:
        if first.is_work:
            return Place(first.index, f"{shown(term)} first comes in at step {first.index}.{unsaid}", 0.4, quotes)
        run = self.evidence.run_index
        taker = next((text for text in run.work if text.index > first.index and whole(term).search(text.own)), None)
        step = taker.index if taker else self.locator.last_work.index
        why = f"{shown(term)} comes from {described(first)}, and step {step} takes it up.{unsaid}"
        return Place(step, why, 0.3, quotes)

    def _last_step(self, check: Check) -> Place:
        if self._writes:
            call, _, paths = self._writes[0]
            why = f"Nothing in the message points to a step; step {call.step} is only the last to write a file."
            return _at(call, why, 0.2, paths[0])
        if streak := self.locator.closing_streak:
            why = f"{streak.why} Nothing in the message points to a step.{self._never_said(check)}"
            return streak._replace(why=why, confidence=0.2)
        last = self.locator.last_work
        why = f"Nothing in the message points to a step; step {last.index} is only where the agent stops."
        return Place(last.index, why + self._never_said(check), 0.15, last.opening())


def _edits(call: Call) -> bool:
    """A tool for editing files, unless its arguments ask it only to show one."""
    return any(map(_WRITES.fullmatch, name_words(call.tool))) and "view" not in call.arguments.values()


def _written_paths(call: Call, text: str) -> list[str]:
    if _edits(call):
        given = [value for name, value in call.arguments.items() if re.search("path|file", name, re.IGNORECASE)]
        patched = re.findall(r"^(?:\*\*\* (?:Add|Update) File: |\+\+\+ (?:b/)?)(\S+)", text, re.MULTILINE)
        return [path for path in [*given, *patched] if isinstance(path, str) and len(path) < 300]
    ways = r"(?<![-=\d&<])>>?|\btee(?: -a)?|\s-o|\b(?:cp|mv)(?: -\w+)* \S+|\bsed -i.*\s|\*\*\* (?:Add|Update) File:"
    targets = re.findall(rf"(?:{ways})\s*['\"]?({_PATH.pattern})|open\(['\"]([^'\"\n]+)['\"], ?['\"][wa]", text)
    return [path for found in targets for path in found if path and not path.startswith("/dev/")]


def _at(call: Call, why: str, confidence: float, term: str) -> Place:
    start = max(0, call.text.find(term) - 80)
    return Place(call.step, why, confidence, (Quote(step=call.step, text=call.text[start : start + 220].strip()),))


def _detail(kind: ProblemKind, check: Check) -> str | None:
    """A test's name belongs to one task, and a grader's short name or message to all that it grades."""
    if kind != "failed check":
        return error_name(check.message or "") if kind == "failed test" else None
    text = (check.message or "") if check.name == GRADER else check.name
    words = without_values(_COMPARED.sub(VALUE, without_names(text))).rstrip(".")
    return words if len(words.split()) <= _MOST_DETAIL_WORDS and re.search(r"\w", words) else None


def _keys(text: str) -> set[str]:
    return {value.key for value in find_values(text)}
