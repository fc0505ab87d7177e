"""A method's answer for one trajectory."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt

from attribution.core.graph import Edge, Graph
from attribution.core.run import Fault
from attribution.core.text import count, dollars

UNFAMILIAR = "unfamiliar"
"""The note of a learned method on a run unlike those that it was trained on."""
SHORTENED = "shortened"
"""How a note begins that tells what a model was not shown of the log."""


class Ranked(BaseModel, frozen=True):
    step: NonNegativeInt
    probability: float


def ranking_of(probabilities: Sequence[float]) -> tuple[Ranked, ...]:
    """Every step, best first, from one probability for each. The earlier step wins a tie."""
    order = sorted(range(len(probabilities)), key=lambda step: -probabilities[step])
    return tuple(Ranked(step=step, probability=round(probabilities[step], 6)) for step in order)


class Quote(BaseModel, frozen=True):
    """Words that stand, exactly so, in a step of the log."""

    step: NonNegativeInt
    text: str


class Lead(BaseModel, frozen=True):
    """A candidate, trigger, hypothesis or trial that a method weighed."""

    step: NonNegativeInt | None = None
    text: str
    dropped: str | None = None
    """Why it was given up, if it was."""
    run: str | None = None
    """The id of a run that shows it, such as a replay."""


class Stage(BaseModel, frozen=True):
    title: str
    leads: tuple[Lead, ...] = ()


class Usage(BaseModel, frozen=True):
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """In US dollars; None when the model has no known price."""
    seconds: float = 0.0

    @property
    def summary(self) -> str:
        cost = "cost unknown" if self.cost is None else dollars(self.cost)
        return f"{count(self.calls, 'call')}, {count(self.tokens, 'token')}, {cost}"


class Verdict(BaseModel, frozen=True):
    """Fields can be read as attributes or as keys: `verdict.step`, `verdict["step"]`."""

    method: str = ""
    """The method that was asked for."""
    ran: str = ""
    """The method that answered, which differs for `auto`."""
    variant: str = ""
    """What ran, with the model and options that set it apart: the name of its column in a comparison."""
    with_reference: bool = False
    """Whether the method was shown the expected answer."""
    status: Literal["ok", "abstained", "pending", "error"] = "ok"
    agent: str | None = None
    step: NonNegativeInt | None = None
    reason: str
    confidence: float | None = None
    ranking: tuple[Ranked, ...] = ()
    """Best first."""
    quotes: tuple[Quote, ...] = ()
    faults: tuple[Fault, ...] = ()
    fix: str | None = None
    graph: Graph | None = None
    working: tuple[Stage, ...] = ()
    """How the method got there, stage by stage."""
    notes: tuple[str, ...] = ()
    usage: Usage = Usage()
    avoided: Usage | None = None
    """What `cascade` would have spent at most, on a run that it did not send to a model."""

    @property
    def runners_up(self) -> list[Ranked]:
        """The next few steps that have a chance worth naming."""
        return [other for other in self.ranking if other.step != self.step and other.probability >= 0.01][:3]

    @property
    def unfamiliar(self) -> bool:
        return UNFAMILIAR in self.notes

    @property
    def shortenings(self) -> list[str]:
        return [note for note in self.notes if note.startswith(SHORTENED)]

    def with_working(self, stages: Sequence[Stage], notes: Sequence[str] = (), edges: Sequence[Edge] = ()) -> Self:
        """This verdict as the outcome of another method's stages."""
        graph = Graph(edges=edges) if edges else self.graph
        return self.model_copy(
            update={"ran": "", "working": tuple(stages), "notes": (*notes, *self.notes), "graph": graph}
        )

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default

    def __contains__(self, key: object) -> bool:
        return key in type(self).model_fields

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)
