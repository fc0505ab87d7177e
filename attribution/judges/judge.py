"""The judge that a method asks, and the model service behind it, which caches answers and shares one budget."""

import asyncio
import json
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from pydantic import BaseModel

from attribution.core import SHORTENED, Settings, Step, Trajectory, Usage, UsageError, count, digest, listing
from attribution.judges.batch_and_paste import Deferred, DeferredTransport
from attribution.judges.budget import Budget, Meter
from attribution.judges.client import LiveTransport
from attribution.judges.context_window import LogFitter, Planner
from attribution.judges.masking import mask
from attribution.judges.models import find_model
from attribution.judges.prompt_cache import SharedPrefixes
from attribution.judges.questions import (
    YES_OR_NO,
    Answer,
    Cancelled,
    Choice,
    Example,
    ModelError,
    Pending,
    Query,
    Question,
    State,
    Write,
)
from attribution.judges.replies import TruncatedReply, UnreadableReply
from attribution.judges.request_formats import (
    SHRINK,
    ChatFormat,
    ContextOverflow,
    DecisionFormat,
    QuestionBatch,
    ReplyLimit,
    Request,
    schema_of,
)
from attribution.judges.templates import Templates

T = TypeVar("T")
Written = TypeVar("Written", bound=BaseModel)

_LONGER_REPLIES = "Allow more with -o reply_tokens=N, or lower the model's reasoning_effort."
_LOOP_LOCK = threading.Lock()


class AnswerCache(Protocol):
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """The cached answers among these keys."""

    def put(self, answers: Mapping[str, str], /) -> None: ...


class MemoryCache:
    """For use without a workspace."""

    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return {key: self._answers[key] for key in keys if key in self._answers}

    def put(self, answers: Mapping[str, str]) -> None:
        self._answers.update(answers)


class RenewedAnswers:
    """For asking again: it hides the answers that a cache had before, and replaces them as new ones come."""

    def __init__(self, cache: AnswerCache) -> None:
        self._cache, self._renewed = cache, set[str]()

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return self._cache.get(self._renewed.intersection(keys))

    def put(self, answers: Mapping[str, str]) -> None:
        self._cache.put(answers)
        self._renewed.update(answers)


class CachedAnswer(BaseModel, frozen=True):
    """An answer as it is cached, with its share of what its request cost."""

    answer: Answer
    request: str
    calls: int
    tokens: float
    cost: float | None


