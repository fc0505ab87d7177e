import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.logs import one_run, said
from tests.readers.mutation import check, mutate, seeds

SEEDS = seeds()


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_log_gives_runs_or_our_own_error(name):
    for seed in range(25):
        check(mutate(SEEDS[name], random.Random(f"{name} {seed}")), name)


@given(
    st.lists(st.text("ab \"'\\{}[],\nä", min_size=1), min_size=2, max_size=5),
    st.sampled_from([json.dumps, repr]),
    st.data(),
)
def test_a_log_cut_anywhere_after_its_first_step_keeps_every_whole_step(texts, write, data):
    steps = [{"speaker": "A", "message": text} for text in texts]
    whole = data.draw(st.integers(1, len(steps) - 1))
    cut = data.draw(st.integers(len(write(steps[:whole])) - 1, len(write(steps[: whole + 1])) - 2))
    run = one_run(write(steps)[:cut])
    assert said(run) == said(one_run(json.dumps(steps[:whole])))
    assert "cut off" in run.warnings[0]
