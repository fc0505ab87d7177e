"""The child process of a trial. It finds its work in a folder, and leaves the result there."""

import asyncio
import os
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attribution.core import MisstepError, Trajectory, atomic_write, clean, one_line
from attribution.judges import mask
from attribution.methods.replay import Trial, kill
from attribution.readers import load_agent_log


def serve() -> None:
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
        trial = Trial(
            problem=f"The replay function raised {mask(one_line(clean(f'{type(error).__name__}: {error}'), 200))}."
        )
    sys.stdout.flush()
    with atomic_write(folder / "result") as file:
        file.write(trial.model_dump_json().encode())


def _die_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    kill(os.getpid())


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
