"""Calling the user's replay function in a child process, with a time limit.

The parent writes the work to a temporary folder. The child, `serve`, leaves the result there.
"""

import asyncio
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from attribution.core import MisstepError, Run, Settings, Trajectory, UsageError, atomic_write, clean, one_line
from attribution.judges import Cancelled, mask
from attribution.readers import load_agent_log

_ONE_AT_A_TIME = threading.Lock()  # the user's system may hold state outside its process


class Trial(BaseModel, frozen=True):
    succeeded: bool | None = None
    """None if the trial is inconclusive."""
    run: Run | None = None
    problem: str = ""


def check_replay_function(settings: Settings) -> None:
    """Make sure that there is a replay function, and that a child can load it."""
    if settings.replay is None:
        raise UsageError("replay needs a function that re-runs your system. Start with --replay MODULE:FUNCTION.")
    if isinstance(settings.replay, str):
        _check_loads(settings.replay, settings.replay_timeout, Path.cwd())


def run_trial(settings: Settings, trajectory: Trajectory, step: int, message: str, cancel: threading.Event) -> Trial:
    with _ONE_AT_A_TIME:
        return _run_in_child(settings.replay, (trajectory, step, message), settings.replay_timeout, cancel)


@cache
def _check_loads(name: str, timeout: float, _folder: Path) -> None:
    if problem := _run_in_child(name, None, max(timeout, 60), threading.Event()).problem:
        raise UsageError(f"{name} cannot be loaded. {problem} Give MODULE:FUNCTION, as seen from this folder.")


def _run_in_child(function: object, arguments: object, timeout: float, cancel: threading.Event) -> Trial:
    import cloudpickle

    try:  # only our own child reads this pickle, from a private folder
        work = pickle.dumps(([str(Path.cwd()), *sys.path], cloudpickle.dumps((function, arguments))))
    except (pickle.PicklingError, TypeError) as error:
        message = f"The replay function cannot go to a child process ({error}). Name it: MODULE:FUNCTION."
        raise UsageError(message) from None
    with tempfile.TemporaryDirectory(prefix="misstep-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "work").write_bytes(work)
        command = [sys.executable, "-P", "-c", "from attribution.methods.replay_process import serve; serve()", name]
        # What the function prints goes to standard error, so that it cannot corrupt --json output.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, start_new_session=True) as child:
            try:
                in_time = _wait(child, folder, timeout, cancel)
            finally:
                _kill(child.pid)
        if (folder / "result").exists():
            return Trial.model_validate_json((folder / "result").read_bytes())
    if in_time:
        return Trial(problem=f"The replay function ended its process (status {child.returncode}).")
    return Trial(problem=f"The replay function ran past the limit of {timeout:g} seconds.")


def _wait(child: "subprocess.Popen[bytes]", folder: Path, timeout: float, cancel: threading.Event) -> bool:
    """Whether the child ended in time. Loading the function and calling it each have their own time limit."""
    deadline, called = time.monotonic() + max(timeout, 60), False
    while child.poll() is None and not (folder / "result").exists():
        if cancel.wait(0.02):
            raise Cancelled
        if not called and (called := (folder / "called").exists()):
            deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:
            return False
    return True


def _kill(pid: int) -> None:
    """Kill a process and, where the system allows, every process that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def serve() -> None:
    """The entry point of the child process."""
    folder = Path(sys.argv[1])
    threading.Thread(target=_die_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        sys.path[:], work = pickle.loads((folder / "work").read_bytes())
        named, arguments = pickle.loads(work)
        function = pkgutil.resolve_name(named) if isinstance(named, str) else named
        if not callable(function):
            raise TypeError(f"{named} is not a function")
        (folder / "called").touch()
        trial = _call(function, *arguments) if arguments else Trial()
    except BaseException as error:
        cause = mask(one_line(clean(f"{type(error).__name__}: {error}"), 200))
        trial = Trial(problem=f"The replay function raised {cause}.")
    sys.stdout.flush()
    with atomic_write(folder / "result") as file:
        file.write(trial.model_dump_json().encode())


def _die_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    _kill(os.getpid())


def _call(function: Callable[..., Any], trajectory: Trajectory, step: int, message: str) -> Trial:
    result = function(trajectory, step, message)
    result = asyncio.run(result) if asyncio.iscoroutine(result) else result
    succeeded, log = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if type(succeeded).__name__ not in ("bool", "bool_"):  # NumPy has its own
        return Trial(problem=f"The replay function returned {one_line(ascii(result), 60)}, not True or False.")
    if log is None:
        return Trial(succeeded=succeeded)
    try:
        run = load_agent_log(log)
    except MisstepError as error:
        return Trial(succeeded=succeeded, problem=f"The replayed log cannot be shown: {error}")
    fields = dict(run.trajectory) | {"task": run.task or trajectory.task, "task_id": trajectory.task_id}
    changes = {
        "trajectory": Trajectory(**fields),
        "source": f"replay of {trajectory.id} from step {step}",
        "outcome": "succeeded" if succeeded else "failed",
        "fingerprint": "",
        "label": None,
    }
    return Trial(succeeded=succeeded, run=run.model_copy(update=changes))
