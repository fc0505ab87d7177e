"""The one place where methods are run, for commands, pages and Python alike."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property, partial
from itertools import count

from attribution.core import (
    AnswerCache,
    MemoryCache,
    Run,
    Settings,
    Spread,
    Usage,
    UsageError,
    Verdict,
    clean,
    load_settings,
    parcels,
)
from attribution.evidence import Evidence
from attribution.judges import Deferred, Service, Templates
from attribution.learning import own_models
from attribution.methods import BUILT_IN, Method, check_function, get_method
from attribution.readers import SAMPLES
from attribution.workspace.answers import Answers
from attribution.workspace.examining import Examined, Order, Terms, examine
from attribution.workspace.filing import Arrival, Recalled, Spot
from attribution.workspace.fusing import WeightFit
from attribution.workspace.sitting import Sitting
from attribution.workspace.store import Workspace
from attribution.workspace.workers import Workers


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
        self._service: Service | None = None
        self._fits: dict[tuple[str, str], WeightFit] = {}
        self._lock = threading.Lock()
        self._workers = workers
        self.spread: Spread | None = workers.run if workers else None
        """For a reader, so that the same workers read the files."""
        self._opened_at, self._positions = time.time(), count()

    @property
    def service(self) -> Service:
        """The model, set up on first use, which takes some seconds."""
        with self._lock:
            if self._service is None:
                answers: AnswerCache = Answers(self.workspace.database) if self.workspace else MemoryCache()
                self._service = Service(self.settings, self.templates, answers, self._key, self._deferred)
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
            return list(map(Sitting(self, run).attribute, methods))
        [(_, verdicts)] = self.add_all([(run, collection)], lambda _: methods)
        return verdicts

    def add_all(
        self, read: Iterable[tuple[Run, str]], methods: Callable[[Run], Sequence[str]]
    ) -> Iterator[tuple[Run, list[Verdict]]]:
        """`add` for many runs, a parcel to a transaction. Each is yielded, in order, once it is safely stored."""
        workspace = self.workspace
        assert workspace
        terms = Terms.of(self.settings, workspace.home) if self._workers else None
        wanted = ((run, self._spot(run, collection), methods(run)) for run, collection in read)
        sent: deque[list[tuple[Run, Spot, Sequence[str]]]] = deque()

        def tasks() -> Iterator[Callable[[], list[Examined]]]:
            for parcel in parcels(wanted, lambda entry: sum(200 + len(step.text) for step in entry[0].steps)):
                sent.append(parcel)
                orders = self._orders(workspace, [(run, names) for run, _, names in parcel])
                yield partial(_examine_away, orders, terms) if terms else partial(examine, self, orders, workspace.home)

        with closing(self._workers) if self._workers else nullcontext():
            for results in self.spread(tasks()) if self.spread else (task() for task in tasks()):
                parcel = list(zip(sent.popleft(), results, strict=True))
                arrivals = [Arrival(run, spot, got.digest, got.sheet, got.made) for (run, spot, _), got in parcel]
                for run, ((_, _, names), got) in zip(workspace.add_runs(arrivals), parcel, strict=True):
                    yield run, [got.answers.get(name) or self.attribute(run, name) for name in names]

    def attribute(
        self, run: Run, name: str, evidence: Evidence | None = None, cancel: threading.Event | None = None
    ) -> Verdict:
        return Sitting(self, run, evidence, cancel).attribute(name)

    def estimate(self, run: Run, name: str, evidence: Evidence | None = None) -> Usage:
        return Sitting(self, run, evidence).estimate(name)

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

    def _orders(self, workspace: Workspace, wanted: Sequence[tuple[Run, Sequence[str]]]) -> list[Order]:
        portable = set(filter(self.is_portable, {name for _, names in wanted for name in names}))
        answering = portable | {"heuristic", "ranker"} if "auto" in portable else portable
        variants = [self.variant(get_method(name, self.settings)) for name in answering]
        recalled = workspace.recall([run.id for run, _ in wanted], variants)
        return [
            Order(run, [name for name in names if name in portable], recalled.get(run.id, Recalled()))
            for run, names in wanted
        ]

    def _spot(self, run: Run, collection: str) -> Spot:
        on_disk = collection == SAMPLES or os.path.isabs(collection)  # noqa: PTH117
        path = clean(os.path.realpath(run.source)) if on_disk else None
        return Spot(collection, self._opened_at, next(self._positions), path)


def _examine_away(orders: Sequence[Order], terms: Terms) -> list[Examined]:
    terms.meet()
    return examine(Runner(None, terms.settings), orders, terms.home)
