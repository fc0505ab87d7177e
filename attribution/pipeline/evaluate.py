"""Scoring methods, and choosing the verdicts that a scoreboard or a report compares."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from attribution.core import Run, UsageError, Verdict, listing, load_settings
from attribution.core.notebook import notebook_html
from attribution.evaluation import Against, Case, Scorecards
from attribution.methods import METHODS, get_method
from attribution.pipeline.make_verdict import Runner
from attribution.pipeline.run_methods import Job
from attribution.workspace import RunQuery, RunStatistics, Workspace, key_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from attribution.evaluation.results import Scoreboard
    from attribution.evaluation.scoring import Evaluation

_ONLY_BY_NAME = ("auto", "cascade", "replay")
_NEED_EMBEDDER = ("stepfinder", "ascon")


class ScoreRecord(BaseModel, frozen=True, extra="allow"):
    """A line of `misstep evaluate --json`. Fields can be read as attributes or as keys."""

    method: str
    variant: str

    def __getitem__(self, key: str) -> Any:
        return dict(self)[key]


class ScoreRecords(list[ScoreRecord]):
    """The most accurate first."""

    def __init__(self, board: "Scoreboard") -> None:
        shared = board.basis.model_dump()
        shared["baselines"] = {baseline.method: baseline.model_dump(exclude={"method"}) for baseline in board.baselines}
        super().__init__(ScoreRecord(**score.model_dump(), **shared) for score in board.scores)
        self._board = board

    def to_frame(self) -> "DataFrame":
        """A row for each variant."""
        from pandas import DataFrame

        return DataFrame([record.model_dump() for record in self])

    def _repr_html_(self) -> str:
        from attribution.evaluation import tables

        board, table = self._board, tables.overall(self._board)
        rows = [
            [f"{cell.text} ({cell.aside})" if cell.aside else cell.text for cell in row.cells] for row in table.rows
        ]
        return notebook_html(table.title, [table.headings, *rows], table.note, board.basis.summary, board.conclusion)


def evaluate(
    runs: RunStatistics | Iterable[Case], against: Against = "both", variants: Sequence[str] | None = None
) -> "Evaluation":
    """Score some variants, by default all, on stored runs or on cases.

    Cases can say what the workspace cannot: that two copies of a run have different labels, and what `auto` chose.
    """
    from attribution.evaluation.scoring import Evaluation  # it loads numpy, which most commands do not need

    scorecards = runs.scorecards(against) if isinstance(runs, RunStatistics) else Scorecards.of(runs, against)
    return Evaluation(scorecards, against, variants)


def job_after_training(workspace: Workspace, method: str) -> Job:
    """Gives the new model's verdicts to the runs that have one of the old model, and to those that can be scored."""
    runner = Runner(workspace, load_settings().model_copy(update={"model": None, "ascon_graph": "observed"}))
    keys = [*workspace.ids(RunQuery(only="judged")), *workspace.statistics(RunQuery()).runs_with(method)]
    return Job(runner, [method], list(dict.fromkeys(keys)))


class Comparison:
    """The methods that `evaluate` and `report` run, and the stored verdicts that they add.

    With no method named, those `defaults` that can run do, and every stored verdict is added. A named method that
    needs a model is run only if there is one. If not, its stored verdicts are used, on any model.
    """

    def __init__(self, runner: Runner, named: Sequence[str] | None, defaults: Sequence[str]) -> None:
        self._runner, self._named = runner, list(named or ())
        self._stored = [name for name in self._named if get_method(name).needs_model and not runner.settings.model]
        self._missing = list(self._stored)
        to_run = [name for name in named if name not in self._stored] if named else filter(self._can_run, defaults)
        self.job = Job(runner, list(to_run))

    def columns(self, run: Run, made: Sequence[Verdict]) -> dict[str, Verdict]:
        """A run's verdicts by column: the variant, or `auto` where that was named, as its choice varies by run."""
        workspace = self._runner.workspace
        stored = workspace.verdicts(key_of(run)) if workspace and (self._stored or not self._named) else {}
        if not self._named:
            return stored
        stored = {name: verdict for name, verdict in stored.items() if verdict.method in self._stored}
        self._missing = [name for name in self._missing if all(name != one.method for one in stored.values())]
        return stored | {"auto" if verdict.method == "auto" else verdict.variant: verdict for verdict in made}

    def check(self) -> None:
        """After all runs, refuse a method that could not run and has no stored verdict either."""
        if self._missing:
            raise UsageError(
                f"{listing(self._missing)} needs a model, as these runs have no verdict of it. Name one with --model."
            )

    def _can_run(self, name: str) -> bool:
        try:
            self._runner.check([name])
        except UsageError:
            return False
        return True


class Scoring(Comparison):
    """What `misstep evaluate` and Python's `evaluate` do around running the job."""

    def __init__(self, runner: Runner, named: Sequence[str] | None, against: Against) -> None:
        """With no method named, those run that can, but nothing is downloaded for one."""
        from attribution.learning.embeddings import default_is_downloaded

        assert runner.workspace
        self._workspace, self._against = runner.workspace, against
        self.not_downloaded = () if named or default_is_downloaded() else _NEED_EMBEDDER
        usable = [name for name, known in METHODS.items() if runner.settings.model or not known.needs_model]
        super().__init__(runner, named, [name for name in usable if name not in _ONLY_BY_NAME + self.not_downloaded])
        self._cases: dict[object, Case] = {}  # by id and label, so that the occurrences of a transcript count once

    def can_be_scored(self, run: Run) -> bool:
        """Ask it of every run, as those that cannot are counted too."""
        case = Case.of(run, self._workspace.correction_of(run))
        if not case.truth(self._against):
            self._cases[case.id, case.label] = case
        return case.truth(self._against) is not None

    def board(self, results: Iterable[tuple[Run, Sequence[Verdict]]]) -> "Scoreboard":
        """From what the job gave. It has no baselines if there was nothing to score against."""
        for run, made in results:
            case = Case.of(run, self._workspace.correction_of(run), self.columns(run, made))
            earlier = self._cases.get((case.id, case.label), case)
            self._cases[case.id, case.label] = replace(case, verdicts={**case.verdicts, **earlier.verdicts})
        board = evaluate(self._cases.values(), self._against).board
        if board.baselines:
            self.check()
        return board
