import json
import random
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attribution.core import LogError, load_settings
from attribution.readers.builder import Document
from attribution.readers.format_table import FORMATS
from tests.readers.logs import one_run, said
from tests.readers.mutation import check, damage, seeds
from tests.readers.traces import test_scores

SEEDS = seeds()
SESSIONS = [name for name in SEEDS if "sessions" in name]


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_log_gives_runs_or_our_own_error(name):
    for seed in range(25):
        check(damage(SEEDS[name], random.Random(f"{name} {seed}")))


@pytest.mark.parametrize("name", SESSIONS)
def test_a_damaged_session_on_disk_gives_runs_or_our_own_error(name, tmp_path):
    assert check(SEEDS[name], tmp_path / "whole")
    for seed in range(10):
        check(damage(SEEDS[name], random.Random(f"{name} on disk {seed}")), tmp_path / str(seed))


@pytest.mark.parametrize("name", SEEDS)
def test_no_format_changes_the_records_that_it_is_given(name):
    """The records of a log that grows are read again."""
    for file, data in SEEDS[name].items():
        with suppress(ValueError):
            assert_unchanged(json.loads(b"[%b]" % b",".join(data.splitlines()) if b"}\n{" in data else data), file)


def test_nested_attributes_are_not_changed_by_being_rebuilt():
    assert_unchanged(test_scores.spans(**{"langsmith.metadata": {"a": {"b": {"C": 1}}}, "langsmith.metadata.a.b.d": 2}))


def assert_unchanged(value, file="log.json"):
    document = Document(deepcopy(value), file, load_settings())
    with suppress(LogError):
        any(read(document) for read in FORMATS.values())
    assert document.value == value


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
