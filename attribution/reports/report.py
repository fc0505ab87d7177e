"""What a report says in any format, with credentials masked."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from attribution.core import (
    Correction,
    Label,
    Outcome,
    Run,
    Settings,
    Step,
    UsageError,
    Verdict,
    count,
    load_settings,
    one_line,
)
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard
from attribution.evaluation.tables import Row, Table
from attribution.evaluation.versions import VersionDiff
from attribution.evidence import Evidence
from attribution.figures import cause_facts, run_facts, version_tables
from attribution.figures.blame_markers import Statement, statement_of_verdict, statements_of
from attribution.judges.masking import MASK, mask
from attribution.pipeline import evaluate, find_causes
from attribution.pipeline.compare_versions import Version, compare_versions
from attribution.workspace import BlameSource, Cause, Example, RunQuery, RunSummary, StoredRun, Workspace

ReportFormat = Literal["html", "markdown", "junit"]
REPORT_SUFFIXES: dict[ReportFormat, str] = {"html": ".html", "markdown": ".md", "junit": ".xml"}

_Model = TypeVar("_Model", bound=BaseModel)
_MOST_CHECKS, _MOST_CAUSES, _MOST_COMPARED, _MOST_SOURCES = 12, 20, 20, 10
_FAILURES_FIRST: tuple[Outcome, ...] = ("failed", "unknown", "succeeded")
_PREFIX = 8
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{{{_PREFIX},}}")
"""A word that could be part of a secret: letters and digits, with at least one digit."""


class RunRow(NamedTuple):
    """A run's line in the list of runs. No transcript is loaded for it, unless its words could hold a secret."""

    id: str
    name: str
    task: str
    outcome: Outcome
    cells: dict[str, str]
    """Its result and usage, by heading."""
    conclusion: str
    tone: str
    byline: str
    cause: str


@dataclass(frozen=True)
class RunSection:
    """All that a report can say of one run."""

    id: str
    """The run's key in the workspace. Masking its text would change its id."""
    run: Run
    verdicts: dict[str, Verdict]
    correction: Correction | None
    experiment: str
    """The name to show for the run's experiment."""
    whose: BlameSource

    @property
    def name(self) -> str:
        return _short_name(self.run.source)

    @property
    def succeeded(self) -> bool:
        return self.run.outcome == "succeeded" and not self.run.label and not self.correction

    @property
    def facts(self) -> dict[str, str]:
        return run_facts.run_facts(self.run, self.experiment)

    @property
    def failed_checks(self) -> list[str]:
        return run_facts.failed_check_lines(self.run, _MOST_CHECKS)

    @cached_property
    def statements(self) -> list[Statement]:
        """The correction, the verdicts from the leading one on, and the label."""
        statements = statements_of(self.run, self.verdicts, self.correction)
        return sorted(statements, key=lambda statement: statement.kind != "correction")

    @property
    def leading(self) -> Statement | None:
        return _leading(self.statements, self.whose)

    @property
    def blame(self) -> Statement | None:
        return self.leading if self.leading and self.leading.step is not None and not self.succeeded else None

    @property
    def conclusion(self) -> str:
        return "Succeeded" if self.succeeded else _conclusion(self.leading, self.whose)


@dataclass(frozen=True)
class CauseSection:
    cause: Cause
    runs: list[str]
    examples: list[Example]
    evidence: str
    """What it rests on, and how often the same happens in passing runs."""
    change: str


@dataclass(frozen=True)
class CauseList:
    """The largest causes of the runs that failed, or of those with no outcome."""

    title: str
    lead: str
    since: str
    """The heading for the causes' changes. It is empty if there is no earlier version."""
    sections: list[CauseSection]
    rest: dict[str, list[str]]
    """The runs of the smaller causes and of none, each under its title."""
    total: int
    needs_model: bool

    @property
    def to_fix(self) -> list[CauseSection]:
        return [section for section in self.sections if cause_facts.needs_fix(section.cause)]


class VersionSection:
    """Two versions compared, in tables that are masked and cut short."""

    def __init__(self, diff: VersionDiff, hide: Callable[[str], str]) -> None:
        self.diff, self._hide = diff, hide
        self.names = [one_line(hide(name), 120) for name in diff.names]
        self.headline, self.interval = version_tables.headline(diff), version_tables.interval_summary(diff)
        self.notes = list(map(hide, diff.notes))
        self.counts = version_tables.task_counts(diff)
        self.tasks = {
            change: self._cut(version_tables.task_table(diff, change, tasks[:_MOST_COMPARED]), len(tasks))
            for change, tasks in diff.tasks.items()
            if tasks and change != "both_pass"
        }
        self.causes, self.usage = (
            self._cut(table, len(table.rows))
            for table in (version_tables.cause_table(diff), version_tables.run_table(diff))
        )

    def _cut(self, table: Table, total: int) -> Table:
        hide = self._hide
        rows = [
            Row([replace(c, text=one_line(hide(c.text), 150), aside=one_line(hide(c.aside), 60)) for c in row.cells])
            for row in table.rows[:_MOST_COMPARED]
        ]
        more = f"These are the first {len(rows)} of {total:,}. " * (total > len(rows))
        return replace(table, rows=rows, note=(more + hide(table.note)).strip())


