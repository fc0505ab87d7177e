"""Making one verdict: the settings, the model, and the key under which it is stored."""

import math
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sqlalchemy import select

from attribution.core import (
    MisstepError,
    Ranked,
    Run,
    Settings,
    TaskMapper,
    Usage,
    UsageError,
    Verdict,
    WorkspaceError,
    chunks,
    clean,
    digest,
    load_settings,
)
from attribution.evaluation import Case
from attribution.evidence import Evidence
from attribution.judges import AnswerCache, Deferred, Judge, MemoryCache, Meter, ModelService, Pending, Templates
from attribution.learning import own_models
from attribution.methods import (
    BUILT_IN,
    RANKER_WEIGHT,
    WEIGHTS,
    Context,
    Method,
    chances_of_truth,
    check_function,
    get_method,
    load_plugins,
    resolve,
)
from attribution.pipeline.workers import Workers
from attribution.readers import SAMPLES
from attribution.workspace import code_version
from attribution.workspace.store import Answers, Workspace
from attribution.workspace.tables import runs, verdicts
from attribution.workspace.writes import RunLocation, RunRows, RunToSave, StoredResults, digest_of

# Fitting the ranker's weight in `fused` to the workspace's labels, never to those of the task at hand.


ENOUGH_LABELS = 30
_MOST_LABELS = 1000
_MARGIN = 2.0
"""The log-likelihood by which another weight has to beat the default."""


class WeightFit:
    """For one system, and one variant of `all-at-once`. It uses the runs that have that verdict and the ranker's."""

    def __init__(self, workspace: Workspace, system: str, judge: str) -> None:
        self._by_task: dict[str, list[list[float]]] = defaultdict(list)
        judged = select(verdicts.c.run_id).where(verdicts.c.variant == judge)
        labelled = select(runs.c.id).where(runs.c.id.in_(judged), runs.c.labelled | runs.c.review.is_not(None))
        with workspace.database.read() as connection:
            ids = connection.execute(labelled.order_by(runs.c.id).limit(_MOST_LABELS)).scalars().all()
        for run in filter(None, map(workspace.run, ids if len(ids) >= ENOUGH_LABELS else ())):
            truth, stored = Case.of(run, workspace.correction(run.id)).truth(), workspace.verdicts(run.id)
            parts = [stored[name] for name in (judge, "ranker") if name in stored and stored[name].status == "ok"]
            usable = run.system == system and len(parts) == 2 and not parts[1].unfamiliar
            if usable and truth and truth.step is not None and 0 <= truth.step < len(run.steps):
                chances = chances_of_truth(parts[0], parts[1], len(run.steps), truth.step)
                self._by_task[run.trajectory.task_key].append([math.log(chance) for chance in chances])

    def without(self, task_key: str) -> tuple[float, int] | None:
        """The likeliest weight on the other tasks' runs, and how many those are."""
        rows = [row for task, found in self._by_task.items() if task != task_key for row in found]
        if len(rows) < ENOUGH_LABELS:
            return None
        fit = dict(zip(WEIGHTS, map(sum, zip(*rows, strict=True)), strict=True))
        return max(WEIGHTS, key=lambda weight: fit[weight] + _MARGIN * (weight == RANKER_WEIGHT)), len(rows)


# One run before the methods: each verdict's context, its key in the workspace, and its account.


if TYPE_CHECKING:
    pass

REPLAYS = "Replays"


class VerdictStore(Protocol):
    """Where verdicts are kept: the workspace, or what stands in for it in a worker."""

    home: Path

    def verdict(self, run_id: str, key: str) -> Verdict | None: ...

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None: ...


