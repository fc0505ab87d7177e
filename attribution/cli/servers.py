"""The commands that run until they are stopped: `misstep ui`, `listen` and `mcp-server`."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import webbrowser
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from attribution.cli import terminal
from attribution.cli.options import IncludeSucceeded, InputOptions, ModelSettings, WorkOptions, switch
from attribution.cli.read_and_run import CommandLogs
from attribution.core import UsageError, count, one_line
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers import SAMPLES, samples_folder
from attribution.workspace import StoredRun, Workspace

if TYPE_CHECKING:
    from attribution.integrations.inbox import Imported

_HOST = "127.0.0.1"
_OTLP_PORT = 4318
_QUIET_SECONDS = 60
"""For so long, a problem is not printed again."""
_NO_STEPS = (
    "Spans have arrived, but none so far records a model call, a tool call or an agent's words. "
    "If that stays so, instrument the model's client too, as docs/inputs.md shows."
)


def ui(
    inputs: InputOptions,
    models: ModelSettings,
    work: WorkOptions,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Give log files or folders. The default is the workspace, or the samples."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Use this port, not the first free one from 8501.")
    ] = None,
    no_browser: Annotated[bool, switch("--no-browser", help="Print the address, and open no browser.")] = False,
    include_succeeded: IncludeSucceeded = False,
    listen: Annotated[bool, switch("--listen", help="Also receive OpenTelemetry traces, on port 4318.")] = False,
    listen_port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Receive them on this port. 0 takes a free one.")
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
    arrivals = _Arrivals(workspace)
    with ExitStack() as stack:
        if listen:
            stack.enter_context(_receiving(arrivals, _OTLP_PORT if listen_port is None else listen_port))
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


def listen(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Use this port. 0 takes a free one.")
    ] = _OTLP_PORT,
) -> None:
    """Receive OpenTelemetry traces from programs on this machine, and store each as a run."""
    with suppress(KeyboardInterrupt), _receiving(_Arrivals(Workspace()), port) as address:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        _announce(address, " (Ctrl+C stops it)")
        while True:
            time.sleep(3600)


def mcp_server(models: ModelSettings) -> None:
    """Let a coding agent read runs, verdicts and causes over MCP.

    No model is called without both --model and a budget (--max-cost or --max-calls), which is for the whole session.
    """
    from attribution.integrations.mcp_server import make_server  # the MCP library takes a second to import
    from attribution.integrations.mcp_tools import Tools

    settings = models.settings()
    tools = Tools(Workspace(), settings)
    if settings.model and not tools.may_spend:
        terminal.note(f"{settings.model} will not be called, as it has no budget. Add --max-cost or --max-calls.")
    make_server(tools).run("stdio")


@dataclass
class _Arrivals:
    """Prints each run and problem as it comes, and keeps the status that the dashboard shows."""

    workspace: Workspace
    address: str = ""
    on_change: Callable[[dict[str, Any]], object] | None = None
    _keys: dict[str, str] = field(default_factory=dict)
    """The key of each trace's run."""
    _latest: str | None = None
    _problem: str | None = None
    _printed_at: dict[str, float] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __call__(self, imported: "Imported") -> None:
        new = {trace: run for trace, run in imported.runs.items() if self._keys.get(trace) != run.key}
        verdicts = {trace: self._verdict(run) for trace, run in new.items()}
        with self._lock, suppress(OSError):  # a closed terminal must not stop the import
            grown = new.keys() & self._keys.keys()
            for trace, run in new.items():
                self._keys[trace] = self._latest = run.key
                self._problem = None
            problems = imported.problems or [_NO_STEPS] * bool(imported.without_steps and not self._keys)
            self._problem = problems[-1] if problems else self._problem
            self.send_status()
            for trace, run in new.items():
                steps = f"{'now ' * (trace in grown)}{count(len(run.steps), 'step')}"
                terminal.say(
                    (run.key, "dim"), f"  {one_line(run.task, 60)}  ", (f"({steps})  ", "dim"), verdicts[trace]
                )
            for problem in problems:
                self._print_once(problem)

    def send_status(self) -> None:
        with self._lock:
            status = {"address": self.address, "runs": len(self._keys), "latest": self._latest}
            if self.on_change:
                self.on_change(status | {"problem": self._problem})

    def _verdict(self, run: StoredRun) -> tuple[str, str]:
        """With its style."""
        if run.outcome == "succeeded":
            return "Passed", "green"
        leading = next((one for one in self.workspace.verdicts(run.key).values() if one.step is not None), None)
        return (leading.headline, "" if leading.is_guess else "bold yellow") if leading else ("No cause found", "")

    def _print_once(self, problem: str) -> None:
        now = time.monotonic()
        self._printed_at = {text: then for text, then in self._printed_at.items() if now - then < _QUIET_SECONDS}
        if problem not in self._printed_at and len(self._printed_at) < 20:
            self._printed_at[problem] = now
            terminal.note(problem, "yellow")


@contextmanager
def _receiving(arrivals: _Arrivals, port: int) -> Iterator[str]:
    """Listen during the block, which gets the address."""
    from attribution.integrations.receiver import Receiver  # the server and protobuf would slow every command

    receiver = Receiver(arrivals.workspace, port, arrivals)
    arrivals.address = receiver.address
    if left := receiver.inbox.waiting:
        terminal.note(f"Importing {count(left, 'request')} from the last time.")
    with receiver:
        try:
            yield receiver.address
        finally:
            if receiver.inbox.waiting:
                terminal.note("Importing what has arrived. Ctrl+C again leaves that for the next start.")


def _announce(address: str, aside: str = "") -> None:
    terminal.say("Listening for traces at ", (address, "bold"), (aside, "dim"))
    terminal.say("Run your program with ", (f"OTEL_EXPORTER_OTLP_ENDPOINT={address}", "bold"))


def _serve(
    port: int, launch: dict[str, object], variables: dict[str, str], arrivals: _Arrivals | None, no_browser: bool
) -> None:
    """Serve the dashboard from a child process."""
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
                    _announce(arrivals.address)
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
