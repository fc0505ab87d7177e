"""How steps bear on earlier steps."""

from typing import Literal

from pydantic import BaseModel, NonNegativeInt

Relation = Literal["depends_on", "repeats", "contradicts", "repairs"]
FindingKind = Literal["breach", "inherited", "repair"]

FINDINGS: dict[str, tuple[FindingKind, str]] = {
    "UNVERIFIED_ADOPTION": ("breach", "takes its source's guess, example or unchecked claim for fact"),
    "INAPPLICABLE_USE": ("breach", "uses its source outside the requirements, or takes a part for the whole"),
    "MISINTERPRETATION": ("breach", "gets its source's meaning wrong"),
    "CORRECTION_WITH_NEW_ERROR": ("breach", "fixes its source's fault and makes another"),
    "PROPAGATION": ("inherited", "passes on its source's fault and adds none"),
    "CORRECTION": ("repair", "fixes its source's fault cleanly"),
}
"""BLADE's labels for a handoff that is not simply in order, each with its kind and what it says of the step."""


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
