"""`cascade`: the free methods first, a model only if they are unsure, and a dearer check only if doubt remains."""

from collections.abc import Iterator

from attribution.core import Lead, Stage, Trajectory, Usage, Verdict
from attribution.evidence import find_suspicions
from attribution.methods.context import Context
from attribution.methods.learned import best_free
from attribution.methods.method import Method
from attribution.methods.pooling import pool


def cascade(trajectory: Trajectory, context: Context) -> Verdict:
    verdict = context.run(best_free(trajectory, context))
    if not _goes_to_a_model(context, verdict):
        saved = context.host.estimate("all-at-once")
        return _told(context, verdict, f"no model was asked, which saved up to {saved.summary}", saved)
    verdict = context.run("fused")
    check = _check(context)
    if _is_sure(context, verdict) or check is None:
        return _told(context, verdict, "sent to the model", None)
    checked = context.run(check)
    if checked.status == "ok" and check == "replay":
        verdict = checked
    elif checked.status == "ok":
        verdict = pool(trajectory, [(verdict, 1), (checked, 1)]).model_copy(update={"ran": "fused"})
    return _told(context, verdict, f"sent to the model, then checked by {check}", None)


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[str]:
    if _goes_to_a_model(context, context.run(best_free(trajectory, context))):
        check = _check(context)
        yield from ["fused"] * (check != "replay")  # replay starts from that same verdict
        yield from filter(None, [check])


def _goes_to_a_model(context: Context, free: Verdict) -> bool:
    if context.options.cascade_filter == "rule-fired":
        return bool(find_suspicions(context.evidence))
    return not _is_sure(context, free)


def _is_sure(context: Context, verdict: Verdict) -> bool:
    return (verdict.confidence or 0) >= context.options.cascade_sure


def _check(context: Context) -> str | None:
    return "replay" if context.options.replay else "counterfactual" if context.judge.writes else None


def _told(context: Context, verdict: Verdict, note: str, saved: Usage | None) -> Verdict:
    parts = list(context.parts.values())
    leads = [
        Lead(
            step=part.step,
            text=f"{part.variant}: {part.status if part.confidence is None else f'{part.confidence:.0%} sure'}.",
            dropped=None
            if part.step == verdict.step
            else "a later stage decided"
            if part.status == "ok"
            else "no step",
        )
        for part in parts
    ]
    told = verdict.with_working([Stage(title="Stages", leads=leads), *verdict.working], [note])
    return told.model_copy(update={"ran": verdict.ran, "saved": saved})


METHOD = Method(
    "cascade",
    cascade,
    "The free methods first; a model, and then a check, only where doubt remains.",
    needs="model",
    options=("cascade_sure", "cascade_filter"),
    worst_case=worst_case,
    reusable=False,
)
