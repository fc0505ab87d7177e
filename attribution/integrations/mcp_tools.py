"""The tools of the MCP server. Their docstrings and parameters are what the coding agent is told of them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from attribution.core import Outcome, Settings, UsageError, Verdict, clean, count, digest, one_line
from attribution.figures import run_facts, version_tables
from attribution.figures.blame_markers import Statement, statements_of
from attribution.integrations.mcp_server import DATA_BYTES, as_data, page, reply, row, size, start_of
from attribution.judges import Templates
from attribution.judges.context_window import LogFitter
from attribution.methods import get_method
from attribution.methods.asking import find_quote
from attribution.methods.log_lookups import Excerpt, Excerpts, Lookups
from attribution.pipeline import (
    GivenVersion,
    Job,
    NamedLogs,
    Runner,
    compare_versions,
    find_causes,
    import_logs,
    open_versions,
    run_methods,
)
from attribution.pipeline.gradings import Gradings
from attribution.readers import NO_LOGS, Log, ReadOptions
from attribution.reports.report import Masker
from attribution.workspace import NO_CAUSE, Cause, RunQuery, RunSummary, StoredRun, Workspace
from attribution.workspace.occurrences import transcript_of

_NAMES = "A file, archive or folder of logs, FILE#N, a run's id or its start, or an experiment."
Runs = Annotated[str, Field(min_length=1, description=_NAMES)]
SomeRuns = Annotated[str | None, Field(description=f"{_NAMES} By default, all runs in the workspace.")]
OneRun = Annotated[str, Field(min_length=1, description="A run's id or its start, FILE#N, or a file with one run.")]
Number = Annotated[int, Field(ge=0, le=10**9)]
Offset = Annotated[Number, Field(description="How many rows to skip.")]
Words = Annotated[str, Field(min_length=1, max_length=500)]

_RECORDED = "coding-agent"
"""The method of a verdict that the client recorded."""
_RUNS_A_PAGE, _VERDICTS_A_PAGE, _MOST_LISTED = 30, 10, 8
_EXCERPT_TOKENS = 3000
_OUTCOMES_ADVICE = "Say which runs passed with the `outcomes` of open_logs."
_NO_MODEL = "This server calls no model. Its user can start it with --model and either --max-cost or --max-calls."


class Tools:
    """One session. No label is ever shown, as the verdicts that the agent records are scored against labels."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        """The model is dropped unless it has a budget, and so is the replay function, whose cost nothing limits."""
        self._workspace = workspace
        self._free = settings.model_copy(update={"model": None, "replay": None})
        self.may_spend = bool(settings.model) and (settings.max_cost, settings.max_calls) != (None, None)
        chosen = settings.model_copy(update={"replay": None, "mask_secrets": True}) if self.may_spend else self._free
        self._runner = Runner(workspace, chosen)
        """It holds the budget, so it lasts for the session."""

    def open_logs(
        self,
        path: Runs,
        outcomes: Annotated[str | None, Field(description="A table with run and passed, or JUnit XML.")] = None,
        experiment: Annotated[str | None, Field(description="A name for this version of the system.")] = None,
    ) -> str:
        """Read logs into the workspace, and tell what could not be read. The other tools also open a path."""
        logs = self._open(path, ReadOptions(outcomes=outcomes or None, experiment=experiment or None))
        query, result = RunQuery(ids=logs.result.ids), logs.result
        passed = run_facts.pass_rate_summary(self._workspace.totals(query)) or "No run has an outcome."
        lead = f"{result.summary} {passed} Next, call causes."
        found = {"experiments": self._workspace.experiments(query), "unreadable": result.problems}
        found |= {"notes": result.notes, "skipped": result.not_logs}
        return reply(lead, row({name: lines[:_MOST_LISTED] for name, lines in found.items()}, Masker([])))

    def list_runs(
        self,
        runs: SomeRuns = None,
        outcome: Outcome | None = None,
        cause: Annotated[str | None, Field(description=f"A cause's id, or '{NO_CAUSE}' for runs without one.")] = None,
        task_id: str | None = None,
        words: Annotated[str, Field(description="Only runs whose text has all these words.")] = "",
        offset: Offset = 0,
    ) -> str:
        """List runs with their ids, outcomes, causes and the step that is blamed."""
        query, unread = self._query(runs)
        find_causes(self._workspace, query)
        cause = self._workspace.causes.resolve(cause) if cause and cause != NO_CAUSE else cause or None
        query = replace(query, outcome=outcome, cause=cause, task_id=clean(task_id or "") or None, words=words)
        if cause and not outcome and not self._workspace.count_runs(query):
            query = replace(query, outcome="unknown")
        total, listed = self._workspace.count_runs(query), self._workspace.list_runs(query, offset, _RUNS_A_PAGE)
        return page(f"{count(total, 'run')}.{unread}", map(self._run_row, listed), offset, total)

    def show_run(self, run: OneRun) -> str:
        """One run's task, failed checks, expected answer and verdicts, and an outline of its steps."""
        found = self._one(run)
        masker, checks = Masker([found]), found.failed_checks
        facts = _run_fields(found) | {"task": found.task, "reference": found.reference}
        facts["failed_checks"] = [
            {"name": check.name, "message": check.message, "expected_call": check.call and str(check.call)}
            for check in checks[:_MOST_LISTED]
        ]
        facts |= {"more_failed_checks": len(checks[_MOST_LISTED:]) or None, "warnings": found.warnings[:3]}
        facts["verdicts"] = list(map(_statement_fields, self._statements(found)[:3]))
        head, excerpts = row(facts, masker), self._excerpts(found, masker)
        outline = _fitted(lambda tokens: excerpts.outline(range(len(found.steps)), tokens), DATA_BYTES - size(head) - 1)
        return reply(f"Steps 0 to {len(found.steps) - 1}. read_steps gives them in full.", f"{head}\n{outline}")

    def read_steps(
        self,
        run: OneRun,
        first: Number = 0,
        last: Annotated[Number | None, Field(description="It is included. By default, the run's last step.")] = None,
        offset: Annotated[Number, Field(description="The character of the first step at which to start.")] = 0,
    ) -> str:
        """Read steps in full. They count from 0. A reply that has no room for all says how to go on."""
        found = self._one(run)
        steps, fitter = _steps(found, first, last), _fitter(found, Masker([found]))
        lead, parts, room = f"Run {found.key} has steps 0 to {len(found.steps) - 1}.", list[str](), DATA_BYTES
        for index in steps:
            tag, text = fitter.step(index, folded=False)
            if offset > len(text):
                raise UsageError(f"Step {index} has only {count(len(text), 'character')}. Give a smaller offset.")
            room -= size(f"{tag}\n\n</step>\n")
            shown = start_of(text[offset:], max(room, 0))
            is_whole = room >= 0 and offset + len(shown) == len(text)
            if is_whole or not parts:
                parts.append(f"{tag}\n{shown}\n</step>")
                offset, room = offset + len(shown), room - size(shown)
            if not is_whole:
                more = f"For more, call again with first={index}, last={steps[-1]}, offset={offset}."
                return reply(lead, "\n".join(parts), f"Step {index} has {count(len(text), 'character')}. {more}")
            offset = 0
        return reply(lead, "\n".join(parts))

    def search_steps(self, run: OneRun, words: Words, first: Number = 0, last: Number | None = None) -> str:
        """Find the steps of a run that hold a phrase. Put | between several. list_runs searches across runs."""
        return self._find(self._one(run), words, first, last, tracing=False)

    def trace_value(self, run: OneRun, value: Words) -> str:
        """Find where a number, id or phrase first came into a run, whether the task has it, and who repeated it."""
        return self._find(self._one(run), value, 0, None, tracing=True)

    def attribute(
        self,
        runs: Runs,
        method: Annotated[str, Field(description="Such as checks, heuristic, all-at-once or investigate.")] = "auto",
        offset: Offset = 0,
    ) -> str:
        """Name the agent and step at fault in each run that did not pass, with the reason and its evidence.

        `basis` is what a verdict rests on. `rule` is only a suspicion, and `guess` means that no cause was found.
        This is the only tool that can call a model, if the server was started with one and a budget.
        """
        query, unread = self._query(runs)
        passed = self._workspace.ids(replace(query, outcome="succeeded")) if len(query.ids or ()) > 1 else []
        keys = sorted(set(query.ids or ()) - set(passed))
        job = self._job(method, keys[offset : offset + _VERDICTS_A_PAGE])
        made = {run.key: (run, verdicts[0]) for run, verdicts in run_methods(job)}
        lead = [
            f"{count(len(keys), 'run')} to attribute.{unread}",
            *[f"Left out: {len(passed):,} passed."] * bool(passed),
        ]
        lead += [f"Spent in this session: {job.spent.summary}."] if job.uses_model else []
        lead += [_NO_MODEL] if job.guesses and not self.may_spend else []
        return page(" ".join(lead), (self._verdict_row(*made[key]) for key in job.run_ids), offset, len(keys))

    def causes(
        self,
        runs: SomeRuns = None,
        ungraded: Annotated[bool, Field(description="Count the runs with no outcome, not the failed ones.")] = False,
        offset: Offset = 0,
    ) -> str:
        """Why runs fail, the largest cause first, each with example steps and a suggested change. Start here."""
        query, unread = self._query(runs)
        query = replace(query, outcome="unknown" if ungraded else None)
        summary = find_causes(self._workspace, query)
        lead = f"{summary.failed:,} failed, {summary.passed:,} passed, {summary.no_outcome:,} with no outcome.{unread}"
        lead += f" {count(len(summary.causes), 'cause')}; no cause found for {count(summary.no_cause, 'run')}."
        if ungraded:
            lead += " These are faults in the runs with no outcome, which may or may not have failed."
        elif summary.no_outcome:
            lead += f" Runs with no outcome are not counted. {_OUTCOMES_ADVICE} Or set ungraded."
        lead += " Reasons could not be grouped by meaning; `misstep causes` tells why." * bool(summary.notes)
        rows = (self._cause_row(cause, query) for cause in summary.causes[offset:])
        return page(lead, rows, offset, len(summary.causes))

    def diff(self, before: Runs, after: Runs, offset: Offset = 0) -> str:
        """Compare two versions by task, to see whether a change helped: the causes, then each task that changed."""
        opened: list[NamedLogs] = []

        def make_logs(given: list[Log], options: ReadOptions) -> NamedLogs:
            opened.append(self._logs(given, options))
            return opened[-1]

        given = [GivenVersion(name, [name]) for name in (before, after)]
        old, new = open_versions(Runner(self._workspace, self._free), given, ReadOptions(), (), make_logs)
        found = compare_versions(self._workspace, old, new, _OUTCOMES_ADVICE)
        notes = [*(line for logs in opened for line in logs.result.problems + logs.result.notes), *found.notes]
        rows: list[dict[str, Any]] = [{"note": note} for note in notes]
        rows += [cause.model_dump(mode="json") for cause in found.result().causes]
        for change, tasks in found.tasks.items():
            for task in tasks if change != "both_pass" else ():
                trials = {
                    side: {"passed": len(own.passed), "failed": len(own.failed)}
                    | {"failed_runs": [run.key for run in own.failed[:3]]}
                    for side, own in zip(("before", "after"), task.sides, strict=True)
                }
                rows.append({"task_id": task.name, "change": change, **trials})
        counts = ", ".join(f"{name.lower()} {tasks:,}" for name, tasks in version_tables.task_counts(found).items())
        lead = f"{version_tables.headline(found)}. {version_tables.interval_summary(found)} Tasks: {counts}."
        return page(lead, (row(fields, Masker([])) for fields in rows[offset:]), offset, len(rows))

    def record_verdict(
        self,
        run: OneRun,
        step: Annotated[Number, Field(description="The earliest step whose repair would have saved the run.")],
        reason: Annotated[str, Field(pattern=r"\S", max_length=2000, description="What the step did wrong.")],
        quote: Annotated[str, Field(max_length=1000, description="Words from the log that show it.")] = "",
        fix: Annotated[str, Field(max_length=2000, description="What to change.")] = "",
        model: Annotated[str, Field(max_length=80, description="The name of your model.")] = "",
    ) -> str:
        """Store your own verdict on a run that you have read. It counts as a model's, and replaces your last one."""
        found = self._one(run)
        agent = found.steps[_steps(found, step, step)[0]].agent
        if self._workspace.correction(found.key):
            raise UsageError("A person has corrected this run, which outranks any verdict. Nothing was stored.")
        quoted = find_quote(found.trajectory, quote, step)
        if quote and not quoted:
            raise UsageError("The quote is too short, or is not in the log. Copy a longer one exactly, or give none.")
        verdict = Verdict(
            method=_RECORDED,
            ran=_RECORDED,
            variant=" · ".join(filter(None, [_RECORDED, one_line(clean(model), 80)])),
            with_reference=bool(found.reference or found.checks or found.outcome != "unknown"),
            agent=agent,
            step=step,
            basis="model",
            reason=clean(reason).strip(),
            quotes=(quoted,) if quoted else (),
            fix=clean(fix).strip() or None,
            notes=("recorded by a coding agent over MCP",),
        )
        self._workspace.add_verdict(found.key, verdict, digest(verdict.variant))
        return reply("Stored as a model's verdict.", self._verdict_row(found, verdict))

    # Finding runs

    def _logs(self, given: Sequence[Log], options: ReadOptions) -> NamedLogs:
        if "-" in (*given, options.outcomes):
            raise UsageError("Standard input carries the protocol here, so - is no path. Save the log to a file.")
        return NamedLogs(given, options, include_succeeded=False, workspace=lambda: self._workspace)

    def _open(self, name: str, options: ReadOptions) -> NamedLogs:
        logs = self._logs([name], options)
        runner = Runner(self._workspace, self._free)
        deque(import_logs(runner, logs, unchanged="read" if options.outcomes else "list"), 0)
        logs.result.left_out = 0
        if not logs.result.runs:
            raise UsageError("\n".join(logs.result.problems[:_MOST_LISTED]) or f"{name}: {NO_LOGS}")
        return logs

    def _query(self, name: str | None) -> tuple[RunQuery, str]:
        """With a sentence on what could not be read, if anything."""
        if not name:
            return RunQuery(), ""
        result = self._open(name, ReadOptions()).result
        unread = f" {count(len(result.problems), 'input')} could not be read; open_logs tells why."
        return RunQuery(ids=result.ids), unread if result.problems else ""

    def _one(self, name: str) -> StoredRun:
        """An id that several occurrences share is also the key of the first."""
        keys = self._open(name, ReadOptions()).result.ids
        if len(set(map(transcript_of, keys))) > 1:
            raise UsageError(f"{name}: holds {count(len(keys), 'run')}. Give the id of one, which list_runs tells.")
        return self._one_stored(name if name in keys else min(keys))

    def _one_stored(self, key: str) -> StoredRun:
        if (run := self._workspace.run(key)) is None:
            raise UsageError(f"The run {key} has just been removed from the workspace. Call again.")
        return run

    def _job(self, method: str, keys: Sequence[str]) -> Job:
        runner = self._runner
        if method == "replay":
            raise UsageError("replay runs the user's system, whose cost no budget here limits. Use the terminal.")
        if get_method(method, runner.settings).needs_model and not self.may_spend:
            raise UsageError(f"{method} needs a model. {_NO_MODEL} You can read the run and call record_verdict.")
        embeds = method in ("stepfinder", "ascon") or (runner.settings.ascon_hints and self.may_spend)
        if embeds and not runner.runs_in_workers("stepfinder"):
            raise UsageError(f"{method} may call a hosted embedder, whose cost no budget limits. Use the terminal.")
        runner.gradings = Gradings(self._workspace)  # other trials may have come since the last call
        job = Job(runner, [method], keys)
        if job.uses_model:
            runner.service.reset_failure()
        return job

    # Their text

    def _excerpts(self, run: StoredRun, masker: Masker) -> Excerpts:
        return Excerpts(self._workspace.evidence(run), _fitter(run, masker))

    def _find(self, run: StoredRun, words: str, first: int, last: int | None, tracing: bool) -> str:
        masker = Masker([run])
        lookups = Lookups(self._excerpts(run, masker), len(run.steps), masker.text(run.task))
        found = lookups.find(words, words, _steps(run, first, last), tracing)
        return reply(found.remark, _fitted(found.excerpt, DATA_BYTES) if found.excerpt else "")

    def _statements(self, run: StoredRun) -> list[Statement]:
        """The correction, then the verdicts from the most trusted on."""
        found = statements_of(run, self._workspace.verdicts(run.key), self._workspace.correction(run.key))
        return sorted((one for one in found if one.kind != "label"), key=lambda one: one.kind != "correction")

    def _run_row(self, listed: RunSummary) -> str:
        run = self._one_stored(listed.id)
        masker = Masker([run])
        fields = _run_fields(run) | {"task": one_line(masker.text(run.task), 120), "cause": listed.cause}
        for leading in self._statements(run)[:1] if run.outcome != "succeeded" else ():
            fields |= {key: _statement_fields(leading)[key] for key in ("verdict", "basis", "step")}
        return row(fields, masker)

    def _verdict_row(self, run: StoredRun, verdict: Verdict) -> str:
        statement, *_ = statements_of(run, {verdict.variant: verdict}, None)
        fields = {"id": run.key, "source": run.source, **_statement_fields(statement)}
        fields |= verdict.model_dump(include={"status", "agent", "fix", "notes"})
        fields["quotes"] = [quote.model_dump() for quote in verdict.quotes[:3]]
        if correction := self._workspace.correction(run.key):
            fields["corrected_by_a_person"] = correction.summary
        return row(fields, Masker([run]))

    def _cause_row(self, cause: Cause, query: RunQuery) -> str:
        store = self._workspace.causes
        examples, passing = store.examples(cause.id, query), store.in_passing_runs(cause.id, query)
        fields = {name: getattr(cause, name) for name in ("id", "title", "runs", "tasks", "basis", "fix", "fix_by")}
        fields |= {"share": round(cause.share, 3), "status": cause.status_words}
        fields["caution"] = "A rule only suspects this. Confirm it first." if cause.basis == "rule" else None
        fields["in_passing_runs"] = passing and passing.sentence
        fields["examples"] = [{"run": one.key, "step": one.step, "reason": one.reason} for one in examples]
        return row(fields, Masker(self._one_stored(one.key) for one in examples))


