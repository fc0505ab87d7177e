"""Fitting a model as one member a fold, so that every example is scored by a member that never saw its task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from attribution.evidence import Evidence
from attribution.learning.folds import deal, group_tasks, marks_of
from attribution.learning.learners import Example, Learner, Prediction
from attribution.learning.model import Model, System
from attribution.learning.shape import Shapes, shape_of

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


@dataclass(frozen=True)
class Fit:
    model: Model
    tasks: list[str]
    runs: list[Any]
    """Each example as the model takes it."""
    answers: dict[int, Prediction]
    baseline: dict[int, Prediction]
    """Both are out-of-fold, by the example's position."""


def crossfit(
    learner: Learner,
    examples: Sequence[Example],
    seed: int,
    progress: Progress = lambda stage, share: None,
    tested: range | None = None,
) -> Fit:
    """With `tested`, there is one member, which learns from all the examples but those and their tasks."""
    tasks, split = group_tasks([example.trajectory for example in examples])
    folds: Sequence[int | None] = deal(tasks, learner.folds, seed)
    if tested is not None:
        aside = {tasks[index] for index in tested}
        folds = [0 if task in aside else None for task in tasks]
    evidence = [Evidence(example.trajectory) for example in examples]
    runs: list[Any] = []
    for each in evidence:
        progress("Embedding" if learner.embedder else "Reading", len(runs) / len(examples))
        runs.append(learner.read(each))

    count = len(set(folds) - {None})
    members = []
    answers: dict[int, Prediction] = {}
    baseline: dict[int, Prediction] = {}
    for fold in range(count):
        seen = [index for index in range(len(examples)) if folds[index] != fold]
        unseen = [index for index in range(len(examples)) if folds[index] == fold]
        report = partial(_within, progress, fold, count)
        report(0)
        labels = [examples[index].label for index in seen]
        members.append(learner.fit([runs[i] for i in seen], labels, [tasks[i] for i in seen], seed, report))
        answers |= {index: learner.answer(members[-1:], runs[index]) for index in unseen}
        guesses = learner.baseline([examples[i] for i in seen], [evidence[i] for i in unseen], seed)
        baseline |= dict(zip(unseen, guesses, strict=True))

    systems = {}
    for name in sorted({example.system for example in examples}):
        own = [index for index, example in enumerate(examples) if example.system == name]
        scored = judged_on(examples, [index for index in own if index in answers])
        systems[name] = System(
            shapes=Shapes.of([shape_of(examples[index].trajectory) for index in own]),
            runs=len(own),
            score=learner.score([examples[i] for i in scored], [answers[i] for i in scored]),
            baseline=learner.score([examples[i] for i in scored], [baseline[i] for i in scored]),
            injected=examples[scored[0]].injected,
        )
    marks = {mark: f for e, f in zip(examples, folds, strict=True) for mark in marks_of(e.trajectory, split)}
    model = Model(
        kind=learner.kind,
        embedder=learner.embedder,
        split=split,
        seed=seed,
        systems=systems,
        held_out=dict(sorted(marks.items())),
        members=tuple(members),
    )
    return Fit(model, tasks, runs, answers, baseline)


def judged_on(examples: Sequence[Example], positions: Sequence[int]) -> list[int]:
    """A model is judged on the real runs. Injected ones count only where there is nothing else."""
    return [index for index in positions if not examples[index].injected] or list(positions)


def _within(progress: Progress, fold: int, folds: int, share: float) -> None:
    progress("Training", (fold + share) / folds)