class Report:
    """Covers the runs of a query, with the verdicts of some variants or of all. Each part is worked out on demand."""

    def __init__(
        self,
        workspace: Workspace,
        query: RunQuery,
        variants: Sequence[str] | None = None,
        settings: Settings | None = None,
        whose: BlameSource = "best",
        against: Against = "both",
    ) -> None:
        """`whose` blame is counted, and the methods are scored `against` labels, corrections or both."""
        self._whose, self._against = whose, against
        self._masks = (settings or load_settings()).mask_secrets
        self._workspace, self._query, self._variants = workspace, query, variants
        self.totals = workspace.totals(query)
        self.runs = self.totals.runs
        self.experiments = run_facts.experiment_names(workspace.experiments(query))
        self.patterns = workspace.statistics(query).patterns(whose, variants)

    @property
    def headline(self) -> list[str]:
        """The pass rate and the totals, as far as they are known. A lone run's own facts say it better."""
        rate = run_facts.pass_rate_summary(self.totals) or f"{count(self.runs, 'run')} with no outcome."
        return [line for line in (rate, run_facts.totals_summary(self.totals)) if line and self.runs > 1]

    @property
    def summary(self) -> str:
        blamed, reviewed = self.patterns.total, self.patterns.review_counts.summary
        return f"{count(self.runs, 'run')}, {blamed:,} blamed. {reviewed}".strip()

    @property
    def counted_by(self) -> str:
        """Whose blame counts for a run."""
        variants = self._variants or ()
        verdict = f"the verdict of {variants[0]}" if len(variants) == 1 else "its leading verdict"
        return {"best": f"its correction or else {verdict}", "verdict": verdict}.get(self._whose, f"its {self._whose}")

    @cached_property
    def board(self) -> Scoreboard | None:
        """None unless several runs have a label or a correction to score against."""
        board = evaluate(self._workspace.statistics(self._query), self._against, self._variants).board
        return board if board.scores and board.scores[0].runs > 1 else None

    @property
    def score_tables(self) -> list[Table]:
        return [tables.overall(self.board), *tables.by_source(self.board)[:_MOST_SOURCES]] if self.board else []

    @cached_property
    def cause_lists(self) -> list[CauseList]:
        """A lone run has none, and neither has an outcome for which no cause was found."""
        outcomes = [name for name in _FAILURES_FIRST[:2] if getattr(self.totals, name) and self.runs > 1]
        lists = (self._cause_list(replace(self._query, outcome=name)) for name in outcomes)
        return [found for found in lists if found.sections]

    @cached_property
    def ungraded(self) -> cause_facts.UngradedRuns | None:
        """How the runs with no outcome ended, and which to look at first."""
        if not self.totals.unknown or self.runs == 1:
            return None
        found, runs = cause_facts.ungraded_runs(self._workspace, self._query), []
        for run in found.runs:
            hide = self._hider([run.key])
            leads = [lead._replace(text=one_line(hide(lead.text), 300)) for lead in run.leads]
            runs.append(run._replace(source=_short_name(self._hide(run.source)), task=hide(run.task), leads=leads))
        return found._replace(runs=runs)

    @cached_property
    def versions(self) -> VersionSection | None:
        """The latest two experiments, if they share graded tasks. A filter, as by outcome, would skew their rates."""
        query = self._query
        whole = RunQuery(ids=query.ids, collection=query.collection, sort=query.sort, descending=query.descending)
        if len(self.experiments) < 2 or query != whole:
            return None
        summary = self._workspace.causes.summary(query)
        names = [name for name in (summary.previous, summary.latest) if name and name in self.experiments]
        if len(names) == 2:
            before, after = (Version(self.experiments[name], replace(query, experiment=name)) for name in names)
            with suppress(UsageError):  # no task has an outcome in both
                return VersionSection(compare_versions(self._workspace, before, after, ""), self._hide)
        return None

    def rows(self, most: int) -> list[RunRow]:
        """The failed runs come first, and those that passed last."""
        listed: list[RunSummary] = []
        for outcome in _FAILURES_FIRST:
            if self._query.outcome in (None, outcome) and getattr(self.totals, outcome):
                listed += self._workspace.list_runs(replace(self._query, outcome=outcome), limit=most - len(listed))
        titles = self._workspace.causes.titles(run.cause for run in listed)
        return [self._row(run, titles.get(run.cause or "", "")) for run in listed]

    def headings(self, rows: Sequence[RunRow]) -> list[str]:
        """The columns of `RunRow.cells` that some run fills. A lone experiment needs none."""
        filled = [name for name in (rows[0].cells if rows else ()) if any(row.cells[name] for row in rows)]
        return [name for name in filled if name != "Experiment" or len(self.experiments) > 1]

    def most_telling(self, rows: Sequence[RunRow]) -> list[str]:
        """The keys of the runs that have a verdict or a correction, those that the causes and versions cite first."""
        examples = ([one.key for one in part.examples] for causes in self.cause_lists for part in causes.sections)
        broken = self.versions.diff.tasks["broken"][:_MOST_COMPARED] if self.versions else []
        keys = [
            *filter(None, chain(*zip_longest(*examples))),
            *(task.sides[1].failed[0].key for task in broken),
            *(run.key for run in (self.ungraded.runs if self.ungraded else ())),
            *(row.id for row in rows if row.conclusion),
        ]
        return list(dict.fromkeys(keys))

    def sections(self, keys: Iterable[str] | None = None) -> Iterator[RunSection]:
        """Of these runs, or of all. They are loaded one at a time."""
        for run in filter(None, map(self._workspace.run, self._workspace.ids(self._query) if keys is None else keys)):
            verdicts, correction = self._verdicts(run.key), self._workspace.correction(run.key)
            shown: Run = run
            if self._masks:
                masker = Masker([run])
                verdicts = {name: masker.model(verdict) for name, verdict in verdicts.items()}
                shown, correction = masker.run(run), correction and masker.model(correction)
            yield RunSection(run.key, shown, verdicts, correction, self._experiment(run.experiment), self._whose)

    def evidence(self, section: RunSection) -> Evidence:
        """The stored signals serve, unless masking has changed the run."""
        run = section.run
        return self._workspace.evidence(run) if isinstance(run, StoredRun) else Evidence(run.trajectory)

    def _verdicts(self, key: str) -> dict[str, Verdict]:
        stored = self._workspace.verdicts(key).items()
        return {name: verdict for name, verdict in stored if self._variants is None or name in self._variants}

    def _experiment(self, experiment: str | None) -> str:
        return self._hide(run_facts.experiment_name(experiment, self.experiments))

    def _hide(self, text: str) -> str:
        return mask(text) if self._masks else text

    def _hider(self, keys: Iterable[str]) -> Callable[[str], str]:
        """It also hides bare parts of these runs' secrets."""
        return Masker(filter(None, map(self._workspace.run, keys))).text if self._masks else str

    def _row(self, run: RunSummary, cause: str) -> RunRow:
        label = Label(agent=run.label_agent, step=run.label_step).summary
        has_passed = run.outcome == "succeeded" and not label and not run.review
        verdicts = {} if has_passed else self._verdicts(run.id)
        statements = [
            *[Statement("correction", "correction", run.review or "", None, "")] * bool(run.review),
            *(statement_of_verdict(name, verdict) for name, verdict in verdicts.items()),
            *[Statement("label", "label", label, None, "")] * bool(label),
        ]
        leading, hide, usage = _leading(statements, self._whose), self._hider([run.id]), run_facts.short_usage(run)
        check = one_line(run_facts.short_check_name(hide(run.first_failed_check or "")).partition(": ")[0], 50)
        cells = {
            "Outcome": run_facts.OUTCOME_WORDS[run.outcome] if self.totals.graded else "",
            "Experiment": one_line(self._experiment(run.experiment), 60),
            "Task id": one_line(self._hide(run.task_id or ""), 60),
            "Trial": "" if run.trial is None else str(run.trial),
            "Failed checks": check + f" and {run.failed_checks - 1:,} more" * (run.failed_checks > 1),
            **{heading: usage.get(name, "") for name, heading in run_facts.USAGE_TITLES.items()},
        }
        return RunRow(
            id=run.id,
            name=_short_name(self._hide(run.source)),
            task=one_line(hide(run.task), 120),
            outcome=run.outcome,
            cells=cells,
            conclusion="" if has_passed else one_line(hide(_conclusion(leading, self._whose)), 80),
            tone=leading.tone if leading and (leading.step is not None or not leading.verdict) else "",
            byline=one_line(self._hide(leading.byline), 80) if leading else "",
            cause=hide(cause),
        )

    def _cause_list(self, query: RunQuery) -> CauseList:
        summary, ungraded = find_causes(self._workspace, query), query.outcome == "unknown"
        keys, smaller = self._workspace.causes.run_ids(query), summary.causes[_MOST_CAUSES:]
        rest = {
            count(len(smaller), "smaller cause"): [key for cause in smaller for key in keys.get(cause.id, ())],
            cause_facts.no_cause_title(ungraded): keys.get(None, []),
        }
        lead = [f"{cause_facts.headline(summary, ungraded)}.", cause_facts.coverage(summary, ungraded)]
        lead += [*[cause_facts.UNGRADED_WARNING] * ungraded, *summary.notes]
        versions = cause_facts.versions(summary, self.experiments)
        return CauseList(
            title="Faults in runs with no outcome" if ungraded else "Causes",
            lead=" ".join(lead),
            since=f"Since {one_line(self._hide(versions[0]), 60)}" if versions else "",
            sections=[self._cause_section(one, query, keys.get(one.id, [])) for one in summary.causes[:_MOST_CAUSES]],
            rest={title: found for title, found in rest.items() if found},
            total=sum(map(len, keys.values())),
            needs_model=not ungraded and cause_facts.unexplained(summary) > 0,
        )

    def _cause_section(self, cause: Cause, query: RunQuery, keys: list[str]) -> CauseSection:
        store = self._workspace.causes
        examples, passing = store.examples(cause.id, query), store.in_passing_runs(cause.id, query)
        hide = self._hider([example.key for example in examples])
        evidence = " ".join([cause_facts.BASIS_SENTENCES[cause.basis], *([passing.sentence] if passing else [])])
        if change := cause_facts.change(cause):
            change += f" ({cause.before:,} → {cause.after:,})"
        return CauseSection(
            replace(cause, title=one_line(hide(cause.title), 300), fix=one_line(hide(cause.fix), 1500)),
            keys,
            [
                one._replace(source=_short_name(self._hide(one.source)), reason=hide(one.reason or ""))
                for one in examples
            ],
            one_line(hide(evidence), 400),
            change,
        )


