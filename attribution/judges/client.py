"""Calling a model through litellm, with bounded retries and within the budget."""

import asyncio
import json
import math
import os
import random
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterable, Sequence
from concurrent.futures import wait
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from attribution.core import Settings, clean, load_settings, one_line
from attribution.judges.budget import Budget, Meter
from attribution.judges.masking import mask, without_keys
from attribution.judges.models import Model, destination, find_model, litellm
from attribution.judges.questions import Cancelled, ModelError, Overflow, Pending
from attribution.judges.requests import Request, tokens_of

# The one event loop on which all model calls run. It has its own thread, so a notebook's loop is never touched.


T = TypeVar("T")
_STARTING = threading.Lock()


def run(work: Coroutine[Any, Any, T], cancel: threading.Event) -> T:
    """Block until the work is done. Setting `cancel`, or Ctrl+C, abandons its calls at once."""
    if cancel.is_set():
        work.close()
        raise Cancelled
    with _STARTING:
        future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        while not wait([future], timeout=0.1).done:
            if cancel.is_set():
                raise Cancelled
        return future.result()
    finally:
        future.cancel()


async def together(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let all of them end, so that each answer is cached or deferred, and only then raise the gravest failure."""
    results = await asyncio.gather(*works, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, Pending))
    return [result for result in results if not isinstance(result, BaseException)]


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="misstep-judges", daemon=True).start()
    return loop


# What a failed call means: what to tell the user, and whether trying again can help.


_TOO_LONG = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input|request|state|payload|messages?).{0,20} too (long|large)"
    r"|too many (input )?tokens|exceeds?.{0,40}(tokens?|context)\b|token (count|limit).{0,30}exceed",
    re.IGNORECASE,
)
_STATED_LIMIT = re.compile(r"(?:context (?:length|size|window) (?:is |of |\()|n_ctx\W+|tokens > )(\d{3,8})")
_UNREACHABLE = re.compile(r"connection error|cannot connect|connect call failed|connection (refused|attempts)", re.I)
_PARAMETERS = {
    "response_format": re.compile(r"response_format|json_schema|json_object|grammar|schema|structured output", re.I),
    "temperature": re.compile("temperature"),
    "max_tokens": re.compile("max_completion_tokens"),
}


@dataclass(frozen=True)
class Failure:
    kind: Literal["fatal", "final", "passing", "timeout", "unreachable", "overflow", "parameter"]
    """After a fatal one, no call can succeed. A final one would only happen again."""
    message: str
    wait: float | None = None
    """The seconds that the server asked for."""
    parameter: str | None = None
    """The one that the server does not take."""
    limit: int | None = None
    """The size of the context, where the server tells it."""
    sent: bool = True


def understand(error: Exception, model: Model, key: str | None, parameters: set[str], timeout: float) -> Failure:
    """`parameters` are those that the request carried."""
    library, where = litellm(), destination(model)[0]
    text = mask(without_keys(clean(str(error)), key))
    said = one_line(re.sub(r"^(?:litellm\.\w+: |\w+(?:Error|Exception)(?:: | - ))+", "", text), 240).rstrip(".")
    status = getattr(error, "status_code", None)
    if isinstance(error, TimeoutError | library.Timeout):
        return Failure(
            "timeout", f"No reply came from {where} in {timeout:g} seconds. Raise MISSTEP_TIMEOUT, or try later."
        )
    if status in (401, 403) or re.search(
        r"api[ _]key (is )?not valid|missing credentials|(invalid|incorrect|missing).{0,12}api[ _-]key", text, re.I
    ):
        # Servers echo the key, or parts of it, so their words are left out.
        return Failure(
            "fatal", f"The key for {model.name} is missing, wrong or not allowed to use it. {key_advice(model)}"
        )
    if status == 402 or re.search(r"insufficient_quota|exceeded your current quota|credit balance", text):
        return Failure("fatal", f"The account behind {model.name} is out of credit. Top it up, or use another model.")
    rate_limited = status == 429 and "too large" not in text
    if (
        isinstance(error, library.ContextWindowExceededError)
        or status == 413
        or (_TOO_LONG.search(text) and not rate_limited)
    ):
        stated = _STATED_LIMIT.search(text)
        return Failure("overflow", said, limit=int(stated[1]) if stated else None)
    for name, pattern in _PARAMETERS.items():
        if name in parameters and status in (400, 422, 500, 501) and pattern.search(text):
            return Failure(
                "parameter", said, parameter=name, sent=not isinstance(error, library.UnsupportedParamsError)
            )
    if status == 404 or re.search(r"model.{0,80}(not found|does not exist)|(invalid|unknown) model", text, re.I):
        return Failure("fatal", f"{model.name} was not found at {where} ({said}). Check the model's name and address.")
    if _UNREACHABLE.search(text):
        return Failure("unreachable", f"Cannot reach {where}. Check that the server is running, and its address.")
    if rate_limited:
        message = f"The rate limit at {where} was met (429). Lower --concurrency, or try later."
        return Failure("passing", message, _retry_after(error))
    if isinstance(error, library.ContentPolicyViolationError):
        return Failure("final", f"The model refused to judge this log ({said}). Try another model.")
    if status is None or status >= 500 or status in (408, 409):
        said = "its reply is not one of this API" if "Traceback" in text else said
        return Failure("passing", f"The server at {where} failed ({said}). Try again later.", _retry_after(error))
    return Failure(
        "final", f"The server at {where} rejected the request ({status}: {said}). Check the model's settings."
    )


def key_advice(model: Model) -> str:
    return f"Set {model.variable}_API_KEY, or enter the key in the dashboard's sidebar."


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    value = str(headers.get("retry-after", ""))
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else None


# Calling a model, with bounded retries and within the budget.


_TRIES = {"passing": 3, "unreachable": 3, "timeout": 2}
_OTHER_KEYS = {"GEMINI": ["GOOGLE_API_KEY"], "ANTHROPIC": ["ANTHROPIC_AUTH_TOKEN"]}
_LONGEST_WAIT = 60
_HEAD_START = 3.0
"""Seconds for which the first call goes alone, so that a wrong key costs one request and not a burst."""


class Live:
    """The line to a model's server. Used on the judges' event loop only."""

    attempts = 2
    advice = "Try again, or use a stronger model."

    def __init__(self, model: Model, function: str, settings: Settings, key: str | None, budget: Budget) -> None:
        self._model, self._function, self._key, self._budget = model, function, key, budget
        self._timeout = settings.timeout
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._contact: asyncio.Event | None = None
        self._alone = asyncio.Lock()
        self._counted = False
        """Whether the server has answered, and so shown how it counts tokens."""
        self._refused: set[str] = set()
        self._too_long = math.inf
        self._undercount = 1.1 if "gpt" in model.name or model.decides else 1.5
        """How many of the server's tokens one of ours may turn out to be."""
        self._fatal: str | None = None
        """Why no more calls are made."""

    async def send(self, request: Request, name: str, meter: Meter) -> dict[str, Any]:
        failures = 0
        while True:
            async with self._slots, self._head_start(), self._alone_until_counted():
                outcome = await self._attempt(request, meter)
            if not isinstance(outcome, Failure):
                return outcome
            if outcome.kind == "parameter":  # it is left out from now on, so this cannot go on for ever
                continue
            failures += 1
            if failures >= _TRIES.get(outcome.kind, 1):
                if outcome.kind == "unreachable":
                    self._fatal = outcome.message
                raise (Overflow if outcome.kind == "overflow" else ModelError)(outcome.message)
            if outcome.kind != "timeout":
                pause = 0.5 * 3 ** (failures - 1) * random.uniform(1, 1.3) if outcome.wait is None else outcome.wait
                await asyncio.sleep(min(pause, _LONGEST_WAIT))

    def close(self, name: str) -> None:
        pass

    def revive(self) -> None:
        self._fatal = None

    @asynccontextmanager
    async def _head_start(self) -> AsyncIterator[None]:
        """The others wait for the first call to end, but not for long."""
        if self._contact is None:
            self._contact = asyncio.Event()
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._contact.wait(), _HEAD_START)
            self._contact.set()
        try:
            yield
        finally:
            self._contact.set()

    @asynccontextmanager
    async def _alone_until_counted(self) -> AsyncIterator[None]:
        """Under a limit on cost, only one call at a time may rest on a guess at how the server counts."""
        async with self._alone:
            if self._budget.max_cost is not None and not self._counted:
                yield
                return
        yield

    async def _attempt(self, request: Request, meter: Meter) -> dict[str, Any] | Failure:
        model, size = self._model, request.input_tokens + request.output_tokens
        if problem := self._fatal or self._unusable():
            raise ModelError(problem)
        if size >= self._too_long:
            raise Overflow("the server has turned down a shorter request")
        most = model.cost(request.input_tokens * self._undercount, request.output_tokens) or 0
        await self._budget.reserve(most)
        # A call that is cancelled or times out may be billed all the same.
        calls, tokens = 1, (request.input_tokens, request.output_tokens)
        arguments = self._arguments(request)
        try:
            async with asyncio.timeout(self._timeout):
                reply = await getattr(litellm(), self._function)(**arguments)
            response: dict[str, Any] = json.loads(without_keys(json.dumps(reply.model_dump(), default=str), self._key))
            tokens = tokens_of(response, request)
            self._undercount = max(self._undercount, 1.05 * tokens[0] / request.input_tokens)
            self._counted = True
            return response
        except Exception as error:  # litellm's errors have no common base, and some failures are not wrapped at all
            failure = understand(error, model, self._key, set(arguments), self._timeout)
            calls, tokens = int(failure.sent), tokens if failure.kind == "timeout" else (0, 0)
            self._learn(failure, size)
            return failure
        finally:
            cost = model.cost(*tokens) if any(tokens) else 0.0
            self._budget.settle(most, calls, sum(tokens), cost)
            meter.add(calls, sum(tokens), cost)

    def _learn(self, failure: Failure, size: int) -> None:
        if failure.kind == "fatal":
            self._fatal = failure.message
        elif failure.kind == "overflow":
            self._too_long = min(self._too_long, size, (failure.limit or math.inf) + 1)
        elif failure.parameter:
            self._refused.add(failure.parameter)

    def _unusable(self) -> str | None:
        model = self._model
        if model.provider is None:
            return (
                f"No model is known as {model.name}. Name its provider too, as in openai/{model.name} or "
                f"ollama_chat/{model.name}, or give its server's address with --api-base."
            )
        if (
            model.provider in ("openai", "anthropic", "gemini", "typesafe")
            and not model.address
            and not self._has_key()
        ):
            return f"There is no key for {model.name}. {key_advice(model)}"
        return None

    def _has_key(self) -> bool:
        names = [f"{self._model.variable}_API_KEY", *_OTHER_KEYS.get(self._model.variable, ())]
        return bool(self._key) or any(map(os.getenv, names))

    def _arguments(self, request: Request) -> dict[str, Any]:
        model, key = self._model, self._key
        if model.address and not self._has_key():
            key = "none"  # a local server wants no key, but the clients insist on one
        arguments = {name: value for name, value in request.body.items() if name not in self._refused}
        arguments |= {"model": model.route, "api_base": model.api_base, "api_key": key, "timeout": self._timeout + 5}
        if "max_tokens" in self._refused:
            arguments["max_completion_tokens"] = request.output_tokens
        if not model.decides:
            arguments["max_retries"] = 0
        if not model.decides and model.provider in ("ollama", "ollama_chat"):
            arguments["num_ctx"] = model.context  # past its small default, Ollama drops text without a word
        return arguments


# Embeddings from a hosted model.


def embed(model: str, texts: Sequence[str]) -> list[list[float]]:
    """One vector for each text, in order. The key and the address come from the provider's usual variables."""
    settings = load_settings().model_copy(update={"api_base": None})
    sent = [(mask(text) if settings.mask_secrets else text) or " " for text in texts]
    try:
        reply = litellm().embedding(model=model, input=sent, timeout=settings.timeout)
        return [list(item["embedding"]) for item in sorted(reply.data, key=lambda item: item["index"])]
    except Exception as error:  # litellm's errors have no common base
        failure = understand(error, find_model(model, settings), None, set(), settings.timeout)
        raise ModelError(failure.message) from None
