"""The one place where methods are run, for commands, pages and Python alike."""

import threading
import time
from collections.abc import Sequence

from attribution.core import AnswerCache, MemoryCache, Run, Settings, Usage, UsageError, Verdict, clean, load_settings
from attribution.evidence import Evidence
from attribution.judges import Deferred, Service, Templates
from attribution.methods import Method, check_function, get_method
from attribution.workspace.answers import Answers
from attribution.workspace.fusing import WeightFit
from attribution.workspace.sitting import Sitting
from attribution.workspace.store import Workspace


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
    ) -> None:
        """`symptom` replaces the runs' own. With `deferred`, no model is called."""
        self.workspace, self.settings = workspace, settings or load_settings()
        self.symptom, self.keeps_failures = symptom and clean(symptom), keeps_failures
        self.templates = Templates(self.settings.prompts)
        self._key, self._deferred = key, deferred
        self._service: Service | None = None
        self._fits: dict[tuple[str, str], WeightFit] = {}
        self._lock = threading.Lock()
        self._opened_at, self._position = time.time(), 0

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
        evidence = Evidence(run.trajectory)
        if self.workspace:
            self._position += 1
            run = self.workspace.add_run(run, evidence, collection, self._opened_at, self._position)
        sitting = Sitting(self, run, evidence, None)
        return [sitting.attribute(name) for name in methods]

    def attribute(
        self, run: Run, name: str, evidence: Evidence | None = None, cancel: threading.Event | None = None
    ) -> Verdict:
        return Sitting(self, run, evidence, cancel).attribute(name)

    def estimate(self, run: Run, name: str, evidence: Evidence | None = None) -> Usage:
        return Sitting(self, run, evidence, None).estimate(name)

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
        parts += ["own prompts" * bool(settings.prompts), "with reference" * settings.with_reference] if asks else []
        return " · ".join(filter(None, parts))

    def weight_fit(self, system: str, judge: str) -> WeightFit | None:
        """Made once, so that all the verdicts of a launch rest on the same labels."""
        with self._lock:
            if self.workspace and (system, judge) not in self._fits:
                self._fits[system, judge] = WeightFit(self.workspace, system, judge)
            return self._fits.get((system, judge))
