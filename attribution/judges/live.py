"""Calling a model, with bounded retries and within the budget."""

import asyncio
import json
import math
import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from attribution.core import Settings
from attribution.judges.budget import Budget, Meter
from attribution.judges.catalogue import Model, litellm
from attribution.judges.errors import ModelError, Overflow
from attribution.judges.failures import Failure, key_advice, understand
from attribution.judges.masking import without_keys
from attribution.judges.wire import Request, tokens_of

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
