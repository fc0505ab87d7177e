"""Prints how accurate the free methods are: `python -m benchmarks.accuracy [TABLE...]`.

TABLE is methods, ranker, stepfinder, ascon, curve, familiarity, strangers, modes or injected; the default is all.
Every figure is out-of-fold by task. Embeddings are cached in MISSTEP_HOME.

Figures are percentages of exact matches, with the expected answer hidden, and 95% intervals by bootstrap over tasks.
The best constant step and the most common agent are picked with the labels in view. All tables take about 15 minutes on
one core, and need the `train` extra.

Weights, regularisation, epochs, temperatures and presets are chosen inside each training fold. Some choices of design
were made with the out-of-fold scores in view: the ranker's features and its four widths of regularisation (about twenty
variants were tried), StepFinder's third preset and its model for each system, and two of the 21 traits of a run's
shape. The ranker starts from an earlier state of the rules, which had seen only Who&When.
"""

import random
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import fmean, quantiles

from attribution import attribute
from attribution.core import Run, load_settings, same_agent
from attribution.evaluation.intervals import bootstrap_interval
from attribution.evidence import Evidence
from attribution.learning import choose, model_files
from attribution.learning.embeddings import DEFAULT, embed
from attribution.learning.injection import FAULTS, plant
from attribution.learning.learners import Example, learner_for, macro_f1
from attribution.learning.model import Shapes, assign_folds, shape_of
from attribution.learning.networks import texts_of
from attribution.learning.training import crossfit, group_tasks
from benchmarks import public_runs
from benchmarks.public_runs import LABELLED
from benchmarks.tables import print_table, run_tables

METHODS = ("heuristic", "ranker", "stepfinder", "ascon")
HOME = load_settings().home
RANKER = learner_for("ranker", None, None)
labelled, aegis = cache(public_runs.labelled), cache(public_runs.aegis)


def methods() -> None:
    """The shipped weights, through the same call that users make."""
    steps, agents, near = ({name: [] for name in METHODS} for _ in range(3))
    guesses = {"any step": [], "best constant step": [], "most common agent": []}
    for system in LABELLED:
        examples = labelled(system)
        embed([text for example in examples for text in texts_of(example.trajectory)], DEFAULT, HOME)
        for name in METHODS:
            pairs = [(example.label, _verdict(example, name)) for example in examples]
            steps[name].append(_rate([label.step == verdict.step for label, verdict in pairs], examples))
            agents[name].append(_rate([same_agent(label.agent, verdict.agent) for label, verdict in pairs], examples))
            top = [label.step in [ranked.step for ranked in verdict.ranking[:3]] for label, verdict in pairs]
            near[name].append(_rate(top, examples))
        step = Counter(example.label.step for example in examples).most_common(1)[0][0]
        agent = Counter(example.label.agent for example in examples).most_common(1)[0][0]
        guesses["any step"].append(f"{100 * fmean(1 / len(example.trajectory.steps) for example in examples):.1f}")
        guesses["best constant step"].append(_rate([example.label.step == step for example in examples], examples))
        guesses["most common agent"].append(_rate([example.label.agent == agent for example in examples], examples))
    common = {"most common agent": guesses.pop("most common agent")}
    headings = [f"{system} ({len(labelled(system))})" for system in LABELLED]
    print_table("Exact step", headings, steps | guesses)
    print_table("Agent", headings, agents | common)
    print_table("Step in the top 3", headings, near)


def ranker() -> None:
    _over_seeds("ranker", [[system] for system in LABELLED])


def stepfinder() -> None:
    _over_seeds("stepfinder", [[system] for system in list(LABELLED)[:2]])


def ascon() -> None:
    _over_seeds("ascon", [list(LABELLED)])


