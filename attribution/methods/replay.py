"""`replay`, after DoVer (arXiv 2512.06749): repair a suspect step, and run the user's system again."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import BaseModel, Field

from attribution.core import Lead, Ranked, Run, Settings, Stage, Trajectory, UsageError, Verdict, one_line
from attribution.judges import Ask, Cancelled, Write
from attribution.methods.asking import steps_to_judge, whole
from attribution.methods.base import Context, Method

# Calling the user's replay function, in a child process with a time limit. `replay_process.py` is that child.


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
        command = [sys.executable, "-P", "-c", "from attribution.methods.replay_process import serve; serve()", name]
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


# `replay`, after DoVer (arXiv 2512.06749): repair a suspect step, and run the user's system again from there.


_SHORT = 500
"""Up to this many characters, a step's repair is bounded. llama.cpp can enforce no bound from 2,000 on."""


class Repair(BaseModel):
    message: str = Field(description="the whole corrected message")


class ShortRepair(Repair):
    message: str = Field(description="the whole corrected message", json_schema_extra={"maxLength": 2 * _SHORT})


@dataclass(frozen=True)
class Tally:
    trials: Sequence[Trial]

    @property
    def ended(self) -> int:
        return sum(trial.succeeded is not None for trial in self.trials)

    @property
    def successes(self) -> int:
        return sum(trial.succeeded is True for trial in self.trials)

    @property
    def rate(self) -> float | None:
        """None unless most trials came to an end."""
        return self.successes / self.ended if 2 * self.ended > len(self.trials) else None

    def __str__(self) -> str:
        lost = len(self.trials) - self.ended
        counted = f"{self.successes} of {len(self.trials)} succeeded"
        return f"{counted} ({lost} inconclusive)" if lost else counted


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
    best = next((made for made in experiments if made.result == "confirmed"), None)
    working = (Stage(title="Replays", leads=[_lead(context, made, best) for made in experiments]),)
    if best is None:
        result = "refuted" if {made.result for made in experiments} == {"refuted"} else "inconclusive"
        reason = "\n".join(f"{made.result.capitalize()}: {made.counts}" for made in experiments)
        return Verdict(status="abstained", reason=reason, working=working, notes=(result,))
    # Laplace's rule, so that three trials out of three are not certainty.
    confidence = round((best.repaired.successes + 1) / (best.repaired.ended + 2) * (1 - (best.control.rate or 0)), 6)
    return Verdict(
        agent=trajectory.steps[best.step].agent,
        step=best.step,
        reason=f"Confirmed: {best.counts}",
        confidence=confidence,
        ranking=[Ranked(step=best.step, probability=confidence)],
        quotes=context.evidence.quotes_for(best.step),
        fix=best.message,
        working=working,
        notes=("confirmed",),
    )


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    yield "fused"
    longest = sorted(trajectory.steps, key=lambda step: -len(step.text))[: context.settings.replay_suspects]
    yield from (_repair_ask(trajectory, context, step.index) for step in longest)


def _repairs(trajectory: Trajectory, context: Context) -> dict[int, str]:
    """A corrected message for each of the top suspects."""
    work = steps_to_judge(trajectory, context)
    ranked = [ranked.step for ranked in context.run("fused").ranking if ranked.step in work]
    suspects = (ranked or work)[: context.settings.replay_suspects]
    answers = context.judge.ask_each(_repair_ask(trajectory, context, step) for step in suspects)
    return {step: Repair(**answer.written).message for step, [answer] in zip(suspects, answers, strict=True)}


def _repair_ask(trajectory: Trajectory, context: Context, step: int) -> Ask:
    schema = ShortRepair if len(trajectory.steps[step].text) <= _SHORT else Repair
    question = Write(context.prompt("replay", step=step), schema, about=(step,))
    return replace(whole(trajectory), focus=(step,)), [question]


def _experiment(trajectory: Trajectory, context: Context, step: int, message: str) -> Experiment:
    """Repaired and unchanged trials take turns, so that a drift in the system hits both alike."""
    settings, repaired, control = context.settings, [], []
    for _ in range(settings.replay_trials):
        repaired.append(run_trial(settings, trajectory, step, message, context.cancel))
        control.append(run_trial(settings, trajectory, step, trajectory.steps[step].text, context.cancel))
    return Experiment(step, message, Tally(repaired), Tally(control))


def _lead(context: Context, made: Experiment, best: Experiment | None) -> Lead:
    logged = sorted((trial for trial in made.repaired.trials if trial.run), key=lambda trial: not trial.succeeded)
    shown = logged[0].run if logged else None
    why_not = "an earlier repair does it too" if made.result == "confirmed" else made.result
    text = f"“{one_line(made.message, 200)}”: {made.counts}"
    kept = shown.id if shown and context.host.keep(shown) else None
    return Lead(step=made.step, text=text, dropped=None if made is best else why_not, run=kept)


REPLAY = Method(
    "replay",
    replay,
    "Proves a verdict: re-runs your system, through your --replay function, with a suspect step repaired.",
    needs="chat model",
    options=("replay_trials", "replay_suspects"),
    worst_case=worst_case,
    reusable=False,
)
