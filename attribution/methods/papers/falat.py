"""`falat`, our adaptation of FALAT (arXiv 2606.00765): screen for candidate steps, classify them, verify the best.

Unlike the paper's, it makes one call for each stage, keeps the best candidate if all are dropped, and follows a failed
test with one search among the sources. A decision model forms no expectation. The paper reports the exact step in 46.0%
and 29.1% of Who&When's two halves.
"""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, Field

from attribution.core import Lead, Stage, Trajectory, Verdict
from attribution.judges import YES_OR_NO, Answer, Choice, LongText, PickStep, Query, State, Write
from attribution.methods.asking import blame, relation_question, top_steps
from attribution.methods.base import Context

_CANDIDATES = 3
_EFFECTS = {
    "follow-up": "later steps build on it",
    "error shift": "later steps turn its error into another",
    "redundancy": "it only does an earlier step over again",
    "dead end": "nothing that matters comes of it",
    "corrected": "a later step puts it right",
}
_ROLES = {
    "root cause": "it introduces the fault",
    "contributing": "it makes the failure likelier, but would not cause it alone",
    "propagation": "it inherits an earlier step's fault",
    "symptom": "it only shows that something went wrong before",
}
_DROPPED = ("redundancy", "dead end", "corrected", "propagation", "symptom")


class Expectation(BaseModel):
    solution: LongText = Field(description="what a correct run would do and deliver")


def falat(trajectory: Trajectory, context: Context) -> Verdict:
    judge = context.judge
    expects = judge.can_write and bool(trajectory.task)
    expected = judge.write(State(()), context.prompt("falat-expect"), Expectation).solution if expects else ""
    [screened] = judge.ask(*_screen_query(context, expected))
    candidates = top_steps(screened, _CANDIDATES)
    answers = iter(judge.ask(*_classify_query(context, candidates)))
    labels = {step: (next(answers).label, next(answers).label) for step in candidates}
    sources = {step: next(answers).steps for step in candidates if step}
    dropped = {step: next((label for label in labels[step] if label in _DROPPED), None) for step in candidates}
    kept = sorted((step for step in candidates if not dropped[step]), key=lambda step: labels[step][1] != "root cause")
    best = (kept or candidates)[0]
    step, checks = _verify(context, best, sources.get(best, {}))

    # The blamed step gets the probability of the best and the dropped candidates, times that of its repair working.
    share = sum(screened.steps[candidate] for candidate in {best, *candidates} - set(kept[1:]))
    chance = share * checks[step].probabilities.get("yes", 0)
    chances = {step: chance} | {other: min(screened.steps[other], chance / 2) for other in kept[1:] if other != step}
    fallback = f"Of {len(candidates)} candidates, the model traces the failure to this step."
    verdict = blame(context, chances, checks[step], fallback)
    leads = [_candidate_lead(s, screened.steps[s], labels[s], dropped[s]) for s in candidates]
    working = [Stage(title="Expectation", leads=[Lead(text=expected)])] if expected else []
    working += [
        Stage(title="Candidates", leads=leads),
        Stage(title="Verification", leads=[_check_lead(checked, answer) for checked, answer in checks.items()]),
    ]
    notes = {
        "no expectation was formed, for want of a chat model or a task": not expected,
        "every candidate was dropped, so the best was kept": not kept,
        "not verified: repairing this step may not save the run": checks[step].label == "no",
    }
    return verdict.with_working(working, [note for note, applies in notes.items() if applies])


def falat_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    length = len(trajectory.steps)
    sample = sorted({length // 3, 2 * length // 3, length - 1} if length > 3 else range(length))
    if context.judge.can_write:
        yield State(()), [Write(context.prompt("falat-expect"), Expectation)]
    yield _screen_query(context, "word " * 100)
    yield _classify_query(context, sample)
    yield from [_verify_query(context, length - 1)] * 2
    yield _search_query(context, length - 1, range(length - 1)[-3:])


def _verify(context: Context, best: int, used: dict[int, float]) -> tuple[int, dict[int, Answer]]:
    """The step to blame, and the checks made. If repairing `best` would not save the run, try one of its sources."""
    checks = {best: context.judge.ask(*_verify_query(context, best))[0]}
    sources = sorted(source for source, chance in used.items() if chance >= context.settings.blade_threshold)
    if checks[best].label == "yes" or not sources:
        return best, checks
    source = sources[0]
    if len(sources) > 1:
        [searched] = context.judge.ask(*_search_query(context, best, sources))
        source = int(searched.label)
    [checks[source]] = context.judge.ask(*_verify_query(context, source))
    return source if checks[source].label == "yes" else best, checks


def _screen_query(context: Context, expected: str) -> Query:
    state = State(context.step_range, appendix=f"What a correct run would do: {expected}" if expected else "")
    return state, [PickStep(context.prompt("falat-screen"), state.steps, top=_CANDIDATES)]


def _classify_query(context: Context, candidates: Sequence[int]) -> Query:
    classes = [
        Choice(context.prompt(template, step=step), labels, about=(step,))
        for step in candidates
        for template, labels in (("falat-course", _EFFECTS), ("falat-role", _ROLES))
    ]
    sources = [relation_question(context, "depends_on", step) for step in candidates if step]
    return State(context.step_range), [*classes, *sources]


def _verify_query(context: Context, step: int) -> Query:
    question = Choice(context.prompt("falat-verify", step=step), YES_OR_NO, explain=True, about=(step,))
    return State(context.step_range, focus=(step,)), [question]


def _search_query(context: Context, step: int, sources: Sequence[int]) -> Query:
    question = PickStep(context.prompt("falat-search", step=step), sources, about=(step, *sources))
    return State(context.step_range), [question]


def _candidate_lead(step: int, chance: float, labels: Sequence[str], dropped_as: str | None) -> Lead:
    dropped = (_EFFECTS | _ROLES)[dropped_as] if dropped_as else None
    return Lead(step=step, text=f"{chance:.0%}; {', '.join(labels)}.", dropped=dropped)


def _check_lead(step: int, answer: Answer) -> Lead:
    text = f"Its repair is {answer.probabilities.get('yes', 0):.0%} likely to save the run. {answer.reason}".strip()
    return Lead(step=step, text=text, dropped=None if answer.label == "yes" else "its repair would not be enough")
