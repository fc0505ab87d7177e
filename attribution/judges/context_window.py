"""Fitting a run's steps, and the questions about them, into a model's context.

`LogFitter` shows the steps whole, with noise folded, or cut to heads and tails. `Planner` packs the questions into
requests. It splits a log that is still too long into windows, in each of which the model picks finalists. The question
is then asked about the finalists alone.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from attribution.core import Step, Trajectory, one_line
from attribution.judges.models import count_tokens, count_tokens_uncached
from attribution.judges.questions import Example, ModelError, PickStep, Query, Question, State
from attribution.judges.request_formats import QuestionBatch, Request, RequestFormat, View
from attribution.judges.templates import Templates

CONTEXT_ADVICE = "Use a model with a larger context, or give its true size with --context-tokens."
# The possible limits on one step's tokens. With few of them, requests on one run stay alike, so prefix caches hit.
_CAPS = [round(20 * 1.2**level) for level in range(64)]
_MIN_CAP, _WINDOW_CAP = _CAPS[5], _CAPS[11]
_GAP_TOKENS = 14  # tokens for the line that stands for steps that are not shown
_OUR_TAGS = re.compile(r"<(?=/?(?:step|log|task|agents)\b)")
_EXAMPLE_TAGS = re.compile(r"<(?=/?example\b)")
_EXAMPLE_CAPS = (160, 80, 40)
"""The possible limits on the tokens of an example's task, of its step and of its reason."""
_EXAMPLES_SHARE = 0.25
"""Of the room that the task leaves."""
_MAX_QUESTION_TOKENS = 9000
_TOO_SMALL = f"The model's context has no room for even a few steps beside the task and the question. {CONTEXT_ADVICE}"
_WIDE_WINDOW = 12
"""A window of this many steps or more yields two finalists, each with the step before it. Others yield one."""


