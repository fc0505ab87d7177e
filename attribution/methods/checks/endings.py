"""Runs that were cut short, and agents that claimed a success which the grader refutes."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, takewhile

from attribution.core import Check, Quote, one_line
from attribution.evaluation.cause_wording import error_name
from attribution.evidence import Evidence, find_success_claim
from attribution.methods.checks import locate
from attribution.methods.checks.calls import Call, made_calls
from attribution.methods.checks.locate import Place, Problem, ProblemKind, Rank

_LAST_CALLS = 20
_LOOP = 3
_MANY = 5
_STREAK_PER_EXCEPTION = 5
_AT_A_LIMIT = re.compile(r"time[d -]*out|\b(?:step|turn|time|token|cost) limit", re.IGNORECASE)


def cut_short(evidence: Evidence, failed: Sequence[Check]) -> Problem | None:
    """A time-out or another limit, a provider's error, or a crash of the harness."""
    ending, last = evidence.ending, evidence.trajectory.steps[-1]
    was_stopped = last.kind == "system" and last.purpose == "stop" and bool(last.error)
    told = next((check.message for check in failed if tells_of_the_stop(check, evidence)), None)
    if ending.kind not in ("limit", "provider error") and not (was_stopped or told):
        return None
    stop = evidence.trajectory.steps[ending.step]
    message = one_line(told or stop.error or stop.text, 200).rstrip(".")
    kind: ProblemKind
    tool = detail = None
    if ending.kind == "provider error":
        kind, what = "provider error", f"The model's provider failed, which is no mistake of the agent's: {message}."
    elif ending.kind == "limit" or _AT_A_LIMIT.search(message):
        kind, what = "limit", f"The run was stopped at a limit: {message}."
        tool = next((call.tool for call in _closing_loop(made_calls(evidence.trajectory))), None)
        detail = "many of its calls fail or get the same result" if not tool and wasted_calls(evidence) else None
    else:
        kind, what, detail = "crash", f"The run was stopped by an error: {message}.", error_name(message)
    before = evidence.trajectory.steps[-2:-1] if stop is last else ()
    for step in (step for step in before if step.kind == "system" and step.error):
        what += f" Just before that, the harness reported: {one_line(step.error or '', 160).rstrip('.')}."
        if kind == "limit":
            tool, detail = None, "its harness or its model's provider reports errors"
    doing = activity(evidence, was_stopped=True)
    summary = f"the run was cut short at step {ending.step}"
    return Problem(
        kind, Rank.STOPPED, doing.step, what, doing.why, summary, doing.confidence, doing.quotes, tool, detail
    )


def tells_of_the_stop(check: Check, evidence: Evidence) -> bool:
    """Whether a check only says that the run was cut short. A test that timed out says something else."""
    last, message = evidence.trajectory.steps[-1], check.message or ""
    is_brief = check.kind == "other" and len(message.split()) < 8
    return (last.purpose == "stop" and message == last.text) or bool(is_brief and _AT_A_LIMIT.search(message))


def activity(evidence: Evidence, was_stopped: bool) -> Place:
    """What the agent was doing when the run ended."""
    calls, last = made_calls(evidence.trajectory), locate.last_work(evidence)
    if not last.is_work:
        return Place(last.index, "The log shows no work by the agent.", 0.3)
    if loop := _closing_loop(calls):
        [(text, times)] = Counter(call.text for call in loop).most_common(1)
        first, again = [call for call in loop if call.text == text][:2]
        why = f"It was in a loop: {one_line(text, 140)} is called {times} times from step {first.step} on."
        return Place(locate.requested_at(evidence, again), why, 0.45, (again.quote,))
    final = next((call for call in reversed(calls) if call.step == last.index), None)
    waiting = was_stopped and final is not None and final.result is None
    if not waiting and (streak := closing_streak(evidence)):
        return streak
    if final is None:
        said = f": “{one_line(last.opening()[0].text, 160)}”" if last.opening() else "."
        return Place(last.index, f"{last.agent} last wrote at step {last.index}{said}", 0.2, last.opening())
    doing = "was still waiting for" if waiting else "made its last call,"
    why = f"At step {last.index}, {last.agent} {doing} {one_line(final.text, 200)}."
    return Place(last.index, why, 0.4 if waiting else 0.25, (final.quote,))


def _closing_loop(calls: Sequence[Call]) -> list[Call]:
    """The stretch at the end in which the run makes only calls that it keeps repeating."""
    recent = Counter(call.text for call in calls[-_LAST_CALLS:])
    loop = list(takewhile(lambda call: recent[call.text] >= _LOOP, reversed(calls)))[::-1]
    return loop if len(loop) >= _LOOP * len({call.text for call in loop}) else []


def closing_streak(evidence: Evidence) -> Place | None:
    """Where the stretch at the end begins in which nearly every call fails or gets one and the same result."""
    calls = _answered_calls(evidence)
    same, _, _ = _same_result(calls)
    wasted = [call.rejected or _result_text(call) == same for call in calls]
    scores = list(accumulate(1 if is_wasted else -_STREAK_PER_EXCEPTION for is_wasted in reversed(wasted)))
    if max(scores, default=0) < _MANY or not wasted[-1]:
        return None
    streak = calls[-1 - scores.index(max(scores)) :]
    failed = [call for call in streak if call.rejected]
    alike = [call for call in streak if not call.rejected and _result_text(call) == same]
    first, *_, last = most = max(failed, alike, key=len)
    what = "failed" if most is failed else f"got {_same_words(same or '')}"
    made = sum(call.step >= first.step for call in streak)
    share = "all" if len(most) == made else f"{len(most)} of"
    why = f"From step {first.step} to the end, {share} its {made} calls {what}."
    return Place(first.step, why, 0.4, (first.quote, last.quote))


def wasted_calls(evidence: Evidence) -> str:
    """A sentence on a run in which many calls failed or all got one and the same result, as when a tool is misused."""
    calls = _answered_calls(evidence)
    same, times, distinct = _same_result(calls)
    if same is not None:
        return f"Of its {distinct} different calls, {times} got {_same_words(same)}."
    failed = [call for call in calls if call.rejected]
    is_many = len(failed) >= max(_MANY, len(calls) / 3)
    return f"Of its {len(calls)} calls, {len(failed)} failed, the first at step {failed[0].step}." if is_many else ""


def _answered_calls(evidence: Evidence) -> list[Call]:
    return [call for call in made_calls(evidence.trajectory) if call.result and not call.by_user]


def _same_result(calls: Sequence[Call]) -> tuple[str | None, int, int]:
    """The result that most of the different calls got, if there is one; how many got it; and how many there are."""
    distinct = {call.text: call for call in reversed(calls)}.values()
    results = Counter(_result_text(call) for call in distinct if not call.rejected)
    text, times = next(iter(results.most_common(1)), (None, 0))
    return text if times >= max(_MANY, len(distinct) / 2) else None, times, len(distinct)


def _result_text(call: Call) -> str:
    return call.result.text.strip() if call.result else ""


def _same_words(result: str) -> str:
    return f"the same result, “{one_line(result, 60)}”" if result else "an empty result"


def success_claim(evidence: Evidence) -> Quote | None:
    """In the agent's closing message."""
    last = locate.last_work(evidence)
    return find_success_claim(last) if last.is_work else None
