import re

import pytest

from attribution import MisstepError, Verdict, attribute, register_method
from attribution.methods import METHODS
from tests.judges.runs import planted
from tests.support import ROOT, SAMPLES, misstep, records


@pytest.fixture(autouse=True)
def registry():
    before = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(before)


def documented_example():
    return re.search(r"```python\n(# my_methods.py.*?)```", (ROOT / "docs/methods.md").read_text("utf-8"), re.DOTALL)[1]


def test_the_documented_example_is_listed_and_scored(tmp_path):
    (tmp_path / "my_methods.py").write_text(documented_example())
    where = {"cwd": tmp_path, "env": {"MISSTEP_PLUGINS": "my_methods"}}
    assert records(misstep("methods", "--json", **where))[-1]["name"] == "longest"
    [score] = records(misstep("evaluate", SAMPLES, "-m", "longest", "--json", **where))[:1]
    assert (score["method"], score["runs"]) == ("longest", 7)
    assert score["agent_accuracy"] > 0


def test_an_entry_point_is_found_and_a_broken_one_only_warns(tmp_path):
    info = tmp_path / "mine-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[misstep.methods]\nbroken = nowhere:method\nfirst = mine:first\n")
    (tmp_path / "mine.py").write_text(
        "from attribution import Verdict\ndef first(t, c): return Verdict(step=0, reason='First.')"
    )
    path = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    result = misstep("attribute", SAMPLES / "1-trip-budget.json", "-m", "first", "--json", env=path)
    assert (result.returncode, records(result)[0]["agent"]) == (0, "User")
    assert "The plug-in broken is left out (ModuleNotFoundError" in result.stderr


def test_a_plugin_can_build_on_a_method_that_needs_a_model(model_server):
    @register_method("one-before", uses=["all-at-once"])
    def one_before(trajectory, context):
        return Verdict(step=context.run("all-at-once").step - 1, reason="It came before.")

    verdict = attribute(planted(), "one-before", **model_server.chat)
    assert (verdict.step, verdict.agent, verdict.usage.calls) == (3, "Planner", 1)
    with pytest.raises(MisstepError, match="needs a model"):
        attribute(planted(), "one-before")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda trajectory, context: 1 / 0, "ZeroDivisionError"),
        (lambda trajectory, context: 3, "has to return a Verdict"),
        (lambda trajectory, context: Verdict(step=70, reason="?"), "steps from 0 to 6"),
        (
            lambda trajectory, context: Verdict(step=1, reason="?", graph={"edges": [{"step": 70, "source": 1}]}),
            "0 to 6",
        ),
        (lambda trajectory, context: Verdict(step=1, agent="Nobody", reason="?"), "not in this run"),
        (lambda trajectory, context: Verdict(step=1, confidence=80, reason="?"), "outside 0 to 1"),
    ],
)
def test_a_plugin_that_misbehaves_gives_an_error_verdict(function, cause):
    register_method("mine")(function)
    verdict = attribute(planted(), "mine")
    assert (verdict.status, verdict.step) == ("error", None)
    assert cause in verdict.reason


def test_a_plugins_text_can_be_stored_and_its_lack_of_confidence_is_kept(home):
    register_method("mine")(lambda *_: Verdict(step=1, reason="?", fix="a\0b", notes=["c\0d"], confidence=0))
    verdict = attribute(planted(), "mine", workspace=home)
    assert (verdict.fix, verdict.notes, verdict.ranking[0].probability) == ("a\ufffdb", ("c\ufffdd",), 0)


def test_uses_has_to_be_a_list():
    with pytest.raises(MisstepError, match="takes a list"):
        register_method("mine", uses="blade")


@pytest.mark.parametrize("name", ["blade", "My Method"])
def test_a_built_in_or_invalid_name_is_refused(name):
    with pytest.raises(MisstepError):
        register_method(name)
