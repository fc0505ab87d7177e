"""What a report says in any format, with credentials masked."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from attribution.core import Correction, Outcome, Run, Settings, Step, Verdict, count, listing, load_settings, one_line
from attribution.evaluation import Against, tables
from attribution.evaluation.results import Scoreboard
from attribution.figures import cause_facts, run_facts
from attribution.figures.blame_markers import Statement, statements_of
from attribution.judges.masking import MASK, mask
from attribution.pipeline import evaluate, find_causes
from attribution.workspace import BlameSource, Cause, Example, RunQuery, Workspace

ReportFormat = Literal["html", "markdown", "junit"]
REPORT_SUFFIXES: dict[ReportFormat, str] = {"html": ".html", "markdown": ".md", "junit": ".xml"}

_Model = TypeVar("_Model", bound=BaseModel)
_MOST_CHECKS, _MOST_CAUSES = 12, 20
_UNPASSED: tuple[Outcome, ...] = ("failed", "unknown")
_PREFIX = 8
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{{{_PREFIX},}}")
"""A word that could be part of a secret: letters and digits, with at least one digit."""


@dataclass(frozen=True)
class RunSection:
    """One run's part of a report."""

    id: str
    """The run's key in the workspace. Masking its text would change its id."""
    run: Run
    verdicts: dict[str, Verdict]
    correction: Correction | None
    experiment: str
    """The name to show for the run's experiment."""
    whose: BlameSource = "best"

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

    @property
    def cells(self) -> dict[str, str]:
        """What a table of runs says of the run's result and usage, by heading."""
        run, usage = self.run, run_facts.short_usage(self.run.usage)
        outcome = "" if run.outcome == "unknown" else run_facts.OUTCOME_WORDS[run.outcome]
        return {
            "Outcome": "grader broke" if run_facts.grader_failure(run) else outcome,
            "Experiment": self.experiment,
            "Task id": one_line(run.task_id or "", 60),
            "Trial": self.facts.get("Trial", ""),
            "Failed checks": listing(
                [one_line(run_facts.short_check_name(check.name), 50) for check in run.failed_checks], 1
            ),
            **{heading: usage.get(name, "") for name, heading in run_facts.USAGE_TITLES.items()},
        }

    def masked(self) -> "RunSection":
        masker = Masker([self.run])
        verdicts = {name: masker.model(verdict) for name, verdict in self.verdicts.items()}
        correction = self.correction and masker.model(self.correction)
        run, experiment = masker.run(self.run), masker.text(self.experiment)
        return replace(self, run=run, verdicts=verdicts, correction=correction, experiment=experiment)

    @cached_property
    def statements(self) -> list[Statement]:
        """The correction, the verdicts from the leading one on, and the label."""
        statements = statements_of(self.run, self.verdicts, self.correction)
        return sorted(statements, key=lambda statement: statement.kind != "correction")

    @property
    def leading(self) -> Statement | None:
        """The statement whose blame is counted: unless one kind is chosen, the correction or the leading verdict."""
        kinds = ("correction", "verdict") if self.whose == "best" else (self.whose,)
        return next((statement for statement in self.statements if statement.kind in kinds), None)

    @property
    def blame(self) -> Statement | None:
        return self.leading if self.leading and self.leading.step is not None and not self.succeeded else None

    @property
    def byline(self) -> str:
        """Who gave the conclusion."""
        return self.leading.byline if self.leading and not self.succeeded else ""

    @property
    def conclusion(self) -> str:
        missing = f"No {'verdict' if self.whose == 'best' else self.whose}"
        return "Succeeded" if self.succeeded else self.leading.title if self.leading else missing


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


