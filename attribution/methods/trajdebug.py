"""`trajdebug`, after TrajDebug (arXiv 2608.06346): find quoted violations, group them, and follow each to the end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from attribution.core import Lead, Stage, Trajectory, Verdict, listing
from attribution.judges import Ask, Choice, Phrase, PickStep, State, StepNumber, Write
from attribution.methods import all_at_once
from attribution.methods.asking import whole
from attribution.methods.blame import blame
from attribution.methods.context import Context
from attribution.methods.method import Method
from attribution.methods.triggers import Found, find_triggers, worst_case_for_triggers

_MOST_TRIGGERS, _MOST_GROUPS = 16, 8


class Fate(BaseModel):
    why: Phrase = Field(description="what became of the error")
    origin: StepNumber
    kind: Literal["commitment", "exploration"]
    state: Literal["active", "dormant", "fixed"]
    link: Literal["semantic", "irreversible", "budget debt", "none"]


def trajdebug(trajectory: Trajectory, context: Context) -> Verdict:
    triggers, leads = find_triggers(trajectory, context)
    groups = _grouped(context, triggers[:_MOST_TRIGGERS])
    notes = []
    if len(triggers) > _MOST_TRIGGERS:
        notes.append(f"only the first {_MOST_TRIGGERS} triggers were followed")
    if len(groups) > _MOST_GROUPS:
        notes.append(f"only the first {_MOST_GROUPS} groups were followed")
    groups = groups[:_MOST_GROUPS]
    fates = [Fate(**answer.written) for answer in context.judge.ask(*_fates(trajectory, context, groups))]
    followed = [_lead(trajectory, group, fate) for group, fate in zip(groups, fates, strict=True)]
    working = [Stage(title="Triggers", leads=leads), Stage(title="Groups, at their origins", leads=followed)]
    origins = {fate.origin: lead.text for fate, lead in zip(fates, followed, strict=True) if not lead.dropped}
    if not origins:
        fallback = "no error could be linked to the ending, so the verdict is all-at-once's"
        return context.run("all-at-once").with_working(working, [fallback, *notes])
    [answer] = context.judge.ask(*_choice(trajectory, context, origins))
    verdict = blame(context, answer.steps, answer, origins[int(answer.label)])
    proof = [
        quote
        for group, fate in zip(groups, fates, strict=True)
        if fate.origin == verdict.step
        for quote in group[0].quotes
    ]
    return verdict.with_working(working, notes).model_copy(
        update={"quotes": tuple(dict.fromkeys((*verdict.quotes, *proof)))}
    )


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    yield from worst_case_for_triggers(trajectory, context)
    length = len(trajectory.steps)
    triggers = [Found(n * length // _MOST_TRIGGERS, "word " * 80, ()) for n in range(min(_MOST_TRIGGERS, 2 * length))]
    yield _grouping(context, triggers)
    yield _fates(
        trajectory, context, [[trigger] for trigger in triggers[::-1][:: max(1, len(triggers) // _MOST_GROUPS)]]
    )
    yield "all-at-once"  # or the final choice, which is no larger


def _grouped(context: Context, triggers: Sequence[Found]) -> list[list[Found]]:
    groups = [[trigger] for trigger in triggers[:1]]
    group_of = {"T1": 0}
    for number, answer in enumerate(context.judge.ask(*_grouping(context, triggers)), 2):
        if answer.label == "new":
            groups.append([])
        group_of[f"T{number}"] = group_of.get(answer.label, len(groups) - 1)
        groups[group_of[f"T{number}"]].append(triggers[number - 1])
    return groups


def _grouping(context: Context, triggers: Sequence[Found]) -> Ask:
    names = [f"T{number}" for number in range(1, len(triggers) + 1)]
    listed = "\n".join(f"{name}, step {found.step}: {found.text}" for name, found in zip(names, triggers, strict=True))
    questions = [
        Choice(context.prompt("trajdebug-group", trigger=name), dict.fromkeys([*names[:place], "new"], ""))
        for place, name in enumerate(names)
        if place
    ]
    return State((), appendix=f"Errors found in the run:\n{listed}"), questions


def _fates(trajectory: Trajectory, context: Context, groups: Sequence[Sequence[Found]]) -> Ask:
    return whole(trajectory), [
        Write(context.prompt("trajdebug-fate", triggers=group[:3]), Fate, about=(group[0].step,)) for group in groups
    ]


def _choice(trajectory: Trajectory, context: Context, origins: Mapping[int, str]) -> Ask:
    remarks = {step: f"Step {step}: {text}" for step, text in origins.items()}
    state = replace(whole(trajectory), appendix="Errors that reach the ending, at their origins:", remarks=remarks)
    return state, [PickStep(context.prompt("trajdebug-choice"), sorted(origins), explain=True, about=tuple(origins))]


def _lead(trajectory: Trajectory, group: Sequence[Found], fate: Fate) -> Lead:
    drops = {
        "it was mere exploration": fate.kind == "exploration",
        "it has no link to the ending": fate.link == "none",
        "a user's message is never the origin": trajectory.steps[fate.origin].kind == "user",
    }
    seen = listing(list(dict.fromkeys(found.step for found in group)))
    text = f"{fate.why.strip()} (seen at {seen}; {fate.state}; link to the ending: {fate.link})"
    return Lead(step=fate.origin, text=text, dropped=next((why for why, applies in drops.items() if applies), None))


METHOD = Method(
    "trajdebug",
    trajdebug,
    "Finds commitments that violate something quotable, and follows each to the ending.",
    needs="chat model",
    options=("all_steps", *all_at_once.METHOD.options),
    worst_case=worst_case,
    stamp=all_at_once.METHOD.stamp,
)
