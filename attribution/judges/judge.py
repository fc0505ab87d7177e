"""The judge that a method asks, and the model service behind it, which caches answers and shares one budget."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol, TypeVar
from uuid import uuid4

from pydantic import BaseModel

from attribution.core import SHORTENED, Settings, Step, Trajectory, Usage, UsageError, count, digest, listing
from attribution.judges import client
from attribution.judges.batch import Deferred, DeferredLine
from attribution.judges.budget import Budget, Meter
from attribution.judges.client import Live
from attribution.judges.context_window import Fitter
from attribution.judges.masking import mask
from attribution.judges.models import find_model
from attribution.judges.questions import (
    YES_OR_NO,
    Answer,
    Ask,
    Choice,
    ModelError,
    Overflow,
    PickStep,
    Question,
    State,
    Unreadable,
    Write,
)
from attribution.judges.request_formats import Chat, Decision, schema_of
from attribution.judges.requests import Planner, QuestionBatch, RequestFormat, Transport
from attribution.judges.templates import Templates

# Where a model's answers are kept.


class AnswerCache(Protocol):
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Those of the keys that it holds, with their values."""

    def put(self, answers: Mapping[str, str], /) -> None: ...


class MemoryCache:
    """For use without a workspace."""

    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return {key: self._answers[key] for key in keys if key in self._answers}

    def put(self, answers: Mapping[str, str]) -> None:
        self._answers.update(answers)


# One model as all the judges of a launch share it: its cache, its budget and the way to reach it.


class CachedAnswer(BaseModel, frozen=True):
    """An answer as it is cached, with its share of what its request cost."""

    answer: Answer
    request: str
    calls: int
    tokens: float
    cost: float | None


class ModelService:
    def __init__(
        self, settings: Settings, templates: Templates, cache: AnswerCache, key: str | None, deferred: Deferred | None
    ) -> None:
        assert settings.model
        self.settings, self.templates, self.cache = settings, templates, cache
        self.model = find_model(settings.model, settings)
        if settings.max_cost is not None and not self.model.priced:
            raise UsageError(f"{self.model.name} has no known price, so --max-cost cannot be kept. Use --max-calls.")
        if deferred and self.model.decides:
            raise UsageError(f"A batch file is for a chat model, and {self.model.name} is a decision model.")
        self.wire: RequestFormat = Decision(templates) if self.model.decides else Chat(self.model, templates)
        self.budget = Budget(settings.max_calls, settings.max_cost)
        self._line: Transport = (
            DeferredLine(deferred, self.model, self.budget)
            if deferred
            else Live(self.model, self.wire.function, settings, key, self.budget)
        )
        self._busy: dict[str, asyncio.Event] = {}

    def revive(self) -> None:
        self._line.revive()

    def keys(self, pack: QuestionBatch) -> dict[str, str]:
        """Each question's key in the cache."""
        stamp = (self.model.name, self.wire.stamp, pack.view.stamp)
        return {name: digest(stamp, _described(question)) for name, question in pack.questions.items()}

    def cached(self, keys: dict[str, str]) -> dict[str, CachedAnswer]:
        found = self.cache.get(keys.values())
        return {name: CachedAnswer.model_validate_json(found[key]) for name, key in keys.items() if key in found}

    async def answer(
        self, pack: QuestionBatch, keys: dict[str, str], paid: dict[str, CachedAnswer], unpaid: Meter
    ) -> dict[str, CachedAnswer]:
        """Ask for what `paid`, the cached answers, lacks. Calls that bring no answer are counted on `unpaid`."""
        while busy := next((self._busy[key] for key in keys.values() if key in self._busy), None):
            await busy.wait()  # another method is asking the same
            paid = self.cached(keys)
        done = asyncio.Event()
        self._busy.update(dict.fromkeys(keys.values(), done))
        try:
            return await self._answer(pack, keys, dict(paid), unpaid)
        finally:
            self._busy = {key: event for key, event in self._busy.items() if event is not done}
            done.set()

    async def _answer(
        self, pack: QuestionBatch, keys: dict[str, str], paid: dict[str, CachedAnswer], unpaid: Meter
    ) -> dict[str, CachedAnswer]:
        name = f"misstep-{digest(keys)}"
        problem: Unreadable | None = None
        meter = Meter()
        try:
            for _ in range(self._line.attempts):
                if len(paid) == len(keys):
                    break
                rest = replace(pack, questions={n: q for n, q in pack.questions.items() if n not in paid})
                read = self.wire.read(await self._line.send(self.wire.request(rest, problem), name, meter), rest)
                problem = next((result for result in read.values() if isinstance(result, Unreadable)), None)
                if answers := {n: result for n, result in read.items() if isinstance(result, Answer)}:
                    paid |= self._keep(answers, keys, meter)
                    meter = Meter()
        finally:
            unpaid.count(meter)
        if problem:
            raise ModelError(f"The model's reply {problem}. {self._line.advice}")
        self._line.close(name)
        return paid

    def _keep(self, answers: dict[str, Answer], keys: dict[str, str], meter: Meter) -> dict[str, CachedAnswer]:
        share = {"tokens": meter.tokens / len(answers), "cost": meter.cost and meter.cost / len(answers)}
        request = uuid4().hex[:12]
        paid = {
            name: CachedAnswer(answer=answer, request=request, calls=meter.calls, **share)
            for name, answer in answers.items()
        }
        self.cache.put({keys[name]: entry.model_dump_json(exclude_defaults=True) for name, entry in paid.items()})
        return paid


