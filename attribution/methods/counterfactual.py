"""`counterfactual`, after A2P (arXiv 2509.10401): correct a step, and imagine how the run would have gone."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from attribution.core import Lead, Stage, Trajectory, Verdict
from attribution.judges import Answer, Ask, Mode, Percent, Phrase, Prose, StepNumber, Write, list_of
from attribution.methods.asking import blame, whole
from attribution.methods.base import Context, Method


class ImaginedTrial(BaseModel):
    step: StepNumber
    cause: Prose = Field(description="what is wrong in the step, and the hidden cause behind it")
    quote: Phrase = Field("", description="a few words copied exactly from the step")
    mode: Mode = None
    fix: Phrase = Field(description="the smallest corrected action")
    outcome: Phrase = Field(description="how the next turns would then go")
    percent: Percent


class ImaginedTrials(BaseModel):
    trials: list[ImaginedTrial] = list_of(3, least=1)


def counterfactual(trajectory: Trajectory, context: Context) -> Verdict:
    written = context.judge.write(whole(trajectory), context.prompt("counterfactual"), ImaginedTrials)
    trials = dict(sorted({trial.step: trial for trial in reversed(written.trials)}.items()))
    # The decisive step is the earliest whose repair works: this one's does, and no earlier one's.
    chances, unsaved = {}, 1.0
    for step, trial in trials.items():
        chances[step] = unsaved * trial.percent / 100
        unsaved -= chances[step]
    best = trials[max(chances, key=chances.__getitem__)]
    working = (Stage(title="Imagined repairs", leads=[_lead(trial, best) for trial in trials.values()]),)
    if not best.percent:
        reason = "The model sees no single step whose repair would have saved the run."
        return Verdict(status="abstained", reason=reason, working=working)
    reason = best.cause.strip() and f"{best.cause.strip()}\nOnce corrected: {best.outcome.strip()}"
    verdict = blame(context, chances, Answer(reason=reason, quote=best.quote, mode=best.mode))
    notes = ("the outcome is imagined, not re-run", *verdict.notes)
    return verdict.model_copy(update={"fix": best.fix.strip() or None, "working": working, "notes": notes})


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    yield whole(trajectory), [Write(context.prompt("counterfactual"), ImaginedTrials)]


def _lead(trial: ImaginedTrial, best: ImaginedTrial) -> Lead:
    why = "its repair is less likely to save the run" if trial.percent < best.percent else "an earlier repair would do"
    text = f"{trial.fix.strip()} Then: {trial.outcome.strip()} ({trial.percent:.0f}% to succeed)"
    return Lead(step=trial.step, text=text, dropped=None if trial is best else why)


COUNTERFACTUAL = Method(
    "counterfactual",
    counterfactual,
    "Imagines the run with a step corrected, and so suggests a fix.",
    needs="chat model",
    worst_case=worst_case,
)
