"""`falat`, our adaptation of FALAT (arXiv 2606.00765): expect, screen, type the candidates, and verify the best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import BaseModel, Field

from attribution.core import Lead, Stage, Trajectory, Verdict
from attribution.judges import YES_OR_NO, Answer, Ask, Choice, PickStep, Prose, State, Write
from attribution.methods.asking import blame, leading, relation_question, whole
from attribution.methods.base import Context, Method

_CANDIDATES = 3
_COURSES = {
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
    solution: Prose = Field(description="what a correct run would do and deliver")


def falat(trajectory: Trajectory, context: Context) -> Verdict:
    judge = context.judge
    expects = judge.writes and bool(trajectory.task)
    expected = judge.write(State(()), context.prompt("falat-expect"), Expectation).solution if expects else ""
    [screened] = judge.ask(*_screening(trajectory, context, expected))
    candidates = leading(screened, _CANDIDATES)
    typed = iter(judge.ask(*_typing(trajectory, context, candidates)))
    labels = {step: (next(typed).label, next(typed).label) for step in candidates}
    sources = {step: next(typed).steps for step in candidates if step}
    dropped = {step: next((label for label in labels[step] if label in _DROPPED), None) for step in candidates}
    kept = sorted((step for step in candidates if not dropped[step]), key=lambda step: labels[step][1] != "root cause")
    best = (kept or candidates)[0]
    step, checks = _verify(trajectory, context, best, sources.get(best, {}))

    # The step that stands takes the share of the best candidate, as far as its repair is believed to work.
    share = sum(screened.steps[candidate] for candidate in {best, *candidates} - set(kept[1:]))
    chance = share * checks[step].probabilities.get("yes", 0)
    chances = {step: chance} | {other: min(screened.steps[other], chance / 2) for other in kept[1:] if other != step}
    composed = f"Of {len(candidates)} candidates, the model traces the failure to this step."
    verdict = blame(context, chances, checks[step], composed)
    working = [Stage(title="Expectation", leads=[Lead(text=expected)])] if expected else []
    working += [
        Stage(title="Candidates", leads=[_typed(s, screened.steps[s], labels[s], dropped[s]) for s in candidates]),
        Stage(title="Verification", leads=[_checked(checked, answer) for checked, answer in checks.items()]),
    ]
    notes = {
        "no expectation was formed, for want of a chat model or a task": not expected,
        "every candidate was dropped, so the best was kept": not kept,
        "not verified: repairing this step may not save the run": checks[step].label == "no",
    }
    return verdict.with_working(working, [note for note, applies in notes.items() if applies])


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask]:
    length = len(trajectory.steps)
    spread = sorted({length // 3, 2 * length // 3, length - 1} if length > 3 else range(length))
    if context.judge.writes:
        yield State(()), [Write(context.prompt("falat-expect"), Expectation)]
    yield _screening(trajectory, context, "word " * 100)
    yield _typing(trajectory, context, spread)
    yield from [_verification(trajectory, context, length - 1)] * 2
    yield _search(trajectory, context, length - 1, range(length - 1)[-3:])


def _verify(
    trajectory: Trajectory, context: Context, best: int, used: dict[int, float]
) -> tuple[int, dict[int, Answer]]:
    """If repairing the best candidate would not do, search once more among its sources."""
    checks = {best: context.judge.ask(*_verification(trajectory, context, best))[0]}
    sources = sorted(source for source, chance in used.items() if chance >= context.settings.blade_threshold)
    if checks[best].label == "yes" or not sources:
        return best, checks
    source = sources[0]
    if len(sources) > 1:
        [searched] = context.judge.ask(*_search(trajectory, context, best, sources))
        source = int(searched.label)
    [checks[source]] = context.judge.ask(*_verification(trajectory, context, source))
    return source if checks[source].label == "yes" else best, checks


def _screening(trajectory: Trajectory, context: Context, expected: str) -> Ask:
    state = replace(whole(trajectory), appendix=f"What a correct run would do: {expected}" if expected else "")
    return state, [PickStep(context.prompt("falat-screen"), state.steps, top=_CANDIDATES)]


def _typing(trajectory: Trajectory, context: Context, candidates: Sequence[int]) -> Ask:
    typing = [
        Choice(context.prompt(template, step=step), labels, about=(step,))
        for step in candidates
        for template, labels in (("falat-course", _COURSES), ("falat-role", _ROLES))
    ]
    return whole(trajectory), [
        *typing,
        *(relation_question(context, "depends_on", step) for step in candidates if step),
    ]


def _verification(trajectory: Trajectory, context: Context, step: int) -> Ask:
    question = Choice(context.prompt("falat-verify", step=step), YES_OR_NO, explain=True, about=(step,))
    return replace(whole(trajectory), focus=(step,)), [question]


def _search(trajectory: Trajectory, context: Context, step: int, sources: Sequence[int]) -> Ask:
    return whole(trajectory), [PickStep(context.prompt("falat-search", step=step), sources, about=(step, *sources))]


def _typed(step: int, chance: float, labels: Sequence[str], dropped_as: str | None) -> Lead:
    dropped = (_COURSES | _ROLES)[dropped_as] if dropped_as else None
    return Lead(step=step, text=f"{chance:.0%}; {', '.join(labels)}.", dropped=dropped)


def _checked(step: int, answer: Answer) -> Lead:
    text = f"Its repair is {answer.probabilities.get('yes', 0):.0%} likely to save the run. {answer.reason}".strip()
    return Lead(step=step, text=text, dropped=None if answer.label == "yes" else "its repair would not be enough")


FALAT = Method(
    "falat",
    falat,
    "Screens the log against what a correct run would do, types three candidates and verifies the best.",
    needs="model",
    options=("blade_threshold",),
    worst_case=worst_case,
)
