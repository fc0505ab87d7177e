"""Files that say which runs passed (a table, JUnit XML or SWE-bench's report), and joining their rows to the runs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from unicodedata import normalize
from xml.etree import ElementTree

from attribution.core import GRADER, Check, LogError, Run, Settings, clean, count, digest, listing, one_line
from attribution.readers.archives import read_unpacked
from attribution.readers.builder import RunBuilder
from attribution.readers.builder.run import with_result
from attribution.readers.coding_agents import swe_bench
from attribution.readers.decode_and_parse import decode, parse
from attribution.readers.fields import Record, as_int, as_number
from attribution.readers.input_files import File, explain_errors, normalize_path, path_names, path_tails
from attribution.readers.tables import RUN_HEADINGS, read_rows

_SOURCE_ID = ("source_id", "trace_id", "session_id", "conversation_id", "thread_id")
_RUN = (*RUN_HEADINGS, *_SOURCE_ID, "log_file", "run_name", "trace")
_TASK = ("task_id", "instance_id", "question_id", "sample_id", "example_id", "case_id", "test_id", "task_name", "task")
_OTHER_NAMES = ("case", "test_case", "test", "name", "question", "input")
"""These name the run or its task only in a table that has no plainer column for it."""
_TRIAL = ("trial", "trial_id", "trial_number", "epoch", "attempt", "repeat", "repetition")
_EXPERIMENT = ("experiment", "experiment_name", "version")
_PASSED = ("passed", "pass", "pass/fail", "succeeded", "success", "correct", "is_correct", "resolved", "outcome")
_MAYBE_PASSED = ("failed", "result", "verdict", "grade", "status", "ok")
"""These count only if they hold nothing but words for an outcome, or if nothing else gives one."""
_SCORE = ("score", "reward")
_MESSAGE = ("message", "reason", "explanation", "feedback", "comment", "comments", "note", "notes", "error")
_EXPECTED = ("expected", "expected_answer", "expected_output", "reference", "ground_truth", "target")
_CHECK = ("check", "check_name", "assertion", "test", "test_name", "scorer", "metric")
_HEADINGS = (*_RUN, *_TASK, *_OTHER_NAMES, *_TRIAL, *_PASSED, *_MAYBE_PASSED, *_SCORE, *_MESSAGE, *_EXPECTED)

_YES = "true yes y t 1 1.0 pass passed success succeeded ok correct resolved ✓ ✔ ✅ wahr vrai verdadero ja oui sí"
_NO = "false no n f 0 0.0 fail failed failure incorrect wrong unresolved ✗ ✘ ❌ falsch faux falso nein non"
_BROKE = ("error", "errored", "broken", "grader error", "#value!", "#ref!", "#div/0!", "#name?")
_BLANK = ("", "-", "–", "—", "?", "n/a", "na", "#n/a", "nan", "none", "null", "unknown", "skip", "skipped", "pending")
_WORDS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False) | dict.fromkeys(_BROKE + _BLANK)
_TOTALS = re.compile(r"(?:grand )?(?:totals?|sum|average|mean|overall|pass rate):?", re.IGNORECASE)
_PARAMETER = re.compile(r"\[(.+)\]$")
_LONGEST_MESSAGE = 4000
_ADVICE = "An outcomes table has a column `run` or `task_id`, and one `passed` or `score`; see docs/inputs.md."

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


@dataclass(eq=False)
class OutcomeRow:
    source: str
    """The file that it is in."""
    names: tuple[str, ...]
    """Of its run, the most exact first."""
    result: RunBuilder
    """What it says of the run. It has no steps."""
    is_one_check: bool = False
    """Other rows may give other checks of the same run, which passes if they all do."""
    runs: set[str] = field(default_factory=set)
    """The sources of the runs that it was joined to."""

    @property
    def name(self) -> str:
        trial = "" if self.result.trial is None else f" (trial {self.result.trial})"
        return one_line(next(iter(self.names), self.result.task_id or ""), 60) + trial


class Outcomes:
    """The rows of some outcomes files, and the runs that they have been joined to."""

    def __init__(self, settings: Settings, experiment: str | None) -> None:
        """`experiment` is the name that the user gave to all the runs."""
        self._settings, self._experiment = settings, experiment
        self.stamp = ""
        """Changes with what the files say."""
        self._rows: list[OutcomeRow] = []
        self._by_name: dict[str, list[OutcomeRow]] = defaultdict(list)
        self._by_task: dict[str, list[OutcomeRow]] = defaultdict(list)
        self._experiments: set[str] = set()
        self._notes: list[str] = []
        self._without_row: list[str] = []

    def add(self, file: File) -> None:
        rows, notes = read_outcomes(file, self._settings)
        self._rows += rows
        self._notes += [f"{file.source}: {note}" for note in notes]
        self.stamp = digest(self.stamp, [(row.names, repr(row.result)) for row in rows])
        for row in rows:
            for name in {_key(name) for given in row.names for name in _spellings(given)}:
                self._by_name[name].append(row)
            # A row that names a run is about that run alone, and not about the other trials of its task.
            if row.result.task_id and (not row.names or row.result.trial is not None):
                self._by_task[_key(row.result.task_id)].append(row)
            self._experiments |= {_key(row.result.experiment)} if row.result.experiment else set()

    def join(self, run: Run, own_names: Sequence[str]) -> Run:
        """The run with what its rows say. `own_names` are the ids that its log gives it."""
        if not self._rows:
            return run
        candidates = filter(None, self._candidates(run, own_names))
        rows = _nearest(next(candidates, []), run.source)
        if all(row.is_one_check for row in rows):  # each test may know the run by another of its names
            more = (row for other in candidates for row in other if row.is_one_check and not _ABSOLUTE.match(row.name))
            rows = list(dict.fromkeys([*rows, *more]))
        if not rows:
            self._without_row.append(PurePath(run.source).name)
            return run
        for row in rows:
            row.runs.add(run.source)
        checks_of_one_run = all(row.is_one_check for row in rows) and len({_trial_of(row) for row in rows}) == 1
        if len({row.result.outcome for row in rows} - {"unknown"}) > 1 and not checks_of_one_run:
            warning = (
                f"{count(len(rows), 'row')} of {listing(list(dict.fromkeys(row.source for row in rows)))} fit this run "
                "and disagree, so none was used. Name the run by its file, or give it a trial or an experiment."
            )
            return run.model_copy(update={"warnings": (*run.warnings, clean(warning))})
        return with_result(run, [row.result for row in rows])

    def report(self) -> list[str]:
        """Warnings about the rows and runs that did not find each other, once all the runs have been read."""
        if not self._rows:
            return []
        lines, source = list(self._notes), self._rows[0].source
        if unused := [row.name for row in self._rows if not row.runs]:
            lines.append(f"{source}: {count(len(unused), 'row')} matched no run: {listing(unused)}.")
        if shared := list(dict.fromkeys(row.name for row in self._rows if len(row.runs) > 1)):
            lines.append(f"{source}: {listing(shared)} matched several runs. Add the trial, or name each by its file.")
        if left := self._without_row:
            lines.append(f"{source}: no row was found for {count(len(left), 'run')}: {listing(left)}.")
        return list(map(clean, lines))

    def _candidates(self, run: Run, own_names: Sequence[str]) -> Iterator[list[OutcomeRow]]:
        """The rows that fit the run under each of its names, the most exact name first."""
        files, task = path_names(run.source), run.task_id
        files.append(files[-1].partition(".")[0] if "#" not in files[-1] else "")  # run.traj.json, run.jsonl.gz
        with_trial = f"{task}-{run.trial}" if task and run.trial is not None else None  # as pytest joins parameters
        names = [run.id, run.source_id, *files, *(name for name in own_names if name != task)]
        tasks = [task, run.trajectory.task_id, run.task] if task else [*own_names, *files[-2:], run.task]
        places = [part for name in PurePath(files[1]).parts for part in (name, PurePath(name).stem)]
        versions = [self._experiment] if self._experiment else [run.experiment, *reversed(places)]
        version = next((key for key in map(_key, filter(None, versions)) if key in self._experiments), None)

        def fits(row: OutcomeRow) -> bool:
            trial, experiment = _trial_of(row)
            same_trial = None in (trial, run.trial) or trial == run.trial
            return same_trial and (None in (experiment, version) or experiment == version)

        for index, keys in ((self._by_name, names), (self._by_task, tasks), (self._by_name, [with_trial, *tasks])):
            yield from (list(filter(fits, index.get(_key(key), ()))) for key in keys if key)


def read_outcomes(file: File, settings: Settings) -> tuple[list[OutcomeRow], list[str]]:
    """The rows of such a file, and warnings on how it was read."""
    data = read_unpacked(file, settings)[0]
    if data.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"<"):
        return _junit_rows(data, file.source), []
    parsed = swe_bench.starts_like_a_report(data[:512]) and parse(decode(data, file.source), file.source, settings)
    if parsed and (report := swe_bench.read_report(parsed.value)):
        for task_id, result in report.items():
            result.task_id = task_id
        return [OutcomeRow(file.source, (), result) for result in report.values()], []
    return _table_rows(read_rows(data, file.source, settings, _HEADINGS), file.source)


def _table_rows(records: Sequence[Record], source: str) -> tuple[list[OutcomeRow], list[str]]:
    records = [Record({str(key).strip(" ?:"): cell for key, cell in record.raw.items()}) for record in records]
    header = Record({key: None for record in records for key in record.raw})
    names_runs = header.has(*_RUN, *_TASK)
    if not (names_runs or header.has(*_OTHER_NAMES)) or not header.has(*_PASSED, *_MAYBE_PASSED, *_SCORE):
        columns = listing([repr(one_line(key, 24)) for key in header.raw], 10)
        raise LogError(source, f"has the columns {columns}. {_ADVICE}" if records else f"holds no outcomes. {_ADVICE}")
    every = [_named_row(record, source, _RUN if names_runs else _OTHER_NAMES, names_runs) for record in records]
    rows = [(row, record) for row, record in zip(every, records, strict=True) if row.name]
    notes = [f"{count(len(every) - len(rows), 'row')} without a run's name left out."] * (len(rows) < len(every))
    rows = [
        (row, record) for row, record in rows if not _TOTALS.fullmatch(next(iter(row.names), row.result.task_id or ""))
    ]
    column = _outcome_column(header, [record for _, record in rows])
    scores = [_score(record, row, strict=not column) for row, record in rows]
    full_marks = 1 if column else _full_marks([score for score in scores if score is not None], source, notes)
    for (row, record), score in zip(rows, scores, strict=True):
        word = _word(record, *[column] if column else _SCORE)
        if column and word not in _WORDS:
            cause = f"has {one_line(word, 40)!r} under {column!r} for {row.name}"
            raise LogError(source, f"{cause}. Write true or false, or leave the cell empty.")
        passed = _WORDS[word] if column else None if score is None else score >= full_marks
        passed = not passed if column == "failed" and passed is not None else passed
        check, message = record.text(*_CHECK) if names_runs else None, record.text(*_MESSAGE)
        row.is_one_check = bool(check)
        if passed is not None:
            row.result.grade(passed, score)
            if check or message or (row.result.reference and not passed):
                row.result.checks.append(Check(name=check or GRADER, passed=passed, message=message))
        elif word in _BROKE or (message and not word.startswith("skip")):
            row.result.grader_broke(message or f"its row says {word!r}.")
    return [row for row, _ in rows], notes


def _named_row(record: Record, source: str, keys: Sequence[str], has_task: bool = True) -> OutcomeRow:
    result = RunBuilder(
        task_id=record.text(*_TASK) if has_task else None,
        trial=as_int(record.get(*_TRIAL)),
        experiment=record.text(*_EXPERIMENT),
        reference=record.text(*_EXPECTED),
    )
    return OutcomeRow(source, tuple(filter(None, map(record.text, keys))), result)


def _word(record: Record, *keys: str) -> str:
    return normalize("NFKC", record.text(*keys) or "").casefold().replace("\ufe0f", "")


def _outcome_column(header: Record, records: Sequence[Record]) -> str | None:
    """None if the scores have to give the outcomes."""
    if plain := next(filter(header.has, _PASSED), None):
        return plain if any(_word(record, plain) for record in records) or not header.has(*_SCORE) else None
    maybe = [key for key in _MAYBE_PASSED if header.has(key) and not (key in ("status", "ok") and header.has(*_SCORE))]
    understood = (key for key in maybe if all(_word(record, key) in _WORDS for record in records))
    return next(understood, None if header.has(*_SCORE) else maybe[0])


def _score(record: Record, row: OutcomeRow, strict: bool) -> float | None:
    """Also with a decimal comma, as a percentage, or as a word for passing or failing."""
    word = _word(record, *_SCORE)
    score = as_number(word.replace(",", ".").removesuffix("%"))
    if score is not None:
        return score / 100 if word.endswith("%") else score
    if strict and word not in _WORDS:
        raise LogError(row.source, f"has the score {one_line(word, 40)!r} for {row.name}. Give a number from 0 to 1.")
    return as_number(_WORDS.get(word))


def _full_marks(scores: Sequence[float], source: str, notes: list[str]) -> float:
    top = max(scores, default=0)
    if top > 1 and top != 100:
        cause = f"has scores up to {top:g}, and it is not clear which of them pass"
        raise LogError(source, f"{cause}. Add a column `passed`, or give scores from 0 to 1.")
    full = max(top, 1)
    if partial_scores := sum(0 < score < full for score in scores):
        between = f"{count(partial_scores, 'score')} between 0 and {full:g}"
        notes.append(f"{between} counted as failed. Add a column `passed` to set another pass mark.")
    return full


def _junit_rows(data: bytes, source: str) -> list[OutcomeRow]:
    def describe(error: Exception) -> str:
        return f"is not well-formed XML ({one_line(str(error), 80)}). Write the report again."

    with explain_errors(source, describe, ElementTree.ParseError, ValueError, LookupError):
        root = ElementTree.fromstring(data.lstrip())
    rows = [_junit_row(case, suite, source) for suite in root.iter() for case in suite.findall("{*}testcase")]
    if not rows:
        raise LogError(source, "is XML with no <testcase> in it. Give a JUnit report, or a table of outcomes.")
    return rows


def _junit_row(case: ElementTree.Element, suite: ElementTree.Element, source: str) -> OutcomeRow:
    """An <error> is a test that could not be run to its assertion, which says nothing about the agent."""
    properties = {item.get("name"): item.get("value", item.text) for item in case.iterfind("{*}properties/{*}property")}
    row, name = _named_row(Record(properties), source, _RUN), case.get("name", "test")
    if not row.name:
        row.names = tuple(filter(None, _test_names(name, case.get("classname", ""), suite.get("name"))))
    row.is_one_check = True
    check = partial(Check, name=name, kind="test")
    if (failure := case.find("{*}failure")) is not None:
        row.result.grade(False)
        row.result.checks.append(check(passed=False, message=_junit_message(failure)))
    elif (error := case.find("{*}error")) is not None:
        row.result.grader_broke(f"{name}: {_junit_message(error) or 'it ended in an error.'}")
    elif case.find("{*}skipped") is None:
        row.result.grade(True)
        row.result.checks.append(check(passed=True))
    return row


def _test_names(name: str, class_name: str, suite_name: str | None) -> Iterator[str | None]:
    """`test_agent[refund]`, `test_refund`, and any test of a class or suite `refund`, may be about the run `refund`."""
    parameter = _PARAMETER.search(name)
    yield from (name, parameter and parameter[1], name.removeprefix("test_"), f"{class_name}.{name}")
    yield from (class_name, class_name.rpartition(".")[2].removeprefix("test_"), suite_name)


def _junit_message(result: ElementTree.Element) -> str | None:
    """The text under the element is mostly a traceback, which ends with what matters."""
    message, text = result.get("message", "").strip(), (result.text or "").strip()
    return message[:_LONGEST_MESSAGE] or text[-_LONGEST_MESSAGE:] or None


def _trial_of(row: OutcomeRow) -> tuple[int | None, str | None]:
    return row.result.trial, row.result.experiment and _key(row.result.experiment)


def _key(name: str) -> str:
    """A spreadsheet turns 007 into 7, a data frame 7 into 7.0, and macOS keeps accents apart in file names."""
    number = as_int(name)
    return " ".join(normalize("NFKC", normalize_path(name)).casefold().split()) if number is None else str(number)


def _spellings(name: str) -> list[str]:
    """A full path that is not on this machine was written on another, so only its end can match."""
    return path_tails(name) if _ABSOLUTE.match(name) and not os.path.exists(name) else [name]  # noqa: PTH110


def _nearest(rows: list[OutcomeRow], source: str) -> list[OutcomeRow]:
    """Where several files have rows for a run, those whose path has the most folders in common with the run's."""
    folders = set(PurePath(source).parent.parts)
    shared = [len(folders.intersection(PurePath(row.source).parent.parts)) for row in rows]
    most = max(shared, default=0)
    return [row for row, number in zip(rows, shared, strict=True) if number == most]
