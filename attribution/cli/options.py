"""The flags that several commands share."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from attribution.core import Settings, UsageError, load_settings
from attribution.pipeline import Workers

# Options that several commands share, declared once as the fields of a dataclass.


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a dataclass parameter as its fields, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [p for name, p in own.items() if name not in groups] + [p for f in fields.values() for p in f.values()]

    @wraps(command)
    def expanded(**values: Any) -> None:
        made = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**values, **made)

    expanded.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded


# The flags that choose a model and limit its use.


def _flag(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Model", show_default=False)


@dataclass(frozen=True)
class ModelSettings:
    """Each of these is also a setting, which the flag outranks."""

    model: Annotated[str | None, _flag("--model", metavar="NAME", help="Such as gpt-4o or ollama_chat/qwen3.")] = None
    api_base: Annotated[str | None, _flag(metavar="URL", help="The address of the model's server.")] = None
    context_tokens: Annotated[int | None, _flag(metavar="TOKENS", help="Its context size, if not the listed one.")] = (
        None
    )
    max_cost: Annotated[float | None, _flag(metavar="USD", help="Never spend more.")] = None
    max_calls: Annotated[int | None, _flag(metavar="N", help="Never make more calls.")] = None
    concurrency: Annotated[int | None, _flag(metavar="N", help="Calls at a time; 8 by default.")] = None
    with_reference: Annotated[bool, _flag("--with-reference", help="Show the model the expected answer.")] = False
    prompts: Annotated[Path | None, _flag(metavar="DIR", help="Templates that replace the built-in ones.")] = None
    replay: Annotated[str | None, _flag(metavar="MODULE:FUNCTION", help="Re-runs your system, for replay.")] = None
    option: Annotated[
        list[str] | None, _flag("--option", "-o", metavar="NAME=VALUE", help="Any setting, such as blade_sources=3.")
    ] = None

    def given(self) -> dict[str, object]:
        """The settings that these flags set."""
        flags = {field.name: getattr(self, field.name) for field in fields(ModelSettings) if field.name != "option"}
        options = {}
        for option in self.option or ():
            name, equals, value = option.partition("=")
            if not equals:
                raise UsageError(f"--option takes NAME=VALUE, not {option!r}. A file to write is named with --out.")
            options[name.strip().replace("-", "_")] = value.strip()
        return options | {name: value for name, value in flags.items() if value is not None and value is not False}

    def settings(self) -> Settings:
        return load_settings(**self.given())


@dataclass(frozen=True)
class ModelOptions(ModelSettings):
    symptom: Annotated[str | None, _flag(metavar="TEXT", help="What went wrong, in your words.")] = None
    batch_out: Annotated[
        Path | None, _flag(metavar="FILE", help="Call nothing: write the open requests for OpenAI's Batch API.")
    ] = None
    batch_in: Annotated[
        list[Path] | None, _flag(metavar="FILE", help="Call nothing: take that API's output, and go on from there.")
    ] = None


# The flags that spread work over processes and machines.


@dataclass(frozen=True)
class WorkOptions:
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=256, rich_help_panel="Workers", help="Read and attribute in N processes."),
    ] = None
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", rich_help_panel="Workers", help="Use this Dask scheduler's workers."),
    ] = None

    def start(self) -> Workers | None:
        """None if the work is to be done in this process."""
        if self.dask and self.workers:
            raise UsageError("--workers starts local processes, and --dask uses a cluster's. Give only one of them.")
        if self.dask:
            return Workers.on_dask(self.dask)
        return Workers.local(self.workers) if self.workers and self.workers > 1 else None
