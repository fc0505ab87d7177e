"""Packing questions into requests that fit a model's context."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from attribution.judges.budget import Meter
from attribution.judges.context_window import Fitter, View
from attribution.judges.models import count_tokens
from attribution.judges.questions import Answer, Ask, ModelError, PickStep, Question, State, Unreadable
from attribution.judges.templates import Templates

# What the two kinds of model have in common, and the two ways of reaching one.


@dataclass(frozen=True)
class QuestionBatch:
    """Questions, by name, that go into one request."""

    view: View
    questions: Mapping[str, Question]
    speakers: Sequence[str]
    context: int


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    input_tokens: int
    output_tokens: int
    """The most that the reply may take."""


class RequestFormat(Protocol):
    """How questions are put to one kind of model, and how its replies are read."""

    function: str
    """The name of litellm's function for it."""
    writes: bool
    most_questions: int
    most_labels: int
    overhead: int
    """The tokens that a request takes whatever it asks."""
    stamp: str
    """Changes when the same question would be worded differently."""

    def size(self, question: Question) -> int:
        """The tokens that a question and its answer add."""

    def request(self, pack: QuestionBatch, problem: Unreadable | None = None) -> Request:
        """`problem` is what was wrong with the last reply."""

    def read(self, response: Mapping[str, Any], pack: QuestionBatch) -> dict[str, Answer | Unreadable]: ...


class Transport(Protocol):
    """How requests reach a model: live, or deferred."""

    attempts: int
    """How often a request goes out while its reply cannot be read."""
    advice: str
    """What the user can do about such a reply."""

    async def send(self, request: Request, name: str, meter: Meter) -> dict[str, Any]:
        """Return the response, and count on the meter what it took. `name` stands for the request's questions."""

    def close(self, name: str) -> None:
        """The request needs no further reply."""

    def revive(self) -> None:
        """Call again after a failure that stopped all calls: the user may have put it right."""


def tokens_of(response: dict[str, Any], request: Request) -> tuple[int, int]:
    """In and out, as the server counted them, or else as we do."""
    usage = response.get("usage") or {}
    taken = usage.get("prompt_tokens") or usage.get("input_tokens")
    if taken:
        return int(taken), int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
    written = "".join(
        str((choice.get("message") or {}).get("content") or "") for choice in response.get("choices") or ()
    )
    return request.input_tokens, min(count_tokens(written), request.output_tokens)


# Packing questions into requests that fit a context, in windows if the log is too long for one.


_MOST_FOR_QUESTIONS = 9000
_WIDE_WINDOW = 12
"""From this many steps on, a window sends two finalists, each with the step before it. A narrower one sends one."""


@dataclass
class Plan:
    packs: list[tuple[QuestionBatch, list[int]]] = field(default_factory=list)
    """Each with its questions' places in the list that was asked."""
    windowed: list[int] = field(default_factory=list)
    """The places of the questions that need a round of windows first."""


class Planner:
    def __init__(self, fitter: Fitter, wire: RequestFormat, templates: Templates) -> None:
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
                plan.packs.append((QuestionBatch(view, named, self._speakers, context), group))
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
