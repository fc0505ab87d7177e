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
from attribution.cli.attribute import attribute
from attribution.cli.causes import causes, edit_cause
from attribution.cli.diff import diff
from attribution.cli.methods import evaluate, inject, methods, train
from attribution.cli.options import switch, with_groups
from attribution.cli.pull_push import pull, push
from attribution.cli.report_export import export, report
from attribution.cli.runs import correct, list_runs, remove, show
from attribution.cli.servers import listen, mcp_server, ui
from attribution.core import MisstepError, UsageError, load_settings
from attribution.methods import load_plugins
from attribution.pipeline import WorkersError

_GROUPS: dict[str, dict[str, Callable[..., None]]] = {
    "Find the cause": {
        "ui": ui,
        "causes": causes,
        "attribute": attribute,
        "list": list_runs,
        "show": show,
        "correct": correct,
    },
    "Fix, compare and share": {"diff": diff, "edit-cause": edit_cause, "report": report, "export": export},
    "Manage runs, and connect other tools": {
        "listen": listen,
        "pull": pull,
        "push": push,
        "mcp-server": mcp_server,
        "remove": remove,
    },
    "Score and train methods": {"methods": methods, "evaluate": evaluate, "train": train, "inject": inject},
}
_COMMANDS = [name for commands in _GROUPS.values() for name in commands]
_FIRST_RELEASE = frozenset("ui show attribute methods correct evaluate report export train inject remove".split())  # noqa: SIM905
"""A path with the name of any later command used to open in the dashboard, and still does."""

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for _title, _commands in _GROUPS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_title)(with_groups(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"misstep {version('misstep')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, switch("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """See which agent and step made a multi-agent run fail.

    Start with `misstep causes PATH`, which tells why the runs in your logs fail.

    `misstep PATH` opens the dashboard on them, and `misstep` alone on those opened before, or on the samples.
    """


def main() -> None:
    gc.freeze()  # what the imports made stays, and need not be gone over at each collection and at the exit
    gc.set_threshold(50_000)  # most objects of a run are freed with it, and need no collection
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
