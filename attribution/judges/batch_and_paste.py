"""Deferred requests: those that the user sends through a provider's batch API, or pastes into any chat.

Batch files are for OpenAI's Batch API, with its chat or Responses endpoint, and for Anthropic's.
"""

import json
from collections.abc import Callable, Iterator
from itertools import count, groupby
from pathlib import Path
from typing import Any, NoReturn

from attribution.core import UsageError, atomic_write, one_line
from attribution.judges.budget import Budget, Meter
from attribution.judges.failures import TOO_LONG
from attribution.judges.masking import mask
from attribution.judges.models import Model, litellm
from attribution.judges.questions import ModelError, Pending
from attribution.judges.request_formats import ContextOverflow, Request, reply_tokens

# OpenAI's limits on one batch. Anthropic's are higher.
_MAX_REQUESTS = 50_000
_MAX_BYTES = 200_000_000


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
        self.model: Model | None = None
        """The model that the requests are for, once there are any."""

    def prompt(self, request_id: str) -> str:
        """A waiting request as one text to paste into a chat."""
        return "\n\n".join(message["content"] for message in self.waiting[request_id]["messages"])

    def paste(self, request_id: str, text: str) -> None:
        self.replies[request_id] = {"choices": [{"message": {"content": text}}]}

    def read_batch(self, path: Path) -> list[str]:
        """Read an output or error file of a batch API. Returns a warning for each line that is not a result."""
        try:
            lines = path.read_text("utf-8-sig").split("\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise UsageError(f"{path}: cannot be read ({cause}). Give the batch's output file.") from None
        results = {number: _parse_result(line) for number, line in enumerate(lines, 1) if line.strip()}
        if not any(results.values()):
            raise UsageError(f"{path}: holds no batch results. Give the output file of the batch API, not its input.")
        for request_id, response in filter(None, results.values()):
            if request_id not in self.replies or _progress(response) >= _progress(self.replies[request_id]):
                self.replies[request_id] = response
        return [f"{path}: line {n} is not a batch result, and was left out." for n, read in results.items() if not read]

    def write_batch(self, path: Path) -> list[Path]:
        """Write the waiting requests as input files for a batch API, each atomically, and return the files.

        What one batch cannot hold goes to `NAME.part2.jsonl` and so on. Parts left from an earlier round are removed.
        """
        written: list[Path] = []
        target = path
        try:
            for number, lines in groupby(self._lines(), lambda line: line[0]):
                target = _part(path, number)
                if number > 1 and target.exists() and not is_batch_input(target):
                    raise UsageError(f"{target}: is in the way of this batch's part {number}. Give another path.")
                with atomic_write(target) as file:
                    file.writelines(line for _, line in lines)
                written.append(target)
            for number in count(len(written) + 1):
                target = _part(path, number)
                if not target.is_file() or not is_batch_input(target):
                    break
                target.unlink()
        except OSError as error:
            raise UsageError(f"{target}: cannot be written ({error.strerror}). Give another path.") from None
        return written

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line with the number of its file. The first file is there even if it is empty."""
        number, requests, size = 1, 0, 0
        yield number, b""
        for request_id, body in sorted(self.waiting.items()):
            assert self.model
            line = json.dumps(_request_line(request_id, body, self.model)).encode() + b"\n"
            if requests == _MAX_REQUESTS or (requests and size + len(line) > _MAX_BYTES):
                number, requests, size = number + 1, 0, 0
            requests, size = requests + 1, size + len(line)
            yield number, line


class DeferredTransport:
    """Used in place of `LiveTransport`. It returns a reply that came back, or records the request as waiting."""

    attempts = 1

    def __init__(self, deferred: Deferred, model: Model, budget: Budget) -> None:
        self._deferred, self._model, self._budget = deferred, model, budget
        self.advice, self.capacity = deferred.advice, model.context
        self._counted: set[str] = set()
        deferred.model = model

    async def defer(self, request: Request, request_id: str) -> NoReturn:
        """Record a request as waiting. The user will pay for it, so it counts against the budget."""
        if request_id not in self._counted:
            cost = self._model.highest_cost(request.input_tokens, request.output_tokens)
            await self._budget.reserve(cost or 0)
            self._budget.settle(cost or 0, 1, request.size, cost)
            self._counted.add(request_id)
        self._deferred.waiting[request_id] = request.body
        raise Pending(f"Waiting for the model's reply. {self.advice}")

    async def send(self, make: Callable[[], Request], request_id: str, meter: Meter) -> tuple[Request, dict[str, Any]]:
        deferred, request = self._deferred, make()
        if request_id not in deferred.replies:
            await self.defer(request, request_id)
        deferred.waiting[request_id] = request.body  # until `ModelService` finds the reply usable
        deferred.used.add(request_id)
        response = deferred.replies[request_id]
        if error := response.get("error"):
            if TOO_LONG.search(str(error)):
                del deferred.waiting[request_id]
                raise ContextOverflow("the batch API found a request too long")
            message = error.get("message", error) if isinstance(error, dict) else error
            raise ModelError(f"The batch request failed ({one_line(mask(str(message)), 200)}). {self.advice}")
        tokens = request.tokens_used(response)
        meter.add(1, sum(tokens), self._model.cost(*tokens))
        return request, response


def is_batch_input(path: Path) -> bool:
    """Whether `Deferred.write_batch` could have written this file."""
    with path.open("rb") as stream:
        head = stream.read(200)
    return not head or (head.startswith(b'{"custom_id": ') and (b'"method": "POST"' in head or b'"params": {' in head))


def _part(path: Path, number: int) -> Path:
    return path if number == 1 else path.with_name(f"{path.stem}.part{number}{path.suffix}")


def _progress(response: dict[str, Any]) -> tuple[int, int]:
    """Orders the replies to one request: an error, then those that were cut off by their length, then a whole one."""
    if response.get("error"):
        return 0, 0
    if any(choice.get("finish_reason") == "length" for choice in response["choices"]):
        return 1, reply_tokens(response)
    return 2, 0


def _request_line(request_id: str, body: dict[str, Any], model: Model) -> dict[str, Any]:
    """A chat request in the form that the model's batch API takes.

    A batch gets no second try, so the parameters that the model is known to reject are left out.
    """
    body = {"model": model.name.removeprefix(f"{model.provider}/"), **body}
    if model.info and not model.info.get("supports_response_schema"):
        body.pop("response_format", None)
    if model.provider == "anthropic":
        return {"custom_id": request_id, "params": _anthropic_params(body, model)}
    if model.info.get("mode") == "responses":
        return {"custom_id": request_id, "method": "POST", "url": "/v1/responses", "body": _responses_body(body)}
    if model.reasoning_tokens:
        body["max_completion_tokens"] = body.pop("max_tokens")
    return {"custom_id": request_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def _parse_result(line: str) -> tuple[str, dict[str, Any]] | None:
    """A request's id, with a chat completion or with `{"error": ...}`. None if the line is not a batch result."""
    try:
        record = json.loads(line)
        request_id = str(record["custom_id"])
        response = record.get("response") or {}
        body = _from_anthropic(record["result"]) if "result" in record else response.get("body") or {}
        if error := record.get("error") or body.get("error"):
            return request_id, {"error": error}
        body = _from_responses(body) if "output" in body else body
        usable = all(isinstance(choice["message"], dict) for choice in body["choices"])
        counts = [value or 0 for key, value in (body.get("usage") or {}).items() if key.endswith("_tokens")]
        return (request_id, body) if usable and all(0 <= tokens < 1e9 for tokens in counts) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _anthropic_params(body: dict[str, Any], model: Model) -> dict[str, Any]:
    config, (system, user) = litellm().AnthropicConfig(), body["messages"]
    limits = {name: body[name] for name in ("max_tokens", "reasoning_effort") if name in body}
    params: dict[str, Any] = {"model": body["model"], "system": system["content"], "messages": [user]}
    params |= config.map_openai_params(limits, {}, body["model"], drop_params=True)
    if "response_format" in body and model.info.get("supports_native_structured_output"):
        schema = config.filter_anthropic_output_schema(body["response_format"]["json_schema"]["schema"])
        params["output_config"] = {
            **params.get("output_config", {}),
            "format": {"type": "json_schema", "schema": schema},
        }
    return params


def _responses_body(body: dict[str, Any]) -> dict[str, Any]:
    converted = {"model": body["model"], "input": body["messages"], "max_output_tokens": body["max_tokens"]}
    if "response_format" in body:
        converted["text"] = {"format": {"type": "json_schema", **body["response_format"]["json_schema"]}}
    if "reasoning_effort" in body:
        converted["reasoning"] = {"effort": body["reasoning_effort"]}
    return converted


def _from_anthropic(result: dict[str, Any]) -> dict[str, Any]:
    if result["type"] != "succeeded":
        error = result.get("error") or {"message": f"it was {result['type']}"}
        return {"error": error.get("error", error)}
    message = result["message"]
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    reason = "length" if message.get("stop_reason") == "max_tokens" else message.get("stop_reason")
    return {"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": message.get("usage")}


def _from_responses(body: dict[str, Any]) -> dict[str, Any]:
    parts = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
    message = {
        "content": "".join(part.get("text", "") for part in parts),
        "refusal": "".join(part.get("refusal", "") for part in parts),
    }
    reason = (body.get("incomplete_details") or {}).get("reason")
    choice = {"message": message, "finish_reason": "length" if reason == "max_output_tokens" else reason}
    return {"choices": [choice], "usage": body.get("usage")}