class ModelService:
    """One model, with the cache, the budget and the transport that all of a runner's judges share."""

    def __init__(
        self, settings: Settings, templates: Templates, cache: AnswerCache, key: str | None, deferred: Deferred | None
    ) -> None:
        assert settings.model
        self.settings, self.templates, self.cache, self._deferred = settings, templates, cache, deferred
        self.model = find_model(settings.model, settings)
        if settings.max_cost is not None and not self.model.priced:
            raise UsageError(f"{self.model.name} has no known price, so --max-cost cannot be kept. Use --max-calls.")
        if deferred and self.model.is_decision_model:
            raise UsageError(f"A batch file is for a chat model, and {self.model.name} is a decision model.")
        self.format = DecisionFormat(templates) if self.model.is_decision_model else ChatFormat(self.model, templates)
        self.budget = Budget(settings.max_calls, settings.max_cost)
        self._live = LiveTransport(self.model, self.format.litellm_function, settings, key, self.budget)
        self._transport = DeferredTransport(deferred, self.model, self.budget) if deferred else self._live
        self._in_flight: dict[str, asyncio.Event] = {}
        self._limit_key = digest("too few reply tokens", self.model.name, self.model.reasoning_effort)
        too_few = int(cache.get([self._limit_key]).get(self._limit_key, 0))
        self.reply_limit = ReplyLimit(self.model, lambda: self._transport.capacity, too_few)

    @property
    def is_live(self) -> bool:
        return self._deferred is None

    def reset_failure(self) -> None:
        """Allow calls again after a failure that stopped them all, since the user may have fixed its cause."""
        self._live.fatal_error = None

    def keys(self, batch: QuestionBatch) -> dict[str, str]:
        """Each question's key in the cache."""
        stamp = (self.model.name, self.format.stamp, batch.view.stamp)
        return {name: digest(stamp, _as_json(question)) for name, question in batch.questions.items()}

    def cached(self, keys: dict[str, str]) -> dict[str, CachedAnswer]:
        found = self.cache.get(keys.values())
        return {name: CachedAnswer.model_validate_json(found[key]) for name, key in keys.items() if key in found}

    async def answer(
        self, batch: QuestionBatch, keys: dict[str, str], cached: dict[str, CachedAnswer], wasted: Meter
    ) -> dict[str, CachedAnswer]:
        """Ask the questions that `cached` lacks, and return all answers. Calls that bring none count on `wasted`."""
        while in_flight := next((self._in_flight[key] for key in keys.values() if key in self._in_flight), None):
            await in_flight.wait()  # another method is asking the same question
            cached = self.cached(keys)
        done = asyncio.Event()
        self._in_flight.update(dict.fromkeys(keys.values(), done))
        try:
            return await self._request(batch, keys, cached, wasted)
        finally:
            self._in_flight = {key: event for key, event in self._in_flight.items() if event is not done}
            done.set()

    async def _request(
        self, batch: QuestionBatch, keys: dict[str, str], cached: dict[str, CachedAnswer], wasted: Meter
    ) -> dict[str, CachedAnswer]:
        """Send requests until all is answered, the tries are used up, or a reply that is cut off cannot get longer."""
        request_id, meter, limit = f"misstep-{digest(keys)}", Meter(), self.reply_limit
        problem: UnreadableReply | None = None
        tries, cut_at = self._transport.attempts, 0
        is_paid_for = self._deferred is not None and request_id in self._deferred.replies
        try:
            while len(cached) < len(keys):
                if not tries:
                    advice = _LONGER_REPLIES if isinstance(problem, TruncatedReply) else self._transport.advice
                    raise ModelError(f"The model's reply {problem}. {advice}")
                rest = replace(batch, questions={n: q for n, q in batch.questions.items() if n not in cached})
                plain = self.format.request(rest, problem)
                make = partial(limit.apply, plain, cut_at, may_refit=not is_paid_for)
                request, response = await self._transport.send(make, request_id, meter)
                results = self.format.read(response, rest)
                problem = next((result for result in results.values() if isinstance(result, UnreadableReply)), None)
                if answers := {name: result for name, result in results.items() if isinstance(result, Answer)}:
                    cached = cached | self._store(answers, keys, meter)
                    meter = Meter()
                tries -= 1
                if isinstance(problem, TruncatedReply):
                    cut_at = request.output_tokens
                    if self._deferred:  # it was written in an earlier round, and only its reply tells its limit
                        used = request.tokens_used(response)[1]
                        cut_at = used if 2 * used > plain.output_tokens else cut_at
                    can_grow = await self._make_room(plain, request_id, cut_at, problem.while_reasoning)
                    tries = tries + problem.while_reasoning if can_grow else 0
        finally:
            wasted.count(meter)
        if cut_at and limit.too_few:
            self._save_limit(min(cut_at, limit.too_few))
        if self._deferred:
            self._deferred.waiting.pop(request_id, None)
        return cached

    async def _make_room(self, request: Request, request_id: str, cut_at: int, while_reasoning: bool) -> bool:
        """Whether a reply that was cut off can have more tokens. A deferred request is recorded again with them."""
        if while_reasoning and not self.model.reply_tokens:
            self.reply_limit.too_few = max(self.reply_limit.too_few, cut_at)
            if self._deferred:
                self._save_limit(cut_at)
        if self._deferred:
            del self._deferred.waiting[request_id]
        longer = self.reply_limit.apply(request, cut_at, may_refit=True)
        if longer.output_tokens > cut_at and isinstance(self._transport, DeferredTransport):
            await self._transport.defer(longer, request_id)
        return longer.output_tokens > cut_at

    def _save_limit(self, too_few: int) -> None:
        """So that later launches start with enough room to reason."""
        if too_few > int(self.cache.get([self._limit_key]).get(self._limit_key, 0)):
            self.cache.put({self._limit_key: str(too_few)})

    def _store(self, answers: dict[str, Answer], keys: dict[str, str], meter: Meter) -> dict[str, CachedAnswer]:
        share = {"tokens": meter.tokens / len(answers), "cost": meter.cost and meter.cost / len(answers)}
        request = uuid4().hex[:12]
        entries = {
            name: CachedAnswer(answer=answer, request=request, calls=meter.calls, **share)
            for name, answer in answers.items()
        }
        self.cache.put({keys[name]: entry.model_dump_json(exclude_defaults=True) for name, entry in entries.items()})
        return entries


class _CacheMiss(Exception):
    """Raised in place of a call when only the cache may answer."""