class RunAttributor:
    """The host that methods see. It holds the run, but gives them only the trajectory."""

    def __init__(
        self,
        runner: "Runner",
        run: Run,
        evidence: Evidence | None = None,
        cancel: threading.Event | None = None,
        shelf: VerdictStore | None = None,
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
        return digest(code_version.of_methods(), self._run.system, self._run.trajectory.model_dump_json())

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


# A worker's share: the evidence, the rows and the model-free verdicts of some runs. It touches no database.


if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class WorkItem:
    run: Run
    methods: Sequence[str]
    recalled: StoredResults


@dataclass(frozen=True)
class WorkResult:
    digest: str
    sheet: RunRows | None
    """None if the workspace has the run as it is."""
    answers: dict[str, Verdict]
    """By the name that was asked for."""
    made: dict[str, Verdict]
    """What is to be stored, by key."""


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker has to share with the launching process to give the same verdicts."""

    settings: Settings
    home: Path
    code: str
    models: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, home: Path) -> "WorkerConfig":
        stamps = tuple(stored.stamp for stored in own_models(home))
        return cls(settings.for_workers(), home.absolute(), code_version.of_everything(), stamps)

    def meet(self) -> None:
        here = WorkerConfig.of(self.settings, self.home)
        if here.code != self.code:
            raise UsageError("A worker has another version of Misstep. Install this one on all of them.")
        if here.models != self.models:
            raise UsageError(f"A worker has other trained models in {self.home}. Share that folder, or copy it there.")
        load_plugins(self.settings.plugins)


def process_runs(runner: "Runner", orders: Sequence[WorkItem], home: Path) -> list[WorkResult]:
    found = []
    for order in orders:
        run, digest = order.run, digest_of(order.run.model_dump_json())
        unchanged = digest == order.recalled.digest
        evidence = Evidence(run.trajectory, order.recalled.signals if unchanged else None)
        shelf = _WorkerVerdicts(home, order.recalled.verdicts)
        sitting = RunAttributor(runner, run, evidence, shelf=shelf)
        answers = {name: sitting.attribute(name) for name in order.methods}
        found.append(WorkResult(digest, None if unchanged else RunRows.of(run, evidence), answers, shelf.made))
    return found


class _WorkerVerdicts:
    """Stands in for the workspace, for one run."""

    def __init__(self, home: Path, stored: dict[str, str]) -> None:
        self.home, self._stored = home, stored
        self.made: dict[str, Verdict] = {}

    def verdict(self, run_id: str, key: str) -> Verdict | None:
        if key in self._stored and key not in self.made:
            return Verdict.model_validate_json(self._stored[key])
        return self.made.get(key)

    def add_verdict(self, run_id: str, verdict: Verdict, key: str) -> None:
        self.made[key] = verdict


# The one place where methods are run, for commands, pages and Python alike.


class Runner:
    """Runs methods on runs, under one budget. With a workspace, it keeps runs, verdicts and answers there."""

    def __init__(
        self,
        workspace: Workspace | None = None,
        settings: Settings | None = None,
        *,
        key: str | None = None,
        symptom: str | None = None,
        deferred: Deferred | None = None,
        keeps_failures: bool = True,
        workers: Workers | None = None,
    ) -> None:
        """`symptom` replaces the runs' own. With `deferred`, no model is called."""
        self.workspace, self.settings = workspace, settings or load_settings()
        self.symptom, self.keeps_failures = symptom and clean(symptom), keeps_failures
        self.templates = Templates(self.settings.prompts)
        self._key, self._deferred = key, deferred
        self._service: ModelService | None = None
        self._fits: dict[tuple[str, str], WeightFit] = {}
        self._lock = threading.Lock()
        self._workers = workers
        self.spread: TaskMapper | None = workers.run if workers else None
        """For a reader, so that the same workers read the files."""
        self._opened_at, self._positions = time.time(), count()

    @property
    def service(self) -> ModelService:
        """The model, set up on first use, which takes some seconds."""
        with self._lock:
            if self._service is None:
                answers: AnswerCache = Answers(self.workspace.database) if self.workspace else MemoryCache()
                self._service = ModelService(self.settings, self.templates, answers, self._key, self._deferred)
            return self._service

    def check(self, names: Sequence[str]) -> None:
        """Refuse, before any work is done, what could not work on any run."""
        model = self.settings.model
        for method in [get_method(name, self.settings) for name in names]:
            if method.name == "replay" or (method.name == "cascade" and self.settings.replay):
                check_function(self.settings)
            if method.needs and not model:
                raise UsageError(f"{method.name} needs a model. Name one with --model, or in the dashboard's sidebar.")
            if self.asks(method) and self.service.model.decides and method.needs == "chat model":
                raise UsageError(
                    f"{method.name} needs written answers, and {model} is a decision model. Name a chat model."
                )

    def add(self, run: Run, collection: str, methods: Sequence[str] = ()) -> list[Verdict]:
        """Take in a run that was just read, under the path that the user opened, and attribute it."""
        if not self.workspace:
            return list(map(RunAttributor(self, run).attribute, methods))
        [(_, verdicts)] = self.add_all([(run, collection)], lambda _: methods)
        return verdicts

    def add_all(
        self, read: Iterable[tuple[Run, str]], methods: Callable[[Run], Sequence[str]]
    ) -> Iterator[tuple[Run, list[Verdict]]]:
        """`add` for many runs, a parcel to a transaction. Each is yielded, in order, once it is safely stored."""
        workspace = self.workspace
        assert workspace
        terms = WorkerConfig.of(self.settings, workspace.home) if self._workers else None
        wanted = ((run, self._spot(run, collection), methods(run)) for run, collection in read)
        sent: deque[list[tuple[Run, RunLocation, Sequence[str]]]] = deque()

        def tasks() -> Iterator[Callable[[], list[WorkResult]]]:
            for parcel in chunks(wanted, lambda entry: sum(200 + len(step.text) for step in entry[0].steps)):
                sent.append(parcel)
                orders = self._orders(workspace, [(run, names) for run, _, names in parcel])
                yield (
                    partial(_examine_away, orders, terms)
                    if terms
                    else partial(process_runs, self, orders, workspace.home)
                )

        with closing(self._workers) if self._workers else nullcontext():
            for results in self.spread(tasks()) if self.spread else (task() for task in tasks()):
                parcel = list(zip(sent.popleft(), results, strict=True))
                arrivals = [RunToSave(run, spot, got.digest, got.sheet, got.made) for (run, spot, _), got in parcel]
                for run, ((_, _, names), got) in zip(workspace.add_runs(arrivals), parcel, strict=True):
                    yield run, [got.answers.get(name) or self.attribute(run, name) for name in names]

    def attribute(
        self, run: Run, name: str, evidence: Evidence | None = None, cancel: threading.Event | None = None
    ) -> Verdict:
        return RunAttributor(self, run, evidence, cancel).attribute(name)

    def estimate(self, run: Run, name: str, evidence: Evidence | None = None) -> Usage:
        return RunAttributor(self, run, evidence).estimate(name)

    def uses_model(self, name: str) -> bool:
        return self.asks(get_method(name, self.settings))

    def asks(self, method: Method) -> bool:
        return method.worst_case is not None and self.settings.model is not None

    def variant(self, method: Method) -> str:
        """The method's name, with the model and the options that set this use of it apart."""
        settings, asks = self.settings, self.asks(method)
        values = {name: getattr(settings, name) for name in method.options}
        changed = {name: value for name, value in values.items() if value != Settings.model_fields[name].default}
        parts = [method.name, settings.model if asks else None]
        parts += [name if value is True else f"{name}={value}" for name, value in changed.items()]
        if asks and settings.prompts:
            parts.append("own prompts")
        if asks and settings.with_reference:
            parts.append("with reference")
        return " · ".join(filter(None, parts))

    def weight_fit(self, system: str, judge: str) -> WeightFit | None:
        """Made once, so that all the verdicts of a launch rest on the same labels."""
        with self._lock:
            if self.workspace and (system, judge) not in self._fits:
                self._fits[system, judge] = WeightFit(self.workspace, system, judge)
            return self._fits.get((system, judge))

    def is_portable(self, name: str) -> bool:
        """Whether a method needs only the run: no model, no other verdicts and no replay. Workers run those."""
        settings, method = self.settings, get_method(name, self.settings)
        if name not in BUILT_IN:  # a plug-in can reach whatever the settings offer
            return not (settings.model or settings.replay or settings.fuse_stored or self._embeds_elsewhere)
        return method.reusable and not method.needs and not (name in ("stepfinder", "ascon") and self._embeds_elsewhere)

    @cached_property
    def _embeds_elsewhere(self) -> bool:
        models = own_models(self.workspace.home) if self.workspace else []
        return any((stored.model.embedder or "").startswith("litellm:") for stored in models)

    def _orders(self, workspace: Workspace, wanted: Sequence[tuple[Run, Sequence[str]]]) -> list[WorkItem]:
        portable = set(filter(self.is_portable, {name for _, names in wanted for name in names}))
        answering = portable | {"heuristic", "ranker"} if "auto" in portable else portable
        variants = [self.variant(get_method(name, self.settings)) for name in answering]
        recalled = workspace.recall([run.id for run, _ in wanted], variants)
        return [
            WorkItem(run, [name for name in names if name in portable], recalled.get(run.id, StoredResults()))
            for run, names in wanted
        ]

    def _spot(self, run: Run, collection: str) -> RunLocation:
        on_disk = collection == SAMPLES or os.path.isabs(collection)  # noqa: PTH117
        path = clean(os.path.realpath(run.source)) if on_disk else None
        return RunLocation(collection, self._opened_at, next(self._positions), path)


def _examine_away(orders: Sequence[WorkItem], terms: WorkerConfig) -> list[WorkResult]:
    terms.meet()
    return process_runs(Runner(None, terms.settings), orders, terms.home)
