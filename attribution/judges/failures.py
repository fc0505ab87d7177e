"""What a failed call means: what to tell the user, and whether and when to try again."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from attribution.core import clean, one_line
from attribution.judges.masking import mask, without_keys
from attribution.judges.models import Model, count_tokens_uncached, destination, exact_tokens, litellm
from attribution.judges.request_formats import Request

TOO_LONG = re.compile(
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
    "cache_marks": re.compile("cache_control|prompt_cache_breakpoint"),
    "response_format": re.compile(r"response_format|json_schema|json_object|grammar|schema|structured output", re.I),
    "temperature": re.compile("temperature"),
    "max_tokens": re.compile("max_completion_tokens"),
}
_SCHEMA_AT_FAULT = re.compile(r"too (many|large|complex)|exceed|invalid schema|compilation", re.I)
_NO_QUOTA = re.compile(r"\blimit: 0(?![.\d])|quotaValue\W+0\W")
_DAILY_QUOTA = re.compile(r"PerDay|[ _-]per[ _-]day|daily (quota|limit)", re.I)
_TOKEN_QUOTA = re.compile(r"input_token_count, limit: (\d+)")
_NUMBER = r"\d+(?:\.\d+)?"
_LONGEST_WAIT = 300
"""Seconds. If a rate limit is said to last longer, the launch ends and does not wait."""
_USUAL_CONTEXTS = (*(2**power for power in range(11, 21)), 40_960)
_SMALLEST_COUNT = 1024
"""Half of Ollama's smallest usual context. A lower count means that the server does not count the whole prompt."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["fatal", "permanent", "transient", "rate limit", "timeout", "unreachable", "overflow", "parameter"]
    """After a fatal failure no call can succeed. A permanent one would recur, but only for this request."""
    message: str
    retry_after: float | None = None
    parameter: str | None = None
    """The request parameter that the server rejected, or "schema" if it takes schemas but not this one."""
    limit: int | None = None
    """The context size, if the server stated it."""
    sent: bool = True


def classify(
    error: Exception, model: Model, key: str | None, parameters: set[str], timeout: float, input_tokens: int = 0
) -> Failure:
    """Work out what an exception from litellm means. `parameters` are the names of those that were sent."""
    library, where = litellm(), destination(model)[0]
    text = mask(without_keys(clean(str(error)), key))
    cause = one_line(re.sub(r"^(?:litellm\.\w+: |\w+(?:Error|Exception)(?:: | - ))+", "", text), 240).rstrip(".")
    # OpenAI's client keeps an error's code and details apart from its message.
    details = f"{error} {json.dumps(getattr(error, 'body', None), default=str)}"
    status = getattr(error, "status_code", None)
    if isinstance(error, TimeoutError | library.Timeout):
        message = f"No reply came from {where} in {timeout:g} seconds. Raise MISSTEP_TIMEOUT, or try later."
        return Failure("timeout", message)
    if status in (401, 403) or _BAD_KEY.search(text):
        # Servers echo the key, or parts of it, so their message is left out.
        message = f"The key for {model.name} is missing, wrong or not allowed to use it. {key_advice(model)}"
        return Failure("fatal", message)
    if status == 402 or re.search(r"insufficient_quota|credit balance|credits are depleted", details):
        return Failure("fatal", f"The account behind {model.name} is out of credit. Top it up, or use another model.")
    if status == 429 and "too large" not in text:
        return _rate_limit(details, _retry_after(error, details), model, input_tokens)
    if status == 413 or TOO_LONG.search(text) or isinstance(error, library.ContextWindowExceededError):
        stated = _STATED_LIMIT.search(text)
        return Failure("overflow", cause, limit=int(stated[1]) if stated else None)
    sent = not isinstance(error, library.UnsupportedParamsError)
    for name, pattern in _PARAMETERS.items():
        if name in parameters and status in (400, 422, 500, 501) and pattern.search(text):
            only_this_schema = name == "response_format" and _SCHEMA_AT_FAULT.search(text)
            return Failure("parameter", cause, parameter="schema" if only_this_schema else name, sent=sent)
    if "reasoning_effort" in parameters and status in (400, 422) and re.search("effort|thinking", text):
        problem = f"{model.name} does not take reasoning_effort={model.reasoning_effort} ({cause})."
        return Failure("fatal", f"{problem} Set another, or none at all.", sent=sent)
    if status == 404 or re.search(r"model.{0,80}(not found|does not exist)|(invalid|unknown) model", text, re.I):
        message = f"{model.name} was not found at {where} ({cause}). Check the model's name and address."
        return Failure("fatal", message)
    if _UNREACHABLE.search(text):
        return Failure("unreachable", f"Cannot reach {where}. Check that the server is running, and its address.")
    if isinstance(error, library.ContentPolicyViolationError):
        return Failure("permanent", f"The model refused to judge this log ({cause}). Try another model.")
    if status is None or status >= 500 or status in (408, 409):
        cause = "its reply is not one of this API" if "Traceback" in text else cause
        message = f"The server at {where} failed ({cause}). Try again later."
        return Failure("transient", message, _retry_after(error, details))
    message = f"The server at {where} rejected the request ({status}: {cause}). Check the model's settings."
    return Failure("permanent", message)


