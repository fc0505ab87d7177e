"""The `misstep` command."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from difflib import get_close_matches
from importlib.metadata import version
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.attribute import attribute, methods
from attribution.cli.causes import cause, causes
from attribution.cli.diff import diff
from attribution.cli.evaluate import evaluate
from attribution.cli.list_runs import list_runs
from attribution.cli.listen import listen
from attribution.cli.mcp_server import mcp_server
from attribution.cli.options import with_groups
from attribution.cli.pull_push import pull, push
from attribution.cli.report_export import export, report
from attribution.cli.show_correct_remove import correct, remove, show
from attribution.cli.train_inject import inject, train
from attribution.cli.ui import ui
from attribution.core import MisstepError, UsageError, load_settings
from attribution.methods import load_plugins
from attribution.pipeline import WorkersError

_COMMANDS: dict[str, Callable[..., None]] = {
    "ui": ui,
    "listen": listen,
    "list": list_runs,
    "show": show,
    "attribute": attribute,
    "causes": causes,
    "cause": cause,
    "diff": diff,
    "correct": correct,
    "mcp-server": mcp_server,
    "pull": pull,
    "push": push,
    "report": report,
    "export": export,
    "methods": methods,
    "evaluate": evaluate,
    "train": train,
    "inject": inject,
    "remove": remove,
}
_FIRST_RELEASE = {
    "ui",
    "show",
    "attribute",
    "methods",
    "correct",
    "evaluate",
    "report",
    "export",
    "train",
    "inject",
    "remove",
}
"""A path with the name of any later command used to open in the dashboard, and still does."""

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for _name, _command in _COMMANDS.items():
    app.command(_name)(with_groups(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"misstep {version('misstep')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """See which agent and step made a multi-agent run fail.

    `misstep PATH` opens the dashboard on your logs, and `misstep` alone on those opened before, or the samples.
    """


def main() -> None:
    gc.freeze()  # what the imports made stays, and need not be gone over at each collection and at the exit
    try:
        with terminal.full_disk_explained():
            with redirect_stdout(sys.stderr):  # standard output may be JSON, or a protocol
                warnings = load_plugins(load_settings().plugins)
            for warning in warnings:
                terminal.note(warning, "yellow")
            app(_with_command(sys.argv[1:]), prog_name="misstep")
    except MisstepError as error:
        terminal.note(str(error), "red")
        sys.exit(1 if isinstance(error, WorkersError) else 2)


def _with_command(arguments: list[str]) -> list[str]:
    """With no command, the arguments are those of `ui`."""
    first = arguments[0] if arguments else ""
    if first not in _FIRST_RELEASE and os.path.lexists(first) and _is_for_the_dashboard(arguments):
        return ["ui", *arguments]
    if first in (*_COMMANDS, "-h", "--help", "--version"):
        return arguments
    if (close := get_close_matches(first, _COMMANDS, 1, 0.75)) and not os.path.lexists(first):
        raise UsageError(f"There is no command or file called {first!r}. Did you mean `misstep {close[0]}`?")
    return ["ui", *arguments]


def _is_for_the_dashboard(arguments: list[str]) -> bool:
    """The name stands alone, or with a flag that only `ui` has."""
    flags = {argument.partition("=")[0] for argument in arguments[1:]}
    return not flags or "--no-browser" in flags or ("--port" in flags and arguments[0] != "listen")
