"""Opening two versions of a system, and comparing them: for `misstep diff`, Python's `diff` and the Versions tab."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from attribution.core import Run, UsageError, count, listing, one_line
from attribution.evaluation.versions import KnownCause, VersionDiff, VersionRun
from attribution.pipeline.find_causes import find_causes
from attribution.pipeline.import_logs import import_logs
from attribution.pipeline.make_verdict import Runner
from attribution.pipeline.named_logs import stored_keys
from attribution.readers import Log, Logs, ReadOptions
from attribution.workspace import RunQuery, Trials, Workspace


class Version(NamedTuple):
    name: str
    query: RunQuery


@dataclass(frozen=True)
class GivenVersion:
    """One side of a comparison, as the user named it."""

    name: str
    logs: Sequence[Log]
    """A text that is no path may be a run's id or an experiment's name."""


def open_versions(
    runner: Runner,
    given: Sequence[GivenVersion],
    options: ReadOptions,
    outcomes: Sequence[str | Path],
    make_logs: Callable[[list[Log], ReadOptions], Logs],
) -> list[Version]:
    """Import the logs of two versions. `outcomes` is one table for both, or one for each.

    Where it can, it reads both in one go, so that each is held against the same passing runs, and a row of outcomes
    that fits a run of each is reported.
    """
    workspace = runner.workspace
    assert workspace
    if len(outcomes) > 2:
        raise UsageError("Give one table of outcomes for both versions, or two: one for each, in their order.")
    stored = [_stored(workspace, one) for one in given]
    if outcomes and (all(stored) or (len(outcomes) == 2 and any(stored))):
        raise UsageError("Outcomes are joined to runs as their logs are read. Give the logs' paths, and no experiment.")
    unread = [() if known else one.logs for one, known in zip(given, stored, strict=True)]
    keys: dict[int, list[str]] = defaultdict(list)
    batches = unread if len(outcomes) == 2 else [[*unread[0], *unread[1]]]
    for batch, table in zip_longest(batches, outcomes):
        if batch:
            logs = make_logs(list({id(log): log for log in batch}.values()), replace(options, outcomes=table))
            deque(import_logs(runner, logs), 0)
            for log, (key, _) in zip(logs.origins, logs.result.found, strict=True):
                keys[id(log)].append(key)
    ids = [tuple(dict.fromkeys(key for log in one.logs for key in keys[id(log)])) for one in given]
    return [
        Version(one.name, RunQuery(ids=tuple(known or own))) for one, known, own in zip(given, stored, ids, strict=True)
    ]


def compare_versions(workspace: Workspace, before: Version, after: Version, outcomes_advice: str) -> VersionDiff:
    """`outcomes_advice` tells, in the caller's terms, how to say which runs passed. No model is called."""
    versions = (before, after)
    trials = Trials(workspace.database)
    runs = [trials.of_version(version.query) for version in versions]
    for version, own in zip(versions, runs, strict=True):
        if not own:
            raise UsageError(f"{version.name}: holds no run that could be read, so there is nothing to compare.")
    causes: dict[str, KnownCause] = {}
    notes = list(_doubts(versions, runs))
    for version in versions:
        summary, members = find_causes(workspace, version.query), workspace.causes.run_ids(version.query)
        notes += summary.notes
        for cause in summary.causes:
            known = causes.setdefault(cause.id, KnownCause(cause.title, cause.status == "ignored", []))
            known.runs.extend(members.get(cause.id, ()))
    warnings = []
    for version, own in zip(versions, runs, strict=True):
        warned = [run.key for run in own if run.warnings]
        if warned and (first := workspace.run(warned[0])):
            runs_with = f"{version.name} has {count(len(warned), 'run')} with a warning"
            warnings += [f"{runs_with}, such as: {one_line(warning, 300)}" for warning in first.warnings[:1]]
            if _leaves_out_the_agents_cost(first):
                own[:] = [run._replace(cost=None) for run in own]
    diff = VersionDiff([version.name for version in versions], runs, causes)
    diff.warnings += warnings
    diff.notes += dict.fromkeys(notes)
    if not diff.paired:
        raise UsageError(_why_unpaired(diff, outcomes_advice))
    if unknown := len({*diff.no_outcome[0], *diff.no_outcome[1]}):
        diff.notes.append(f"Left out for want of an outcome: {count(unknown, 'run')}. {outcomes_advice}")
    return diff


def _leaves_out_the_agents_cost(run: Run) -> bool:
    """Only others, such as a simulated user, have a price. A change in such a cost says nothing of the agent."""
    used = [(step.kind == "agent", bool(step.usage.cost)) for step in run.steps if step.usage]
    return (False, True) in used and (True, False) in used and (True, True) not in used


def _stored(workspace: Workspace, given: GivenVersion) -> list[str] | None:
    """The keys of a version that is in the workspace already, whose runs then need not be loaded."""
    keys = stored_keys(workspace, given.logs[0]) if len(given.logs) == 1 else None
    if keys == []:
        named = [one for one in workspace.experiments() if not Path(one).is_absolute()]
        known = f" The workspace has {listing(named, 10)}." if named else ""
        raise UsageError(
            f"{given.name}: there is no such file or folder, and no experiment or run by that name.{known}"
        )
    return keys


def _doubts(versions: Sequence[Version], runs: Sequence[Sequence[VersionRun]]) -> Iterator[str]:
    """Signs that a side is not one version of its own."""
    before, after = ({run.key for run in own} for own in runs)
    if before == after:
        yield "Both sides are the very same runs, so nothing can differ. Name two versions."
    elif shared := before & after:
        yield f"Both versions hold {count(len(shared), 'run')} from the same file, counted once on each side."
    for version, own in zip(versions, runs, strict=True):
        trials = Counter((run.task_key, run.trial) for run in own if run.trial is not None)
        if repeated := len({task for (task, _), times in trials.items() if times > 1}):
            yield (
                f"{version.name} has the same trial more than once for {count(repeated, 'task')}. All are counted as "
                "trials of one version; if they are of several, open each under a name of its own."
            )


def _why_unpaired(diff: VersionDiff, outcomes_advice: str) -> str:
    tasks, both = diff.tasks["unmatched"], " and ".join(diff.names)
    if any(task.telling_runs for task in tasks):
        return f"No task has a run with an outcome in both {both}. {outcomes_advice}"
    examples = [listing([one_line(task.name, 40) for task in tasks if task.sides[side].runs], 3) for side in (0, 1)]
    return (
        f"{both} have no task in common: the first has {examples[0]}, and the second {examples[1]}. "
        "Tasks are paired by their data set and id, or else by their text. Give a task the same task_id in both."
    )