class Judge:
    """Answers the questions for one verdict on one run, and records their usage and how the log was shortened."""

    def __init__(
        self,
        service: ModelService,
        trajectory: Trajectory,
        reference: str | None = None,
        symptom: str | None = None,
        cancel: threading.Event | None = None,
        findings: str = "",
        examples: Sequence[Example] = (),
    ) -> None:
        """`findings` is what a grader found wrong. Of the `examples`, the last are left out if room is short."""
        self._service, self._cancel = service, cancel or threading.Event()
        self.can_write = not service.model.is_decision_model
        self._answers: dict[str, CachedAnswer] = {}
        self._wasted = Meter()
        self._folded: set[int] = set()
        self._cut: set[int] = set()
        self._windowed = self._masked = False
        self.fitter = LogFitter(trajectory, service.templates, self._mask, reference, symptom, findings, examples)
        self.examples_shown = 0
        self._prefixes = SharedPrefixes(service.model.cache_mark is not None and service.is_live, len(trajectory.steps))
        self._planner = Planner(self.fitter, service.format, service.templates)

    def ask(self, state: State, questions: Sequence[Question]) -> list[Answer]:
        """The answers, in order. Requests are sent concurrently, and cached answers cost nothing."""
        return _run(self._ask(state, questions), self._cancel)

    def ask_each(self, queries: Iterable[Query]) -> list[list[Answer]]:
        """`ask` for several states, concurrently."""
        return _run(_gather(self._ask(*query) for query in queries), self._cancel)

    def ask_until(self, queries: Iterable[Query], stop: Callable[[Answer], bool]) -> list[Answer]:
        """The answers to one-question queries, up to the first that meets `stop`. They go out in concurrent groups."""
        answers: list[Answer] = []
        waiting = iter(queries)
        while group := list(islice(waiting, self._service.settings.concurrency)):
            answers += _run(self._ask_group(group, stop), self._cancel)
            if stop(answers[-1]):
                break
        return answers

    def write(self, state: State, text: str, schema: type[Written], about: tuple[int, ...] = ()) -> Written:
        """Ask one `Write` question, and return the answer as an instance of its schema."""
        return schema.model_validate(self.ask(state, [Write(text, schema, about=about)])[0].written)

    def estimate(self, state: State, questions: Sequence[Question]) -> Usage:
        """The usage of `ask` with an empty cache and the longest replies, if no call has to be repeated."""
        model, meter = self._service.model, Meter()
        for request in map(self._service.reply_limit.apply, self._planner.requests(state, questions, model.context)):
            meter.add(1, request.size, model.highest_cost(request.input_tokens, request.output_tokens))
        return meter.usage

    def measure(self, state: State, question: Question) -> tuple[int, float]:
        """`LogFitter.measure` for a request that asks this one question."""
        model, request_format = self._service.model, self._service.format
        return self.fitter.measure(state, model.context - request_format.overhead - request_format.size(question))

    @property
    def usage(self) -> Usage:
        """Cached answers count as if they were paid for again."""
        calls_by_request = {entry.request: entry.calls for entry in self._answers.values()}
        meter = Meter(calls=sum(calls_by_request.values()))
        for entry in self._answers.values():
            meter.add(0, entry.tokens, entry.cost)
        meter.count(self._wasted)
        return meter.usage

    @property
    def notes(self) -> tuple[str, ...]:
        cut = sorted(self._cut)
        notes = {
            f"{SHORTENED}: noise folded in {count(len(self._folded), 'step')}": self._folded,
            f"{SHORTENED}: {'steps' if len(cut) > 1 else 'step'} {listing(cut, 4)} cut to head and tail": cut,
            f"{SHORTENED}: judged in windows": self._windowed,
            "credentials masked in the prompt": self._masked and (self._answers or self._wasted.calls),
        }
        return tuple(note for note, applies in notes.items() if applies)

    async def _ask_group(self, group: list[Query], stop: Callable[[Answer], bool]) -> list[Answer]:
        """Try the cache alone first. A failure after the first answer that meets `stop` is ignored."""
        for cache_only in (True, False):
            tasks = (self._ask(*query, cache_only=cache_only) for query in group)
            answers: list[Answer] = []
            for result in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(result, _CacheMiss):
                    break
                if isinstance(result, BaseException):
                    raise result
                answers += result
                if stop(answers[-1]) or len(answers) == len(group):
                    return answers
        raise AssertionError("a call either answers or raises")

    async def _ask(
        self, state: State, questions: Sequence[Question], context: int | None = None, cache_only: bool = False
    ) -> list[Answer]:
        context = context or self._service.model.context
        batches, windowed = self._planner.plan(state, questions, context)
        answers: dict[int, Answer] = {}
        for batch, _ in () if cache_only else batches:
            self._prefixes.plan(batch)

        async def ask_directly(batch: QuestionBatch, positions: list[int]) -> None:
            self._windowed |= len(batch.view.steps) < len(state.steps)
            asked = [questions[position] for position in positions]
            answers.update(zip(positions, await self._answer(batch, (state, asked), cache_only), strict=True))

        async def ask_in_windows(position: int) -> None:
            self._windowed = True
            windows = self._planner.windows(state, questions[position], context)
            picked = await _gather(self._ask(window, [pick], context, cache_only) for window, pick in windows)
            picks = [list(answer.steps)[: pick.top] for (_, pick), [answer] in zip(windows, picked, strict=True)]
            final_round = self._planner.final_round(state, questions[position], picks)
            [answers[position]] = await self._ask(*final_round, context, cache_only)

        await _gather([*(ask_directly(*batch) for batch in batches), *map(ask_in_windows, windowed)])
        return [answers[position] for position in range(len(questions))]

    async def _answer(self, batch: QuestionBatch, query: Query, cache_only: bool) -> list[Answer]:
        """Answer one batch. If the server finds it too long, ask its questions again with a smaller context."""
        service = self._service
        keys = service.keys(batch)
        cached = service.cached(keys)
        too_long_key = digest("too long", keys, batch.context)
        try:
            if len(cached) < len(keys):
                if service.cache.get([too_long_key]):
                    raise ContextOverflow("the server turned it down before")
                if cache_only:
                    raise _CacheMiss
                async with self._prefixes.marks(batch) as marks:
                    cached = service.cached(keys) if marks else cached  # it may have waited for another request
                    cached = await service.answer(replace(batch, cache_marks=marks), keys, cached, self._wasted)
        except ContextOverflow as error:
            smaller = int(min(batch.context, service.format.request(batch).size + 400) * SHRINK)
            if smaller < 512:
                raise ModelError(f"Even the shortest form of this log is too long for the server ({error}).") from None
            if not service.is_live:  # the answers come in a later round, which may not be given this reply again
                service.cache.put({too_long_key: "true"})
            answers = await self._ask(*query, smaller, cache_only)
            service.cache.put({too_long_key: "true"})  # so that a repeat skips the call that would be rejected
            return answers
        self._answers.update({keys[name]: entry for name, entry in cached.items()})
        self._folded |= batch.view.folded
        self._cut |= batch.view.cut
        self.examples_shown = max(self.examples_shown, batch.view.examples)
        return [cached[name].answer for name in batch.questions]

    def _mask(self, text: str) -> str:
        masked = mask(text) if self._service.settings.mask_secrets else text
        self._masked |= masked != text
        return masked


