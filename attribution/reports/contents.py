"""What a report says, in any format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Literal

from attribution import evaluation
from attribution.core import MODES, Correction, Label, Run, Settings, Verdict, count, load_settings
from attribution.evaluation import Scoreboard, Theme, tables
from attribution.reports.masking import Masker, may_hold_a_part
from attribution.workspace import RunQuery, Workspace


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
class Chapter:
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

    def masked(self) -> "Chapter":
        masker = Masker([self.run])
        verdicts = {name: masker.model(verdict) for name, verdict in self.verdicts.items()}
        return Chapter(self.id, masker.run(self.run), verdicts, self.correction and masker.model(self.correction))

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
        board = evaluation.Evaluation(self._workspace.survey(self._query).scorecards(), variants=self._variants).board
        return board if board.scores and board.scores[0].runs > 1 else None

    @property
    def score_tables(self) -> list[tables.Table]:
        return [tables.overall(self.board), *tables.by_source(self.board)] if self.board else []

    def chapters(self) -> Iterator[Chapter]:
        for run, correction in self._workspace.runs(self._query):
            verdicts = self._workspace.verdicts(run.id).items()
            chosen = {name: verdict for name, verdict in verdicts if self._variants is None or name in self._variants}
            chapter = Chapter(run.id, run, chosen, correction)
            yield chapter.masked() if self._masks else chapter

    def themes(self, most: int) -> list[Theme]:
        """The reasons that recur most."""
        return [self._masked(theme) if self._masks else theme for theme in self.patterns.themes[:most]]

    def _masked(self, theme: Theme) -> Theme:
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
