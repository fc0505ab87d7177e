"""Calling a model through litellm, with bounded retries and within the budget."""

import asyncio
import json
import math
import os
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from attribution.core import Settings, digest, load_settings
from attribution.judges.budget import Budget, Meter
from attribution.judges.failures import Failure, TruncationCheck, classify, key_advice
from attribution.judges.masking import mask, without_invisible, without_keys
from attribution.judges.models import PROVIDERS, Model, find_model, litellm
from attribution.judges.prompt_cache import marked
from attribution.judges.questions import ModelError
from attribution.judges.request_formats import SHRINK, ContextOverflow, Request

_TRIES = {"transient": 3, "unreachable": 3, "rate limit": 3, "timeout": 2}  # any other kind of failure gets one
_NEED_A_KEY = ("openai", "anthropic", "gemini", "typesafe")
_MAX_WAIT = 60  # seconds between tries, after a server's error
_RATE_LIMIT_WAIT = 70
"""Seconds for which a rate limit that lets no call through is waited out. Most limits are per minute."""
_FIRST_CALL_WAIT = 3.0
"""Seconds for which other calls wait for the first, so that a wrong key costs one request and not many."""


class LiveTransport:
    """Sends requests to a model's server. Use it on the judges' event loop only."""

    attempts = 2
    """How often a request is sent while its reply cannot be read."""
    advice = "Try again, or use a stronger model."

    def __init__(self, model: Model, function: str, settings: Settings, key: str | None, budget: Budget) -> None:
        self._model, self._function, self._key, self._budget = model, function, _clean_key(model, key), budget
        self._timeout = settings.timeout
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._first_call: asyncio.Event | None = None
        self._serial = asyncio.Lock()
        self._calibrated = False
        """Whether the server has answered once, so that `_token_ratio` is measured and not guessed."""
        self._rejected: set[str] = set()
        """The parameters that the server does not accept."""
        self._rejected_schemas: set[str] = set()
        self._takes_schemas = False
        """Whether the server has accepted a schema, so that rejecting one says nothing of the others."""
        self._rejected_size = math.inf
        self.capacity = model.context
        """The tokens that a request and its reply can be expected to fit in."""
        self._truncation = TruncationCheck(model)
        self._replies = self._calls_in_flight = 0
        self._paused_until = 0.0
        """After a rate limit, no call is made before this time on the monotonic clock."""
        self._limited_since: float | None = None
        """When the rate limit was first met, if no call has got through since."""
        self._token_ratio = 1.1 if "gpt" in model.name or model.is_decision_model else 1.5
        """The most tokens that the server may count for each that we count."""
        self.fatal_error: str | None = None
        """While this is set, no call is made."""

    async def send(self, make: Callable[[], Request], request_id: str, meter: Meter) -> tuple[Request, dict[str, Any]]:
        """Return the request and its response, and add each call that it took to the meter.

        The request is made when its turn comes, so that it has what earlier calls have shown of the model.
        """
        failures, replies = 0, self._replies
        while True:
            async with self._slots, self._after_first_call(), self._serial_until_calibrated():
                while (pause := self._paused_until - time.monotonic()) > 0 and not self.fatal_error:
                    await asyncio.sleep(pause)
                request = make()
                outcome = await self._attempt(request, meter)
            if not isinstance(outcome, Failure):
                return request, outcome
            # Neither can loop for ever: later calls leave the parameter out, and the room for a reply only shrinks.
            if outcome.kind == "parameter" or (outcome.kind == "overflow" and make().size < request.size):
                continue
            if outcome.kind == "rate limit":
                self._pause(outcome)
                if outcome.retry_after is None or replies < self._replies:  # or other calls get through, so this will
                    failures, replies = 0, self._replies
            failures += 1
            if failures >= _TRIES.get(outcome.kind, 1):
                if outcome.kind == "unreachable":
                    self.fatal_error = outcome.message
                raise (ContextOverflow if outcome.kind == "overflow" else ModelError)(outcome.message)
            if outcome.kind in ("transient", "unreachable"):
                backoff = 0.5 * 3 ** (failures - 1) * random.uniform(1, 1.3)
                await asyncio.sleep(min(backoff if outcome.retry_after is None else outcome.retry_after, _MAX_WAIT))

    def _pause(self, failure: Failure) -> None:
        """Hold back all calls for as long as the server asks, or else for doubling times. Stop them if it lasts."""
        now, patience = time.monotonic(), min(_RATE_LIMIT_WAIT, self._timeout)
        if self._limited_since is None or now > self._paused_until + _RATE_LIMIT_WAIT:
            self._limited_since = now
        lasted = now - self._limited_since
        if lasted >= patience and not self._calls_in_flight:  # a call that is still running has got through
            self.fatal_error, self._limited_since = failure.message, None
            raise ModelError(failure.message)
        wait = min(max(lasted, 0.5), 20) if failure.retry_after is None else failure.retry_after
        self._paused_until = max(self._paused_until, now + wait)

    @asynccontextmanager
    async def _after_first_call(self) -> AsyncIterator[None]:
        """Make later calls wait until the first has ended, or has run for `_FIRST_CALL_WAIT`."""
        if self._first_call is None:
            self._first_call = asyncio.Event()
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._first_call.wait(), _FIRST_CALL_WAIT)
            self._first_call.set()
        try:
            yield
        finally:
            self._first_call.set()

    @asynccontextmanager
    async def _serial_until_calibrated(self) -> AsyncIterator[None]:
        """With a cost limit, send one call at a time until the server has shown how it counts tokens."""
        async with self._serial:
            if self._budget.max_cost is not None and not self._calibrated:
                yield
                return
        yield

    async def _attempt(self, request: Request, meter: Meter) -> dict[str, Any] | Failure:
        model = self._model
        if problem := self.fatal_error or self._setup_problem():
            raise ModelError(problem)
        if request.size >= self._rejected_size:
            raise ContextOverflow("the server has turned down a shorter request")
        reserved = model.highest_cost(request.input_tokens * self._token_ratio, request.output_tokens) or 0
        await self._budget.reserve(reserved)
        # A call that is cancelled or times out may still be billed.
        calls, tokens, cached = 1, (request.input_tokens, request.output_tokens), (0, 0)
        arguments = self._arguments(request)
        sent = {*arguments, *(["cache_marks"] if self._is_marked(request) else [])}
        self._calls_in_flight += 1
        try:
            async with asyncio.timeout(self._timeout):
                reply = await getattr(litellm(), self._function)(**arguments)
            response: dict[str, Any] = json.loads(without_keys(json.dumps(reply.model_dump(), default=str), self._key))
            tokens, cached = request.tokens_used(response), _cached_tokens(response)
            self._token_ratio = max(self._token_ratio, 1.05 * tokens[0] / request.input_tokens)
            self._calibrated = True
            self._replies, self._limited_since = self._replies + 1, None
            self._takes_schemas |= "response_format" in sent
            cut = self._truncation.failure(request, tokens[0])
            if cut and cut.limit:
                self._remember(cut, request)
            return cut or response
        except Exception as error:  # litellm's errors have no common base, and some failures are not wrapped at all
            failure = classify(error, model, self._key, sent, self._timeout, request.input_tokens)
            calls, tokens = int(failure.sent), tokens if failure.kind == "timeout" else (0, 0)
            self._remember(failure, request)
            return failure
        finally:
            self._calls_in_flight -= 1
            cost = model.cost(*tokens, *cached) if any(tokens) else 0.0
            self._budget.settle(reserved, calls, sum(tokens), cost)
            meter.add(calls, sum(tokens), cost)

    def _remember(self, failure: Failure, request: Request) -> None:
        if failure.kind == "fatal":
            self.fatal_error = failure.message
        elif failure.kind == "overflow":
            self._rejected_size = min(self._rejected_size, request.size, (failure.limit or math.inf) + 1)
            stated = failure.limit if failure.limit and failure.limit < request.size else None
            self.capacity = min(self.capacity, stated or int(request.size * SHRINK))
        elif failure.parameter == "schema" or (failure.parameter == "response_format" and self._takes_schemas):
            self._rejected_schemas.add(digest(request.body["response_format"]))
        elif failure.parameter:
            self._rejected.add(failure.parameter)

    def _setup_problem(self) -> str | None:
        model = self._model
        if model.provider is None:
            return (
                f"No model is known as {model.name}. Name its provider too, as in openai/{model.name} or "
                f"ollama_chat/{model.name}, or give its server's address with --api-base."
            )
        if self._key and (odd := next((i for i, c in enumerate(self._key, 1) if not c.isascii()), None)):
            return f"Character {odd} of the key is “{self._key[odd - 1]}”, which no key has. Copy the key again."
        if model.provider in _NEED_A_KEY and not model.address and not self._has_key():
            return f"There is no key for {model.name}. {key_advice(model)}"
        return None

    def _has_key(self) -> bool:
        provider = PROVIDERS.get(self._model.provider or "")
        return bool(
            self._key or (provider.key_variable if provider else os.getenv(f"{self._model.env_prefix}_API_KEY"))
        )

    def _is_marked(self, request: Request) -> bool:
        return bool(request.cache_marks) and "cache_marks" not in self._rejected

    def _arguments(self, request: Request) -> dict[str, Any]:
        model, key = self._model, self._key
        if model.address and not self._has_key():
            key = "none"  # a local server needs no key, but the client libraries require one
        arguments = {name: value for name, value in request.body.items() if name not in self._rejected}
        arguments |= {"model": model.route, "api_base": model.api_base, "api_key": key, "timeout": self._timeout + 5}
        if self._rejected_schemas and digest(arguments.get("response_format")) in self._rejected_schemas:
            del arguments["response_format"]
        if self._is_marked(request):
            arguments["messages"] = marked(arguments["messages"], request.cache_marks, model)
        if "reasoning_effort" in arguments and model.provider == "openai" and not model.info:
            arguments["allowed_openai_params"] = ["reasoning_effort"]  # litellm would refuse it for an unlisted model
        if "max_tokens" in self._rejected:
            arguments["max_completion_tokens"] = request.output_tokens
        if not model.is_decision_model:
            arguments["max_retries"] = 0
        if not model.is_decision_model and model.is_ollama:
            arguments["num_ctx"] = model.context  # Ollama silently drops text past its small default
        return arguments


