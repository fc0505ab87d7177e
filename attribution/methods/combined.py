"""The methods that combine others.

`fused` pools one `all-at-once` call with the ranker, or pools the verdicts that are already stored. `cascade` runs a
free method first, a model only if that is unsure, and a costlier check only if doubt remains.
"""

import math
from collections.abc import Collection, Iterator, Sequence

from attribution.core import (
    BASES,
    Lead,
    Settings,
    Stage,
    Trajectory,
    Usage,
    Verdict,
    count,
    listing,
    ranking_of,
    softmax,
)
from attribution.methods.base import Context
from attribution.methods.heuristic_ranker import best_free_method, familiar_ranker

_RANKER_WEIGHT = 0.5
"""The ranker's default weight in `fused`, where the model's is 1."""
_WEIGHTS = (0.0, 0.125, 0.25, _RANKER_WEIGHT, 0.75, 1.0, 1.5, 2.0, 4.0)
"""The ranker weights that fitting to labels chooses from."""
_WEIGHT_MARGIN = 2.0
"""The log-likelihood by which another weight has to beat the default."""
_FLOOR = 0.02
"""Spread over all steps, so that no single verdict can rule a step out."""
_DEFAULT_PROBABILITY = 0.5
"""The probability of a blamed step whose verdict has no confidence."""


def fused(trajectory: Trajectory, context: Context) -> Verdict:
    judged = context.run("all-at-once")
    if not familiar_ranker(context):
        return judged.with_working([], ["all-at-once alone: no ranker is familiar with this system"])
    weight, labels = context.services.ranker_weight() or (_RANKER_WEIGHT, 0)
    verdict = pool(trajectory, [(judged, 1), (context.run("ranker"), weight)])
    if not labels:
        return verdict
    refitted = f"the ranker's weight, {weight:g}, is fitted to {count(labels, 'label')} of other tasks"
    return verdict.model_copy(update={"notes": (*verdict.notes, refitted)})


def fuse_stored(trajectory: Trajectory, context: Context) -> Verdict:
    """Pool the stored verdicts. Those from models share a weight of 1, and the free ones share `_RANKER_WEIGHT`."""
    usable = [
        verdict
        for verdict in context.services.stored_verdicts().values()
        if verdict.status == "ok"
        and verdict.method not in ("fused", "cascade", "replay")
        and not verdict.unfamiliar
        and (context.settings.with_reference or not verdict.with_reference)
    ]
    if len(usable) < 2:
        reason = f"This run has {count(len(usable), 'verdict')} to combine, and it takes two. Run more methods first."
        return Verdict(status="abstained", reason=reason)
    asked = [verdict for verdict in usable if verdict.usage.calls]
    free = [verdict for verdict in usable if not verdict.usage.calls]
    parts = [(verdict, 1 / len(asked)) for verdict in asked]
    parts += [(verdict, _RANKER_WEIGHT / len(free)) for verdict in free]
    return pool(trajectory, parts).model_copy(update={"with_reference": any(v.with_reference for v in usable)})


def cascade(trajectory: Trajectory, context: Context) -> Verdict:
    verdict = context.run(best_free_method(context))
    if not _needs_model(context, verdict):
        saved = context.services.estimate("all-at-once")
        return _with_stages(context, verdict, f"no model was asked, which saved up to {saved.summary}", saved)
    verdict = context.run("fused")
    check = _second_check(context)
    if _is_sure(context, verdict) or check is None:
        return _with_stages(context, verdict, "sent to the model")
    checked = context.run(check)
    if checked.status == "ok" and check == "replay":
        verdict = checked
    elif checked.status == "ok":
        verdict = pool(trajectory, [(verdict, 1), (checked, 1)]).model_copy(update={"ran": "fused"})
    return _with_stages(context, verdict, f"sent to the model, then checked by {check}")


def cascade_worst_case(trajectory: Trajectory, context: Context) -> Iterator[str]:
    if _needs_model(context, context.run(best_free_method(context))):
        check = _second_check(context)
        if check != "replay":  # replay's own worst case includes fused
            yield "fused"
        if check:
            yield check


def next_check(settings: Settings, tried: Collection[str], *, can_repair: bool) -> str | None:
    """The cheapest method not yet `tried` that can check a doubtful verdict: `fused`, then one that repairs a step.

    `can_repair` is false for a decision model, which cannot write a repair.
    """
    checks = [] if "all-at-once" in tried else ["fused"]
    if can_repair:
        checks.append("replay" if settings.replay else "counterfactual")
    return next((name for name in checks if name not in tried), None)


