"""The one place where methods are run, for commands, pages and Python alike."""

import hashlib
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from attribution.core import (
    AnswerCache,
    MemoryCache,
    MisstepError,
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
from attribution.evidence import Evidence
from attribution.judges import Deferred, Judge, Pending, Service, Templates
from attribution.methods import Context, Method, get_method, resolve
from attribution.workspace.answers import Answers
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
        self._keeps_failures = keeps_failures
        self.workspace, self.settings = workspace, settings or load_settings()
        self._key, self._symptom, self._deferred = key, symptom and clean(symptom), deferred
        self._answers = Answers(workspace.database) if workspace else None
        self._templates = Templates(self.settings.prompts)
        self._service: Service | None = None
        self._starting = threading.Lock()
        self._opened_at, self._position = time.time(), 0

    @property
    def service(self) -> Service:
        """The model, set up on first use, which takes some seconds."""
        with self._starting:
            if self._service is None:
                answers: AnswerCache = self._answers or MemoryCache()
                self._service = Service(self.settings, self._templates, answers, self._key, self._deferred)
            return self._service

    def uses_model(self, name: str) -> bool:
        return self.settings.model is not None and (name == "auto" or self._asks(get_method(name)))

    def check(self, names: Sequence[str]) -> None:
        """Refuse, before any work is done, what could not work on any run."""
        for method in map(get_method, names):
            if method.needs and not self.settings.model:
                raise UsageError(f"{method.name} needs a model. Name one with --model, or in the dashboard's sidebar.")
            if self.uses_model(method.name) and self.service.model.decides and method.needs == "chat model":
                raise UsageError(
                    f"{method.name} needs written answers, and {self.settings.model} is a decision model. "
                    "Name a chat model."
                )

    def add(self, run: Run, collection: str, methods: Sequence[str] = ()) -> list[Verdict]:
        """Take in a run that was just read, under the path that the user opened, and attribute it."""
        evidence = Evidence(run.trajectory)
        if self.workspace:
            self._position += 1
            run = self.workspace.add_run(run, evidence, collection, self._opened_at, self._position)
        return [self.attribute(run, name, evidence) for name in methods]

    def attribute(
        self, run: Run, name: str, evidence: Evidence | None = None, cancel: threading.Event | None = None
    ) -> Verdict:
        """A failure of the model or the method comes back as a verdict. A stored verdict is not made again."""
        context = self._context(run, evidence, cancel)
        method = resolve(name, context)
        key, stored = self._stored(run, method, context)
        verdict = stored or self._make(run, method, context)
        if self.workspace and (self._keeps_failures or verdict.status in ("ok", "abstained")):
            self.workspace.add_verdict(run.id, verdict, key=key, variant=verdict.variant)
        return verdict.model_copy(update={"method": name})

    def estimate(self, run: Run, name: str, evidence: Evidence | None = None) -> Usage:
        """The most that a verdict takes, retries aside. Nothing for one that is stored, or cannot be made."""
        context = self._context(run, evidence, None)
        method = resolve(name, context)
        if not self._asks(method) or method.is_needless(run.trajectory) or self._stored(run, method, context)[1]:
            return Usage()
        assert method.most
        try:
            return context.judge.estimate(method.most(run.trajectory, context))
        except UsageError:
            raise
        except MisstepError:
            return Usage()

    def _asks(self, method: Method) -> bool:
        return method.most is not None and self.settings.model is not None

    def _context(self, run: Run, evidence: Evidence | None, cancel: threading.Event | None) -> Context:
        def make_judge() -> Judge:
            return Judge(self.service, run.trajectory, *self._told(run), cancel)

        return Context(
            evidence or Evidence(run.trajectory),
            system=run.system,
            home=self.workspace.database.path.parent if self.workspace else None,
            options=self.settings,
            templates=self._templates,
            make_judge=make_judge if self.settings.model else None,
        )

    def _told(self, run: Run) -> tuple[str | None, str | None]:
        """The reference answer and the symptom, as far as a judge may know them."""
        return run.reference if self.settings.with_reference else None, self._symptom or run.symptom

    def _variant(self, method: Method) -> str:
        settings, asks = self.settings, self._asks(method)
        values = {name: getattr(settings, name) for name in method.options}
        parts = [method.name, settings.model if asks else None]
        parts += [f"{name}={value}" for name, value in values.items() if value != Settings.model_fields[name].default]
        parts += ["own prompts" * bool(settings.prompts), "with reference" * settings.with_reference] if asks else []
        return " · ".join(filter(None, parts))

    def _stored(self, run: Run, method: Method, context: Context) -> tuple[str, Verdict | None]:
        """The key of all that shapes a verdict, and the verdict if the workspace has it."""
        settings = self.settings
        shaping: list[object] = [self._variant(method), _code(), run.system, run.trajectory.model_dump_json()]
        if self._asks(method):
            shaping += [
                self._told(run),
                self._templates.stamp(),
                settings.context,
                settings.judge,
                settings.mask_secrets,
            ]
        try:
            key = digest(shaping, method.stamp and method.stamp(run.trajectory, context))
        except MisstepError:  # the method will say the same, in its verdict
            return digest(shaping), None
        return key, self._answers.verdict(run.id, key) if self._answers else None

    def _make(self, run: Run, method: Method, context: Context) -> Verdict:
        started = time.perf_counter()
        try:
            verdict = context.run(method.name)
        except WorkspaceError:
            raise
        except MisstepError as error:
            verdict = Verdict(status="pending" if isinstance(error, Pending) else "error", reason=clean(str(error)))
        usage, notes = (context.judge.usage, context.judge.notes) if context.judged else (verdict.usage, ())
        told = self._asks(method) and self.settings.with_reference
        notes += ("the log has no expected answer to show",) * (told and not run.reference)
        changes = {
            "method": method.name,
            "ran": verdict.ran or method.name,
            "variant": self._variant(method),
            "with_reference": told and bool(run.reference),
            "notes": tuple(dict.fromkeys(verdict.notes + notes)),
            "usage": usage.model_copy(update={"seconds": round(time.perf_counter() - started, 4)}),
        }
        return verdict.model_copy(update=changes)


@cache
def _code() -> str:
    """Stands for every method's version: a hash of the code that makes verdicts."""
    package = Path(__file__).resolve().parents[1]
    files = sorted(
        path for part in ("evidence", "judges", "learning", "methods") for path in package.glob(f"{part}/**/*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
