"""Training a workspace's own models out-of-fold, one for each agent system, and reporting on them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from scipy.cluster.hierarchy import DisjointSet

from attribution.core import Correction, Run, Trajectory, UsageError, count, listing
from attribution.evaluation.intervals import bootstrap_interval
from attribution.evidence import Evidence
from attribution.learning import model_files
from attribution.learning.embeddings import DEFAULT, full_name
from attribution.learning.learners import Example, Learner, Prediction, check_installed, learner_for
from attribution.learning.model import (
    KINDS,
    Kind,
    LearningError,
    Model,
    Shapes,
    Split,
    System,
    assign_folds,
    shape_of,
    task_hashes,
)
from attribution.learning.networks import report_damage

_MIN_TASKS = 5
Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


class Scores(BaseModel, frozen=True):
    """Out-of-fold, on the same runs: exact step accuracy, or macro-F1 for failure modes."""

    runs: int
    new: float
    interval: tuple[float, float] | None
    """The 95% interval of `new`."""
    baseline: float
    """The heuristic's, or for failure modes that of a guess by frequency."""
    previous: float
    """That of the model that was in use before."""
    gain_interval: tuple[float, float] | None = Field(None, exclude=True)
    """The 95% interval of `new` minus `previous`."""


class TrainingReport(BaseModel, frozen=True):
    """The result of training one model, for the terminal and the dashboard."""

    model: Kind
    system: str
    runs: int
    outcome: Literal["saved", "worse", "too_few"]
    needs: int | None = None
    split: Split | None = None
    real: Scores | None = None
    injected: Scores | None = None
    previous_model: str | None = None
    path: str | None = None
    constant: float | None = Field(None, exclude=True)
    """The accuracy of always naming the same step."""

    @property
    def title(self) -> str:
        return f"{self.model} for {self.system}"

    def table(self) -> list[list[str]]:
        """A row of headings, then one row for each model or baseline."""
        groups = {kind: scores for kind, scores in (("real", self.real), ("injected", self.injected)) if scores}
        if not groups:
            return []
        modes = self.model == "ascon-modes"
        rows = {"new": "New model", "baseline": "Guess by frequency" if modes else "Heuristic"}
        if self.previous_model:
            rows["previous"] = f"Before: {self.previous_model}"
        headings = [count(scores.runs, f"{kind} run") for kind, scores in groups.items()]
        measure = "Failure modes (macro-F1)" if modes else "Exact step"
        return [
            [f"{measure}, on {self.split or 'task'}s it never saw", *headings],
            *([name, *(f"{getattr(scores, row):.1%}" for scores in groups.values())] for row, name in rows.items()),
        ]

    @property
    def heading(self) -> str:
        return {"saved": "Saved", "worse": "Not saved", "too_few": "Not trained"}[self.outcome]

    @property
    def conclusion(self) -> str:
        if self.outcome == "too_few":
            return f"It has {count(self.runs, 'labelled run')}, and needs {self.needs}."
        return f"{self._change} {self._use}"

    @property
    def _change(self) -> str:
        """Whether training made things better, and whether by more than noise."""
        scores = self.real or self.injected
        assert scores
        if scores.new == scores.previous:
            return f"It is no better and no worse than the model before, at {scores.new:.1%}."
        word = "better" if scores.new > scores.previous else "worse"
        change = f"It is {word} than the model before: {scores.new:.1%} against {scores.previous:.1%}"
        is_noise = scores.gain_interval and scores.gain_interval[0] <= 0 <= scores.gain_interval[1]
        return f"{change}, which may be noise on so few runs." if is_noise else f"{change}."

    @property
    def _use(self) -> str:
        if self.outcome == "worse":
            return "The one before stays in use."
        if self.model != "ranker":
            return "It now answers for runs like these."
        if self.real is None:
            return "Until it beats the heuristic on real runs, auto will not use it."
        if self.real.new > self.real.baseline:
            return "It beats the heuristic, so auto now uses it for runs like these."
        return "It does not beat the heuristic, so auto keeps to the heuristic."

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.outcome == "saved" and self.real and self.constant is not None and self.real.new <= self.constant:
            caveats.append(
                f"Always naming the same step scores {self.constant:.1%}, so its verdicts say “No cause found”."
            )
        if self.split == "run":
            caveats.append(
                f"With fewer than {_MIN_TASKS} tasks, it was scored on other runs of the tasks that it learned from. "
                "Expect less on a new task."
            )
        if (scores := self.real or self.injected) and scores.interval:
            low, high = scores.interval
            caveats.append(f"The new model's true score is likely between {low:.0%} and {high:.0%} (a 95% interval).")
        return caveats


