"""Deferred requests: those that the user sends through OpenAI's Batch API, or pastes into any chat."""

import json
from pathlib import Path
from typing import Any

from attribution.core import UsageError, atomic_write, one_line
from attribution.judges.budget import Budget, Meter, Pending
from attribution.judges.masking import mask
from attribution.judges.models import Model
from attribution.judges.questions import ModelError
from attribution.judges.request_formats import ContextOverflow, Request


class Deferred:
    """The requests that the user has to send to a model, and the replies that came back.

    A request's id depends on its questions alone, so nothing has to be stored between writing and reading a batch.
    """

    def __init__(self, advice: str) -> None:
        self.advice = advice
        """Tells the user how to supply the replies."""
        self.waiting: dict[str, dict[str, Any]] = {}
        """The bodies of the requests that have no usable reply yet, by id."""
        self.replies: dict[str, dict[str, Any]] = {}
        self.used: set[str] = set()

    def prompt(self, request_id: str) -> str:
        """A waiting request as one text to paste into a chat."""
        return "\n\n".join(message["content"] for message in self.waiting[request_id]["messages"])

    def paste(self, request_id: str, text: str) -> None:
        self.replies[request_id] = {"choices": [{"message": {"content": text}}]}

    def read_batch(self, path: Path) -> list[str]:
        """Read an output or error file of the Batch API. Returns a warning for each line that is not a result."""
        try:
            lines = path.read_text("utf-8-sig").split("\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise UsageError(f"{path}: cannot be read ({cause}). Give the batch's output file.") from None
        results = {number: _parse_result(line) for number, line in enumerate(lines, 1) if line.strip()}
        if not any(results.values()):
            raise UsageError(f"{path}: holds no batch results. Give the output file of the Batch API, not its input.")
        for request_id, response in filter(None, results.values()):
            if request_id not in self.replies or not response.get("error"):
                self.replies[request_id] = response
        return [f"{path}: line {n} is not a batch result, and was left out." for n, read in results.items() if not read]

    def write_batch(self, path: Path) -> None:
        """Write the waiting requests, atomically, as an input file for the Batch API."""
        try:
            with atomic_write(path) as file:
                for request_id, body in sorted(self.waiting.items()):
                    line = {"custom_id": request_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
                    file.write(json.dumps(line).encode() + b"\n")
        except OSError as error:
            raise UsageError(f"{path}: cannot be written ({error.strerror}). Give another path.") from None


class DeferredTransport:
    """Used in place of `LiveTransport`. It returns a reply that came back, or records the request as waiting."""

    attempts = 1

    def __init__(self, deferred: Deferred, model: Model, budget: Budget) -> None:
        self._deferred, self._model, self._budget = deferred, model, budget
        self.advice = deferred.advice

    async def send(self, request: Request, request_id: str, meter: Meter) -> dict[str, Any]:
        deferred = self._deferred
        if request_id not in deferred.replies and request_id not in deferred.waiting:  # the user will pay for it
            cost = self._model.cost(request.input_tokens, request.output_tokens)
            await self._budget.reserve(cost or 0)
            self._budget.settle(cost or 0, 1, request.size, cost)
        deferred.waiting[request_id] = self._body(request)  # until `ModelService` finds the reply usable
        if request_id not in deferred.replies:
            raise Pending(f"Waiting for the model's reply. {self.advice}")
        deferred.used.add(request_id)
        response = deferred.replies[request_id]
        if error := response.get("error"):
            if "context_length" in str(error):
                del deferred.waiting[request_id]
                raise ContextOverflow("the batch API found a request too long")
            message = error.get("message", error) if isinstance(error, dict) else error
            raise ModelError(f"The batch request failed ({one_line(mask(str(message)), 200)}). {self.advice}")
        tokens = request.tokens_used(response)
        meter.add(1, sum(tokens), self._model.cost(*tokens))
        return response

    def _body(self, request: Request) -> dict[str, Any]:
        """A batch gets no second try, so leave out the parameters that the model is known to reject."""
        model = self._model
        body = {"model": model.name.removeprefix(f"{model.provider}/"), **request.body}
        if model.info and not model.info.get("supports_response_schema"):
            del body["response_format"]
        if model.reasoning_tokens:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body


def is_batch_input(path: Path) -> bool:
    """Whether `Deferred.write_batch` could have written this file."""
    with path.open("rb") as stream:
        head = stream.read(200)
    return not head or (head.startswith(b'{"custom_id": ') and b'"method": "POST"' in head)


def _parse_result(line: str) -> tuple[str, dict[str, Any]] | None:
    """A request's id, with its response or with `{"error": ...}`. None if the line is not a batch result."""
    try:
        record = json.loads(line)
        request_id, body = str(record["custom_id"]), (record.get("response") or {}).get("body") or {}
        if error := record.get("error") or body.get("error"):
            return request_id, {"error": error}
        usable = all(isinstance(choice["message"], dict) for choice in body["choices"])
        counts = [value or 0 for key, value in (body.get("usage") or {}).items() if key.endswith("_tokens")]
        return (request_id, body) if usable and all(0 <= tokens < 1e9 for tokens in counts) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