class Report:
    """Covers the runs of a query, with the verdicts of some variants or of all. Runs are loaded one at a time."""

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
        lines = [run_facts.pass_rate_summary(self.totals), run_facts.totals_summary(self.totals)]
        return [line for line in lines if line and self.runs > 1]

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
    def score_tables(self) -> list[tables.Table]:
        return [tables.overall(self.board), *tables.by_source(self.board)] if self.board else []

    def sections(self) -> Iterator[RunSection]:
        for run, correction in self._workspace.runs(self._query):
            verdicts = self._workspace.verdicts(run.key).items()
            chosen = {name: verdict for name, verdict in verdicts if self._variants is None or name in self._variants}
            experiment = run_facts.experiment_name(run.experiment, self.experiments)
            section = RunSection(run.key, run, chosen, correction, experiment, self._whose)
            yield section.masked() if self._masks else section

    def headings(self, rows: Sequence[dict[str, str]]) -> list[str]:
        """The columns of `RunSection.cells` that some run fills. A lone experiment needs none."""
        filled = [heading for heading in (rows[0] if rows else ()) if any(row[heading] for row in rows)]
        return [heading for heading in filled if heading != "Experiment" or len(self.experiments) > 1]

    def cause_lists(self) -> list[CauseList]:
        """A lone run has none, and neither has an outcome for which no cause was found."""
        totals = {"failed": self.totals.failed, "unknown": self.totals.unknown} if self.runs > 1 else {}
        lists = (self._cause_list(replace(self._query, outcome=name)) for name in _UNPASSED if totals.get(name))
        return [found for found in lists if found.sections]

    def _cause_list(self, query: RunQuery) -> CauseList:
        summary, ungraded = find_causes(self._workspace, query), query.outcome == "unknown"
        keys, smaller = self._workspace.causes.run_ids(query), summary.causes[_MOST_CAUSES:]
        rest = {
            count(len(smaller), "smaller cause"): [key for cause in smaller for key in keys.get(cause.id, ())],
            cause_facts.no_cause_title(ungraded): keys.get(None, []),
        }
        lead = [f"{cause_facts.headline(summary, ungraded)}.", cause_facts.coverage(summary)]
        lead += [*[cause_facts.UNGRADED_WARNING] * ungraded, *summary.notes]
        versions = cause_facts.versions(summary, self.experiments)
        since = f"Since {versions[0]}" if versions else ""
        return CauseList(
            title="Faults in runs with no outcome" if ungraded else "Causes",
            lead=" ".join(lead),
            since=mask(since) if self._masks else since,
            sections=[self._cause_section(one, query, keys.get(one.id, [])) for one in summary.causes[:_MOST_CAUSES]],
            rest={title: found for title, found in rest.items() if found},
            total=sum(map(len, keys.values())),
        )

    def _cause_section(self, cause: Cause, query: RunQuery, keys: list[str]) -> CauseSection:
        store = self._workspace.causes
        examples, passing = store.examples(cause.id, query), store.in_passing_runs(cause.id, query)
        evidence = " ".join([cause_facts.BASIS_SENTENCES[cause.basis], *([passing.sentence] if passing else [])])
        if self._masks:
            hide = Masker(filter(None, (self._workspace.run(example.key) for example in examples))).text
            cause, evidence = replace(cause, title=hide(cause.title), fix=hide(cause.fix)), hide(evidence)
            examples = [one._replace(source=hide(one.source), reason=hide(one.reason or "")) for one in examples]
        examples = [one._replace(source=_short_name(one.source)) for one in examples]
        if change := cause_facts.change(cause):
            change += f" ({cause.before:,} → {cause.after:,})"
        return CauseSection(cause, keys, examples, evidence, change)


class Masker:
    """Masks secrets, and also bare parts of the given runs' secrets, which a reason or a quote may repeat.

    Mask text before it is cut or highlighted, since either can make a secret unrecognisable.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self._prefixes: set[str] = set()
        self._has_secrets = False
        for text in (text for run in runs for text in _texts(run.model_dump())):
            if (masked := mask(text)) != text:
                self._has_secrets = True
                hidden = Counter(_TOKEN.findall(text)) - Counter(_TOKEN.findall(masked))
                self._prefixes.update(word[:_PREFIX] for word in hidden)

    def text(self, text: str) -> str:
        return _TOKEN.sub(lambda word: MASK if word[0][:_PREFIX] in self._prefixes else word[0], mask(text))

    def model(self, model: _Model) -> _Model:
        return model.model_validate(self.value(model.model_dump()))

    def run(self, run: Run) -> Run:
        """Mask one of the given runs. Its id changes with its text."""
        if not self._has_secrets:
            return run
        masked = self.value(run.model_dump(exclude={"trajectory": {"steps"}}))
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

    def value(self, value: Any) -> Any:
        """Mask every text in a JSON-like value."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _short_name(source: str) -> str:
    return "/".join(PurePath(source).parts[-2:])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value) >= _PREFIX:
        yield value
