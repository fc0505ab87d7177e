"""Calling a model through litellm, with bounded retries and within the budget."""

import asyncio
import json
import math
import os
import random
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

from attribution.core import Settings, clean, load_settings, one_line
from attribution.judges.budget import Budget, Meter
from attribution.judges.masking import mask, without_keys
from attribution.judges.models import Model, destination, find_model, litellm
from attribution.judges.questions import ModelError
from attribution.judges.request_formats import ContextOverflow, Request

_TRIES = {"transient": 3, "unreachable": 3, "timeout": 2}  # any other kind of failure gets one
_NEED_A_KEY = ("openai", "anthropic", "gemini", "typesafe")
_OTHER_KEYS = {"GEMINI": ["GOOGLE_API_KEY"], "ANTHROPIC": ["ANTHROPIC_AUTH_TOKEN"]}
_MAX_WAIT = 60  # seconds between tries
_FIRST_CALL_WAIT = 3.0
"""Seconds for which other calls wait for the first, so that a wrong key costs one request and not many."""

_TOO_LONG = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input|request|state|payload|messages?).{0,20} too (long|large)"
    r"|too many (input )?tokens|exceeds?.{0,40}(tokens?|context)\b|token (count|limit).{0,30}exceed",
    re.IGNORECASE,
)
_STATED_LIMIT = re.compile(r"(?:context (?:length|size|window) (?:is |of |\()|n_ctx\W+|tokens > )(\d{3,8})")
_UNREACHABLE = re.compile(r"connection error|cannot connect|connect call failed|connection (refused|attempts)", re.I)
_BAD_KEY = re.compile(
    r"api[ _]key (is )?not valid|missing credentials|(invalid|incorrect|missing).{0,12}api[ _-]key", re.I
)
_PARAMETERS = {
    "response_format": re.compile(r"response_format|json_schema|json_object|grammar|schema|structured output", re.I),
    "temperature": re.compile("temperature"),
    "max_tokens": re.compile("max_completion_tokens"),
}


@dataclass(frozen=True)
class _Failure:
    """A failed call: what to tell the user, and whether trying again can help."""

    kind: Literal["fatal", "permanent", "transient", "timeout", "unreachable", "overflow", "parameter"]
    """After a fatal failure no call can succeed. A permanent one would recur, but only for this request."""
    message: str
    retry_after: float | None = None
    parameter: str | None = None
    """The request parameter that the server rejected."""
    limit: int | None = None
    """The context size, if the server stated it."""
    sent: bool = True


class LiveTransport:
    """Sends requests to a model's server. Use it on the judges' event loop only."""

    attempts = 2
    """How often a request is sent while its reply cannot be read."""
    advice = "Try again, or use a stronger model."

    def __init__(self, model: Model, function: str, settings: Settings, key: str | None, budget: Budget) -> None:
        self._model, self._function, self._key, self._budget = model, function, key, budget
        self._timeout = settings.timeout
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._first_call: asyncio.Event | None = None
        self._serial = asyncio.Lock()
        self._calibrated = False
        """Whether the server has answered once, so that `_token_ratio` is measured and not guessed."""
        self._rejected: set[str] = set()
        """The parameters that the server does not accept."""
        self._rejected_size = math.inf
        self._token_ratio = 1.1 if "gpt" in model.name or model.is_decision_model else 1.5
        """The most tokens that the server may count for each that we count."""
        self.fatal_error: str | None = None
        """While this is set, no call is made."""

    async def send(self, request: Request, request_id: str, meter: Meter) -> dict[str, Any]:
        """Return the response, and add each call that it took to the meter."""
        failures = 0
        while True:
            async with self._slots, self._after_first_call(), self._serial_until_calibrated():
                outcome = await self._attempt(request, meter)
            if not isinstance(outcome, _Failure):
                return outcome
            if outcome.kind == "parameter":  # later calls leave the parameter out, so this cannot loop for ever
                continue
            failures += 1
            if failures >= _TRIES.get(outcome.kind, 1):
                if outcome.kind == "unreachable":
                    self.fatal_error = outcome.message
                raise (ContextOverflow if outcome.kind == "overflow" else ModelError)(outcome.message)
            if outcome.kind != "timeout":
                backoff = 0.5 * 3 ** (failures - 1) * random.uniform(1, 1.3)
                await asyncio.sleep(min(backoff if outcome.retry_after is None else outcome.retry_after, _MAX_WAIT))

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

    async def _attempt(self, request: Request, meter: Meter) -> dict[str, Any] | _Failure:
        model = self._model
        if problem := self.fatal_error or self._setup_problem():
            raise ModelError(problem)
        if request.size >= self._rejected_size:
            raise ContextOverflow("the server has turned down a shorter request")
        reserved = model.cost(request.input_tokens * self._token_ratio, request.output_tokens) or 0
        await self._budget.reserve(reserved)
        # A call that is cancelled or times out may still be billed.
        calls, tokens = 1, (request.input_tokens, request.output_tokens)
        arguments = self._arguments(request)
        try:
            async with asyncio.timeout(self._timeout):
                reply = await getattr(litellm(), self._function)(**arguments)
            response: dict[str, Any] = json.loads(without_keys(json.dumps(reply.model_dump(), default=str), self._key))
            tokens = request.tokens_used(response)
            self._token_ratio = max(self._token_ratio, 1.05 * tokens[0] / request.input_tokens)
            self._calibrated = True
            return response
        except Exception as error:  # litellm's errors have no common base, and some failures are not wrapped at all
            failure = _classify(error, model, self._key, set(arguments), self._timeout)
            calls, tokens = int(failure.sent), tokens if failure.kind == "timeout" else (0, 0)
            self._remember(failure, request.size)
            return failure
        finally:
            cost = model.cost(*tokens) if any(tokens) else 0.0
            self._budget.settle(reserved, calls, sum(tokens), cost)
            meter.add(calls, sum(tokens), cost)

    def _remember(self, failure: _Failure, size: int) -> None:
        if failure.kind == "fatal":
            self.fatal_error = failure.message
        elif failure.kind == "overflow":
            self._rejected_size = min(self._rejected_size, size, (failure.limit or math.inf) + 1)
        elif failure.parameter:
            self._rejected.add(failure.parameter)

    def _setup_problem(self) -> str | None:
        model = self._model
        if model.provider is None:
            return (
                f"No model is known as {model.name}. Name its provider too, as in openai/{model.name} or "
                f"ollama_chat/{model.name}, or give its server's address with --api-base."
            )
        if model.provider in _NEED_A_KEY and not model.address and not self._has_key():
            return f"There is no key for {model.name}. {_key_advice(model)}"
        return None

    def _has_key(self) -> bool:
        names = [f"{self._model.env_prefix}_API_KEY", *_OTHER_KEYS.get(self._model.env_prefix, ())]
        return bool(self._key) or any(map(os.getenv, names))

    def _arguments(self, request: Request) -> dict[str, Any]:
        model, key = self._model, self._key
        if model.address and not self._has_key():
            key = "none"  # a local server needs no key, but the client libraries require one
        arguments = {name: value for name, value in request.body.items() if name not in self._rejected}
        arguments |= {"model": model.route, "api_base": model.api_base, "api_key": key, "timeout": self._timeout + 5}
        if "max_tokens" in self._rejected:
            arguments["max_completion_tokens"] = request.output_tokens
        if not model.is_decision_model:
            arguments["max_retries"] = 0
        if not model.is_decision_model and model.provider in ("ollama", "ollama_chat"):
            arguments["num_ctx"] = model.context  # Ollama silently drops text past its small default
        return arguments


