"""`replay`, after DoVer (arXiv 2512.06749): repair a suspect step, and run the user's system again.

The user's function runs in a child process, with a time limit. The parent writes the work to a temporary folder, and
the child, `serve`, leaves the result there.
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
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from attribution.core import (
    Lead,
    MisstepError,
    Ranked,
    Run,
    Settings,
    Stage,
    Trajectory,
    UsageError,
    Verdict,
    atomic_write,
    clean,
    one_line,
)
from attribution.judges import Cancelled, Query, State, Write, mask
from attribution.methods.asking import steps_to_judge
from attribution.methods.base import Context
from attribution.readers import load_agent_log

_ONE_AT_A_TIME = threading.Lock()  # the user's system may hold state outside its process
_SHORT = 500
"""A step of up to this many characters gets a length limit on its repair. llama.cpp cannot enforce 2,000 or more."""


class Trial(BaseModel, frozen=True):
    succeeded: bool | None = None
    """None if the trial is inconclusive."""
    run: Run | None = None
    problem: str = ""


class Repair(BaseModel):
    message: str = Field(description="the whole corrected message")


class ShortRepair(Repair):
    message: str = Field(description="the whole corrected message", json_schema_extra={"maxLength": 2 * _SHORT})


@dataclass(frozen=True)
class Tally:
    trials: Sequence[Trial]

    @property
    def conclusive(self) -> int:
        return sum(trial.succeeded is not None for trial in self.trials)

    @property
    def successes(self) -> int:
        return sum(trial.succeeded is True for trial in self.trials)

    @property
    def rate(self) -> float | None:
        """The share of conclusive trials that succeeded. None unless most trials were conclusive."""
        return self.successes / self.conclusive if 2 * self.conclusive > len(self.trials) else None

    def __str__(self) -> str:
        inconclusive = len(self.trials) - self.conclusive
        counted = f"{self.successes} of {len(self.trials)} succeeded"
        return f"{counted} ({inconclusive} inconclusive)" if inconclusive else counted


@dataclass(frozen=True)
class Experiment:
    step: int
    message: str
    repaired: Tally
    control: Tally

    @property
    def result(self) -> str:
        """If the run succeeds unchanged too, the replay does not reproduce the failure and proves nothing."""
        repaired, control = self.repaired.rate, self.control.rate
        if repaired is None or control is None or control >= 0.5:
            return "inconclusive"
        if repaired == 0:
            return "refuted"
        return "confirmed" if repaired > 0.5 and repaired - control >= 0.5 else "inconclusive"

    @property
    def counts(self) -> str:
        problem = next((trial.problem for trial in (*self.repaired.trials, *self.control.trials) if trial.problem), "")
        return f"with step {self.step} repaired, {self.repaired}; unchanged, {self.control}. {problem}".strip()


def replay(trajectory: Trajectory, context: Context) -> Verdict:
    repairs = context.settings.replay_fixes or _repairs(trajectory, context)
    for step in repairs:
        if step >= len(trajectory.steps):
            raise UsageError(f"This run has no step {step} to repair. Its steps are 0 to {len(trajectory.steps) - 1}.")
    experiments = [_experiment(trajectory, context, step, message) for step, message in sorted(repairs.items())]
    best = next((experiment for experiment in experiments if experiment.result == "confirmed"), None)
    working = (Stage(title="Replays", leads=[_lead(context, experiment, best) for experiment in experiments]),)
    if best is None:
        result = "refuted" if {experiment.result for experiment in experiments} == {"refuted"} else "inconclusive"
        reason = "\n".join(f"{experiment.result.capitalize()}: {experiment.counts}" for experiment in experiments)
        return Verdict(status="abstained", reason=reason, working=working, notes=(result,))
    # Laplace's rule, so that three trials out of three are not certainty.
    success_rate = (best.repaired.successes + 1) / (best.repaired.conclusive + 2)
    confidence = round(success_rate * (1 - (best.control.rate or 0)), 6)
    return Verdict(
        agent=trajectory.steps[best.step].agent,
        step=best.step,
        basis="replay",
        reason=f"Confirmed: {best.counts}",
        confidence=confidence,
        ranking=[Ranked(step=best.step, probability=confidence)],
        quotes=context.evidence.quotes_for(best.step),
        fix=best.message,
        working=working,
        notes=("confirmed",),
    )


def replay_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query | str]:
    yield "fused"
    longest = sorted(trajectory.steps, key=lambda step: -len(step.text))[: context.settings.replay_suspects]
    yield from (_repair_query(trajectory, context, step.index) for step in longest)


def _repairs(trajectory: Trajectory, context: Context) -> dict[int, str]:
    """A corrected message for each of the top suspects."""
    work = steps_to_judge(context)
    ranked = [ranked.step for ranked in context.run("fused").ranking if ranked.step in work]
    suspects = (ranked or work)[: context.settings.replay_suspects]
    answers = context.judge.ask_each(_repair_query(trajectory, context, step) for step in suspects)
    return {step: Repair(**answer.written).message for step, [answer] in zip(suspects, answers, strict=True)}


def _repair_query(trajectory: Trajectory, context: Context, step: int) -> Query:
    schema = ShortRepair if len(trajectory.steps[step].text) <= _SHORT else Repair
    question = Write(context.prompt("replay", step=step), schema, about=(step,))
    return State(context.step_range, focus=(step,)), [question]


def _experiment(trajectory: Trajectory, context: Context, step: int, message: str) -> Experiment:
    """Repaired and unchanged trials take turns, so that a change in the system over time affects both alike."""
    settings, repaired, control = context.settings, [], []
    for _ in range(settings.replay_trials):
        repaired.append(_run_trial(settings, trajectory, step, message, context.cancel))
        control.append(_run_trial(settings, trajectory, step, trajectory.steps[step].text, context.cancel))
    return Experiment(step, message, Tally(repaired), Tally(control))


def _lead(context: Context, experiment: Experiment, best: Experiment | None) -> Lead:
    logged = sorted((trial for trial in experiment.repaired.trials if trial.run), key=lambda trial: not trial.succeeded)
    shown = logged[0].run if logged else None
    why_not = "an earlier repair does it too" if experiment.result == "confirmed" else experiment.result
    text = f"“{one_line(experiment.message, 200)}”: {experiment.counts}"
    kept = shown.id if shown and context.services.save_replayed_run(shown) else None
    return Lead(step=experiment.step, text=text, dropped=None if experiment is best else why_not, run=kept)


def check_replay_function(settings: Settings) -> None:
    """Make sure that there is a replay function, and that a child can load it."""
    if settings.replay is None:
        raise UsageError("replay needs a function that re-runs your system. Start with --replay MODULE:FUNCTION.")
    if isinstance(settings.replay, str):
        _check_loads(settings.replay, settings.replay_timeout, Path.cwd())


def _run_trial(settings: Settings, trajectory: Trajectory, step: int, message: str, cancel: threading.Event) -> Trial:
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
        command = [sys.executable, "-P", "-c", "from attribution.methods.replay import serve; serve()", name]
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
