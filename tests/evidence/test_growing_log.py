"""Evidence that builds on an earlier state of a log is the same as fresh evidence."""

import gc
import weakref
from random import Random

import pytest

from attribution import load_runs
from attribution.core import Saw, Trajectory
from attribution.evidence import Evidence
from attribution.learning.ranker import ranker_input
from benchmarks.long_logs import SHAPES
from tests.evidence.runs import evidence, say
from tests.support import SAMPLES, trajectory

PARTS = "matches suspicions prior_suspicions conditions answer answer_origin ending graph probabilities"


def everything(found):
    table = ranker_input(found)
    return {part: getattr(found, part) for part in PARTS.split()} | {"ranker": (table.prior, list(table.features))}


def renumbered(whole, steps):
    def moved(index, step):
        parent = step.parent if step.parent is not None and step.parent < index else None
        return step if step.index == index else step.model_copy(update={"index": index, "parent": parent})

    return Trajectory(**dict(whole) | {"steps": [moved(index, step) for index, step in enumerate(steps)]})


def next_state(random, whole, current):
    steps, place = list(current.steps), random.randrange(len(current.steps))
    match random.choice(["grow"] * 5 + ["edit", "drop", "shorten", "copy", "task", "roles"]):
        case "grow":
            steps += whole.steps[len(steps) : len(steps) + random.randint(1, 6)]
        case "edit":
            steps[place] = steps[place].model_copy(update={"text": random.choice(whole.steps).text, "spans": ()})
        case "drop" if len(steps) > 1:
            del steps[place]
        case "shorten":
            del steps[max(1, len(steps) - 3) :]
        case "copy":
            steps = [step.model_copy() for step in steps]
        case "task":
            current = current.model_copy(update={"task": random.choice(whole.steps).text})
        case "roles":
            current = current.model_copy(update={"descriptions": {"Lead": random.choice(whole.steps).content}})
    return renumbered(current, steps)


def check_states(whole, seed, start):
    random = Random(seed)
    state = renumbered(whole, whole.steps[:start])
    found = Evidence(state)
    for _ in range(20):
        if random.random() < 0.8:  # otherwise the next state builds on evidence that nobody has used
            assert everything(found) == everything(Evidence(state))
        state = next_state(random, whole, state)
        found = Evidence(state, earlier=found)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_log_that_grows_and_changes(shape):
    (run,) = load_runs(SHAPES[shape](160))
    check_states(run.trajectory, seed=0, start=105)


def test_the_samples_as_they_grow_and_change():
    for seed, run in enumerate(load_runs(SAMPLES)):
        check_states(run.trajectory, seed, start=2)


def test_a_new_step_can_move_an_earlier_prompt_out_of_sight():
    steps = [
        say("Lead", "Start."),
        ("user", "The room costs $186 a night.", {"kind": "user", "parent": 0}),
        say("Lead", "The room costs $168 a night."),
        say("Scout", "On it.", parent=0, saw=Saw(steps=(1,))),
    ]
    earlier = evidence(*steps[:3])
    everything(earlier)
    assert everything(Evidence(trajectory(*steps, task="Do the task."), earlier=earlier)) == everything(
        evidence(*steps)
    )


def test_unchanged_steps_are_shared_and_the_earlier_evidence_is_let_go():
    (run,) = load_runs(SHAPES["tool loop"](60))
    earlier = Evidence(renumbered(run.trajectory, run.steps[:58]))
    everything(earlier)
    texts, parts = earlier.run_index.texts, [earlier, earlier.run_index, earlier.run_index.occurrences]
    references = [weakref.ref(part) for part in parts]
    later = Evidence(run.trajectory, earlier=earlier)
    del earlier, parts
    gc.collect()
    assert later.run_index.texts[:58] == texts
    assert [reference() for reference in references] == [None] * 3