def embed(model: str, texts: Sequence[str]) -> list[list[float]]:
    """A hosted model's embedding of each text. The key and the address come from the provider's usual variables."""
    settings = load_settings().model_copy(update={"api_base": None})
    sent = [(mask(text) if settings.mask_secrets else text) or " " for text in texts]
    try:
        reply = litellm().embedding(model=model, input=sent, timeout=settings.timeout)
        return [list(item["embedding"]) for item in sorted(reply.data, key=lambda item: item["index"])]
    except Exception as error:  # litellm's errors have no common base
        failure = _classify(error, find_model(model, settings), None, set(), settings.timeout)
        raise ModelError(failure.message) from None


def _classify(error: Exception, model: Model, key: str | None, parameters: set[str], timeout: float) -> _Failure:
    """Work out what an exception from litellm means. `parameters` are the names of those that were sent."""
    library, where = litellm(), destination(model)[0]
    text = mask(without_keys(clean(str(error)), key))
    cause = one_line(re.sub(r"^(?:litellm\.\w+: |\w+(?:Error|Exception)(?:: | - ))+", "", text), 240).rstrip(".")
    status = getattr(error, "status_code", None)
    if isinstance(error, TimeoutError | library.Timeout):
        message = f"No reply came from {where} in {timeout:g} seconds. Raise MISSTEP_TIMEOUT, or try later."
        return _Failure("timeout", message)
    if status in (401, 403) or _BAD_KEY.search(text):
        # Servers echo the key, or parts of it, so their message is left out.
        message = f"The key for {model.name} is missing, wrong or not allowed to use it. {_key_advice(model)}"
        return _Failure("fatal", message)
    if status == 402 or re.search(r"insufficient_quota|exceeded your current quota|credit balance", text):
        return _Failure("fatal", f"The account behind {model.name} is out of credit. Top it up, or use another model.")
    rate_limited = status == 429 and "too large" not in text
    too_long = status == 413 or (_TOO_LONG.search(text) and not rate_limited)
    if too_long or isinstance(error, library.ContextWindowExceededError):
        stated = _STATED_LIMIT.search(text)
        return _Failure("overflow", cause, limit=int(stated[1]) if stated else None)
    for name, pattern in _PARAMETERS.items():
        if name in parameters and status in (400, 422, 500, 501) and pattern.search(text):
            sent = not isinstance(error, library.UnsupportedParamsError)
            return _Failure("parameter", cause, parameter=name, sent=sent)
    if status == 404 or re.search(r"model.{0,80}(not found|does not exist)|(invalid|unknown) model", text, re.I):
        message = f"{model.name} was not found at {where} ({cause}). Check the model's name and address."
        return _Failure("fatal", message)
    if _UNREACHABLE.search(text):
        return _Failure("unreachable", f"Cannot reach {where}. Check that the server is running, and its address.")
    if rate_limited:
        message = f"The rate limit at {where} was met (429). Lower --concurrency, or try later."
        return _Failure("transient", message, _retry_after(error))
    if isinstance(error, library.ContentPolicyViolationError):
        return _Failure("permanent", f"The model refused to judge this log ({cause}). Try another model.")
    if status is None or status >= 500 or status in (408, 409):
        cause = "its reply is not one of this API" if "Traceback" in text else cause
        return _Failure("transient", f"The server at {where} failed ({cause}). Try again later.", _retry_after(error))
    message = f"The server at {where} rejected the request ({status}: {cause}). Check the model's settings."
    return _Failure("permanent", message)


def _key_advice(model: Model) -> str:
    return f"Set {model.env_prefix}_API_KEY, or enter the key in the dashboard's sidebar."


def _retry_after(error: Exception) -> float | None:
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    value = str(headers.get("retry-after", ""))
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else None
