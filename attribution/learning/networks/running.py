"""Running a network's members on one run, without PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from attribution.core import Fault
from attribution.learning.faults import CLASSES
from attribution.learning.files import Stored, damaged
from attribution.learning.model import Kind, Member
from attribution.learning.networks import ascon, stepfinder
from attribution.learning.networks.inputs import Inputs
from attribution.learning.networks.layers import softmax


def step_chances(kind: Kind, members: Sequence[Member], run: Inputs) -> list[float]:
    """The mean of the members' probabilities."""
    chances = []
    for member in members:
        if kind == "stepfinder":
            scores = stepfinder.step_scores(member.arrays, member.settings, run)
        else:
            scores = ascon.step_scores(member.arrays, run)
        chances.append(softmax(np.asarray_chkfinite(scores, np.float64) / member.settings["temperature"]))
    mean: list[float] = np.mean(chances, 0).tolist()
    return mean


def likely_faults(members: Sequence[Member], run: Inputs) -> dict[Fault, float]:
    """Each speaker's likeliest failure mode, with the probability that the speaker is faulty at all."""
    faulty, modes = zip(*(ascon.fault_chances(member.arrays, run) for member in members), strict=True)
    chances, likeliest = np.asarray_chkfinite(faulty).mean(0), np.mean(modes, 0).argmax(1)
    return {
        Fault(agent=speaker, mode=CLASSES[mode]): float(chance)
        for speaker, chance, mode in zip(run.speakers, chances, likeliest, strict=True)
    }


@contextmanager
def blaming(stored: Stored) -> Iterator[None]:
    """An array that is missing, misshapen or not finite shows only when the network runs."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (KeyError, IndexError, ValueError) as error:
        raise damaged(stored.path, f"its weights do not fit the network or the embedder: {error}") from None
