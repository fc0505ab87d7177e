"""Calling the user's replay function, in a child process with a time limit. `trial_child.py` is that child."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from attribution.core import Run, Settings, Trajectory, UsageError
from attribution.judges import Cancelled

_ONE_AT_A_TIME = threading.Lock()  # the user's system may hold state outside its process


class Trial(BaseModel, frozen=True):
    succeeded: bool | None = None
    """None if the trial is inconclusive."""
    run: Run | None = None
    problem: str = ""


def check_function(settings: Settings) -> None:
    """Make sure that there is a replay function, and that a child can load it."""
    if settings.replay is None:
        raise UsageError("replay needs a function that re-runs your system. Start with --replay MODULE:FUNCTION.")
    if isinstance(settings.replay, str):
        _check_loads(settings.replay, settings.replay_timeout, Path.cwd())


def run_trial(settings: Settings, trajectory: Trajectory, step: int, message: str, cancel: threading.Event) -> Trial:
    with _ONE_AT_A_TIME:
        return _in_a_child(settings.replay, (trajectory, step, message), settings.replay_timeout, cancel)


@cache
def _check_loads(name: str, timeout: float, _folder: Path) -> None:
    if problem := _in_a_child(name, None, max(timeout, 60), threading.Event()).problem:
        raise UsageError(f"{name} cannot be loaded. {problem} Give MODULE:FUNCTION, as seen from this folder.")


def _in_a_child(function: object, arguments: object, timeout: float, cancel: threading.Event) -> Trial:
    import cloudpickle

    try:  # both ends of this pickle are ours, and it never leaves a private folder
        work = pickle.dumps(([str(Path.cwd()), *sys.path], cloudpickle.dumps((function, arguments))))
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The replay function cannot go to a child process ({error}). Name it: MODULE:FUNCTION."
        ) from None
    with tempfile.TemporaryDirectory(prefix="misstep-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "work").write_bytes(work)
        command = [sys.executable, "-P", "-c", "from attribution.methods.trial_child import serve; serve()", name]
        # What the function prints goes to standard error, which leaves --json whole.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, start_new_session=True) as child:
            try:
                in_time = _wait(child, folder, timeout, cancel)
            finally:
                kill(child.pid)
        if (folder / "result").exists():
            return Trial.model_validate_json((folder / "result").read_bytes())
    cause = (
        f"ended its process (status {child.returncode})" if in_time else f"ran past the limit of {timeout:g} seconds"
    )
    return Trial(problem=f"The replay function {cause}.")


def _wait(child: "subprocess.Popen[bytes]", folder: Path, timeout: float, cancel: threading.Event) -> bool:
    """The clock starts again when the function is called, so loading it has a limit of its own."""
    deadline, called = time.monotonic() + max(timeout, 60), False
    while child.poll() is None and not (folder / "result").exists():
        if cancel.wait(0.02):
            raise Cancelled
        if not called and (called := (folder / "called").exists()):
            deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:
            return False
    return True


def kill(pid: int) -> None:
    """With all that it started, where the system allows."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