def check_connection(service: ModelService) -> str:
    """Try a model with one small question, before any log is sent. Returns a summary, or raises."""
    greeting = Step(index=0, agent="Tester", text=f"Hello. ({uuid4().hex[:8]})")  # never in the cache
    started = time.perf_counter()
    judge = Judge(service, Trajectory(task="Say hello.", steps=[greeting]))
    judge.ask(State([0]), [Choice("Does step 0 say hello?", YES_OR_NO)])
    model = service.model
    seconds, kind = time.perf_counter() - started, "decision" if model.is_decision_model else "chat"
    outcome = f"It answered in {seconds:.1f} s, as a {kind} model with {model.context:,} tokens."
    return outcome if model.priced else f"{outcome} Its price is unknown."


def _as_json(question: Question) -> str:
    """What a cache key holds of a question."""
    fields = vars(question) | ({"schema": schema_of(question, ())} if isinstance(question, Write) else {})
    return json.dumps({name: value for name, value in fields.items() if name != "about"})


def _run(work: Coroutine[Any, Any, T], cancel: threading.Event) -> T:
    """Block until the work is done. Setting `cancel`, or Ctrl+C, abandons its calls at once."""
    if cancel.is_set():
        work.close()
        raise Cancelled
    with _LOOP_LOCK:
        future = asyncio.run_coroutine_threadsafe(work, _event_loop())
    try:
        while not wait([future], timeout=0.1).done:
            if cancel.is_set():
                raise Cancelled
        return future.result()
    finally:
        future.cancel()


async def _gather(tasks: Iterable[Awaitable[T]]) -> list[T]:
    """Let all tasks end, so that each answer is cached or deferred. Then raise any error, or else any `Pending`."""
    results = await asyncio.gather(*tasks, return_exceptions=True)
    if failures := [result for result in results if isinstance(result, BaseException)]:
        raise min(failures, key=lambda failure: isinstance(failure, Pending))
    return [result for result in results if not isinstance(result, BaseException)]


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """The loop on which all model calls run. It has its own thread, so a notebook's loop is never touched."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="misstep-judges", daemon=True).start()
    return loop