def _run_fields(run: StoredRun) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("source", "experiment", "task_id", "trial", "outcome")}
    return {"id": run.key, **fields, "steps": len(run.steps)}


def _statement_fields(statement: Statement) -> dict[str, Any]:
    verdict = statement.verdict
    return {
        "verdict": statement.title if verdict else f"Corrected by a person: {statement.title}",
        "basis": verdict.basis if verdict else "correction",
        "step": statement.step,
        "by": statement.byline if verdict else None,
        "reason": statement.reason,
    }


def _steps(run: StoredRun, first: int, last: int | None) -> range:
    end = len(run.steps) - 1
    if first > end:
        raise UsageError(f"This run has no step {first}. Its steps are 0 to {end}.")
    if last is not None and last < first:
        raise UsageError(f"The last step, {last}, lies before the first, {first}.")
    return range(first, min(end, end if last is None else last) + 1)


def _fitter(run: StoredRun, masker: Masker) -> LogFitter:
    """Its text is in the form that is sent, so that sizes and offsets hold."""
    return LogFitter(run.trajectory, Templates(None), lambda text: as_data(masker.text(text)), None, None)


def _fitted(excerpt: Excerpt, most_bytes: int) -> str:
    """A token can take many bytes, so the excerpt is asked for fewer until it fits."""
    tokens = _EXCERPT_TOKENS
    while size(text := excerpt(tokens)) > most_bytes and tokens > 100:
        tokens = tokens * 2 // 3
    return text