class LogFitter:
    """Renders states of one run. The task is never cut, and a step keeps its number whatever is left out."""

    def __init__(
        self,
        trajectory: Trajectory,
        templates: Templates,
        mask: Callable[[str], str],
        reference: str | None,
        symptom: str | None,
        findings: str = "",
        examples: Sequence[Example] = (),
    ) -> None:
        self.trajectory, self.mask, self._templates = trajectory, mask, templates
        header = {"task": trajectory.task, "reference": reference, "symptom": symptom, "findings": findings}
        self._header = {name: self.escape(text or "") for name, text in header.items()}
        self._text, self._size, self._tag = cache(self._step_text), cache(self._step_size), cache(self._step_tag)
        self._agents = cache(self._agent_descriptions)
        self._examples, self._fit_examples = examples, cache(self._examples_text)

    def fit(self, state: State, room: int, tightly: bool = False) -> View | None:
        """The state in `room` tokens, or None if steps would be too short to judge. `tightly` allows shorter ones."""
        left = self._room_for_steps(state, room)
        if state.page:
            examples = self._fit_examples(room)[1]
            text = self._render(replace(state, appendix=state.page(left)), room, [], [])
            return View(text, state.steps, count_tokens_uncached(text), frozenset(), frozenset(), examples)
        for folded in (False, True):
            if self._fits(state, left, folded, None):
                return self._view(state, room, folded, None)
        caps = _CAPS if tightly else _CAPS[_CAPS.index(_MIN_CAP) :]
        too_wide = bisect_left(caps, True, key=lambda cap: not self._fits(state, left, True, cap))
        return self._view(state, room, True, caps[too_wide - 1]) if too_wide else None

    def blocks(self, state: State, room: int, share: float, max_steps: int) -> list[list[int]]:
        """Split the steps into consecutive blocks that each take about this share of the room."""
        limit = self._room_for_steps(state, room) * share
        blocks: list[list[int]] = [[]]
        used = 0
        for index in state.steps:
            size = self._tokens(state, index, True, _WINDOW_CAP)
            if len(blocks[-1]) >= 2 and (used + size > limit or len(blocks[-1]) == max_steps):
                blocks.append([])
                used = 0
            blocks[-1].append(index)
            used += size
        return blocks

    def step(self, index: int, folded: bool) -> tuple[str, str]:
        """A step's opening tag and its whole text, as a model is shown them."""
        return self._tag(index)[0], self._text(index, folded, None)

    def measure(self, state: State, room: int) -> tuple[int, float]:
        """The tokens that are left for steps, and the share of their text that does not fit: 1 if it needs windows."""
        left = self._room_for_steps(state, room)
        if not self._fits(state, left, True, _MIN_CAP):
            return left, 1
        return left, max(0, 1 - left / max(1, sum(self._tokens(state, index, True, None) for index in state.steps)))

    def _room_for_steps(self, state: State, room: int) -> int:
        """The tokens that are left for steps."""
        frame = count_tokens(self._render(state, room, ["(no steps)"], []))
        gaps = sum(after != before + 1 for before, after in zip([-1, *state.steps], state.steps, strict=False))
        if frame + _MIN_CAP > room:
            problem = "The task and the question alone fill the model's context, and the task is never cut."
            raise ModelError(f"{problem} {CONTEXT_ADVICE}")
        return room - frame - gaps * _GAP_TOKENS

    def _fits(self, state: State, left: int, folded: bool, cap: int | None) -> bool:
        totals = accumulate(self._tokens(state, index, folded, cap) for index in state.steps)
        return all(total <= left for total in totals)  # stops counting at the first step that does not fit

    def _tokens(self, state: State, index: int, folded: bool, cap: int | None) -> int:
        size = self._size(index, folded, state.summaries.get(index))
        remark = count_tokens(state.remarks[index]) if index in state.remarks else 0
        return self._tag(index)[1] + remark + (size if cap is None else min(size, self._cap(state, index, cap)))

    def _cap(self, state: State, index: int, cap: int) -> int:
        if index in state.focus:
            return cap * 6
        return max(_CAPS[0], cap // 4) if self.trajectory.steps[index].purpose == "routing" else cap

    def _view(self, state: State, room: int, folded: bool, cap: int | None) -> View:
        lines, cut, expected = [], set(), 0
        for index in state.steps:
            if index > expected:
                lines.append(f"(steps {expected} to {index - 1} are not shown)")
            text = self._text(index, folded, state.summaries.get(index))
            if cap is not None and self._size(index, folded, state.summaries.get(index)) > self._cap(state, index, cap):
                text = clip(text, self._cap(state, index, cap))
                cut.add(index)
            lines.append(f"{self._tag(index)[0]}\n{text}\n</step>")
            expected = index + 1
        text = self._render(state, room, lines, [state.remarks[i] for i in state.steps if i in state.remarks])
        changed = (i for i in state.steps if folded and self._text(i, True, None) != self._text(i, False, None))
        tokens, examples = count_tokens_uncached(text), self._fit_examples(room)[1]
        return View(text, state.steps, tokens, frozenset(changed), frozenset(cut), examples)

    def _render(self, state: State, room: int, steps: list[str], remarks: list[str]) -> str:
        trajectory = self.trajectory
        ends = bool(state.steps) and state.steps[-1] == len(trajectory.steps) - 1
        return self._fit_examples(room)[0] + self._templates.render(
            "log",
            **self._header,
            agents=self._agents(room // 8),
            steps=steps,
            final_answer=clip(self.escape(trajectory.final_answer or ""), 300) if ends else "",
            appendix=self.mask(state.appendix),
            remarks=[self.mask(remark) for remark in remarks],
        )

    def _examples_text(self, room: int) -> tuple[str, int]:
        """The text that precedes the run, and its number of examples. All are shortened before the last is dropped."""
        for number in range(len(self._examples), 0, -1):
            limit = (room - count_tokens(self._header["task"])) * _EXAMPLES_SHARE
            for cap in _EXAMPLE_CAPS:
                shown = [self._example(example, cap) for example in self._examples[:number]]
                text = self._templates.render("examples", examples=shown)
                if count_tokens(text) <= limit:
                    return f"{text}\n\n", number
        return "", 0

    def _example(self, example: Example, cap: int) -> dict[str, object]:
        body = _step_body(example.step, folded=True)
        texts = {"task": example.task, "agent": example.agent, "text": body, "reason": example.reason}
        shown = {name: clip(_EXAMPLE_TAGS.sub("< ", self.escape(text)), cap) for name, text in texts.items()}
        return {**shown, "step": example.step.index, "last": example.steps - 1}

    def _agent_descriptions(self, room: int) -> dict[str, str]:
        described = list(self.trajectory.descriptions.items())[: room // 50]
        each = min(2000, 2 ** (room // max(1, len(described))).bit_length() // 2)
        return {self.escape(one_line(name, 60)): clip(self.escape(text), each) for name, text in described}

    def _step_tag(self, index: int) -> tuple[str, int]:
        step = self.trajectory.steps[index]
        fields = {"agent": step.agent, "kind": step.kind != "agent" and step.kind, "to": step.recipient}
        shown = "".join(f" {name}={json.dumps(one_line(v, 80), ensure_ascii=False)}" for name, v in fields.items() if v)
        tag = f"<step n={index}{self.escape(shown)}{'' if step.parent is None else f' started-by={step.parent}'}>"
        return tag, count_tokens(tag) + 6

    def _step_text(self, index: int, folded: bool, summary: str | None) -> str:
        if summary is not None:
            return f"[summary] {self.escape(summary)}"
        step = self.trajectory.steps[index]
        if folded and not any(span.kind == "noise" for span in step.spans):
            return self._text(index, False, None)
        return self.escape(_step_body(step, folded))

    def _step_size(self, index: int, folded: bool, summary: str | None) -> int:
        return count_tokens_uncached(self._text(index, folded, summary))

    def escape(self, text: str) -> str:
        """Mask credentials, and break up tags with which a log could close its step or imitate another."""
        return _OUR_TAGS.sub("< ", self.mask(text))


def clip(text: str, tokens: int) -> str:
    """Cut the middle out of a text until it fits in this many tokens."""
    keep = min(len(text), tokens * 4)
    while keep > 0:
        head, tail = keep * 3 // 5, keep * 2 // 5
        short = text if keep == len(text) else f"{text[:head]} [… cut …] {text[len(text) - tail :]}"
        size = count_tokens(short)
        if size <= tokens:
            return short
        keep = min(keep - 1, keep * tokens // size)
    return "…" if text else ""


def _step_body(step: Step, folded: bool) -> str:
    parts = [
        f"[{span.label} folded]" if folded and span and span.kind == "noise" else text
        for _, text, span in step.pieces()
    ]
    lines = ["".join(parts).strip(), *(f"calls {call}" for call in step.tool_calls)]
    if step.error:
        lines.append("[error]" if step.error in step.text else f"[error: {step.error}]")
    return "\n".join(filter(None, lines))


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
