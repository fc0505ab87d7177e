"""What the two kinds of model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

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
