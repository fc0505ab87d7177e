"""What a method can ask, what it gets back, and the errors raised when there is no answer.

A question's fields, with their names and order, are hashed into cache keys, and an `Answer` is cached as JSON.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, WithJsonSchema

from attribution.core import MODES, MisstepError, Step

NONE = "none"
"""The label for "no step", where a `PickStep` allows that."""

YES_OR_NO = {"yes": "", "no": ""}


@dataclass(frozen=True)
class State:
    """What the model is shown, besides the task and the team."""

    steps: Sequence[int]
    focus: tuple[int, ...] = ()
    """Steps that get more room when the log has to be shortened."""
    appendix: str = ""
    """Comes after the log, and is never shortened."""
    remarks: Mapping[int, str] = field(default_factory=dict)
    """A line for some steps, which follows the appendix if that step is shown."""
    summaries: Mapping[int, str] = field(default_factory=dict)
    """Shown in place of these steps' text."""
    page: Callable[[int], str] | None = None
    """Given a number of tokens, returns a text within it, which is shown in place of all the steps and the appendix."""


@dataclass(frozen=True)
class Example:
    """Another run, with the step that its correction or label blames."""

    run: str
    source: str
    task: str
    steps: int
    step: Step
    agent: str
    reason: str


@dataclass(frozen=True)
class _Question:
    text: str
    _: KW_ONLY
    about: tuple[int, ...] = ()
    """The steps that it concerns. In a log too long for one request, it is asked in the window that holds them."""


@dataclass(frozen=True)
class PickStep(_Question):
    candidates: Sequence[int]
    top: int = 3
    """How many steps a chat model may name."""
    or_none: bool = False
    explain: bool = False
    """Also ask for a reason, a quote and a failure mode, if the model writes text."""


@dataclass(frozen=True)
class Choice(_Question):
    labels: Mapping[str, str]
    """Each label with its meaning, which may be empty."""
    explain: bool = False


@dataclass(frozen=True)
class Write(_Question):
    schema: type[BaseModel]
    """Its fields use the types below, which limit a reply's length and allow only steps that were shown."""


Question = PickStep | Choice | Write
Query = tuple[State, Sequence[Question]]


class Answer(BaseModel, frozen=True):
    probabilities: dict[str, float] = {}
    """By label or by step number, the likeliest first."""
    weighed: bool = True
    """False when the model named its choice but gave no probability."""
    reason: str = ""
    quote: str = ""
    mode: str | None = None
    written: dict[str, Any] = {}
    """The answer to a `Write`, which its schema has accepted."""

    @property
    def label(self) -> str:
        return next(iter(self.probabilities))

    @property
    def steps(self) -> dict[int, float]:
        return {int(label): probability for label, probability in self.probabilities.items() if label != NONE}


class ModelError(MisstepError):
    """The model or its server failed. The runner turns this, like `Pending`, into a verdict that blames nobody."""


class Pending(MisstepError):
    """No answer yet: the request was deferred, or the budget is spent. Running again resumes from here."""


class Cancelled(Exception):
    """The user stopped the work. No verdict is made."""


def _check_shown(step: int, info: ValidationInfo) -> int:
    if info.context and step not in info.context["steps"]:
        raise ValueError(f"there is no step {step} in the log shown")
    return step


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a step is a number")
    return value


def _parse_mode(value: Any, info: ValidationInfo) -> str | None:
    """A failure mode is only a suggestion, so an unknown one is dropped and the rest of the answer is kept."""
    if info.context is None:  # it was checked when the reply was read
        return value if isinstance(value, str) else None
    text = str(value).strip().casefold()
    own = (name for name in info.context["categories"] if name.casefold() == text.partition(" = ")[0])
    code = text.partition(" ")[0].rstrip(":")
    return next(own, None) or next((mode for mode in MODES if mode.casefold() == code), None)


# Length limits are only for servers with constrained decoding. A longer text or list is still accepted.
StepNumber = Annotated[
    int, BeforeValidator(_reject_bool), AfterValidator(_check_shown), Field(json_schema_extra={"is_step": True})
]
Percent = Annotated[float, Field(ge=0, le=100, json_schema_extra={"type": "integer"})]
LongText = Annotated[str, Field(json_schema_extra={"maxLength": 500})]
ShortText = Annotated[str, Field(json_schema_extra={"maxLength": 200})]
Mode = Annotated[
    str | None, BeforeValidator(_parse_mode), WithJsonSchema({"anyOf": [{"type": "string", "enum": list(MODES)}]})
]


def list_of(max_items: int, min_items: int = 0) -> Any:
    """Declare a list field of a `Write` schema, with limits on its length."""
    return Field(min_length=min_items, json_schema_extra={"maxItems": max_items})