def _described(question: Question) -> str:
    fields = vars(question) | ({"schema": schema_of(question, ())} if isinstance(question, Write) else {})
    return json.dumps({name: value for name, value in fields.items() if name != "about"})


# The judge that a method puts its questions to.


Written = TypeVar("Written", bound=BaseModel)

_TIGHTER = 0.7


class _Uncached(Exception):
    """Raised in place of a call when only the cache may answer."""


class Judge:
    """Answers for one verdict on one run, and keeps account of what that took and what was shortened."""

    def __init__(
        self,
        service: ModelService,
        trajectory: Trajectory,
        reference: str | None = None,
        symptom: str | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._service, self._cancel = service, cancel or threading.Event()
        self.writes = service.wire.writes
        self._paid: dict[str, CachedAnswer] = {}
        self._unpaid = Meter()
        self._folded: set[int] = set()
        self._cut: set[int] = set()
        self._windowed = self._masked = False
        fitter = Fitter(trajectory, service.templates, self._mask, reference, symptom)
        self._planner = Planner(fitter, service.wire, service.templates)

    def ask(self, state: State, questions: Sequence[Question]) -> list[Answer]:
        """The answers, in order. Requests go side by side, and cached answers cost nothing."""
        return client.run(self._ask(state, questions), self._cancel)

    def ask_each(self, asks: Iterable[Ask]) -> list[list[Answer]]:
        """Several states at once."""
        return client.run(client.together(self._ask(*ask) for ask in asks), self._cancel)

    def ask_until(self, asks: Iterable[tuple[State, Question]], enough: Callable[[Answer], bool]) -> list[Answer]:
        """The answers up to the first that is `enough`, as if asked one by one, though a window goes at a time."""
        answers: list[Answer] = []
        waiting = iter(asks)
        while window := list(islice(waiting, self._service.settings.concurrency)):
            if client.run(self._window(window, enough, answers), self._cancel):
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

        async def direct(pack: QuestionBatch, places: list[int]) -> None:
            self._windowed |= len(pack.view.steps) < len(state.steps)
            asked = [questions[place] for place in places]
            answers.update(zip(places, await self._answer(pack, state, asked, calling), strict=True))

        async def windowed(place: int) -> None:
            self._windowed = True
            windows = self._planner.windows(state, questions[place], context)
            picks = await client.together(self._finalists(*window, context, calling) for window in windows)
            [answers[place]] = await self._ask(*self._planner.final(state, questions[place], picks), context, calling)

        await client.together([*(direct(*pack) for pack in plan.packs), *map(windowed, plan.windowed)])
        return [answers[place] for place in range(len(questions))]

    async def _finalists(self, state: State, pick: PickStep, context: int, calling: bool) -> list[int]:
        [answer] = await self._ask(state, [pick], context, calling)
        return list(answer.steps)[: pick.top]

    async def _answer(
        self, pack: QuestionBatch, state: State, questions: list[Question], calling: bool
    ) -> list[Answer]:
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


# Trying out a model before any log is sent to it.


def check_connection(service: ModelService) -> str:
    """Put one small question to the model, and say how it went. A failure raises."""
    greeting = Step(index=0, agent="Tester", text=f"Hello. ({uuid4().hex[:8]})")  # never in the cache
    started = time.perf_counter()
    judge = Judge(service, Trajectory(task="Say hello.", steps=[greeting]))
    judge.ask(State([0]), [Choice("Does step 0 say hello?", YES_OR_NO)])
    model = service.model
    seconds, kind = time.perf_counter() - started, "decision" if model.decides else "chat"
    outcome = f"It answered in {seconds:.1f} s, as a {kind} model with {model.context:,} tokens."
    return outcome if model.priced else f"{outcome} Its price is unknown."
