"""Answers that come later: from a batch API, or pasted from any chat."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attribution.core import UsageError, atomic_write, one_line
from attribution.judges.budget import Budget, Meter
from attribution.judges.masking import mask
from attribution.judges.models import Model
from attribution.judges.questions import ModelError, Overflow, Pending
from attribution.judges.requests import Request, tokens_of

# The files of OpenAI's Batch API: a request on each line going out, and a response or an error on each coming back.


Result = tuple[str, dict[str, Any]]
"""A request's name, with its response or with `{"error": ...}`."""


def write_requests(path: Path, bodies: Mapping[str, Mapping[str, Any]]) -> None:
    try:
        with atomic_write(path) as file:
            for name in sorted(bodies):
                line = {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": bodies[name]}
                file.write(json.dumps(line).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}). Give another path.") from None


def read_results(path: Path) -> dict[int, Result | None]:
    """By line number. None stands for a line that is no result."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UsageError(f"{path}: cannot be read ({cause}). Give the batch's output file.") from None
    results = {number: _result(line) for number, line in enumerate(lines, 1) if line.strip()}
    if not any(results.values()):
        raise UsageError(f"{path}: holds no batch results. Give the output file of the Batch API, not its input.")
    return results


def is_batch_input(path: Path) -> bool:
    """Whether a file is one that `write_requests` could have written."""
    with path.open("rb") as stream:
        head = stream.read(200)
    return not head or (head.startswith(b'{"custom_id": ') and b'"method": "POST"' in head)


def batch_body(body: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A batch gets no second try, so leave out what the model is known to refuse."""
    fitted = {"model": model.name.removeprefix(f"{model.provider}/"), **body}
    if model.facts and not model.facts.get("supports_response_schema"):
        del fitted["response_format"]
    if model.thinking:
        fitted["max_completion_tokens"] = fitted.pop("max_tokens")
    return fitted


def _result(line: str) -> Result | None:
    try:
        record = json.loads(line)
        name, body = str(record["custom_id"]), (record.get("response") or {}).get("body") or {}
        if error := record.get("error") or body.get("error"):
            return name, {"error": error}
        usable = all(isinstance(choice["message"], dict) for choice in body["choices"])
        counts = [value or 0 for key, value in (body.get("usage") or {}).items() if key.endswith("_tokens")]
        return (name, body) if usable and all(0 <= tokens < 1e9 for tokens in counts) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


# Answers that come later: from a batch API, or pasted from any chat.


class Deferred:
    """The requests that the user has to carry to a model, and the replies brought back.

    A request's name depends on its questions alone, so nothing has to be remembered between one launch and the next.
    """

    def __init__(self, advice: str) -> None:
        self.advice = advice
        """Tells the user how to get the answers in."""
        self.waiting: dict[str, dict[str, Any]] = {}
        """The bodies of the requests that have no usable reply yet, by name."""
        self.replies: dict[str, dict[str, Any]] = {}
        self.used: set[str] = set()

    def prompt(self, name: str) -> str:
        """A waiting request as one text to paste into a chat."""
        return "\n\n".join(message["content"] for message in self.waiting[name]["messages"])

    def paste(self, name: str, text: str) -> None:
        self.replies[name] = {"choices": [{"message": {"content": text}}]}

    def read_batch(self, path: Path) -> list[str]:
        """Take the output or error file of OpenAI's Batch API. Returns a warning for each line that is neither."""
        results = read_results(path)
        for name, response in filter(None, results.values()):
            if name not in self.replies or not response.get("error"):
                self.replies[name] = response
        return [f"{path}: line {n} is not a batch result, and was left out." for n, read in results.items() if not read]

    def write_batch(self, path: Path) -> None:
        """Write the waiting requests as an input file for OpenAI's Batch API, whole or not at all."""
        write_requests(path, self.waiting)


class DeferredLine:
    """Stands where a live model would."""

    attempts = 1

    def __init__(self, deferred: Deferred, model: Model, budget: Budget) -> None:
        self._deferred, self._model, self._budget = deferred, model, budget
        self.advice = deferred.advice

    async def send(self, request: Request, name: str, meter: Meter) -> dict[str, Any]:
        deferred = self._deferred
        if name not in deferred.replies and name not in deferred.waiting:  # whoever sends it will pay for it
            cost = self._model.cost(request.input_tokens, request.output_tokens)
            await self._budget.reserve(cost or 0)
            self._budget.settle(cost or 0, 1, request.input_tokens + request.output_tokens, cost)
        deferred.waiting[name] = batch_body(request.body, self._model)  # until the reply proves usable
        if name not in deferred.replies:
            raise Pending(f"Waiting for the model's reply. {self.advice}")
        deferred.used.add(name)
        response = deferred.replies[name]
        if error := response.get("error"):
            if "context_length" in str(error):
                self.close(name)
                raise Overflow("the batch API found a request too long")
            words = error.get("message", error) if isinstance(error, dict) else error
            raise ModelError(f"The batch request failed ({one_line(mask(str(words)), 200)}). {self.advice}")
        tokens = tokens_of(response, request)
        meter.add(1, sum(tokens), self._model.cost(*tokens))
        return response

    def close(self, name: str) -> None:
        self._deferred.waiting.pop(name, None)

    def revive(self) -> None:
        pass
