"""One run as the networks see it."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attribution.core import Graph, Trajectory
from attribution.learning.arrays import Floats, Ints
from attribution.learning.embedders import DEFAULT
from attribution.learning.embedding import embed, text_of

_BYSTANDER = -3.0
_LIKELY_EDGE = 0.3


@dataclass(frozen=True)
class Inputs:
    steps: Floats
    """An embedding for each step, scaled so that its entries are about 1."""
    names: Floats
    """The same for each speaker's name."""
    speakers: tuple[str, ...]
    author: Ints
    """For each step, its speaker's number."""
    offset: Floats
    """Added to each step's score: users, tools and bookkeeping start as unlikely."""
    step_edges: Ints
    agent_edges: Ints
    """Each is two rows: where an edge starts, and where it ends."""


def texts_of(trajectory: Trajectory) -> list[str]:
    """Each step, then each speaker's name as words."""
    names = [re.sub(r"_|(?<=[a-z])(?=[A-Z\d])", " ", name) for name in trajectory.speakers]
    return [*map(text_of, trajectory.steps), *names]


def inputs_of(trajectory: Trajectory, graph: Graph | None, embedder: str | None, home: Path | None) -> Inputs:
    """The step graph is the chain of steps together with the edges of `graph`."""
    steps = trajectory.steps
    vectors = embed(texts_of(trajectory), embedder or DEFAULT, home)
    vectors *= math.sqrt(vectors.shape[1])
    number = {speaker: index for index, speaker in enumerate(trajectory.speakers)}
    author = [number[step.agent] for step in steps]
    chain = {(index - 1, index) for index in range(1, len(steps))}
    edges = graph.edges if graph else ()
    seen = {(e.source, e.step) for e in edges if e.probability >= _LIKELY_EDGE and e.source < e.step < len(steps)}
    working = [step.is_work for step in steps]
    return Inputs(
        steps=vectors[: len(steps)],
        names=vectors[len(steps) :],
        speakers=trajectory.speakers,
        author=np.array(author, np.int64),
        offset=np.where(working, 0, _BYSTANDER).astype(np.float32),
        step_edges=_edges(chain | seen),
        agent_edges=_edges({(author[start], author[end]) for start, end in chain}),
    )


def _edges(pairs: set[tuple[int, int]]) -> Ints:
    return np.array(sorted(pairs), np.int64).reshape(-1, 2).T
