"""`misstep ui`: read the logs, then serve the dashboard from a child process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from attribution.cli import terminal
from attribution.cli.listen import OTLP_PORT, Arrivals, announce, receiving
from attribution.cli.options import IncludeSucceeded, InputOptions, ModelSettings, WorkOptions
from attribution.cli.read_and_run import CommandLogs
from attribution.core import UsageError
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers import SAMPLES, samples_folder
from attribution.workspace import Workspace

_HOST = "127.0.0.1"


def ui(
    inputs: InputOptions,
    models: ModelSettings,
    work: WorkOptions,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]", help="Log files or folders. By default, the workspace's runs or the samples."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="The default is the first free one from 8501.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    include_succeeded: IncludeSucceeded = False,
    listen: Annotated[bool, typer.Option("--listen", help="Also receive OpenTelemetry traces, on port 4318.")] = False,
    listen_port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Receive them on this port; 0 is any free one.")
    ] = None,
) -> None:
    """Open the dashboard. It can be reached from this machine only."""
    listen = listen or listen_port is not None
    if listen and not paths and inputs != InputOptions():
        raise UsageError(
            "The flags for reading apply to files, and not to the traces that are received. To name the experiment, "
            "run your program with OTEL_RESOURCE_ATTRIBUTES=service.version=NAME."
        )
    workspace = Workspace()
    arrivals = Arrivals(workspace)
    with ExitStack() as stack:
        if listen:
            stack.enter_context(receiving(arrivals, OTLP_PORT if listen_port is None else listen_port))
        port = _free_port(port)
        opened = paths or ([str(samples_folder())] if not listen and _wants_samples(workspace) else [])
        stamps = FolderWatcher(workspace).stamps(opened)
        runner = Runner(workspace, models.settings(), workers=work.start())
        logs = CommandLogs(opened, inputs, include_succeeded)
        if opened:
            deque(import_logs(runner, logs, unchanged="list"), 0)
        workspace.update_search_index()
        watch = {"stamps": stamps, "options": asdict(logs.options), "include_succeeded": include_succeeded}
        variables = os.environ | {f"MISSTEP_{name.upper()}": str(value) for name, value in models.given().items()}
        _serve(port, {"result": asdict(logs.result), **watch}, variables, arrivals if listen else None, no_browser)


def _serve(
    port: int, launch: dict[str, object], variables: dict[str, str], arrivals: Arrivals | None, no_browser: bool
) -> None:
    # -P keeps a folder of the user's that is also called `dashboard` off the import path.
    command = [sys.executable, "-P", "-m", "dashboard"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=variables) as server:
        _tell(server, launch | {"port": port})
        if arrivals:
            arrivals.on_change = partial(_tell, server)
            arrivals.send_status()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.05)
            if server.poll() is None:
                address = f"http://{_HOST}:{port}"
                if arrivals:
                    announce(arrivals.address)
                terminal.say("Misstep is at ", (address, "bold"), (" (Ctrl+C stops it)", "dim"))
                if not no_browser and _has_screen():
                    webbrowser.open(address)
            raise typer.Exit(2 if server.wait() else 0)
        except KeyboardInterrupt:
            server.terminate()
        finally:
            if arrivals:
                arrivals.on_change = None


def _tell(server: subprocess.Popen[bytes], message: object) -> None:
    """If the server has ended, the command notices that by itself."""
    assert server.stdin
    with suppress(OSError, ValueError):
        server.stdin.write(f"{json.dumps(message)}\n".encode())


def _wants_samples(workspace: Workspace) -> bool:
    """They would be counted with the user's own runs, and listed above them."""
    return set(workspace.collections()) <= {SAMPLES} and not workspace.had_removal(SAMPLES)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(8501, 8601):
        try:
            with socket.create_server((_HOST, port)):
                return port
        except OSError:
            continue
    raise UsageError(f"Port {wanted or 8501} is in use or not allowed. Choose another with --port.")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this very terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
