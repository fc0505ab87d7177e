"""The functions that `attribution` exports."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from attribution.core import LogError, Run, UsageError, Verdict, load_settings
from attribution.methods import get_method
from attribution.readers import collection_of, read_paths
from attribution.workspace import Runner, Workspace


def load_runs(path: str | Path) -> Iterator[Run]:
    """Yield every run in a file, or in a folder at any depth.

    A log that cannot be read raises `MisstepError`, once all the readable ones have been yielded.
    """
    errors, found = [], False
    for item in read_paths([path], load_settings()):
        if isinstance(item, Run):
            found = True
            yield item
        elif isinstance(item, LogError):
            errors.append(item)
    if errors:
        for other in errors[1:]:
            errors[0].add_note(str(other))
        raise errors[0]
    if not found:
        raise LogError(str(path), "holds no agent logs. See docs/formats.md for what can be read.")


def load_agent_log(path: str | Path) -> Run:
    """Read the one run in a log."""
    first, *more = islice(load_runs(path), 2)
    if more:
        raise LogError(str(path), "holds more than one run. Use load_runs to go through them.")
    return first


def attribute(log: Run, method: str = "auto", **settings: Any) -> Verdict:
    """Find the step that made a run fail. It takes what `LLMAttributor` takes, but a model is optional."""
    return _Attributor(**settings).attribute(log, method)


class _Attributor:
    def __init__(
        self,
        *,
        api_key: str | None = None,
        symptom: str | None = None,
        workspace: str | Path | None = None,
        **settings: Any,
    ) -> None:
        chosen = load_settings(**settings)
        self._runner = Runner(Workspace(workspace) if workspace else None, chosen, key=api_key, symptom=symptom)

    def attribute(self, log: Run, method: str) -> Verdict:
        if not isinstance(log, Run):
            raise UsageError(f"attribute takes a run, not a {type(log).__name__}. Read one with load_agent_log.")
        self._runner.check([method])
        if self._runner.uses_model(method):
            self._runner.service.revive()
        return self._runner.add(log, collection_of(log.source), [method])[0]


class LLMAttributor:
    """A model that attributes runs. All its calls share one cache and one budget.

    It takes any setting, such as `api_base`, `max_cost` or `with_reference`, and also `api_key`, `symptom` and
    `workspace`. Nothing is written unless `workspace` names a folder.
    """

    def __init__(self, model: str | None = None, method: str = "all-at-once", **settings: Any) -> None:
        get_method(method)
        self._method = method
        self._attributor = _Attributor(model=model, **settings)

    def attribute(self, log: Run, method: str | None = None) -> Verdict:
        """A failure of the model is returned as a verdict whose status is `error`."""
        return self._attributor.attribute(log, method or self._method)
