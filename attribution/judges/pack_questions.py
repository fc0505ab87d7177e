"""Packing questions into requests that fit a model's context.

A log that is too long for one request is split into windows. The model picks finalists in each window, and the
question is then asked about the finalists alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attribution.judges.context_window import CONTEXT_ADVICE, LogFitter, View
from attribution.judges.questions import ModelError, PickStep, Query, Question, State
from attribution.judges.request_formats import QuestionBatch, Request, RequestFormat
from attribution.judges.templates import Templates

_MAX_QUESTION_TOKENS = 9000
_TOO_SMALL = f"The model's context has no room for even a few steps beside the task and the question. {CONTEXT_ADVICE}"
_WIDE_WINDOW = 12
"""A window of this many steps or more yields two finalists, each with the step before it. Others yield one."""


class Planner:
    def __init__(self, fitter: LogFitter, request_format: RequestFormat, templates: Templates) -> None:
        self._fitter, self._format, self._templates = fitter, request_format, templates

    def plan(
        self, state: State, questions: Sequence[Question], context: int
    ) -> tuple[list[tuple[QuestionBatch, list[int]]], list[int]]:
        """The batches, each with its questions' positions, and the positions of the questions that need windows."""
        if not questions:
            return [], []
        sizes = [self._format.size(question) for question in questions]
        # Lists of questions all get the same allowance, so that methods see the same log and share cached answers.
        allowance = sizes[0] if len(sizes) == 1 else max(min(context // 3, _MAX_QUESTION_TOKENS), *sizes)
        room = context - self._format.overhead - allowance
        whole = self._fitter.fit(state, room, tightly=len(state.steps) <= 4)
        direct: list[int] = []
        windowed: list[int] = []
        for position, question in enumerate(questions):
            too_many = isinstance(question, PickStep) and len(question.candidates) > self._format.max_labels
            (direct if question.about or (whole and not too_many) else windowed).append(position)
        batches = []
        for view, positions in [(whole, direct)] if whole else self._local_views(state, questions, direct, room):
            for group in self._groups(positions, sizes, allowance):
                named = {f"q{n}": self._as_sent(questions[position], view) for n, position in enumerate(group, 1)}
                batches.append((QuestionBatch(view, named, self._fitter.trajectory.speakers, context), group))
        return batches, windowed

    def windows(self, state: State, question: Question, context: int) -> list[tuple[State, PickStep]]:
        """For each window, a question that picks its finalists. Each window also shows the run's last step."""
        if isinstance(question, PickStep):
            text, candidates = question.text, set(question.candidates)
        else:
            text, candidates = self._templates.render("window"), set(state.steps)
        size = self._format.size(PickStep(text, state.steps[: self._format.max_labels][-200:]))
        blocks = self._fitter.blocks(state, context - self._format.overhead - size, 0.9, self._format.max_labels)
        if len(blocks) == 1:  # the log fits, but not together with the question
            half = len(blocks[0]) // 2
            blocks = [blocks[0][:half], blocks[0][half:]]
        if len(state.steps) <= 4:
            raise ModelError(_TOO_SMALL)
        windows = []
        for block in blocks:
            if choices := [index for index in block if index in candidates]:
                window = replace(state, steps=sorted({*block, state.steps[-1]}))
                windows.append((window, PickStep(text, choices, top=2 if len(block) >= _WIDE_WINDOW else 1)))
        return windows

    def final_round(self, state: State, question: Question, picks: Sequence[Sequence[int]]) -> Query:
        """The original question, asked about the finalists of all windows."""
        finalists = sorted(step for steps in picks for step in steps)
        before = {step - 1 for steps in picks if len(steps) > 1 for step in steps} & set(state.steps)
        shown = sorted({*finalists, *before, state.steps[-1]})
        if isinstance(question, PickStep):
            question = replace(question, candidates=finalists)
        return replace(state, steps=shown), [question]

    def requests(self, state: State, questions: Sequence[Question], context: int) -> Iterator[Request]:
        """The requests that asking would send, for an estimate. The longest steps are taken as the finalists."""
        batches, windowed = self.plan(state, questions, context)
        steps = self._fitter.trajectory.steps
        yield from (self._format.request(batch) for batch, _ in batches)
        for position in windowed:
            picks = []
            for window, pick in self.windows(state, questions[position], context):
                yield from self.requests(window, [pick], context)
                picks.append(sorted(pick.candidates, key=lambda index: -len(steps[index].content))[: pick.top])
            yield from self.requests(*self.final_round(state, questions[position], picks), context)

    def _local_views(
        self, state: State, questions: Sequence[Question], positions: list[int], room: int
    ) -> Iterator[tuple[View, list[int]]]:
        """Group questions by the block that holds their step. Show it, the block before, and other steps named."""
        blocks = self._fitter.blocks(state, room, 0.5, self._format.max_labels // 2) if positions else []
        block_of = {index: number for number, block in enumerate(blocks) for index in block}
        by_block: dict[int, list[int]] = defaultdict(list)
        for position in positions:
            by_block[block_of[max(questions[position].about)]].append(position)
        waiting = list(by_block.items())
        while waiting:
            number, group = waiting.pop(0)
            named = {index for position in group for index in questions[position].about}
            shown = sorted({*(blocks[number - 1] if number else ()), *blocks[number], *named})
            if view := self._fitter.fit(replace(state, steps=shown), room, tightly=len(group) == 1):
                yield view, group
            elif len(group) > 1:
                waiting[:0] = [(number, group[: len(group) // 2]), (number, group[len(group) // 2 :])]
            else:
                raise ModelError(_TOO_SMALL)

    def _groups(self, positions: list[int], sizes: list[int], allowance: int) -> list[list[int]]:
        groups: list[list[int]] = []
        used = 0
        for position in positions:
            if not groups or used + sizes[position] > allowance or len(groups[-1]) == self._format.max_questions:
                groups.append([])
                used = 0
            groups[-1].append(position)
            used += sizes[position]
        return groups

    def _as_sent(self, question: Question, view: View) -> Question:
        """Mask the question's text, and keep only the candidates that are shown."""
        question = replace(question, text=self._fitter.mask(question.text))
        if not isinstance(question, PickStep):
            return question
        shown = set(view.steps)
        return replace(question, candidates=[i for i in question.candidates if i in shown][-self._format.max_labels :])
