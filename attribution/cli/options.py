"""The arguments and flags that several commands share. A group of flags is declared once, as a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from attribution.cli import terminal
from attribution.core import Settings, UsageError, load_settings
from attribution.judges import EXAMPLE_MODELS
from attribution.pipeline import Runner, Workers
from attribution.readers import FIELDS, FORMAT_NAMES, ReadOptions
from attribution.workspace import Workspace

if TYPE_CHECKING:
    from attribution.judges.batch_and_paste import Deferred

_reading = partial(typer.Option, rich_help_panel="Reading")
_model = partial(typer.Option, rich_help_panel="Model", show_default=False)
_workers = partial(typer.Option, rich_help_panel="Workers")
switch = partial(typer.Option, metavar="")
"""A flag that takes no value. Typer would show it as taking `<bool>`."""

Paths = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH", help="Give files, archives, folders, hf://OWNER/NAME or -; or FILE#N, run ids or experiments."
    ),
]
OptionalPaths = Annotated[
    list[str] | None,
    typer.Argument(metavar="PATH", help="Give logs, run ids or experiments. The default is the whole workspace."),
]
Methods = Annotated[
    list[str] | None, typer.Option("--method", "-m", metavar="METHOD", help="Run this method. Repeat it for several.")
]
AsJson = Annotated[bool, switch("--json", help="Print one JSON object on each line.")]
IncludeSucceeded = Annotated[
    bool, switch("--include-succeeded", help="Also attribute the runs that passed.", rich_help_panel="Reading")
]


@dataclass(frozen=True)
class FormatOptions:
    """The flags for reading that can serve two versions at once."""

    input_format: Annotated[
        str | None, _reading(metavar="NAME", help=f"Skip detection, and read one of {', '.join(FORMAT_NAMES)}.")
    ] = None
    column: Annotated[
        list[str] | None,
        _reading(metavar="FIELD=NAME", help=f"Map a table's column to a field. The fields are {', '.join(FIELDS)}."),
    ] = None
    labels: Annotated[
        str | None, _reading(metavar="FILE", help="Take labels from a CSV or JSON file with run, agent and step.")
    ] = None
    system: Annotated[
        str | None, _reading(metavar="NAME", help="Name the agent system. Each system has its own trained models.")
    ] = None


@dataclass(frozen=True)
class InputOptions(FormatOptions):
    """How logs are read."""

    outcomes: Annotated[
        str | None, _reading(metavar="FILE", help="Say which runs passed, with a table or JUnit XML.")
    ] = None
    experiment: Annotated[
        str | None, _reading(metavar="NAME", help="Name the version that ran. The default is the path opened.")
    ] = None

    def read_options(self) -> ReadOptions:
        pairs = _pairs(self.column, "--column takes FIELD=NAME, such as agent=Speaker, and not {!r}.")
        columns = {name.casefold(): column for name, column in pairs}
        return ReadOptions(self.input_format, self.labels, self.system, columns, self.outcomes, self.experiment)


@dataclass(frozen=True)
class WorkOptions:
    """Spreading work over processes and machines."""

    workers: Annotated[int | None, _workers(metavar="N", min=1, max=256, help="Read and attribute in N processes.")] = (
        None
    )
    dask: Annotated[str | None, _workers(metavar="ADDRESS", help="Use this Dask scheduler's workers.")] = None

    def start(self) -> Workers | None:
        """None if the work is to be done in this process."""
        if self.dask and self.workers:
            raise UsageError("--workers starts local processes, and --dask uses a cluster's. Give only one of them.")
        if self.dask:
            return Workers.on_dask(self.dask)
        return Workers.local(self.workers) if self.workers and self.workers > 1 else None


@dataclass(frozen=True)
class ModelSettings:
    """Choosing a model and limiting its use. Each flag is also a setting, which it overrides."""

    model: Annotated[
        str | None, _model("--model", metavar="NAME", help=f"Ask this model, such as {EXAMPLE_MODELS[0]}.")
    ] = None
    api_base: Annotated[str | None, _model(metavar="URL", help="Reach the model at this address.")] = None
    context_tokens: Annotated[int | None, _model(metavar="TOKENS", help="Set the model's context size.")] = None
    max_cost: Annotated[float | None, _model(metavar="USD", help="Never spend more than this.")] = None
    max_calls: Annotated[int | None, _model(metavar="N", help="Never make more calls than this.")] = None
    concurrency: Annotated[int | None, _model(metavar="N", help="Make N calls at a time. The default is 8.")] = None
    with_reference: Annotated[
        bool, _model("--with-reference", metavar="", help="Show the model the expected answer and the failed checks.")
    ] = False
    examples: Annotated[
        int | None, _model(metavar="N", help="Show the model up to N similar corrected or labelled runs.")
    ] = None
    prompts: Annotated[Path | None, _model(metavar="DIR", help="Use the prompt templates in this folder.")] = None
    replay: Annotated[
        str | None, _model(metavar="MODULE:FUNCTION", help="Run your system again with this, for replay.")
    ] = None
    option: Annotated[
        list[str] | None, _model("--option", "-o", metavar="NAME=VALUE", help="Change any setting, as in timeout=60.")
    ] = None

    def given(self) -> dict[str, object]:
        """The settings that these flags set."""
        flags = {field.name: getattr(self, field.name) for field in fields(ModelSettings) if field.name != "option"}
        pairs = _pairs(self.option, "--option takes NAME=VALUE, not {!r}. A file to write is named with --out.")
        options = {name.replace("-", "_"): value for name, value in pairs}
        return options | {name: value for name, value in flags.items() if value is not None and value is not False}

    def settings(self) -> Settings:
        return load_settings(**self.given())


@dataclass(frozen=True)
class ModelOptions(ModelSettings):
    """With the flags that only the commands have, and not the dashboard."""

    symptom: Annotated[str | None, _model(metavar="TEXT", help="Tell the model what went wrong.")] = None
    batch_out: Annotated[
        Path | None, _model(metavar="FILE", help="Write the requests for a batch API, and call no model.")
    ] = None
    batch_in: Annotated[
        list[Path] | None, _model(metavar="FILE", help="Go on from a batch API's output, and call no model.")
    ] = None

    def runner(self, workspace: Workspace, work: WorkOptions) -> Runner:
        deferred = self._deferred() if self.batch_out or self.batch_in else None
        return Runner(workspace, self.settings(), symptom=self.symptom, deferred=deferred, workers=work.start())

    def _deferred(self) -> "Deferred":
        from attribution.judges.batch_and_paste import Deferred

        if not self.settings().model:
            raise UsageError("A batch file names its model. Give one with --model; it will not be called.")
        out = self.batch_out
        if out and not _may_write_batch(out):
            advice = "Give a new file in a folder that exists, or an old batch."
            raise UsageError(f"{out}: cannot take the requests. {advice}")
        advice = f"Send {out} to the batch API, then run again with --batch-in and its output."
        deferred = Deferred(advice if out else "Run again with --batch-out to get the open requests.")
        for path in self.batch_in or ():
            for warning in deferred.read_batch(path):
                terminal.note(warning, "yellow")
        return deferred


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a dataclass parameter as its fields, and pass the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flags = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [p for name, p in own.items() if name not in groups] + [p for f in flags.values() for p in f.values()]

    @wraps(command)
    def expanded(**values: Any) -> None:
        made = {name: group(**{flag: values.pop(flag) for flag in flags[name]}) for name, group in groups.items()}
        command(**values, **made)

    expanded.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded


def _pairs(values: list[str] | None, usage: str) -> list[tuple[str, str]]:
    """Split each NAME=VALUE. `usage` is the error for one without `=`, with a place for it."""
    for value in values or ():
        if "=" not in value:
            raise UsageError(usage.format(value))
    return [(name.strip(), value.strip()) for name, value in (pair.split("=", 1) for pair in values or ())]


def _may_write_batch(path: Path) -> bool:
    """Never over a log, or over replies that were paid for."""
    from attribution.judges.batch_and_paste import is_batch_input

    try:
        return is_batch_input(path) if path.exists() else path.parent.is_dir()
    except OSError:
        return False
