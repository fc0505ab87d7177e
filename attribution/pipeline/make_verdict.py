"""Making one verdict on one run: the settings and model that it uses, and the key under which it is stored."""

import os
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attribution.core import (
    MisstepError,
    Ranked,
    Run,
    Settings,
    Usage,
    UsageError,
    Verdict,
    WorkspaceError,
    clean,
    digest,
    load_settings,
)
from attribution.evaluation import Case
from attribution.evidence import Evidence
from attribution.judges import Example, Meter, Pending, Templates
from attribution.learning import ChosenModel, Kind, own_models
from attribution.methods import BUILT_IN, Context, Grading, Method, WeightFit, get_method, resolve
from attribution.pipeline.examples import EXAMPLES_NOTE, Examples, examples_note
from attribution.pipeline.gradings import Gradings
from attribution.pipeline.workers import Workers
from attribution.readers import SAMPLES, Logs
from attribution.workspace import NamedBy, RunLocation, RunToSave, Workspace, code_version, key_of, real_path

if TYPE_CHECKING:
    from attribution.judges.batch_and_paste import Deferred
    from attribution.judges.judge import Judge, ModelService, RenewedAnswers

NEEDS_A_MODEL = "This needs a model. Name one with --model, or in the dashboard's sidebar."
_REPLAYS = "Replays"
_MOST_LABELS = 1000


class Runner:
    """What the verdicts of one command, launch or `LLMAttributor` share: settings, model, budget and workspace."""

    def __init__(
        self,
        workspace: Workspace | None = None,
        settings: Settings | None = None,
        *,
        key: str | None = None,
        symptom: str | None = None,
        deferred: "Deferred | None" = None,
        stores_failures: bool = True,
        workers: Workers | None = None,
        renewed: "RenewedAnswers | None" = None,
    ) -> None:
        """`symptom` replaces the runs' own. With `deferred`, requests are collected and no model is called.

        With `renewed`, the model is asked again, and its answers and verdicts replace the stored ones.
        """
        self.workspace, self.settings, self.workers = workspace, settings or load_settings(), workers
        self.symptom, self.stores_failures = symptom and clean(symptom), stores_failures
        self.templates = Templates(self.settings.prompts, workspace.causes.categories() if workspace else None)
        self._key, self.deferred, self.renewed = key, deferred, renewed
        self._service: ModelService | None = None
        self._fits: dict[tuple[str, str], WeightFit] = {}
        self._lock = threading.Lock()
        self.gradings = Gradings(workspace)
        self.examples: Examples | None = None
        if workspace and self.settings.examples:
            self.examples = Examples(workspace, self.settings, is_deferred=deferred is not None)
        self._opened_at, self._positions = time.time(), count()

    @property
    def service(self) -> "ModelService":
        """The model, set up on first use, which takes some seconds."""
        from attribution.judges.judge import MemoryCache, ModelService

        with self._lock:
            if self._service is None:
                answers = self.renewed or (self.workspace.answers if self.workspace else MemoryCache())
                self._service = ModelService(self.settings, self.templates, answers, self._key, self.deferred)
            return self._service

    def check(self, names: Sequence[str]) -> None:
        """Refuse, before any work is done, what could not work on any run."""
        model = self.settings.model
        for method in [get_method(name, self.settings) for name in names]:
            if method.name == "replay" or (method.name == "cascade" and self.settings.replay):
                from attribution.methods.replay import check_replay_function

                check_replay_function(self.settings)
            if method.needs and not model:
                raise UsageError(f"{method.name} needs a model. Name one with --model, or in the dashboard's sidebar.")
            if self.asks_model(method) and self.settings.examples and not self.workspace:
                raise UsageError("examples are taken from a workspace's corrections and labels. Give workspace=FOLDER.")
            if self.asks_model(method) and self.service.model.is_decision_model and method.needs == "chat model":
                problem = f"{method.name} needs written answers, and {model} is a decision model."
                raise UsageError(f"{problem} Name a chat model.")

    def attribute(self, run: Run, name: str) -> Verdict:
        return RunAttributor(self, run).attribute(name)

    def uses_model(self, name: str) -> bool:
        return self.asks_model(get_method(name, self.settings))

    def asks_model(self, method: Method) -> bool:
        return method.worst_case is not None and self.settings.model is not None

    def variant(self, method: Method) -> str:
        """The method's name with its model and the options that differ from the defaults. It is a database key."""
        settings, asks = self.settings, self.asks_model(method)
        values = {name: getattr(settings, name) for name in method.options}
        changed = {name: value for name, value in values.items() if value != Settings.model_fields[name].default}
        parts = [method.name, settings.model if asks else None]
        parts += [name if value is True else f"{name}={value}" for name, value in changed.items()]
        if asks and settings.reasoning_effort:
            parts.append(f"reasoning_effort={settings.reasoning_effort}")
        if asks and settings.prompts:
            parts.append("own prompts")
        if asks and settings.with_reference:
            parts.append("with reference")
        if asks and settings.examples:
            parts.append(f"examples={settings.examples}")
        return " · ".join(filter(None, parts))

    def weight_fit(self, system: str, judge: str) -> WeightFit | None:
        """Made once, so that all the verdicts of a launch use the same labels."""
        with self._lock:
            if self.workspace and (system, judge) not in self._fits:
                self._fits[system, judge] = _fit_weight(self.workspace, system, judge)
            return self._fits.get((system, judge))

    def runs_in_workers(self, name: str) -> bool:
        """Whether a method needs only the run: no model, no stored verdicts or other runs, and no replay."""
        settings, method = self.settings, get_method(name, self.settings)
        if name not in BUILT_IN:  # a plug-in can reach whatever the settings offer
            return not (settings.model or settings.replay or settings.fuse_stored or self._has_hosted_embedder)
        calls_an_embedder = name in ("stepfinder", "ascon") and self._has_hosted_embedder
        return method.reusable and not method.needs and not calls_an_embedder and name != "checks"

    @cached_property
    def _has_hosted_embedder(self) -> bool:
        models = own_models(self.workspace.home) if self.workspace else []
        return any((stored.model.embedder or "").startswith("litellm:") for stored in models)

    def next_location(self, run: Run, collection: str, logs: Logs | None = None) -> RunLocation:
        """Runs are listed in the order in which this is called for them."""
        on_disk = collection == SAMPLES or os.path.isabs(collection)  # noqa: PTH117
        name, logs = run.experiment or "", logs or Logs(())
        is_path = not name or os.path.isabs(name) or (not on_disk and run.source.startswith(name))  # noqa: PTH117
        named_by: NamedBy = "user" if logs.options.experiment else "path" if is_path else "log"
        path = real_path(run.source) if on_disk else None
        return RunLocation(
            collection, self._opened_at, next(self._positions), path, named_by, run.source in logs.graded
        )


