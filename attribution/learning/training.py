"""Training a workspace's own models: one for each agent system, kept unless it is worse than what answers now."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from attribution.core import Correction, Run, UsageError, count, listing
from attribution.evaluation import bootstrap_interval
from attribution.evidence import Evidence
from attribution.learning import files
from attribution.learning.choice import choose
from attribution.learning.crossfit import Fit, Progress, crossfit, judged_on
from attribution.learning.embedders import DEFAULT, full_name
from attribution.learning.errors import LearningError
from attribution.learning.learners import Example, Learner, Prediction, learner_for
from attribution.learning.model import KINDS
from attribution.learning.report import Report, Scores


def train(
    method: str,
    examples: Iterable[Example],
    home: Path,
    *,
    embedder: str | None = None,
    seed: int = 0,
    progress: Progress = lambda stage, share: None,
) -> Iterator[Report]:
    """Yield a report for each system as its model is done. Raises if no system has enough labels."""
    learners = _learners(method, embedder, home)
    systems: dict[str, list[Example]] = {}
    for _, example in sorted({example.trajectory.id: example for example in examples}.items()):
        systems.setdefault(example.system, []).append(example)
    jobs = [
        (learner, system, usable)
        for learner in learners
        for system in sorted(systems)
        if (usable := list(filter(learner.takes, systems[system])))
    ]
    if not any(len(usable) >= learner.fewest for learner, _, usable in jobs):
        raise _too_few(learners[0], {system: len(usable) for who, system, usable in jobs if who is learners[0]})
    for learner, system, usable in jobs:
        if len(usable) >= learner.fewest and (path := _path(learner, system, home)).exists():
            files.load(path)  # one that is damaged, or of a later format, is not written over
    for learner, system, usable in jobs:
        if len(usable) >= learner.fewest:
            yield _train(learner, system, usable, home, seed, progress)
        elif learner is learners[0]:
            yield Report(model=learner.kind, system=system, runs=len(usable), outcome="too_few", needs=learner.fewest)


def examples_of(runs: Iterable[tuple[Run, Correction | None]], system: str | None = None) -> Iterator[Example]:
    """A correction outranks the label, and one that blames nobody takes the run out. `system` overrules the runs'."""
    for run, correction in runs:
        if label := correction.label if correction else run.label:
            yield Example(run.trajectory, label, system or run.system)


def _learners(method: str, embedder: str | None, home: Path) -> list[Learner]:
    """Refuses what cannot be trained, before any work is done."""
    if method not in KINDS:
        raise UsageError(f"{method!r} is not a method that learns. Pick from: {', '.join(KINDS)}.")
    if method == "ranker" and embedder:
        raise UsageError("The ranker uses no embedder. Leave --embedder out, or train stepfinder or ascon.")
    name = None if method == "ranker" else full_name(embedder or DEFAULT)
    learners = [learner_for(kind, name, home) for kind in KINDS[method]]
    learners[0].check_installed()
    return learners


def _train(learner: Learner, system: str, examples: list[Example], home: Path, seed: int, progress: Progress) -> Report:
    fit = crossfit(learner, examples, seed, progress)
    previous_model, previous = _previous(learner, examples, fit, home, progress)

    def scores(positions: Sequence[int]) -> Scores:
        chosen = [examples[index] for index in positions]
        new, baseline, old = (
            learner.score(chosen, [given[index] for index in positions])
            for given in (fit.answers, fit.baseline, previous)
        )
        hits = [fit.answers[index] == examples[index].label.step for index in positions]
        interval = (
            None if learner.kind == "ascon-modes" else bootstrap_interval(hits, [fit.tasks[i] for i in positions])
        )
        return Scores(runs=len(chosen), new=new, interval=interval, baseline=baseline, previous=old)

    real = [index for index, example in enumerate(examples) if not example.injected]
    injected = [index for index, example in enumerate(examples) if example.injected]
    deciding = scores(judged_on(examples, range(len(examples))))
    worse = deciding.new < deciding.previous
    path = _path(learner, system, home)
    if not worse:
        files.save(fit.model, path)
    return Report(
        model=learner.kind,
        system=system,
        runs=len(examples),
        outcome="worse" if worse else "saved",
        split=fit.model.split,
        real=scores(real) if real else None,
        injected=scores(injected) if injected else None,
        previous_model=previous_model,
        path=None if worse else str(path),
    )


def _previous(
    learner: Learner, examples: Sequence[Example], fit: Fit, home: Path, progress: Progress
) -> tuple[str, dict[int, Prediction]]:
    """The name of the model that answers for most of these runs now, and the answers, which are out-of-fold too."""
    names: Counter[str] = Counter()
    answers: dict[int, Prediction] = {}
    for index, example in enumerate(examples):
        progress("Scoring the current model", index / len(examples))
        chosen = choose(learner.kind, example.trajectory, example.system, home)
        members, run = chosen.model.members_for(example.trajectory), fit.runs[index]
        if chosen.model.embedder != learner.embedder:
            run = learner_for(learner.kind, chosen.model.embedder, home).read(Evidence(example.trajectory))
        with learner.blaming(chosen.stored):
            answers[index] = learner.answer(members, run, chosen.familiar) if members else None
        names[chosen.name] += 1
    return names.most_common(1)[0][0], answers


def _path(learner: Learner, system: str, home: Path) -> Path:
    return files.path_for(files.folder_of(home), learner.kind, system)


def _too_few(learner: Learner, labelled: dict[str, int]) -> LearningError:
    found = listing([f"{runs} of {system}" for system, runs in Counter(labelled).most_common()], 4) or "none"
    pool = " If they are all one system, give it a name with --system." if len(labelled) > 1 else ""
    return LearningError(
        f"Too few labels: {learner.kind} needs {count(learner.fewest, 'run')} of one agent system with a label or a "
        f"correction that names a step, and found {found}. Correct more runs, on the Review page or with "
        f"`misstep correct`, or plant faults with `misstep inject`.{pool}"
    )
