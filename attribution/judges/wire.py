"""What the two kinds of model have in common, and the two ways of reaching one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from attribution.judges.budget import Meter
from attribution.judges.catalogue import count_tokens
from attribution.judges.errors import Unreadable
from attribution.judges.fitting import View
from attribution.judges.questions import Answer, Question


@dataclass(frozen=True)
class Pack:
    """Questions, by name, that go into one request."""

    view: View
    questions: Mapping[str, Question]
    speakers: Sequence[str]
    context: int


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    input_tokens: int
    output_tokens: int
    """The most that the reply may take."""


class Wire(Protocol):
    """How questions are put to one kind of model, and how its replies are read."""

    function: str
    """The name of litellm's function for it."""
    writes: bool
    most_questions: int
    most_labels: int
    overhead: int
    """The tokens that a request takes whatever it asks."""
    stamp: str
    """Changes when the same question would be worded differently."""

    def size(self, question: Question) -> int:
        """The tokens that a question and its answer add."""

    def request(self, pack: Pack, problem: Unreadable | None = None) -> Request:
        """`problem` is what was wrong with the last reply."""

    def read(self, response: Mapping[str, Any], pack: Pack) -> dict[str, Answer | Unreadable]: ...


class Line(Protocol):
    """How requests reach a model: live, or deferred."""

    attempts: int
    """How often a request goes out while its reply cannot be read."""
    advice: str
    """What the user can do about such a reply."""

    async def send(self, request: Request, name: str, meter: Meter) -> dict[str, Any]:
        """Return the response, and count on the meter what it took. `name` stands for the request's questions."""

    def close(self, name: str) -> None:
        """The request needs no further reply."""

    def revive(self) -> None:
        """Call again after a failure that stopped all calls: the user may have put it right."""


def tokens_of(response: dict[str, Any], request: Request) -> tuple[int, int]:
    """In and out, as the server counted them, or else as we do."""
    usage = response.get("usage") or {}
    taken = usage.get("prompt_tokens") or usage.get("input_tokens")
    if taken:
        return int(taken), int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
    written = "".join(
        str((choice.get("message") or {}).get("content") or "") for choice in response.get("choices") or ()
    )
    return request.input_tokens, min(count_tokens(written), request.output_tokens)
