"""How steps bear on earlier steps."""

from typing import Literal

from pydantic import BaseModel, NonNegativeInt

Relation = Literal["depends_on", "repeats", "contradicts", "repairs"]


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
    kind: Literal["breach", "inherited", "repair"]
    label: str
    probability: float = 1.0


class Graph(BaseModel, frozen=True):
    edges: tuple[Edge, ...] = ()
    findings: tuple[Finding, ...] = ()
