"""`misstep ui`: read the logs, then serve the dashboard from a child process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from dataclasses import asdict
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.options import ModelSettings, WorkOptions
from attribution.cli.reading import IncludeSucceeded, InputOptions, Warnings, account
from attribution.core import UsageError
from attribution.pipeline import FolderWatcher, Runner, open_logs
from attribution.readers import ImportResult, samples_folder
from attribution.workspace import Workspace

_HOST = "127.0.0.1"


def ui(
    inputs: InputOptions,
    models: ModelSettings,
    work: WorkOptions,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH...]", help="Log files or folders. The default is the samples.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="The default is the first free one from 8501.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    include_succeeded: IncludeSucceeded = False,
) -> None:
    """Open the dashboard. It can be reached from this machine only."""
    port = _free_port(port)
    opened, intake = paths or [str(samples_folder())], ImportResult(include_succeeded=include_succeeded)
    workspace = Workspace()
    stamps = FolderWatcher(workspace).stamps(opened)
    _open(opened, inputs, intake, Runner(workspace, models.settings(), workers=work.start()))
    launch = {"port": port, "intake": asdict(intake), "stamps": stamps, "options": asdict(inputs.reading)}
    variables = os.environ | {f"MISSTEP_{name.upper()}": str(value) for name, value in models.given().items()}
    # -P keeps a folder of the user's that is also called `dashboard` off the import path.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "dashboard"], stdin=subprocess.PIPE, text=True, env=variables
    ) as server:
        assert server.stdin
        print(json.dumps(launch), file=server.stdin, flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.05)
            if server.poll() is None:
                address = f"http://{_HOST}:{port}"
                terminal.say("Misstep is at ", (address, "bold"), (" (Ctrl+C stops it)", "dim"))
                if not no_browser and _has_screen():
                    webbrowser.open(address)
            raise typer.Exit(2 if server.wait() else 0)
        except KeyboardInterrupt:
            server.terminate()


def _open(paths: list[str], inputs: InputOptions, intake: ImportResult, runner: Runner) -> None:
    warnings = Warnings()
    with terminal.progress("Reading", prints=False) as progress:
        for run in open_logs(runner, paths, inputs.reading, intake, progress):
            warnings.tell(run)
    warnings.close()
    account(paths, intake)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(8501, 8601):
        try:
            with socket.create_server((_HOST, port)):
                return port
        except OSError:
            continue
    raise UsageError(f"Port {wanted or 8501} is in use or not allowed. Choose another with --port.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this very terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
