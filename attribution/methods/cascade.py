"""`cascade`: the free methods first, a model only if they are unsure, and a dearer check only if doubt remains."""

from collections.abc import Iterator

from attribution.core import Lead, Stage, Trajectory, Usage, Verdict
from attribution.methods.auto import best_free
from attribution.methods.context import Context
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
        if check != "replay":  # which starts from that same verdict
            yield "fused"
        if check:
            yield check


def _goes_to_a_model(context: Context, free: Verdict) -> bool:
    if context.settings.cascade_filter == "rule-fired":
        return bool(context.evidence.suspicions)
    return not _is_sure(context, free)


def _is_sure(context: Context, verdict: Verdict) -> bool:
    return (verdict.confidence or 0) >= context.settings.cascade_threshold


def _check(context: Context) -> str | None:
    if context.settings.replay:
        return "replay"
    return "counterfactual" if context.judge.writes else None


def _told(context: Context, verdict: Verdict, note: str, avoided: Usage | None) -> Verdict:
    leads = [_lead(part, verdict) for part in context.parts.values()]
    told = verdict.with_working([Stage(title="Stages", leads=leads), *verdict.working], [note])
    return told.model_copy(update={"ran": verdict.ran, "avoided": avoided})


def _lead(part: Verdict, final: Verdict) -> Lead:
    outcome = part.status if part.confidence is None else f"{part.confidence:.0%} sure"
    why_not = "a later stage decided" if part.status == "ok" else "no step"
    return Lead(
        step=part.step, text=f"{part.variant}: {outcome}.", dropped=None if part.step == final.step else why_not
    )


METHOD = Method(
    "cascade",
    cascade,
    "The free methods first; a model, and then a check, only where doubt remains.",
    needs="model",
    options=("cascade_threshold", "cascade_filter"),
    worst_case=worst_case,
    reusable=False,
)