def pool(trajectory: Trajectory, parts: Sequence[tuple[Verdict, float]]) -> Verdict:
    """Merge verdicts by a weighted mean of log probabilities. The first that blames the winner gives the reason."""
    verdicts, total = [verdict for verdict, _ in parts], sum(weight for _, weight in parts)
    logs = [_log_probabilities(verdict, len(trajectory.steps)) for verdict in verdicts]
    ranking = ranking_of(_weighted_softmax(logs, [weight / total for _, weight in parts]))
    step = ranking[0].step
    agreeing = [verdict for verdict in verdicts if verdict.step == step]
    agreed = len({verdict.step for verdict in verdicts}) == 1
    picks = listing([f"{verdict.ran} blames step {verdict.step}" for verdict in verdicts])
    compromise = "This step is no part's first choice, but it stands highest in all of them together."
    base = agreeing[0] if agreeing else Verdict(reason=compromise)
    support = [verdict.basis for verdict in verdicts if verdict.step == step or verdict.basis == "model"]
    leads = []
    for verdict, weight in parts:
        text = f"{verdict.variant}, with a weight of {weight:.2g}."
        leads.append(Lead(step=verdict.step, text=text, dropped=None if verdict.step == step else "outweighed"))
    shortenings = dict.fromkeys(note for verdict in verdicts for note in verdict.shortenings)
    return Verdict(
        agent=trajectory.steps[step].agent,
        step=step,
        basis=next((basis for basis in BASES if basis in support), "guess"),
        reason=base.reason if agreed else f"{base.reason}\nThe parts disagree: {picks}.",
        confidence=ranking[0].probability,
        ranking=ranking,
        quotes=base.quotes,
        faults=base.faults,
        fix=next((verdict.fix for verdict in agreeing if verdict.fix), None),
        working=(Stage(title="Parts", leads=leads),),
        notes=("the parts agree" if agreed else "the parts disagree", *shortenings),
    )


class WeightFit:
    """Fits the ranker's weight in `fused` to labelled runs."""

    FEWEST_LABELS = 30

    def __init__(self) -> None:
        self._by_task: dict[str, list[list[float]]] = {}

    def add(self, trajectory: Trajectory, judged: Verdict, ranked: Verdict, truth: int) -> None:
        """Record the log probability that fusing gives to the right step, under each weight."""
        logs = [_log_probabilities(verdict, len(trajectory.steps)) for verdict in (judged, ranked)]
        label_probabilities = [_weighted_softmax(logs, [1 / (1 + w), w / (1 + w)])[truth] for w in _WEIGHTS]
        self._by_task.setdefault(trajectory.task_key, []).append([math.log(p) for p in label_probabilities])

    def without(self, task_key: str) -> tuple[float, int] | None:
        """The best weight on the runs of all other tasks, and their number. A run's own label is never used."""
        rows = [row for task, found in self._by_task.items() if task != task_key for row in found]
        if len(rows) < self.FEWEST_LABELS:
            return None
        fit = dict(zip(_WEIGHTS, map(sum, zip(*rows, strict=True)), strict=True))
        return max(_WEIGHTS, key=lambda weight: fit[weight] + _WEIGHT_MARGIN * (weight == _RANKER_WEIGHT)), len(rows)


def _log_probabilities(verdict: Verdict, length: int) -> list[float]:
    """One for each step. The steps that the ranking does not name share the remaining probability."""
    assert verdict.step is not None
    named = {ranked.step: ranked.probability for ranked in verdict.ranking}
    if verdict.confidence is None or not named:
        named = {verdict.step: verdict.confidence or _DEFAULT_PROBABILITY}
    rest = max(0.0, 1 - sum(named.values())) / max(1, length - len(named))
    rest = min(rest, 0.98 * named.get(verdict.step, 1))
    return [math.log(named.get(step, rest) + _FLOOR / length) for step in range(length)]


def _weighted_softmax(logs: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    scores = [sum(w * log for w, log in zip(weights, step, strict=True)) for step in zip(*logs, strict=True)]
    return softmax(scores)


def _needs_model(context: Context, free: Verdict) -> bool:
    if context.settings.cascade_filter == "rule-fired":
        return bool(context.evidence.suspicions)
    return not _is_sure(context, free)


def _is_sure(context: Context, verdict: Verdict) -> bool:
    return (verdict.confidence or 0) >= context.settings.cascade_threshold


def _second_check(context: Context) -> str | None:
    """What follows `fused`. A decision model writes no repair, so it can replay only those that the user gave."""
    settings = context.settings
    has_repairs = bool(settings.replay and settings.replay_fixes)
    return next_check(settings, {"fused"}, can_repair=has_repairs or context.judge.can_write)


def _with_stages(context: Context, verdict: Verdict, note: str, avoided: Usage | None = None) -> Verdict:
    leads = []
    for part in context.sub_verdicts.values():
        outcome = part.status if part.confidence is None else f"{part.confidence:.0%} sure"
        why_not = "a later stage decided" if part.status == "ok" else "no step"
        dropped = None if part.step == verdict.step else why_not
        leads.append(Lead(step=part.step, text=f"{part.variant}: {outcome}.", dropped=dropped))
    staged = verdict.with_working([Stage(title="Stages", leads=leads), *verdict.working], [note])
    return staged.model_copy(update={"ran": verdict.ran, "avoided": avoided})
