"""One run, and its labelled faults, as input to the networks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attribution.core import MODES, Fault, Graph, Label, Trajectory, same_agent
from attribution.learning.embeddings import DEFAULT, Floats, Ints, embed, text_of

_NON_WORK_OFFSET = -3.0
_MIN_EDGE_PROBABILITY = 0.3

MODE_CODES = tuple(MODES)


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
    """Added to each step's score: users, tools and routing steps start as unlikely."""
    step_edges: Ints
    agent_edges: Ints
    """Each is two rows: where an edge starts, and where it ends."""


def inputs_of(trajectory: Trajectory, graph: Graph | None, embedder: str | None, home: Path | None) -> Inputs:
    """The step graph is the chain of steps together with the edges of `graph`."""
    steps = trajectory.steps
    vectors = embed(texts_of(trajectory), embedder or DEFAULT, home)
    vectors *= math.sqrt(vectors.shape[1])
    number = {speaker: index for index, speaker in enumerate(trajectory.speakers)}
    author = [number[step.agent] for step in steps]
    chain = {(index - 1, index) for index in range(1, len(steps))}
    likely = [edge for edge in (graph.edges if graph else ()) if edge.probability >= _MIN_EDGE_PROBABILITY]
    links = {(edge.source, edge.step) for edge in likely if edge.source < edge.step < len(steps)}
    return Inputs(
        steps=vectors[: len(steps)],
        names=vectors[len(steps) :],
        speakers=trajectory.speakers,
        author=np.array(author, np.int64),
        offset=np.where([step.is_work for step in steps], 0, _NON_WORK_OFFSET).astype(np.float32),
        step_edges=_edges(chain | links),
        agent_edges=_edges({(author[start], author[end]) for start, end in chain}),
    )


def texts_of(trajectory: Trajectory) -> list[str]:
    """Each step, then each speaker's name as words."""
    names = [re.sub(r"_|(?<=[a-z])(?=[A-Z\d])", " ", name) for name in trajectory.speakers]
    return [*map(text_of, trajectory.steps), *names]


def faults_of(label: Label, speakers: Sequence[str]) -> set[Fault]:
    """The faults that name a known mode and a speaker, spelt as in the run. `critic2` may stand for `Critic`."""
    faults = set()
    for fault in label.faults:
        spellings = (fault.agent, re.sub(r"\d+$", "", fault.agent))
        agent = next((name for wanted in spellings for name in speakers if same_agent(name, wanted)), None)
        if agent and fault.mode in MODES:
            faults.add(Fault(agent=agent, mode=fault.mode))
    return faults


def _edges(pairs: set[tuple[int, int]]) -> Ints:
    return np.array(sorted(pairs), np.int64).reshape(-1, 2).T
