"""`counterfactual`, after A2P (arXiv 2509.10401): correct a step, and imagine how the run would have gone.

Unlike the paper's, it tries up to three steps in its one call, and blames the one likeliest to be the earliest whose
repair works. The paper reports the exact step in 47.5% and 29.3% of Who&When's two halves.
"""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from attribution.core import Lead, Stage, Trajectory, Verdict
from attribution.judges import Answer, LongText, Mode, Percent, Query, ShortText, State, StepNumber, Write, list_of
from attribution.methods.asking import blame
from attribution.methods.base import Context


class ImaginedTrial(BaseModel):
    step: StepNumber
    cause: LongText = Field(description="what is wrong in the step, and the hidden cause behind it")
    quote: ShortText = Field("", description="a few words copied exactly from the step")
    mode: Mode = None
    fix: ShortText = Field(description="the smallest corrected action")
    outcome: ShortText = Field(description="how the next turns would then go")
    percent: Percent


class ImaginedTrials(BaseModel):
    trials: list[ImaginedTrial] = list_of(3, min_items=1)


def counterfactual(trajectory: Trajectory, context: Context) -> Verdict:
    written = context.judge.write(State(context.step_range), context.prompt("counterfactual"), ImaginedTrials)
    trials = dict(sorted({trial.step: trial for trial in reversed(written.trials)}.items()))
    # A step is decisive if its repair works and no earlier repair does.
    chances, remaining = {}, 1.0
    for step, trial in trials.items():
        chances[step] = remaining * trial.percent / 100
        remaining -= chances[step]
    best = trials[max(chances, key=chances.__getitem__)]
    working = (Stage(title="Imagined repairs", leads=[_lead(trial, best) for trial in trials.values()]),)
    if not best.percent:
        reason = "The model sees no single step whose repair would have saved the run."
        return Verdict(status="abstained", reason=reason, working=working)
    reason = best.cause.strip() and f"{best.cause.strip()}\nOnce corrected: {best.outcome.strip()}"
    verdict = blame(context, chances, Answer(reason=reason, quote=best.quote, mode=best.mode))
    notes = ("the outcome is imagined, not re-run", *verdict.notes)
    return verdict.model_copy(update={"fix": best.fix.strip() or None, "working": working, "notes": notes})


def counterfactual_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    yield State(context.step_range), [Write(context.prompt("counterfactual"), ImaginedTrials)]


def _lead(trial: ImaginedTrial, best: ImaginedTrial) -> Lead:
    why = "its repair is less likely to save the run" if trial.percent < best.percent else "an earlier repair would do"
    text = f"{trial.fix.strip()} Then: {trial.outcome.strip()} ({trial.percent:.0f}% to succeed)"
    return Lead(step=trial.step, text=text, dropped=None if trial is best else why)
