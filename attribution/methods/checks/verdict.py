"""Choosing among a run's problems, and wording the verdict."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from attribution.core import Check, Lead, Ranked, Stage, Verdict, one_line
from attribution.evaluation.cause_wording import suggested_change
from attribution.evidence import Evidence, find_success_claim
from attribution.methods.checks import differences
from attribution.methods.checks.calls import is_about_calls
from attribution.methods.checks.failed_checks import cut_short, failed_checks
from attribution.methods.checks.grading import Grading
from attribution.methods.checks.locate import Locator, Problem, Rank

_MOST_NAMED = 3
_MOST_LEADS = 12
_CHECKS = ("failed check", "failed test")


def checks_verdict(evidence: Evidence, grading: Grading, without_grader: Callable[[], Verdict]) -> Verdict:
    """`without_grader` gives the verdict for a run of which the grader tells nothing but that it failed."""
    locator = Locator(evidence)
    broken = next((check for check in grading.checks if check.is_broken_grader), None)
    if broken and grading.outcome == "unknown":
        cause = one_line(broken.message or "it gave no result", 200).rstrip(".")
        reason = f"The grader broke, so it is not known whether the agent failed: {cause}."
        return Verdict(status="abstained", reason=f"{reason} {locator.activity(was_stopped=False).why}")
    if grading.outcome == "succeeded":
        return Verdict(status="abstained", reason="The run passed, so there is no failure to explain.")
    if not grading.checks and not grading.passing_trials:
        return Verdict(
            status="abstained", reason="The run has no checks, and no trial of its task is known to have passed."
        )
    problems = _find_problems(locator, grading)
    if not problems:
        verdict = without_grader()
        nothing = "The grader gives no cause"
        nothing += ", and the run takes the same actions as a trial that passed." if grading.passing_trials else "."
        return verdict.model_copy(update={"reason": f"{nothing} {verdict.reason}"})
    if (first := problems[0]).rank == Rank.UNPLACED:
        verdict = without_grader()
        if not grading.reference and all(map(_is_only_a_score, grading.failed_checks)):
            return verdict.model_copy(update={"reason": f"{first.what} It does not say why. {verdict.reason}"})
        if verdict.basis == "rule" and verdict.step is not None:
            where = (
                f"Nothing in the message points to a step, but a rule suspects step {verdict.step}: {verdict.reason}"
            )
            problems[0] = replace(first, step=verdict.step, where=where, quotes=verdict.quotes)
    return _verdict(locator, grading, problems)


def _is_only_a_score(check: Check) -> bool:
    """Such as `correctness`, which tells no more than that the run failed."""
    words = re.findall(r"[^\W\d_]+", check.name)
    return check.kind == "other" and not check.call and not check.message and len(words) < 3


def grader_findings(evidence: Evidence, grading: Grading) -> str:
    """What went wrong, a line for each problem, for a model that is to find where. It names no step to blame."""
    if grading.outcome == "succeeded":
        return ""
    problems = _find_problems(Locator(evidence), grading)
    found = [problem for problem in problems if problem.rank < Rank.MINOR or problem.kind in _CHECKS] or problems
    return "\n".join(f"- {problem.what}" for problem in found[:_MOST_LEADS])


def _find_problems(locator: Locator, grading: Grading) -> list[Problem]:
    """The one to blame comes first."""
    calls = differences.against_expected(locator, grading)
    problems = [*filter(None, [cut_short(locator, grading.failed_checks)]), *calls]
    explained = any(problem.rank < Rank.MINOR for problem in calls)
    has_expected_calls = any(map(is_about_calls, grading.checks))
    failed = failed_checks(locator, grading, explained)
    if grading.passing_trials and not (has_expected_calls and calls):
        problems += [*differences.other_calls(locator, grading), *differences.absent_agents(locator, grading)]
        if not any(check.kind == "wrong answer" for check in failed):
            problems += differences.other_answer(locator, grading)
    # A wrong answer mostly follows from wrong calls. Checks keep their order, as graders test the basics first.
    return sorted([*problems, *failed], key=lambda p: (p.rank, p in failed, 0 if p in failed else p.step))


def _verdict(locator: Locator, grading: Grading, problems: Sequence[Problem]) -> Verdict:
    first, *others = problems
    sentences, quotes = [first.what, first.where], list(first.quotes)
    is_tested = any(check.kind == "test" for check in grading.failed_checks) or first.kind == "rejected call"
    last = locator.last_work
    if is_tested and first.rank != Rank.STOPPED and last.is_work and (claim := find_success_claim(last)):
        sentences.append(f"At step {claim.step} the agent claims success, which the checks refute.")
        quotes.append(claim)
    if is_tested or first.rank in (Rank.STOPPED, Rank.UNPLACED):
        streak = locator.closing_streak
        sentences.append("" if streak and streak.why in first.where else locator.wasted_calls)
    named = [problem for problem in others if problem.rank < Rank.MINOR or first.rank == Rank.MINOR]
    if first.rank == Rank.MINOR:
        sentences.append("Nothing shows that this decided the outcome, but no other difference was found.")
    if summaries := list(dict.fromkeys(problem.summary for problem in named)):
        more = [f"{len(summaries) - _MOST_NAMED} more"] * (len(summaries) > _MOST_NAMED)
        sentences.append(f"Also: {'; '.join([*summaries[:_MOST_NAMED], *more])}.")
    aside = (check for check in grading.failed_checks if not (check.decisive or is_about_calls(check)))
    if first.rank < Rank.MINOR and (check := next(aside, None)):
        sentences.append(f"A check outside the score failed too: “{one_line(check.name, 160)}”")
    leads = [Lead(step=first.step, text=first.what)]
    for other in others[:_MOST_LEADS]:
        leads.append(Lead(step=other.step, text=other.what, dropped=None if other in named else "it may not matter"))
    return Verdict(
        agent=locator.evidence.trajectory.steps[first.step].agent,
        step=first.step,
        basis="checks",
        with_reference=True,
        reason=" ".join(filter(None, sentences)),
        confidence=first.confidence,
        ranking=_ranking([first, *(problem for problem in named if problem.confidence > 0.2)]),
        quotes=tuple(dict.fromkeys(quotes)),
        fix=first.signature and suggested_change(first.signature),
        signature=first.signature,
        working=(Stage(title="What the grader and the passing trials show", leads=leads),),
    )


def _ranking(problems: Sequence[Problem]) -> list[Ranked]:
    """Each further step gets a share of what is left, and less than the one before it."""
    chances: dict[int, float] = {}
    for problem in problems:
        share = min((1 - sum(chances.values())) * problem.confidence, 0.8 * min(chances.values(), default=2))
        chances.setdefault(problem.step, round(share, 6))
    return [Ranked(step=step, probability=chance) for step, chance in chances.items()]
