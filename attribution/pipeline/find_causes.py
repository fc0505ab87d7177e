"""Bringing causes up to date and counting them, which calls no model, and choosing the runs that a model is to read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from attribution.core import BASIS_WORDS, CauseStatus, count
from attribution.core.notebook import notebook_html
from attribution.evaluation.cause_wording import group_title, role_of
from attribution.learning import LearningError
from attribution.pipeline.make_verdict import RunAttributor, Runner
from attribution.pipeline.run_methods import Job
from attribution.workspace import CauseSummary, RunQuery, Workspace
from attribution.workspace.causes import CauseBasis
from attribution.workspace.occurrences import transcript_of

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_DESCRIBED = 60
"""A group's title comes from this many of its reasons."""


class CauseRecord(BaseModel, frozen=True):
    """A line of `misstep causes --json`. Fields can be read as attributes or as keys."""

    id: str | None
    """None for the runs with no cause found."""
    title: str
    runs: int
    run_ids: list[str]
    share: float
    basis: CauseBasis | None = None
    status: CauseStatus | None = None
    regressed: bool = False
    """It was marked fixed, and has since turned up in a new experiment."""
    fix: str | None = None

    def __getitem__(self, key: str) -> Any:
        return dict(self)[key]


class CauseRecords(list[CauseRecord]):
    def to_frame(self) -> "DataFrame":
        """A row for each cause."""
        from pandas import DataFrame

        return DataFrame([record.model_dump() for record in self], columns=list(CauseRecord.model_fields))

    def _repr_html_(self) -> str:
        rows = [(one.id, one.title, one.runs, f"{one.share:.0%}", one.basis, one.status, one.fix) for one in self]
        title = f"{count(sum(bool(one.id) for one in self), 'cause')} in {count(sum(one.runs for one in self), 'run')}"
        doubt = "What rests on a rule is only suspected." * any(one.basis == "rule" for one in self)
        return notebook_html(title, [("Id", "Cause", "Runs", "Share", "Basis", "Status", "Fix"), *rows], doubt)


def find_causes(workspace: Workspace, query: RunQuery | None = None) -> CauseSummary:
    """The causes of a query's failed runs, once new reasons have been grouped."""
    _refresh_outdated(workspace)
    note = _group_new_reasons(workspace)
    return replace(workspace.causes.summary(query or RunQuery()), notes=(note,) if note else ())


def cause_records(workspace: Workspace, summary: CauseSummary, query: RunQuery) -> CauseRecords:
    """The runs with no cause found come last."""
    ids = {cause: list(map(transcript_of, keys)) for cause, keys in workspace.causes.run_ids(query).items()}
    records = CauseRecords(CauseRecord(**vars(cause), run_ids=ids.get(cause.id, [])) for cause in summary.causes)
    if rest := ids.get(None):
        share = len(rest) / sum(map(len, ids.values()))
        records.append(CauseRecord(id=None, title=BASIS_WORDS["guess"], runs=len(rest), run_ids=rest, share=share))
    return records


def job_for_causes(runner: Runner, query: RunQuery, methods: Sequence[str] = ()) -> Job:
    """Named methods run on all that the query counts, or else `auto` on what no person, model or check explains."""
    assert runner.workspace
    _refresh_outdated(runner.workspace)
    counted = replace(query, outcome=query.outcome or "failed")
    listed = runner.workspace.list_runs(counted, limit=runner.workspace.count_runs(counted))
    keys = [run.id for run in listed if methods or not (run.review or run.basis in ("replay", "model", "checks"))]
    return Job(runner, methods or ["auto"], keys)


def _refresh_outdated(workspace: Workspace) -> None:
    """The verdicts of an earlier release do not tell a fault's structure, so the free ones are made again, once."""
    if not (keys := workspace.cause_upkeep.outdated()):
        return
    runner = Runner(workspace)
    for run in filter(None, map(workspace.run, keys)):
        evidence = workspace.evidence(run)
        attributor = RunAttributor(runner, run, evidence)
        for name in ("heuristic", "checks") if run.outcome != "succeeded" else ():
            attributor.attribute(name)
        workspace.cause_upkeep.refresh(run.key, run, evidence)


def _group_new_reasons(workspace: Workspace) -> str | None:
    """Without the embedder, runs keep their coarser causes, by agent and mode or tool, and the result says so."""
    upkeep = workspace.cause_upkeep
    waiting, untitled = upkeep.waiting_reasons(), upkeep.untitled()
    if not waiting and not untitled:
        return None
    from attribution.learning.group_reasons import describe_group, group_reasons

    try:
        groups = group_reasons(
            list({reason.key: reason for reason in waiting}.values()), upkeep.groups(), workspace.home
        )
        upkeep.save_groups(groups)
        for cause_id in {*untitled, *(group.id for group in groups)}:
            reasons = upkeep.reasons_of(cause_id, _MOST_DESCRIBED)
            description, fix = describe_group(reasons, workspace.home) if reasons else ("goes wrong", None)
            agents, tools = [role_of(reason.agent) for reason in reasons], [reason.tool for reason in reasons]
            upkeep.set_wording(cause_id, group_title(description, agents, tools), fix)
    except LearningError as error:
        cause = str(error).removesuffix(" The ranker needs no download.")
        coarsely = "are grouped only by agent and by failure mode or tool"
        return f"For now, the reasons of {count(len(waiting), 'run')} {coarsely}, and not by meaning. {cause}"
    return None
