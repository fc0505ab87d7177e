"""Answers that come later: from a batch API, or pasted from any chat."""

from pathlib import Path
from typing import Any

from attribution.core import one_line
from attribution.judges.batch_files import batch_body, read_results, write_requests
from attribution.judges.budget import Budget, Meter
from attribution.judges.catalogue import Model
from attribution.judges.errors import ModelError, Overflow, Pending
from attribution.judges.masking import mask
from attribution.judges.wire import Request, tokens_of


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
