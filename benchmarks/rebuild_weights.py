"""Rebuilds the shipped weights from the public runs: `python -m benchmarks.rebuild_weights [MODEL...]`.

MODEL is ranker, stepfinder, ascon or ascon-modes; the default is all four. Embeddings are cached in MISSTEP_HOME.
"""

import sys
import time
from typing import get_args

from attribution.core import load_settings
from attribution.learning import model_files
from attribution.learning.embeddings import DEFAULT
from attribution.learning.learners import Example, check_installed, learner_for
from attribution.learning.model import Kind, Shapes, System, shape_of
from attribution.learning.training import crossfit
from benchmarks.public_runs import LABELLED, aegis, labelled, runs_of

SEED = 0


def rebuild(kind: Kind, name: str, examples: list[Example], tested: range | None = None) -> None:
    started = time.process_time()
    learner = learner_for(kind, None if kind == "ranker" else DEFAULT, load_settings().home)
    check_installed(kind)
    model = crossfit(learner, examples, SEED, tested=tested).model
    systems = {system: _with_all_shapes(system, known) for system, known in model.systems.items()}
    model = model.model_copy(update={"systems": systems})
    path = model_files.SHIPPED / f"{kind}.{name.lower()}.{'json' if kind == 'ranker' else 'npz'}"
    model_files.save(model, path)
    print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB, {time.process_time() - started:.0f} s of CPU")
    for system, known in model.systems.items():
        print(f"  {system}, {known.runs} runs: {known.score:.1%} out-of-fold, baseline {known.baseline:.1%}")
    print(f"  chosen on inner folds: {[member.settings for member in model.members]}", flush=True)


def _with_all_shapes(system: str, known: System) -> System:
    """A system's shapes come from all its runs, since a shape needs no label."""
    if system not in LABELLED:
        return known
    return known.model_copy(update={"shapes": Shapes.of([shape_of(run.trajectory) for run in runs_of(system)])})


def main() -> None:
    kinds = sys.argv[1:] or get_args(Kind)
    if not set(kinds) <= set(get_args(Kind)):
        sys.exit(__doc__)
    systems = {system: labelled(system) for system in LABELLED}
    for kind in ("ranker", "stepfinder"):
        for system, examples in systems.items() if kind in kinds else ():
            rebuild(kind, system, examples)
    if "ascon" in kinds:  # one for each system would take 35 MB
        rebuild("ascon", "pooled", [example for examples in systems.values() for example in examples])
    if "ascon-modes" in kinds:
        training, testing = aegis()
        rebuild("ascon-modes", "Aegis", training + testing, range(len(training), len(training) + len(testing)))


if __name__ == "__main__":
    main()
