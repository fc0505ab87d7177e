"""Packing questions into requests that fit a context, in windows if the log is too long for one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from attribution.judges.errors import ModelError
from attribution.judges.fitting import Fitter, View
from attribution.judges.questions import Ask, PickStep, Question, State
from attribution.judges.templates import Templates
from attribution.judges.wire import Pack, Request, Wire

_MOST_FOR_QUESTIONS = 9000
_WIDE_WINDOW = 12
"""From this many steps on, a window sends two finalists, each with the step before it. A narrower one sends one."""


@dataclass
class Plan:
    packs: list[tuple[Pack, list[int]]] = field(default_factory=list)
    """Each with its questions' places in the list that was asked."""
    windowed: list[int] = field(default_factory=list)
    """The places of the questions that need a round of windows first."""


class Planner:
    def __init__(self, fitter: Fitter, wire: Wire, templates: Templates) -> None:
        self._fitter, self._wire, self._templates = fitter, wire, templates
        self._speakers = fitter.trajectory.speakers

    def plan(self, state: State, questions: Sequence[Question], context: int) -> Plan:
        plan = Plan()
        if not questions:
            return plan
        sizes = [self._wire.size(question) for question in questions]
        # Lists of questions all get the same allowance, so that methods see the same log and share cached answers.
        allowance = sizes[0] if len(sizes) == 1 else max(min(context // 3, _MOST_FOR_QUESTIONS), *sizes)
        room = context - self._wire.overhead - allowance
        whole = self._fitter.fit(state, room, tightly=len(state.steps) <= 4)
        direct: list[int] = []
        for place, question in enumerate(questions):
            crowded = isinstance(question, PickStep) and len(question.candidates) > self._wire.most_labels
            (direct if question.about or (whole and not crowded) else plan.windowed).append(place)
        for view, places in [(whole, direct)] if whole else self._nearby(state, questions, direct, room):
            for group in self._groups(places, sizes, allowance):
                named = {f"q{n}": self._narrowed(questions[place], view) for n, place in enumerate(group, 1)}
                plan.packs.append((Pack(view, named, self._speakers, context), group))
        return plan

    def windows(self, state: State, question: Question, context: int) -> list[tuple[State, PickStep]]:
        """For each stretch of the run, a question that picks its finalists. Each also shows how the run ended."""
        if isinstance(question, PickStep):
            text, candidates = question.text, set(question.candidates)
        else:
            text, candidates = self._templates.render("window"), set(state.steps)
        size = self._wire.size(PickStep(text, state.steps[: self._wire.most_labels][-200:]))
        blocks = self._fitter.blocks(state, context - self._wire.overhead - size, 0.9, self._wire.most_labels)
        if len(blocks) == 1:  # it fits, but not beside the question
            half = len(blocks[0]) // 2
            blocks = [blocks[0][:half], blocks[0][half:]]
        if len(state.steps) <= 4:
            raise _too_small()
        return [
            (
                replace(state, steps=sorted({*block, state.steps[-1]})),
                PickStep(text, among, top=2 if len(block) >= _WIDE_WINDOW else 1),
            )
            for block in blocks
            if (among := [index for index in block if index in candidates])
        ]

    def final(self, state: State, question: Question, picks: Sequence[Sequence[int]]) -> Ask:
        """The question itself, on each window's finalists."""
        finalists = sorted(step for steps in picks for step in steps)
        before = {step - 1 for steps in picks if len(steps) > 1 for step in steps} & set(state.steps)
        shown = sorted({*finalists, *before, state.steps[-1]})
        if isinstance(question, PickStep):
            question = replace(question, candidates=finalists)
        return replace(state, steps=shown), [question]

    def requests(self, state: State, questions: Sequence[Question], context: int) -> Iterator[Request]:
        """What asking would send, with the longest steps standing in for finalists."""
        plan, steps = self.plan(state, questions, context), self._fitter.trajectory.steps
        yield from (self._wire.request(pack) for pack, _ in plan.packs)
        for place in plan.windowed:
            picks = []
            for window, pick in self.windows(state, questions[place], context):
                yield from self.requests(window, [pick], context)
                picks.append(sorted(pick.candidates, key=lambda index: -len(steps[index].content))[: pick.top])
            yield from self.requests(*self.final(state, questions[place], picks), context)

    def _nearby(
        self, state: State, questions: Sequence[Question], places: list[int], room: int
    ) -> Iterator[tuple[View, list[int]]]:
        """Show a question the stretch that holds its step and the stretch before, and any other step it names."""
        blocks = self._fitter.blocks(state, room, 0.5, self._wire.most_labels // 2) if places else []
        block_of = {index: number for number, block in enumerate(blocks) for index in block}
        routed: dict[int, list[int]] = defaultdict(list)
        for place in places:
            routed[block_of[max(questions[place].about)]].append(place)
        waiting = list(routed.items())
        while waiting:
            number, group = waiting.pop(0)
            named = {index for place in group for index in questions[place].about}
            shown = sorted({*(blocks[number - 1] if number else ()), *blocks[number], *named})
            if view := self._fitter.fit(replace(state, steps=shown), room, tightly=len(group) == 1):
                yield view, group
            elif len(group) > 1:
                waiting[:0] = [(number, group[: len(group) // 2]), (number, group[len(group) // 2 :])]
            else:
                raise _too_small()

    def _groups(self, places: list[int], sizes: list[int], allowance: int) -> list[list[int]]:
        groups: list[list[int]] = []
        used = 0
        for place in places:
            if not groups or used + sizes[place] > allowance or len(groups[-1]) == self._wire.most_questions:
                groups.append([])
                used = 0
            groups[-1].append(place)
            used += sizes[place]
        return groups

    def _narrowed(self, question: Question, view: View) -> Question:
        """Only a step that is shown can be picked."""
        question = replace(question, text=self._fitter.mask(question.text))
        if not isinstance(question, PickStep):
            return question
        shown = set(view.steps)
        return replace(question, candidates=[i for i in question.candidates if i in shown][-self._wire.most_labels :])


def _too_small() -> ModelError:
    return ModelError(
        "The model's context has no room for even a few steps beside the task and the question. "
        "Use a model with a larger context, or give its true size with --context-tokens."
    )
