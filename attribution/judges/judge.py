"""The judge that a method puts its questions to."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel

from attribution.core import SHORTENED, Trajectory, Usage, count, digest, listing
from attribution.judges import loop
from attribution.judges.budget import Meter
from attribution.judges.errors import ModelError, Overflow
from attribution.judges.fitting import Fitter
from attribution.judges.masking import mask
from attribution.judges.planning import Planner
from attribution.judges.questions import Answer, Ask, PickStep, Question, State, Write
from attribution.judges.service import Paid, Service
from attribution.judges.wire import Pack

Written = TypeVar("Written", bound=BaseModel)

_TIGHTER = 0.7


class _Uncached(Exception):
    """Raised in place of a call when only the cache may answer."""


class Judge:
    """Answers for one verdict on one run, and keeps account of what that took and what was shortened."""

    def __init__(
        self,
        service: Service,
        trajectory: Trajectory,
        reference: str | None = None,
        symptom: str | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._service, self._cancel = service, cancel or threading.Event()
        self.writes = service.wire.writes
        self._paid: dict[str, Paid] = {}
        self._unpaid = Meter()
        self._folded: set[int] = set()
        self._cut: set[int] = set()
        self._windowed = self._masked = False
        fitter = Fitter(trajectory, service.templates, self._mask, reference, symptom)
        self._planner = Planner(fitter, service.wire, service.templates)

    def ask(self, state: State, questions: Sequence[Question]) -> list[Answer]:
        """The answers, in order. Requests go side by side, and cached answers cost nothing."""
        return loop.run(self._ask(state, questions), self._cancel)

    def ask_each(self, asks: Iterable[Ask]) -> list[list[Answer]]:
        """Several states at once."""
        return loop.run(loop.together(self._ask(*ask) for ask in asks), self._cancel)

    def ask_until(self, asks: Iterable[tuple[State, Question]], enough: Callable[[Answer], bool]) -> list[Answer]:
        """The answers up to the first that is `enough`, as if asked one by one, though a window goes at a time."""
        answers: list[Answer] = []
        waiting = iter(asks)
        while window := list(islice(waiting, self._service.settings.concurrency)):
            if loop.run(self._window(window, enough, answers), self._cancel):
                break
        return answers

    def write(self, state: State, text: str, schema: type[Written], about: tuple[int, ...] = ()) -> Written:
        return schema.model_validate(self.ask(state, [Write(text, schema, about=about)])[0].written)

    def estimate(self, state: State, questions: Sequence[Question]) -> Usage:
        """What asking would take with an empty cache and the longest replies, if no call has to be repeated."""
        model, meter = self._service.model, Meter()
        for request in self._planner.requests(state, questions, model.context):
            tokens = request.input_tokens, request.output_tokens
            meter.add(1, sum(tokens), model.cost(*tokens))
        return meter.usage

    @property
    def usage(self) -> Usage:
        """Cached answers count as if they were paid for again."""
        calls_by_request = {paid.request: paid.calls for paid in self._paid.values()}
        meter = Meter(calls=sum(calls_by_request.values()))
        for paid in self._paid.values():
            meter.add(0, paid.tokens, paid.cost)
        meter.count(self._unpaid)
        return meter.usage

    @property
    def notes(self) -> tuple[str, ...]:
        cut = sorted(self._cut)
        notes = {
            f"{SHORTENED}: noise folded in {count(len(self._folded), 'step')}": self._folded,
            f"{SHORTENED}: {'steps' if len(cut) > 1 else 'step'} {listing(cut, 4)} cut to head and tail": cut,
            f"{SHORTENED}: judged in windows": self._windowed,
            "credentials masked in the prompt": self._masked and (self._paid or self._unpaid.calls),
        }
        return tuple(note for note, applies in notes.items() if applies)

    async def _window(
        self, window: list[tuple[State, Question]], enough: Callable[[Answer], bool], answers: list[Answer]
    ) -> bool:
        """What the cache already settles is not asked again. A failure past the answer that is enough does no harm."""
        for calling in (False, True):
            works = (self._ask(state, [question], calling=calling) for state, question in window)
            found: list[Answer] = []
            for result in await asyncio.gather(*works, return_exceptions=True):
                if isinstance(result, _Uncached):
                    break
                if isinstance(result, BaseException):
                    raise result
                found += result
                if enough(found[-1]) or len(found) == len(window):
                    answers += found
                    return enough(found[-1])
        raise AssertionError("a call either answers or raises")

    async def _ask(
        self, state: State, questions: Sequence[Question], context: int | None = None, calling: bool = True
    ) -> list[Answer]:
        context = context or self._service.model.context
        plan = self._planner.plan(state, questions, context)
        answers: dict[int, Answer] = {}

        async def direct(pack: Pack, places: list[int]) -> None:
            self._windowed |= len(pack.view.steps) < len(state.steps)
            asked = [questions[place] for place in places]
            answers.update(zip(places, await self._answer(pack, state, asked, calling), strict=True))

        async def windowed(place: int) -> None:
            self._windowed = True
            windows = self._planner.windows(state, questions[place], context)
            picks = await loop.together(self._finalists(*window, context, calling) for window in windows)
            [answers[place]] = await self._ask(*self._planner.final(state, questions[place], picks), context, calling)

        await loop.together([*(direct(*pack) for pack in plan.packs), *map(windowed, plan.windowed)])
        return [answers[place] for place in range(len(questions))]

    async def _finalists(self, state: State, pick: PickStep, context: int, calling: bool) -> list[int]:
        [answer] = await self._ask(state, [pick], context, calling)
        return list(answer.steps)[: pick.top]

    async def _answer(self, pack: Pack, state: State, questions: list[Question], calling: bool) -> list[Answer]:
        """Answer one request. If the server finds it too long, ask its questions again on a tighter fit."""
        service = self._service
        keys = service.keys(pack)
        paid = service.cached(keys)
        too_long = digest("too long", keys, pack.context)
        try:
            if len(paid) < len(keys):
                if service.cache.get([too_long]):
                    raise Overflow("the server turned it down before")
                if not calling:
                    raise _Uncached
                paid = await service.answer(pack, keys, paid, self._unpaid)
        except Overflow as overflow:
            request = service.wire.request(pack)
            tighter = int(min(pack.context, request.input_tokens + request.output_tokens + 400) * _TIGHTER)
            if tighter < 512:
                raise ModelError(
                    f"Even the shortest form of this log is too long for the server ({overflow})."
                ) from None
            answers = await self._ask(state, questions, tighter, calling)
            service.cache.put({too_long: "true"})  # so that a repeat goes straight to the answers that it has
            return answers
        self._paid.update({keys[name]: entry for name, entry in paid.items()})
        self._folded |= pack.view.folded
        self._cut |= pack.view.cut
        return [paid[name].answer for name in pack.questions]

    def _mask(self, text: str) -> str:
        masked = mask(text) if self._service.settings.mask_secrets else text
        self._masked |= masked != text
        return masked
