"""A method's answer for one trajectory: the blamed step, its ranking, and the blame graph."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from attribution.core.cause import Signature
from attribution.core.notebook import notebook_html
from attribution.core.run import Fault
from attribution.core.text import count, dollars

Relation = Literal["depends_on", "repeats", "contradicts", "repairs"]
Basis = Literal["replay", "model", "checks", "learned", "rule", "guess"]
BASES: tuple[Basis, ...] = get_args(Basis)
"""What a verdict can rest on, the strongest first."""
BASIS_WORDS: dict[Basis, str] = {
    "replay": "Confirmed",
    "model": "Blamed",
    "checks": "Blamed",
    "learned": "Blamed",
    "rule": "Suspect",
    "guess": "No cause found",
}
"""How every page, report and terminal line introduces a verdict's step."""
FindingKind = Literal["breach", "inherited", "repair"]

UNFAMILIAR = "unfamiliar"
"""The note of a learned method on a run unlike those that it was trained on."""
GUESS = "guess from position"
"""The note of the heuristic when no rule fired."""
SHORTENED = "shortened"
"""The start of a note that says which parts of the log a model was not shown."""
FINDINGS: dict[str, tuple[FindingKind, str]] = {
    "UNVERIFIED_ADOPTION": ("breach", "takes its source's guess, example or unchecked claim for fact"),
    "INAPPLICABLE_USE": ("breach", "uses its source outside the requirements, or takes a part for the whole"),
    "MISINTERPRETATION": ("breach", "gets its source's meaning wrong"),
    "CORRECTION_WITH_NEW_ERROR": ("breach", "fixes its source's fault and makes another"),
    "PROPAGATION": ("inherited", "passes on its source's fault and adds none"),
    "CORRECTION": ("repair", "fixes its source's fault cleanly"),
}
"""BLADE's labels for a faulty or repairing handoff, each with its kind and what it says of the step."""


class Edge(BaseModel, frozen=True):
    """Reads as a sentence: `step` depends on, repeats, contradicts or repairs the earlier step `source`."""

    step: NonNegativeInt
    source: NonNegativeInt
    relation: Relation = "depends_on"
    probability: float = 1.0
    observed: bool = True
    """Seen in the log, as opposed to inferred by a model."""
    why: str = ""


class Finding(BaseModel, frozen=True):
    """A judgement on how `step` used `source`."""

    step: NonNegativeInt
    source: NonNegativeInt
    kind: FindingKind
    label: str
    probability: float = 1.0

    @property
    def sentence(self) -> str:
        meaning = FINDINGS[self.label][1] if self.label in FINDINGS else self.label
        return f"Step {self.step} {meaning.replace('its source', f'step {self.source}')} ({self.probability:.0%})."


class Graph(BaseModel, frozen=True):
    edges: tuple[Edge, ...] = ()
    findings: tuple[Finding, ...] = ()


class Ranked(BaseModel, frozen=True):
    step: NonNegativeInt
    probability: float


_RANKING = TypeAdapter(tuple[Ranked, ...])


def ranking_of(probabilities: Sequence[float]) -> tuple[Ranked, ...]:
    """Every step, best first, from one probability for each. The earlier step wins a tie."""
    order = sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True)
    return _RANKING.validate_python([{"step": step, "probability": round(probabilities[step], 6)} for step in order])


class Quote(BaseModel, frozen=True):
    """Text that appears word for word in a step."""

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
    """A method's answer. Its fields can be read as attributes or as keys: `verdict.step`, `verdict["step"]`."""

    method: str = ""
    """The method that was asked for."""
    ran: str = ""
    """The method that answered, which differs for `auto`."""
    variant: str = ""
    """What ran, with its model and options. It names the verdict's column in a comparison."""
    with_reference: bool = False
    """Whether the method was shown the expected answer."""
    status: Literal["ok", "abstained", "pending", "error"] = "ok"
    agent: str | None = None
    step: NonNegativeInt | None = None
    basis: Basis | None = None
    """None where no step is named."""
    reason: str
    confidence: float | None = None
    ranking: tuple[Ranked, ...] = ()
    """Best first."""
    quotes: tuple[Quote, ...] = ()
    faults: tuple[Fault, ...] = ()
    fix: str | None = None
    signature: Signature | None = None
    """The kind of fault with its tool, where a check or a rule found it. Verdicts that share one share a cause."""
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
        return [other for other in self._ranking_led_by_step()[1:4] if other.probability >= 0.01]

    @property
    def is_guess(self) -> bool:
        return self.basis == "guess"

    @property
    def headline(self) -> str:
        """The agent and step, worded by the basis."""
        place = f"{self.agent}, step {self.step}"
        words = BASIS_WORDS[self.basis or "rule"]
        return f"{words}. Start at {place}" if self.is_guess else f"{words}: {place}"

    @property
    def unfamiliar(self) -> bool:
        return UNFAMILIAR in self.notes

    @property
    def shortenings(self) -> list[str]:
        return [note for note in self.notes if note.startswith(SHORTENED)]

    def completed(self, asked_model: bool) -> Self:
        """A copy whose step leads its ranking, and whose basis follows from what ran unless the method gave one."""
        if self.step is None:
            return self.model_copy(update={"basis": None})
        is_guess = self.unfamiliar or any(note.casefold().startswith("guess") for note in self.notes)
        basis = self.basis or ("model" if asked_model else "guess" if is_guess else "rule")
        return self.model_copy(update={"basis": basis, "ranking": self._ranking_led_by_step()})

    def _ranking_led_by_step(self) -> tuple[Ranked, ...]:
        """A method may cap its confidence, or settle on a step that it first ranked lower. The others then shrink."""
        others = [ranked for ranked in self.ranking if ranked.step != self.step]
        if self.step is None or not others:
            return self.ranking
        own = next((ranked.probability for ranked in self.ranking if ranked.step == self.step), 0)
        rival = max(ranked.probability for ranked in others)
        top = max(own, rival) if self.confidence is None else self.confidence
        if rival > top:
            scale, own = top / max(own, rival), top
            others = [Ranked(step=ranked.step, probability=round(ranked.probability * scale, 6)) for ranked in others]
        return (Ranked(step=self.step, probability=own if own >= rival else top), *others)

    def with_working(self, stages: Sequence[Stage], notes: Sequence[str] = (), edges: Sequence[Edge] = ()) -> Self:
        """A copy for a method that built on this verdict, with that method's stages, notes and edges."""
        graph = Graph(edges=edges) if edges else self.graph
        return self.model_copy(
            update={"ran": "", "working": tuple(stages), "notes": (*notes, *self.notes), "graph": graph}
        )

    def _repr_html_(self) -> str:
        title = self.headline if self.status == "ok" else f"No step is named: {self.status}"
        confidence = "" if self.confidence is None or self.is_guess else f"{self.confidence:.0%} sure"
        byline = ", ".join(filter(None, [self.variant, confidence, *self.notes]))
        quotes = [("Step", "Quote"), *((quote.step, quote.text) for quote in self.quotes)]
        return notebook_html(title, self.reason, quotes, self.fix and f"Suggested change: {self.fix}", byline)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default

    def __contains__(self, key: object) -> bool:
        return key in type(self).model_fields

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)


def softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def best_step(scores: Sequence[float]) -> int:
    """The step with the highest score, or the earliest of those on a tie."""
    return max(range(len(scores)), key=scores.__getitem__)
