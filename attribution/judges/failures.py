"""What a failed call means: what to tell the user, and whether trying again can help."""

import re
from dataclasses import dataclass
from typing import Literal

from attribution.core import clean, one_line
from attribution.judges.catalogue import Model, destination, litellm
from attribution.judges.masking import mask, without_keys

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
