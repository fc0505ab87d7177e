"""Asking a model how each step bears on earlier ones. Methods that do so share the answers through the cache."""

from collections.abc import Sequence
from typing import get_args

from attribution.core import Edge, Relation, Trajectory
from attribution.judges import Ask, PickStep
from attribution.methods.asking import whole
from attribution.methods.context import Context

RELATIONS: tuple[Relation, ...] = get_args(Relation)
_LATEST = 254
_TOP = 3


def infer_edges(
    trajectory: Trajectory, context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP
) -> list[Edge]:
    """An edge for each earlier step that reaches the threshold. A step's likeliest source comes first."""
    answers = context.judge.ask(*relations_ask(trajectory, context, relations, sources))
    return [
        Edge(step=step, source=source, relation=relation, probability=round(chance, 2), observed=False)
        for (relation, step), answer in zip(_pairs(trajectory, relations), answers, strict=True)
        for source, chance in answer.steps.items()
        if chance >= context.settings.blade_threshold
    ]


def relations_ask(
    trajectory: Trajectory, context: Context, relations: Sequence[Relation] = ("depends_on",), sources: int = _TOP
) -> Ask:
    return whole(trajectory), [relation_question(context, *pair, sources) for pair in _pairs(trajectory, relations)]


def relation_question(context: Context, relation: Relation, step: int, sources: int = _TOP) -> PickStep:
    """`sources` is how many earlier steps the model has to be able to name."""
    text, top = context.prompt("relation", relation=relation, step=step), max(_TOP, sources)
    return PickStep(text, range(max(0, step - _LATEST), step), top=top, or_none=True, about=(step,))


def _pairs(trajectory: Trajectory, relations: Sequence[Relation]) -> list[tuple[Relation, int]]:
    return [(relation, step) for relation in relations for step in range(1, len(trajectory.steps))]