def _over_seeds(kind: str, pools: list[list[str]]) -> None:
    """Seed 0 is the shipped weights. Seeds 1 and 2 are trained afresh, on other folds, with each pool of systems."""
    learner = learner_for(kind, None if kind == "ranker" else DEFAULT, HOME)
    rows = {}
    for pool in pools:
        pooled = [example for system in pool for example in labelled(system)]
        fits = [crossfit(learner, pooled, seed) for seed in (1, 2)]
        shipped = [choose(kind, example.trajectory, "", None).model for example in pooled]
        answers = [[_predict(learner, *pair) for pair in zip(shipped, pooled, strict=True)], *(f.answers for f in fits)]
        for system in pool:
            own = {index: example.label.step for index, example in enumerate(pooled) if example.system == system}
            hits = [fmean(given[index] == step for given in answers) for index, step in own.items()]
            gains = [hit - (fits[0].baseline[index] == own[index]) for index, hit in zip(own, hits, strict=True)]
            low, high = bootstrap_interval([(gain + 1) / 2 for gain in gains], _tasks(labelled(system)))
            rows[system] = [
                ", ".join(f"{100 * fmean(given[index] == own[index] for index in own):.1f}" for given in answers),
                _rate(hits, labelled(system)),
                f"{100 * fmean(gains):+.1f} ({200 * low - 100:+.0f} to {200 * high - 100:+.0f})",
            ]
    print_table(kind, ["Seeds 0, 1, 2", "Mean", "Gain over the heuristic"], rows)


def curve() -> None:
    """Train on a few runs drawn from seven eighths of the tasks, and score the other eighth; all eight, twice over."""
    systems = list(LABELLED)[:3]
    rows = {size: [] for size in (0, 10, 25, 50, 100)}
    for system in systems:
        examples = labelled(system)
        tables = [RANKER.prepare(Evidence(example.trajectory)) for example in examples]
        for size, cells in rows.items():
            if size > len(examples):
                cells.append("–")
                continue
            hits = [0.0] * len(examples)
            for seed in range(2):
                folds = assign_folds(_tasks(examples), 8, seed)
                for fold in range(8):
                    pool = [example for example, own in zip(examples, folds, strict=True) if own != fold]
                    drawn = random.Random(8 * seed + fold).sample(pool, min(size, len(pool)))
                    members = crossfit(RANKER, drawn, seed).model.members if drawn else ()
                    for index in (index for index, own in enumerate(folds) if own == fold):
                        hits[index] += (RANKER.predict(members, tables[index]) == examples[index].label.step) / 2
            cells.append(_rate(hits, examples))
    print_table("Labels", systems, rows)


def familiarity() -> None:
    """A run of a seen system is measured against the shapes of that system's other tasks, in five folds."""
    known = {
        system: Shapes.of([shape_of(run.trajectory) for run in public_runs.runs_of(system)]) for system in LABELLED
    }
    rows = {}
    for system in LABELLED:
        runs = public_runs.runs_of(system)
        shapes = [shape_of(run.trajectory) for run in runs]
        others = [shapes for name, shapes in known.items() if name != system]
        folds = assign_folds(_tasks(runs), 5, 0)
        members = [Shapes.of([s for s, own in zip(shapes, folds, strict=True) if own != fold]) for fold in range(5)]
        rows[f"{system} ({len(runs)})"] = [
            _rate([any(other.is_familiar(shape) for other in others) for shape in shapes], runs),
            _rate([not members[fold].is_familiar(shape) for shape, fold in zip(shapes, folds, strict=True)], runs),
        ]
    other_systems = {"Aegis": aegis()[1], "AgentProcessBench": public_runs.read("agentprocessbench-hotpotqa")}
    for name, runs in other_systems.items():
        called = [any(shapes.is_familiar(shape_of(run.trajectory)) for shapes in known.values()) for run in runs]
        rows[f"{name} ({len(runs)})"] = [_rate(called, runs), "–"]
    print_table("System", ["Left out, yet called familiar", "Seen, yet called unfamiliar"], rows)


