"""What a report says in any format, with credentials masked."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from attribution.core import MODES, Correction, Label, Run, Settings, Step, Verdict, count, load_settings
from attribution.evaluation import ReasonGroup, Scoreboard, tables
from attribution.judges.masking import MASK, mask
from attribution.pipeline import evaluate
from attribution.workspace import RunQuery, Workspace

# Keeping a run's credentials out of reports. Text is masked before it is cut or marked, which would disguise them.


_Model = TypeVar("_Model", bound=BaseModel)
_START = 8
_CODE_WORD = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{{{_START},}}")


class Masker:
    """A reason or a quote may hold a part of a secret, without what gives it away, so the runs' are learnt first."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._starts: set[str] = set()
        self._found = False
        for text in (text for run in runs for text in _texts(run.model_dump())):
            if (masked := mask(text)) != text:
                self._found = True
                hidden = Counter(_CODE_WORD.findall(text)) - Counter(_CODE_WORD.findall(masked))
                self._starts.update(word[:_START] for word in hidden)

    def text(self, text: str) -> str:
        return _CODE_WORD.sub(lambda word: MASK if word[0][:_START] in self._starts else word[0], mask(text))

    def model(self, model: _Model) -> _Model:
        return model.model_validate(self._value(model.model_dump()))

    def run(self, run: Run) -> Run:
        """One of the runs that were learnt from. Its id changes with its text."""
        if not self._found:
            return run
        masked = self._value(run.model_dump(exclude={"trajectory": {"steps"}}))
        masked["trajectory"]["steps"] = [self._step(step) for step in run.steps]
        return Run.model_validate(masked)

    def _step(self, step: Step) -> Step:
        masked = self.model(step)
        text, spans = "", []
        for _, piece, span in step.pieces():
            start, text = len(text), text + self.text(piece)
            if span:
                spans.append(span.model_copy(update={"start": start, "end": len(text)}))
        # The two differ if a secret lies across the edge of a span.
        return masked.model_copy(update={"spans": tuple(spans) if text == masked.text else ()})

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def may_hold_a_part(text: str) -> bool:
    """Whether masking a text depends on the runs that it tells of."""
    return bool(_CODE_WORD.search(text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value) >= _START:
        yield value


# What a report says, in any format.


@dataclass(frozen=True)
class Statement:
    """What a method, the label or a person says of a run."""

    kind: Literal["verdict", "label", "correction"]
    name: str
    title: str
    step: int | None
    reason: str
    aside: str = ""
    verdict: Verdict | None = None
    modes: tuple[str, ...] = ()

    @property
    def byline(self) -> str:
        return ", ".join(filter(None, [self.name, self.aside]))


@dataclass(frozen=True)
class RunSection:
    """One run's part of a report."""

    id: str
    """The run's id as it is stored, which masking its text would change."""
    run: Run
    verdicts: dict[str, Verdict]
    correction: Correction | None

    @property
    def name(self) -> str:
        return "/".join(PurePath(self.run.source).parts[-2:])

    @property
    def passed(self) -> bool:
        return self.run.outcome == "succeeded" and not self.run.label and not self.correction

    def masked(self) -> "RunSection":
        masker = Masker([self.run])
        verdicts = {name: masker.model(verdict) for name, verdict in self.verdicts.items()}
        return RunSection(self.id, masker.run(self.run), verdicts, self.correction and masker.model(self.correction))

    @cached_property
    def statements(self) -> list[Statement]:
        """The correction, the verdicts from the leading one on, and the label."""
        return [
            *([_of_correction(self.correction)] if self.correction else []),
            *(_of_verdict(name, verdict) for name, verdict in self.verdicts.items()),
            *([_of_label(self.run.label, self.run)] if self.run.label else []),
        ]

    @property
    def lead(self) -> Statement | None:
        """The correction, or else the leading verdict."""
        return next((statement for statement in self.statements if statement.kind != "label"), None)

    @property
    def blame(self) -> Statement | None:
        return self.lead if self.lead and self.lead.step is not None and not self.passed else None

    @property
    def byline(self) -> str:
        """Whose word the outcome is."""
        return self.lead.byline if self.lead and not self.passed else ""

    @property
    def outcome(self) -> str:
        return "Succeeded" if self.passed else self.lead.title if self.lead else "No verdict"


class Report:
    """On the runs of a query, with the verdicts of some variants or of all. Runs are loaded one at a time."""

    def __init__(
        self,
        workspace: Workspace,
        query: RunQuery,
        variants: Sequence[str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._masks = (settings or load_settings()).mask_secrets
        self._workspace, self._query, self._variants = workspace, query, variants
        self.runs = workspace.count_runs(query)
        self.patterns = workspace.survey(query).patterns("best", variants)

    @property
    def summary(self) -> str:
        return f"{count(self.runs, 'run')}, {self.patterns.total:,} blamed. {self.patterns.checks.summary}".strip()

    @property
    def has_patterns(self) -> bool:
        return self.patterns.total > 1

    @cached_property
    def board(self) -> Scoreboard | None:
        """None unless several runs have a label or a correction to score against."""
        board = evaluate(self._workspace.survey(self._query), variants=self._variants).board
        return board if board.scores and board.scores[0].runs > 1 else None

    @property
    def score_tables(self) -> list[tables.Table]:
        return [tables.overall(self.board), *tables.by_source(self.board)] if self.board else []

    def chapters(self) -> Iterator[RunSection]:
        for run, correction in self._workspace.runs(self._query):
            verdicts = self._workspace.verdicts(run.id).items()
            chosen = {name: verdict for name, verdict in verdicts if self._variants is None or name in self._variants}
            chapter = RunSection(run.id, run, chosen, correction)
            yield chapter.masked() if self._masks else chapter

    def themes(self, most: int) -> list[ReasonGroup]:
        """The reasons that recur most."""
        return [self._masked(theme) if self._masks else theme for theme in self.patterns.themes[:most]]

    def _masked(self, theme: ReasonGroup) -> ReasonGroup:
        runs = self._workspace.runs(RunQuery(ids=theme.runs)) if may_hold_a_part(theme.example) else ()
        return replace(theme, example=Masker(run for run, _ in runs).text(theme.example))


def _of_verdict(name: str, verdict: Verdict) -> Statement:
    if verdict.status != "ok":
        title = {"abstained": "Abstained", "pending": "Pending", "error": "Failed"}[verdict.status]
        return Statement("verdict", name, title, None, verdict.reason, verdict=verdict)
    sure = "" if verdict.confidence is None else f"{verdict.confidence:.0%} sure"
    modes = _modes([fault.mode for fault in verdict.faults])
    title = f"{verdict.agent}, step {verdict.step}"
    return Statement("verdict", name, title, verdict.step, verdict.reason, sure, verdict, modes)


def _of_correction(correction: Correction) -> Statement:
    signed = f"{correction.author}, {correction.time:%d %b %Y}"
    modes = _modes([correction.mode] if correction.mode else [])
    return Statement(
        "correction", "correction", correction.summary, correction.step, correction.reason, signed, modes=modes
    )


def _of_label(label: Label, run: Run) -> Statement:
    step = label.step if label.step in range(len(run.steps)) else None
    modes = _modes([fault.mode for fault in label.faults])
    return Statement("label", "label", label.summary, step, label.reason or "", label.origin or "", modes=modes)


def _modes(modes: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(MODES.get(mode, mode) for mode in modes))
