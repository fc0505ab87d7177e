"""One run before the methods: each verdict's context, its key in the workspace, and its account."""

import threading
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attribution.core import MisstepError, Ranked, Run, Usage, UsageError, Verdict, WorkspaceError, clean, digest
from attribution.evidence import Evidence
from attribution.judges import Judge, Meter, Pending
from attribution.methods import Context, Method, get_method, resolve
from attribution.workspace import editions

if TYPE_CHECKING:
    from attribution.workspace.runner import Runner

REPLAYS = "Replays"


class Shelf(Protocol):
    """Where verdicts are kept: the workspace, or what stands in for it in a worker."""

    home: Path

    def verdict(self, run_id: str, key: str) -> Verdict | None: ...

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None: ...


class Sitting:
    """The host that methods see. It holds the run, but gives them only the trajectory."""

    def __init__(
        self,
        runner: "Runner",
        run: Run,
        evidence: Evidence | None = None,
        cancel: threading.Event | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        self._runner, self._run = runner, run
        self._settings, self._workspace = runner.settings, runner.workspace
        self._shelf = shelf or runner.workspace
        self._evidence, self._cancel = evidence or Evidence(run.trajectory), cancel or threading.Event()
        self._reference = run.reference if self._settings.with_reference else None
        self._symptom = runner.symptom or run.symptom

    def attribute(self, name: str) -> Verdict:
        """A failure of the model or the method comes back as a verdict. A stored verdict is not made again."""
        context = self._context()
        method = resolve(name, context)
        key = self._key(method, context)
        verdict = self._reused(method, key) or self._make(method, context)
        if self._shelf and (self._runner.keeps_failures or verdict.status in ("ok", "abstained")):
            self._shelf.add_verdict(self._run.id, verdict, key)
        return verdict.model_copy(update={"method": name})

    def estimate(self, name: str) -> Usage:
        """The most that a verdict takes, retries aside. Nothing for one that is stored, or cannot be made."""
        context, total = self._context(), Meter()
        method = resolve(name, context)
        if not method.worst_case or not self._runner.asks(method) or self._is_needless(method):
            return total.usage
        if self._reused(method, self._key(method, context)):
            return total.usage
        try:
            for ask in method.worst_case(self._run.trajectory, context):
                total.count(self.estimate(ask) if isinstance(ask, str) else context.judge.estimate(*ask))
        except (UsageError, WorkspaceError):
            raise
        except MisstepError:
            pass
        return total.usage

    def judge(self) -> Judge:
        if not self._settings.model:
            raise UsageError("This needs a model. Name one with --model, or in the dashboard's sidebar.")
        return Judge(self._runner.service, self._run.trajectory, self._reference, self._symptom, self._cancel)

    def stored(self) -> dict[str, Verdict]:
        return self._workspace.verdicts(self._run.id) if self._workspace else {}

    def ranker_weight(self) -> tuple[float, int] | None:
        fit = self._runner.weight_fit(self._run.system, self._runner.variant(get_method("all-at-once")))
        return fit.without(self._run.trajectory.task_key) if fit else None

    def keep(self, replayed: Run) -> bool:
        if self._workspace and replayed.id != self._run.id:
            self._runner.add(replayed, REPLAYS)
            return True
        return False

    def _context(self) -> Context:
        home = self._shelf.home if self._shelf else None
        return Context(
            self._evidence, self._run.system, home, self._settings, self._runner.templates, self._cancel, self
        )

    def _is_needless(self, method: Method) -> bool:
        """With one step there is nothing to choose."""
        return method.needs_model and method.name != "replay" and len(self._run.steps) == 1

    @cached_property
    def _stamp(self) -> str:
        return digest(editions.of_methods(), self._run.system, self._run.trajectory.model_dump_json())

    def _key(self, method: Method, context: Context) -> str:
        """Stands for all that shapes a verdict."""
        settings = self._settings
        shaping: list[object] = [self._runner.variant(method), self._stamp]
        if self._runner.asks(method):
            shaping += [self._reference, self._symptom, self._runner.templates.stamp()]
            shaping += [settings.context_tokens, settings.model_kind, settings.mask_secrets]
        try:
            return digest(shaping, method.stamp and method.stamp(self._run.trajectory, context))
        except MisstepError:  # the method will say the same, in its verdict
            return digest(shaping)

    def _reused(self, method: Method, key: str) -> Verdict | None:
        stored = self._shelf.verdict(self._run.id, key) if self._shelf and method.reusable else None
        return stored if stored and stored.status in ("ok", "abstained") else None

    def _make(self, method: Method, context: Context) -> Verdict:
        started, run = time.perf_counter(), self._run
        try:
            verdict = self._only_step() if self._is_needless(method) else method.function(run.trajectory, context)
        except WorkspaceError:
            raise
        except MisstepError as error:
            verdict = Verdict(status="pending" if isinstance(error, Pending) else "error", reason=clean(str(error)))
        total, notes = Meter(), verdict.notes + (context.judge.notes if context.judged else ())
        parts = {part.variant: part for part in context.parts.values()}
        for usage in [part.usage for part in parts.values()] + ([context.judge.usage] if context.judged else []):
            total.count(usage)
        told = self._runner.asks(method) and self._settings.with_reference
        if told and not run.reference:
            notes += ("the log has no expected answer to show",)
        changes = {
            "method": method.name,
            "ran": verdict.ran or method.name,
            "variant": self._runner.variant(method),
            "with_reference": verdict.with_reference or (told and bool(run.reference)),
            "notes": tuple(dict.fromkeys(notes)),
            "usage": total.usage.model_copy(update={"seconds": round(time.perf_counter() - started, 4)}),
        }
        return verdict.model_copy(update=changes)

    def _only_step(self) -> Verdict:
        reason = "The run has one step, so no model was asked."
        return Verdict(agent=self._run.steps[0].agent, step=0, reason=reason, ranking=[Ranked(step=0, probability=1)])