class Masker:
    """Masks secrets, and also bare parts of the given runs' secrets, which a reason or a quote may repeat.

    Mask text before it is cut or highlighted, since either can make a secret unrecognisable.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        """The runs are read only once a text has a word that could be part of a secret."""
        self._runs = runs

    @cached_property
    def _masked(self) -> dict[str, str]:
        """Each text of the runs, without the secrets that it shows by itself."""
        return {text: mask(text) for text in {text for run in self._runs for text in _texts(run.model_dump())}}

    @cached_property
    def _secrets(self) -> list[tuple[str, str]]:
        return [(text, masked) for text, masked in self._masked.items() if masked != text]

    @cached_property
    def _prefixes(self) -> set[str]:
        hidden = (Counter(_TOKEN.findall(text)) - Counter(_TOKEN.findall(masked)) for text, masked in self._secrets)
        return {word[:_PREFIX] for words in hidden for word in words}

    def text(self, text: str) -> str:
        return self._without_parts(mask(text))

    def model(self, model: _Model) -> _Model:
        return model.model_validate(self.value(model.model_dump()))

    def run(self, run: Run) -> Run:
        """Mask one of the given runs. Its id changes with its text."""
        if not self._secrets:
            return run
        changed = {text for text, masked in self._masked.items() if self._without_parts(masked) != text}
        masked = self.value(run.model_dump(exclude={"trajectory": {"steps"}}))
        masked["trajectory"]["steps"] = [
            step if changed.isdisjoint(_texts(step.model_dump())) else self._step(step) for step in run.steps
        ]
        return Run.model_validate(masked)

    def value(self, value: Any) -> Any:
        """Mask every text in a JSON-like value."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _without_parts(self, text: str) -> str:
        return _TOKEN.sub(lambda word: MASK if word[0][:_PREFIX] in self._prefixes else word[0], text)

    def _step(self, step: Step) -> Step:
        masked = self.model(step)
        text, spans = "", []
        for _, piece, span in step.pieces():
            start, text = len(text), text + self.text(piece)
            if span:
                spans.append(span.model_copy(update={"start": start, "end": len(text)}))
        # The two differ if a secret lies across the edge of a span.
        return masked.model_copy(update={"spans": tuple(spans) if text == masked.text else ()})


def _leading(statements: Iterable[Statement], whose: BlameSource) -> Statement | None:
    """The statement whose blame is counted: unless one kind is chosen, the correction or the leading verdict."""
    kinds = ("correction", "verdict") if whose == "best" else (whose,)
    return next((statement for statement in statements if statement.kind in kinds), None)


def _conclusion(leading: Statement | None, whose: BlameSource) -> str:
    return leading.title if leading else f"No {'verdict' if whose == 'best' else whose}"


def _short_name(source: str) -> str:
    name = "/".join(PurePath(source).parts[-2:])
    return name if len(name) <= 100 else f"…{name[-99:]}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value) >= _PREFIX:
        yield value