def key_advice(model: Model) -> str:
    return f"Set {model.env_prefix}_API_KEY, or enter the key in the dashboard's sidebar."


def _rate_limit(details: str, wait: float | None, model: Model, input_tokens: int) -> Failure:
    """Gemini words every 429 alike, with a short wait. Only the quota that it names tells them apart."""
    resume = "The answers so far are kept."
    if _NO_QUOTA.search(details):
        return Failure("fatal", f"This key has a quota of 0 for {model.name}. Set up billing, or use another model.")
    if _DAILY_QUOTA.search(details):
        return Failure("fatal", f"The daily quota for {model.name} is used up. Run again when it is renewed. {resume}")
    if (quota := _TOKEN_QUOTA.search(details)) and int(quota[1]) < input_tokens:
        return Failure("overflow", f"the quota is {quota[1]} tokens a minute", limit=int(quota[1]))
    met = f"The rate limit at {destination(model)[0]} was met (429)."
    if wait and wait > _LONGEST_WAIT:
        return Failure("fatal", f"{met} Run again in {wait / 60:.0f} minutes. {resume}")
    return Failure("rate limit", f"{met} Lower --concurrency, or try later.", wait)


def _retry_after(error: Exception, details: str) -> float | None:
    """The seconds that the server asks to wait, from the most precise hint that it gives."""
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(_NUMBER, value := str(headers.get(name, ""))):
            return float(value) * unit
    if found := re.search(rf"(?:retry|try again) in ({_NUMBER})(m?s)\b", details):
        return float(found[1]) * (0.001 if found[2] == "ms" else 1)
    if found := re.search(rf"retryDelay\W+({_NUMBER})s", details):
        return float(found[1]) + found[1].isdecimal()  # Gemini rounds whole seconds down
    return None


class TruncationCheck:
    """Notices that a server cut a prompt and answered all the same, as Ollama does with one that exceeds its context.

    The only sign is the reply's count of prompt tokens. Ollama keeps as many as its context holds, or in newer releases
    half as many and two more. Its context can be smaller than the one that it was asked for.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._counts: set[int] = set()
        """The counts that looked like a cut."""
        self._longest = 0
        """The highest count of a prompt that was read whole. The context is no smaller."""

    def failure(self, request: Request, counted: int) -> Failure | None:
        """An overflow if the server's count of prompt tokens shows a cut. A count that recurs gives its context."""
        model = self._model
        may_cut = model.is_ollama or (model.address and not model.info)
        if model.is_decision_model or not may_cut or counted < min(_SMALLEST_COUNT, model.context // 2):
            return None
        text = "".join(message["content"] for message in request.body["messages"])
        contexts = [context for context in (model.context, *_USUAL_CONTEXTS) if context > self._longest]
        halved = next((context for context in contexts if 2 <= counted - context // 2 <= 3), None)
        if model.is_ollama and counted >= model.context - 1:
            was_cut = True
        elif halved:
            was_cut = counted < 0.8 * count_tokens_uncached(text)
        elif any(0 <= context - counted <= 1 for context in contexts):
            was_cut = counted < (count_tokens_uncached(text) if model.is_ollama else 0.98 * len(text) / 4)
        else:  # tokenizers differ most outside ASCII, so such text is left out of the fewest tokens to expect
            plain = text.encode("ascii", "ignore").decode()
            was_cut = counted < 0.7 * len(plain) / 4 and counted < 0.7 * exact_tokens(plain)
        if not was_cut:
            self._longest = max(self._longest, counted)
            return None
        recurs = counted in self._counts
        self._counts.add(counted)
        limit = (halved or counted) if recurs else None
        return Failure("overflow", f"it read only {counted:,} tokens of the prompt", limit=limit)
