"""The flags that choose a model and limit its use."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from attribution.core import Settings, UsageError, load_settings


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
