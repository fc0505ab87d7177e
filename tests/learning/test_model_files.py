"""The files in format1/ are as the first release wrote them. Never write them anew: every later one must read them."""

import shutil
from pathlib import Path

import pytest

from attribution import MisstepError, attribute
from attribution.learning import model_files
from tests.learning.teams import as_run, relay

FORMAT_1 = Path(__file__).with_name("format1")
NETWORK = FORMAT_1 / "stepfinder.relay.npz"


def test_a_ranker_of_format_1_answers_and_recognises_its_training_tasks(home):
    shutil.copytree(FORMAT_1, home / "models")
    unseen = relay(100)
    verdict = attribute(as_run(unseen), "ranker", workspace=home)
    assert (verdict.step, verdict.notes) == (unseen.label.step, ("your model for relay, 15 runs",))
    model = model_files.load(FORMAT_1 / "ranker.relay.json").model
    assert [len(model.members_for(relay(number).trajectory)) for number in (0, 100)] == [1, 5]


def test_a_network_of_format_1_gives_each_member_its_arrays():
    """Its arrays are stand-ins, since real ones would take a megabyte."""
    member = model_files.load(NETWORK).model.members[3]
    assert (member.settings, member.arrays["gate.weight"].tolist()) == ({"temperature": 2}, [[0.5, -1], [2, 3]])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-40], lambda data: data.replace(b"\x93NUMPY", b"\0" * 6)]
)
def test_a_damaged_network_is_reported_by_name(tmp_path, damage):
    path = tmp_path / NETWORK.name
    path.write_bytes(damage(NETWORK.read_bytes()))
    with pytest.raises(MisstepError, match=f"{NETWORK.name} is damaged.*Move it away"):
        model_files.load(path)
