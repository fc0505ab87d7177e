"""`misstep listen`, and the receiver's part of `misstep ui --listen`."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer

from attribution.cli import terminal
from attribution.core import count, one_line
from attribution.workspace import StoredRun, Workspace

if TYPE_CHECKING:
    from attribution.integrations.inbox import Imported

OTLP_PORT = 4318
_QUIET_SECONDS = 60
"""For so long, a problem is not printed again."""
_NO_STEPS = (
    "Spans have arrived, but none so far records a model call, a tool call or an agent's words. "
    "If that stays so, instrument the model's client too, as docs/inputs.md shows."
)


def listen(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = OTLP_PORT,
) -> None:
    """Receive OpenTelemetry traces from programs on this machine, and store each as a run with its free verdict."""
    with suppress(KeyboardInterrupt), receiving(Arrivals(Workspace()), port) as address:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        announce(address, " (Ctrl+C stops it)")
        while True:
            time.sleep(3600)


@dataclass
class Arrivals:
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
def receiving(arrivals: Arrivals, port: int) -> Iterator[str]:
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


def announce(address: str, aside: str = "") -> None:
    terminal.say("Listening for traces at ", (address, "bold"), (aside, "dim"))
    terminal.say("Run your program with ", (f"OTEL_EXPORTER_OTLP_ENDPOINT={address}", "bold"))
