"""Asking a model to name and merge groups of reasons, and to write a concrete edit for each of the largest causes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel, Field

from attribution.core import MisstepError, Step, Trajectory, Usage, UsageError, WorkspaceError, clean, count, one_line
from attribution.evaluation.cause_wording import without_values
from attribution.judges import LongText, Meter, ShortText, State, StepNumber, Write, list_of
from attribution.pipeline.find_causes import find_causes
from attribution.pipeline.make_verdict import NEEDS_A_MODEL, Runner
from attribution.workspace import Cause, RunQuery

if TYPE_CHECKING:
    from attribution.judges.judge import Judge

_MOST_GROUPS, _MOST_FIXES, _REASONS_SHOWN = 30, 10, 4


class NamedGroups(BaseModel):
    title: ShortText = Field(description="who does what wrong")
    groups: list[StepNumber] = list_of(12, min_items=1)


class Naming(BaseModel):
    causes: list[NamedGroups] = list_of(_MOST_GROUPS, min_items=1)


class PromptEdit(BaseModel):
    where: ShortText = Field(description="whose prompt, or which tool's description")
    old: LongText = Field("", description="the words to replace, copied exactly, or nothing to add new ones")
    new: LongText = Field(description="the new words")


class _Request(NamedTuple):
    judge: "Judge"
    state: State
    question: Write
    save: Callable[[dict[str, object]], None]


class CauseNaming:
    """A cause is named and given an edit once, so a repeat costs nothing. People's edits are never overridden."""

    def __init__(self, runner: Runner, query: RunQuery | None = None) -> None:
        if not runner.workspace or not runner.settings.model:
            raise UsageError(NEEDS_A_MODEL)
        if runner.service.model.is_decision_model:
            raise UsageError(f"Naming causes needs written answers, and {runner.settings.model} is a decision model.")
        self._runner, self._workspace, self._model = runner, runner.workspace, runner.settings.model
        self._query = query or RunQuery()

    def estimate(self) -> Usage:
        """The most that `run` can cost, without retries. Merging can bring other causes among the largest."""
        meter = Meter()
        for request in (*self._naming(), *self._fixes()):
            try:
                meter.count(request.judge.estimate(request.state, [request.question]))
            except MisstepError:  # `run` meets the same error, and reports it
                continue
        return meter.usage

    def run(self) -> list[str]:
        """Returns why requests failed or are pending. Their causes keep the wording that needs no model."""
        problems: dict[str, None] = {}
        for requests in (self._naming, self._fixes):
            for request in requests():
                try:
                    request.save(request.judge.ask(request.state, [request.question])[0].written)
                except WorkspaceError:
                    raise
                except MisstepError as error:
                    problems[clean(str(error))] = None
        return list(problems)

    def _causes(self) -> list[Cause]:
        return [cause for cause in find_causes(self._workspace, self._query).causes if cause.status != "ignored"]

    def _naming(self) -> Iterator[_Request]:
        """The groups are shown as the steps of a log, so that they are masked and fitted to the context like one."""
        upkeep, causes = self._workspace.cause_upkeep, self._causes()
        of_reasons, named = {group.id for group in upkeep.groups()}, upkeep.named_by_model()
        groups = [cause for cause in causes if cause.id in of_reasons][:_MOST_GROUPS]
        if all(cause.id in named for cause in groups):
            return
        steps = []
        for number, cause in enumerate(groups):
            reasons = [f"- {one.agent}: {one.text}" for one in upkeep.reasons_of(cause.id, _REASONS_SHOWN)]
            steps.append(Step(index=number, agent="group", text="\n".join([f"{count(cause.runs, 'run')}:", *reasons])))
        judge = self._judge(Trajectory(task="Find the causes of many failed runs.", steps=steps))
        question = Write(self._runner.templates.render("causes-merge"), Naming)
        yield _Request(judge, State(range(len(steps))), question, partial(self._save_names, groups, named))

    def _save_names(self, groups: Sequence[Cause], named: set[str], written: dict[str, object]) -> None:
        """Only groups that are new, and that no person has edited, are merged into others."""
        store, left = self._workspace.causes, dict(enumerate(groups))
        kept = named | {name for edit in store.edits() for name in (edit.subject, edit.value)}
        titles = {cause.id: cause.title for cause in groups}
        for result in Naming.model_validate(written).causes:
            members = [left.pop(number).id for number in sorted(set(result.groups)) if number in left]
            for target in sorted(members, key=lambda member: member not in kept)[:1]:
                for member in (member for member in members if member != target and member not in kept):
                    store.merge(member, target, self._model)
                titles[target] = one_line(without_values(clean(result.title).replace("`", "")), 160) or titles[target]
        for cause_id in titles.keys() - named:
            self._workspace.cause_upkeep.set_wording(cause_id, titles[cause_id], None, self._model)

    def _judge(self, trajectory: Trajectory) -> "Judge":
        from attribution.judges.judge import Judge

        return Judge(self._runner.service, trajectory)

    def _fixes(self) -> Iterator[_Request]:
        for cause in (cause for cause in self._causes()[:_MOST_FIXES] if not cause.fix_by):
            examples = self._workspace.causes.examples(cause.id, replace(self._query, cause=None))
            if not examples or not (run := self._workspace.run(examples[0].key)):
                continue
            judge, step = self._judge(run.trajectory), examples[0].step
            # The reasons of `checks` quote the grader, which a model sees only with `with_reference`.
            shown = [one for one in examples if one.variant != "checks" or self._runner.settings.with_reference]
            appendix = "\n".join([f"The cause: {cause.title}", *(f"- {one.reason}" for one in shown if one.reason)])
            state = State(range(len(run.steps)), () if step is None else (step,), judge.fitter.escape(appendix))
            text = self._runner.templates.render("causes-fix", runs=count(cause.runs, "run"), step=step)
            yield _Request(judge, state, Write(text, PromptEdit), partial(self._save_fix, cause, run.trajectory))

    def _save_fix(self, cause: Cause, trajectory: Trajectory, written: dict[str, object]) -> None:
        """Words to replace are only passed on if a prompt in the log has them."""
        edit = PromptEdit.model_validate(written)
        where, old, new = (one_line(clean(text), 600) for text in (edit.where, edit.old, edit.new))
        if not new:
            raise MisstepError("The model suggested no edit for a cause. Try another model.")
        is_shown = old and any(old in " ".join(prompt.split()) for prompt in _prompts(trajectory))
        change = f"replace “{old}” with “{new}”" if is_shown else f"add “{new}”"
        fix = f"In {where.rstrip('.') or 'the prompt'}, {change}"
        self._workspace.cause_upkeep.set_wording(cause.id, None, fix, self._model)


def _prompts(trajectory: Trajectory) -> set[str]:
    given = {step.saw.system_prompt or "" for step in trajectory.steps if step.saw}
    return {*trajectory.descriptions.values(), *given, *(s.text for s in trajectory.steps if s.kind == "system")}