class CrossFit(NamedTuple):
    model: Model
    tasks: list[str]
    runs: list[Any]
    """The model's input for each example."""
    answers: dict[int, Prediction]
    baseline: dict[int, Prediction]
    """Both are out-of-fold, by the example's position."""


def train(
    method: str,
    examples: Iterable[Example],
    home: Path,
    *,
    embedder: str | None = None,
    seed: int = 0,
    progress: Progress = lambda stage, share: None,
) -> Iterator[TrainingReport]:
    """Yield a report for each system as its model is done. Raises if no system has enough labels."""
    if method not in KINDS:
        raise UsageError(f"{method!r} is not a method that learns. Pick from: {', '.join(KINDS)}.")
    if method == "ranker" and embedder:
        raise UsageError("The ranker uses no embedder. Leave --embedder out, or train stepfinder or ascon.")
    embedder = None if method == "ranker" else full_name(embedder or DEFAULT)
    check_installed(KINDS[method][0])
    learners = [learner_for(kind, embedder, home) for kind in KINDS[method]]
    systems: dict[str, list[Example]] = {}
    for _, example in sorted({example.trajectory.id: example for example in examples}.items()):
        systems.setdefault(example.system, []).append(example)
    jobs = [
        (learner, system, usable)
        for learner in learners
        for system in sorted(systems)
        if (usable := list(filter(learner.accepts, systems[system])))
    ]
    if not any(len(usable) >= learner.min_runs for learner, _, usable in jobs):
        raise _too_few(learners[0], {system: len(usable) for each, system, usable in jobs if each is learners[0]})
    for learner, system, usable in jobs:
        if len(usable) >= learner.min_runs and (path := model_files.path_for(home, learner.kind, system)).exists():
            model_files.load(path)  # one that is damaged, or of a later format, is not written over
    for learner, system, usable in jobs:
        if len(usable) >= learner.min_runs:
            yield _train(learner, system, usable, home, seed, progress)
        elif learner is learners[0]:
            yield TrainingReport(
                model=learner.kind, system=system, runs=len(usable), outcome="too_few", needs=learner.min_runs
            )


def examples_of(runs: Iterable[tuple[Run, Correction | None]], system: str | None = None) -> Iterator[Example]:
    """A correction replaces the label, and one that blames nobody drops the run. `system` overrides the runs' own."""
    for run, correction in runs:
        if label := correction.label if correction else run.label:
            yield Example(run.trajectory, label, system or run.system, run.system)


def crossfit(
    learner: Learner,
    examples: Sequence[Example],
    seed: int,
    progress: Progress = lambda stage, share: None,
    tested: range | None = None,
) -> CrossFit:
    """Fit one member for each fold, so that every example is scored by a member that never saw its task.

    With `tested`, there is one member, which learns from all the examples but those and their tasks.
    """
    tasks, split = group_tasks([example.trajectory for example in examples])
    folds: Sequence[int | None] = assign_folds(tasks, learner.folds, seed)
    if tested is not None:
        test_tasks = {tasks[index] for index in tested}
        folds = [0 if task in test_tasks else None for task in tasks]
    evidence = [Evidence(example.trajectory) for example in examples]
    runs: list[Any] = []
    for each in evidence:
        progress("Embedding" if learner.embedder else "Reading", len(runs) / len(examples))
        runs.append(learner.prepare(each))

    fold_count = len(set(folds) - {None})
    members = []
    answers: dict[int, Prediction] = {}
    baseline: dict[int, Prediction] = {}
    for fold in range(fold_count):
        seen = [index for index in range(len(examples)) if folds[index] != fold]
        unseen = [index for index in range(len(examples)) if folds[index] == fold]

        def report(share: float, fold: int = fold) -> None:
            progress("Training", (fold + share) / fold_count)

        report(0)
        labels = [examples[index].label for index in seen]
        members.append(learner.fit([runs[i] for i in seen], labels, [tasks[i] for i in seen], seed, report))
        answers |= {index: learner.predict(members[-1:], runs[index]) for index in unseen}
        guesses = learner.baseline([examples[i] for i in seen], [evidence[i] for i in unseen], seed)
        baseline |= dict(zip(unseen, guesses, strict=True))

    systems = {}
    for name in sorted({example.system for example in examples}):
        own = [index for index, example in enumerate(examples) if example.system == name]
        scored = [index for index in own if index in answers]
        scored = [index for index in scored if not examples[index].injected] or scored  # real runs, if there are any
        systems[name] = System(
            shapes=Shapes.of([shape_of(examples[index].trajectory) for index in own]),
            runs=len(own),
            score=learner.score([examples[i] for i in scored], [answers[i] for i in scored]),
            baseline=learner.score([examples[i] for i in scored], [baseline[i] for i in scored]),
            injected=examples[scored[0]].injected,
            constant=None if learner.kind == "ascon-modes" else _best_constant([examples[i] for i in scored]),
            sources=tuple(sorted({examples[index].source or name for index in own})),
        )
    held_out = {key: folds[i] for i, example in enumerate(examples) for key in task_hashes(example.trajectory, split)}
    model = Model(
        kind=learner.kind,
        embedder=learner.embedder,
        split=split,
        seed=seed,
        systems=systems,
        held_out=dict(sorted(held_out.items())),
        members=tuple(members),
    )
    return CrossFit(model, tasks, runs, answers, baseline)


