"""Attributing runs from Python."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

from attribution.core import Run, UsageError, Verdict, load_settings
from attribution.methods import get_method, load_plugins
from attribution.pipeline import Job, Runner, run_methods
from attribution.readers import Logs
from attribution.workspace import Workspace


def attribute(log: Run, method: str = "auto", **settings: Any) -> Verdict:
    """Find the step that made a run fail. It takes what `LLMAttributor` takes, but a model is optional."""
    return _attribute(_make_runner(**settings), log, method)


class LLMAttributor:
    """A model that attributes runs. All its calls share one cache and one budget.

    It takes any setting, such as `api_base`, `max_cost` or `with_reference`, and also `api_key`, `symptom` and
    `workspace`. Nothing is written unless `workspace` names a folder or a PostgreSQL database.
    """

    def __init__(self, model: str | None = None, method: str = "all-at-once", **settings: Any) -> None:
        self._method = method
        self._runner = _make_runner(model=model, **settings)
        get_method(method)

    def attribute(self, log: Run, method: str | None = None) -> Verdict:
        """A failure of the model is returned as a verdict whose status is `error`."""
        return _attribute(self._runner, log, method or self._method)


def _make_runner(
    *, api_key: str | None = None, symptom: str | None = None, workspace: str | Path | None = None, **settings: Any
) -> Runner:
    if not isinstance(symptom, str | None) or not isinstance(workspace, str | PathLike | None):
        raise UsageError("symptom takes a text, and workspace the path of a folder or a PostgreSQL URL.")
    chosen = load_settings(**settings)
    for warning in load_plugins(chosen.plugins):
        warnings.warn(warning, stacklevel=3)
    return Runner(Workspace(workspace) if workspace else None, chosen, key=api_key, symptom=symptom)


def _attribute(runner: Runner, log: Run, method: str) -> Verdict:
    if not isinstance(log, Run):
        raise UsageError(f"attribute takes a run, not a {type(log).__name__}. Read one with load_agent_log.")
    if not isinstance(method, str):
        raise UsageError(f"attribute takes the name of one method, not a {type(method).__name__}.")
    job = Job(runner, [method])
    if job.uses_model:
        runner.service.reset_failure()
    [(_, [verdict])] = run_methods(job, Logs([log]))
    return verdict