def strangers() -> None:
    """Each shipped ranker, at full weight, on the systems that it was not trained on."""
    rows = {}
    for path in model_files.paths_in(model_files.SHIPPED, "ranker"):
        model = model_files.load(path).model
        rows[next(iter(model.systems))] = [
            "–"
            if system in model.systems
            else _rate([_predict(RANKER, model, e) == e.label.step for e in labelled(system)], labelled(system))
            for system in LABELLED
        ]
    print_table("Trained on", LABELLED, rows)


def modes() -> None:
    training, testing = aegis()
    learner = learner_for("ascon-modes", DEFAULT, HOME)
    model = model_files.load(model_files.paths_in(model_files.SHIPPED, "ascon-modes")[0]).model
    answers = {
        "ascon": [_predict(learner, model, example) for example in testing],
        "guess by frequency": learner.baseline(training, [Evidence(example.trajectory) for example in testing], 0),
    }
    views = {
        "Agent and mode": lambda faults: faults,
        "Mode alone": lambda faults: {fault.model_copy(update={"agent": ""}) for fault in faults},
    }
    rows = {
        name: [
            _f1([view(e.faults) for e in testing], list(map(view, given)), _tasks(testing)) for view in views.values()
        ]
        for name, given in answers.items()
    }
    print_table(f"Macro-F1 on {len(testing)} runs", views, rows)


def injected() -> None:
    """Faults planted in the tau-bench runs that succeeded. The ranker is trained on them, out-of-fold."""
    succeeded = [run for run in public_runs.runs_of("tau-bench") if run.outcome == "succeeded"]
    planted = [(fault, plant(run, Evidence(run.trajectory), fault, 0)) for run in succeeded for fault in FAULTS]
    kinds = [fault for fault, run in planted if run]
    examples = [Example(run.trajectory, run.label, "injected") for _, run in planted if run]
    fit = crossfit(RANKER, examples, 0)
    rows = {}
    for fault in FAULTS:
        own = [index for index, kind in enumerate(kinds) if kind == fault]
        rows[f"{fault} ({len(own)} of {len(succeeded)})"] = [
            _rate([given[i] == examples[i].label.step for i in own], [examples[i] for i in own]) if own else "–"
            for given in (fit.baseline, fit.answers)
        ]
    print_table("Planted fault", ["heuristic", "ranker"], rows)


def _verdict(example: Example, method: str):
    verdict = attribute(Run(trajectory=example.trajectory, source="", format="", system=example.system), method)
    if verdict.status != "ok":
        sys.exit(verdict.reason)
    return verdict


def _predict(learner, model, example: Example):
    return learner.predict(model.members_for(example.trajectory), learner.prepare(Evidence(example.trajectory)))


def _tasks(runs: Sequence[Example | Run]) -> list[str]:
    return group_tasks([run.trajectory for run in runs])[0]


def _rate(hits: Sequence[float], runs: Sequence[Example | Run]) -> str:
    low, high = bootstrap_interval(hits, _tasks(runs)) or (0, 1)
    return f"{100 * fmean(hits):.1f} ({100 * low:.0f}–{100 * high:.0f})"


def _f1(truths: list, answers: list, tasks: list[str]) -> str:
    by_task = {task: [index for index, own in enumerate(tasks) if own == task] for task in tasks}
    generator, scores = random.Random(0), []
    for _ in range(1000):
        drawn = [index for runs in generator.choices(list(by_task.values()), k=len(by_task)) for index in runs]
        scores.append(macro_f1([truths[index] for index in drawn], [answers[index] for index in drawn]))
    low, *_, high = quantiles(scores, n=40)
    return f"{100 * macro_f1(truths, answers):.1f} ({100 * low:.0f}–{100 * high:.0f})"


if __name__ == "__main__":
    run_tables([methods, ranker, stepfinder, ascon, curve, familiarity, strangers, modes, injected], __doc__)