def _best_constant(examples: Sequence[Example]) -> float:
    """The accuracy of always naming the step that these are most often labelled with."""
    return max(Counter(example.label.step for example in examples).values()) / len(examples)


def group_tasks(trajectories: Sequence[Trajectory]) -> tuple[list[str], Split]:
    """A name for each run's task. Runs that share any hash share a task. With too few tasks, each run is its own."""
    groups = DisjointSet()
    for trajectory in trajectories:
        for task_hash in task_hashes(trajectory):
            groups.add(task_hash)
            groups.merge(trajectory.id, task_hash)
    if groups.n_subsets < _MIN_TASKS:
        return [trajectory.id for trajectory in trajectories], "run"
    names = {groups[name]: name for name in map(min, groups.subsets())}
    return [names[groups[trajectory.id]] for trajectory in trajectories], "task"


def _train(
    learner: Learner, system: str, examples: list[Example], home: Path, seed: int, progress: Progress
) -> TrainingReport:
    """The new model is saved unless it is worse than the one in use: on the real runs, or else the injected ones."""
    fit = crossfit(learner, examples, seed, progress)
    previous_model, previous = _previous(learner, examples, fit, home, progress)

    def scores(injected: bool) -> Scores | None:
        positions = [index for index, example in enumerate(examples) if example.injected == injected]
        if not positions:
            return None
        new, baseline, old = (
            learner.score([examples[index] for index in positions], [answers[index] for index in positions])
            for answers in (fit.answers, fit.baseline, previous)
        )
        hits = [fit.answers[index] == examples[index].label.step for index in positions]
        tasks = [fit.tasks[index] for index in positions]
        gains = [hit - (previous[i] == examples[i].label.step) for hit, i in zip(hits, positions, strict=True)]
        is_modes = learner.kind == "ascon-modes"
        interval, gain = (None if is_modes else bootstrap_interval(values, tasks) for values in (hits, gains))
        return Scores(
            runs=len(positions), new=new, interval=interval, baseline=baseline, previous=old, gain_interval=gain
        )

    real, injected = scores(injected=False), scores(injected=True)
    deciding = real or injected
    worse = deciding is not None and deciding.new < deciding.previous
    path = model_files.path_for(home, learner.kind, system)
    if not worse:
        model_files.save(fit.model, path)
    return TrainingReport(
        model=learner.kind,
        system=system,
        runs=len(examples),
        outcome="worse" if worse else "saved",
        split=fit.model.split,
        real=real,
        injected=injected,
        previous_model=previous_model,
        path=None if worse else str(path),
        constant=fit.model.systems[system].constant,
    )


def _previous(
    learner: Learner, examples: Sequence[Example], fit: CrossFit, home: Path, progress: Progress
) -> tuple[str, dict[int, Prediction]]:
    """The name of the model that answers for most of these runs now, and the answers, which are out-of-fold too."""
    names: Counter[str] = Counter()
    answers: dict[int, Prediction] = {}
    for index, example in enumerate(examples):
        progress("Scoring the current model", index / len(examples))
        chosen = model_files.choose(learner.kind, example.trajectory, example.system, home)
        members, run = chosen.model.members_for(example.trajectory), fit.runs[index]
        if chosen.model.embedder != learner.embedder:
            run = learner_for(learner.kind, chosen.model.embedder, home).prepare(Evidence(example.trajectory))
        with report_damage(chosen.stored):
            answers[index] = learner.predict(members, run, chosen.familiar) if members else None
        names[chosen.name] += 1
    return names.most_common(1)[0][0], answers


def _too_few(learner: Learner, labelled: dict[str, int]) -> LearningError:
    found = listing([f"{runs} of {system}" for system, runs in Counter(labelled).most_common()], 4) or "none"
    pool = " If they are all one system, give it a name with --system." if len(labelled) > 1 else ""
    return LearningError(
        f"Too few labels: {learner.kind} needs {count(learner.min_runs, 'run')} of one agent system with a label or a "
        f"correction that names a step, and found {found}. Correct more runs, on the Review page or with "
        f"`misstep correct`, or plant faults with `misstep inject`.{pool}"
    )