def _clean_key(model: Model, key: str | None) -> str | None:
    """The key to send. None leaves it to litellm to read the provider's variable, if that needs no cleaning."""
    if key := without_invisible(key or ""):
        return key
    provider = PROVIDERS.get(model.provider or "")
    variable = (provider and provider.key_variable) or f"{model.env_prefix}_API_KEY"
    given = os.getenv(variable, "") if variable.endswith("_API_KEY") else ""
    cleaned = without_invisible(given)
    return None if cleaned == given and given.isascii() else cleaned or None


def embed(model: str, texts: Sequence[str]) -> list[list[float]]:
    """A hosted model's embedding of each text. The key and the address come from the provider's usual variables."""
    settings = load_settings().model_copy(update={"api_base": None})
    sent = [(mask(text) if settings.mask_secrets else text) or " " for text in texts]
    try:
        reply = litellm().embedding(model=model, input=sent, timeout=settings.timeout)
        return [list(item["embedding"]) for item in sorted(reply.data, key=lambda item: item["index"])]
    except Exception as error:  # litellm's errors have no common base
        failure = classify(error, find_model(model, settings), None, set(), settings.timeout)
        raise ModelError(failure.message) from None


def _cached_tokens(response: dict[str, Any]) -> tuple[int, int]:
    """The input tokens that were read from the provider's prompt cache, and those that were written to it."""
    details = (response.get("usage") or {}).get("prompt_tokens_details") or {}
    return details.get("cached_tokens") or 0, details.get("cache_creation_tokens") or 0