class VerdictStore(Protocol):
    """Where verdicts are kept: the workspace, or a work item during an import."""

    home: Path

    def verdict(self, run_id: str, key: str) -> Verdict | None: ...

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None: ...


class RunAttributor:
    """Makes and stores the verdicts on one run. It is the `RunServices` of the methods that it calls."""

    def __init__(
        self,
        runner: Runner,
        run: Run,
        evidence: Evidence | None = None,
        cancel: threading.Event | None = None,
        store: VerdictStore | None = None,
    ) -> None:
        self._runner, self._run = runner, run
        self._run_key = key_of(run)
        self._settings, self._workspace = runner.settings, runner.workspace
        self._store = store or runner.workspace
        self._evidence, self._cancel = evidence or Evidence(run.trajectory), cancel or threading.Event()
        self._gradings = Gradings(None) if store else runner.gradings  # during an import, other runs are yet to come
        self._reference = run.reference if self._settings.with_reference else None
        self._models: dict[Kind, ChosenModel] = {}
        self._symptom = runner.symptom or run.symptom

    def attribute(self, name: str) -> Verdict:
        """A failure of the model or the method comes back as a verdict. A stored verdict is not made again."""
        context = self._context()
        method = resolve(name, context)
        key = self._key(method, context)
        verdict = self._stored_verdict(method, key) or self._make(method, context)
        is_kept = self._runner.stores_failures or verdict.status in ("ok", "abstained")
        # That a run has no checks is no verdict, and would count against the method on every scoreboard.
        if self._store and is_kept and (method.name != "checks" or self.is_graded()):
            self._store.add_verdict(self._run_key, verdict, key)
        if self._runner.examples and self._runner.asks_model(method):
            self._runner.examples.record(self._run, verdict, self._examples)
        return verdict.model_copy(update={"method": name})

    def estimate(self, name: str) -> Usage:
        """The most that a verdict can cost, without retries. Zero for one that is stored, or cannot be made."""
        context, total = self._context(), Meter()
        method = resolve(name, context)
        if not method.worst_case or not self._runner.asks_model(method) or self._needs_no_model(method):
            return total.usage
        if self._stored_verdict(method, self._key(method, context)):
            return total.usage
        try:
            for ask in method.worst_case(self._run.trajectory, context):
                total.count(self.estimate(ask) if isinstance(ask, str) else context.judge.estimate(*ask))
        except (UsageError, WorkspaceError):
            raise
        except MisstepError:
            pass
        return total.usage

    def make_judge(self) -> "Judge":
        from attribution.judges.judge import Judge

        if not self._settings.model:
            raise UsageError(NEEDS_A_MODEL)
        service, trajectory = self._runner.service, self._run.trajectory
        return Judge(service, trajectory, self._reference, self._symptom, self._cancel, self._findings, self._examples)

    def is_graded(self) -> bool:
        return self._gradings.explains(self._run)

    @cached_property
    def grading(self) -> Grading:
        return self._gradings.of(self._run)

    @cached_property
    def _findings(self) -> str:
        """What a model is told of the grader's checks, which is nothing without `with_reference`."""
        from attribution.methods.checks.verdict import grader_findings

        is_shown = self._settings.with_reference and self.is_graded()
        return grader_findings(self._evidence, self.grading) if is_shown else ""

    @cached_property
    def _examples(self) -> tuple[Example, ...]:
        return self._runner.examples.choose(self._run) if self._runner.examples else ()

    def stored_verdicts(self) -> dict[str, Verdict]:
        return self._workspace.verdicts(self._run_key) if self._workspace else {}

    def ranker_weight(self) -> tuple[float, int] | None:
        fit = self._runner.weight_fit(self._run.system, self._runner.variant(get_method("all-at-once")))
        return fit.without(self._run.trajectory.task_key) if fit else None

    def save_replayed_run(self, replayed: Run) -> bool:
        if self._workspace and replayed.id != self._run.id:
            self._workspace.add_runs([RunToSave(replayed, self._runner.next_location(replayed, _REPLAYS))])
            return True
        return False

    def _context(self) -> Context:
        home, templates = self._store.home if self._store else None, self._runner.templates
        return Context(
            self._evidence, self._run.system, home, self._settings, templates, self._cancel, self, self._models
        )

    def _needs_no_model(self, method: Method) -> bool:
        """In a run of one step there is nothing for a model to choose."""
        return method.needs_model and method.name != "replay" and len(self._run.steps) == 1

    @cached_property
    def _run_hash(self) -> str:
        return digest(code_version.of_methods(), self._run.system, self._run.trajectory.digest)

    def _key(self, method: Method, context: Context) -> str:
        """A hash of every input of the verdict, so that a stored one is reused only if it would come out the same."""
        settings = self._settings
        inputs: list[object] = [self._runner.variant(method), self._run_hash]
        if self._runner.asks_model(method):
            inputs += [self._reference, self._findings, self._symptom, self._runner.templates.stamp()]
            inputs += [settings.context_tokens, settings.model_kind, settings.mask_secrets]
            inputs += map(repr, self._examples)
        try:
            return digest(inputs, method.stamp and method.stamp(self._run.trajectory, context))
        except MisstepError:  # the method meets the same error, and reports it in its verdict
            return digest(inputs)

    def _stored_verdict(self, method: Method, key: str) -> Verdict | None:
        is_reusable = method.reusable and not self._runner.renewed
        stored = self._store.verdict(self._run_key, key) if self._store and is_reusable else None
        return stored if stored and stored.status in ("ok", "abstained") else None

    def _make(self, method: Method, context: Context) -> Verdict:
        started, run = time.perf_counter(), self._run
        try:
            verdict = self._only_step() if self._needs_no_model(method) else method.function(run.trajectory, context)
        except WorkspaceError:
            raise
        except MisstepError as error:
            verdict = Verdict(status="pending" if isinstance(error, Pending) else "error", reason=clean(str(error)))
        total, notes = Meter(), verdict.notes + (context.judge.notes if context.used_judge else ())
        parts = {part.variant: part for part in context.sub_verdicts.values()}
        for usage in [part.usage for part in parts.values()] + ([context.judge.usage] if context.used_judge else []):
            total.count(usage)
        with_reference = self._runner.asks_model(method) and self._settings.with_reference
        if with_reference and not (run.reference or self._findings):
            notes += ("the log has no expected answer to show",)
        notes += tuple(note for part in parts.values() for note in part.notes if note.startswith(EXAMPLES_NOTE))
        if self._settings.examples and context.used_judge and context.judge.usage.calls:
            notes += (examples_note(self._examples, context.judge.examples_shown),)
        saw_checks = verdict.with_reference or (method.name == "checks" and self.is_graded())
        changes = {
            "method": method.name,
            "ran": verdict.ran or method.name,
            "variant": self._runner.variant(method),
            "with_reference": saw_checks or (with_reference and bool(run.reference or self._findings)),
            "notes": tuple(dict.fromkeys(notes)),
            "usage": total.usage.model_copy(update={"seconds": round(time.perf_counter() - started, 4)}),
        }
        asked_model = context.used_judge or any(part.basis == "model" for part in parts.values())
        return verdict.model_copy(update=changes).completed(asked_model)

    def _only_step(self) -> Verdict:
        reason, ranking = "The run has one step, so no model was asked.", [Ranked(step=0, probability=1)]
        return Verdict(agent=self._run.steps[0].agent, step=0, basis="guess", reason=reason, ranking=ranking)


def _fit_weight(workspace: Workspace, system: str, judge: str) -> WeightFit:
    """From the labelled runs of one system that have verdicts of `ranker` and of this variant of `all-at-once`."""
    fit, ids = WeightFit(), workspace.labelled_with_verdict(judge, _MOST_LABELS)
    for run in filter(None, map(workspace.run, ids if len(ids) >= fit.FEWEST_LABELS else ())):
        truth, stored = Case.of(run, workspace.correction(run.key)).truth(), workspace.verdicts(run.key)
        parts = [stored[name] for name in (judge, "ranker") if name in stored and stored[name].status == "ok"]
        usable = run.system == system and len(parts) == 2 and not parts[1].unfamiliar
        if usable and truth and truth.step is not None and 0 <= truth.step < len(run.steps):
            fit.add(run.trajectory, parts[0], parts[1], truth.step)
    return fit
