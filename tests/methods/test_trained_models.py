import subprocess
import sys
import zipfile
from statistics import fmean

import pytest

from attribution import attribute, load_agent_log, load_runs
from attribution.core import MODES, Run, Trajectory
from attribution.evidence import Evidence
from attribution.learning import choose, model_files
from attribution.learning.ranker import phrases, ranker_input
from tests.support import SAMPLES, trajectory

LEARNED = ["ranker", "stepfinder", "ascon"]
TRIP = SAMPLES / "1-trip-budget.json"


def run_of(built):
    return Run(trajectory=built, source="made", format="plain", system="made")


@pytest.mark.parametrize("method", LEARNED)
def test_a_verdict_ranks_every_step_and_names_the_model(method, home):
    run = load_agent_log(TRIP)
    verdict = attribute(run, method)
    assert sorted(ranked.step for ranked in verdict.ranking) == list(range(len(run.steps)))
    assert sum(ranked.probability for ranked in verdict.ranking) == pytest.approx(1, abs=1e-3)
    assert (verdict.step, verdict.agent) == (verdict.ranking[0].step, run.steps[verdict.step].agent)
    assert verdict.notes[0].startswith("shipped model")
    assert verdict.notes[1] == "unfamiliar"
    assert all(quote.text in run.steps[quote.step].content for quote in verdict.quotes)
    assert not home.exists()


@pytest.mark.parametrize("method", LEARNED)
@pytest.mark.parametrize("length", [1, 2, 5000])
def test_runs_of_one_step_and_of_five_thousand_work(method, length):
    steps = [(f"Agent {index % 3}", "" if length == 2 else f"Working on part {index % 20}.") for index in range(length)]
    verdict = attribute(run_of(trajectory(*steps)), method)
    assert verdict.status == "ok"
    assert len(verdict.ranking) == length


def test_on_an_unfamiliar_run_the_ranker_keeps_what_the_rules_found():
    for run in list(load_runs(SAMPLES))[:5]:
        assert attribute(run, "ranker").step == attribute(run).step == run.label.step


@pytest.mark.slow
def test_ascon_suggests_a_failure_mode_for_the_blamed_agent():
    verdict = attribute(load_agent_log(TRIP), "ascon")
    (fault,) = verdict.faults
    assert fault.agent == verdict.agent
    assert fault.mode in MODES


@pytest.mark.slow
def test_ascon_can_use_blades_graph(model_server):
    run = load_agent_log(SAMPLES / "7-dinner-debate.json")
    verdict = attribute(run, "ascon", ascon_graph="blade", **model_server.chat)
    assert "BLADE's graph" in verdict.reason
    assert verdict.usage.calls == len(model_server.requests) > 0
    assert verdict.ranking != attribute(run, "ascon").ranking


def test_every_feature_can_be_put_into_words():
    for run in load_runs(SAMPLES):
        evidence = Evidence(run.trajectory)
        for passage, features in zip(evidence.run_index.texts, ranker_input(evidence).features, strict=True):
            names = [name for name in features if not name.startswith(("rule:", "prior:"))]
            assert [name for name in names if not phrases([name], passage)] == []


@pytest.mark.slow
def test_the_networks_run_without_pytorch_and_the_ranker_without_onnxruntime():
    code = f"""
import sys
from attribution import attribute, load_agent_log
run = load_agent_log({str(TRIP)!r})
assert attribute(run, "ranker").status == "ok" and not {{"onnxruntime", "scipy"}} & set(sys.modules)
assert attribute(run, "stepfinder").status == attribute(run, "ascon").status == "ok" and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["half", "an array"])
def test_a_damaged_network_says_what_to_do(lost, home):
    run, shipped = load_agent_log(TRIP), model_files.paths_in(model_files.SHIPPED, "stepfinder")[0]
    path = model_files.path_for(home, "stepfinder", run.system)
    path.parent.mkdir(parents=True)
    if lost == "half":
        path.write_bytes(shipped.read_bytes()[:500_000])
    else:
        with zipfile.ZipFile(shipped) as whole, zipfile.ZipFile(path, "w") as broken:
            for name in (name for name in whole.namelist() if name != "1/gate.weight.npy"):
                broken.writestr(name, whole.read(name))
    verdict = attribute(run, "stepfinder", workspace=home)
    assert verdict.status == "error"
    assert f"{path} is damaged" in verdict.reason


def test_the_shipped_weights_stay_within_twenty_megabytes():
    assert 0 < sum(path.stat().st_size for path in model_files.SHIPPED.iterdir()) <= 20_000_000


@pytest.mark.parametrize(
    ("folder", "system"),
    [("who-and-when/Algorithm-Generated", "CaptainAgent"), ("who-and-when/Hand-Crafted", "Magentic-One")],
)
def test_who_and_when_is_scored_out_of_fold_by_the_shipped_weights(shared, folder, system):
    runs = list(load_runs(shared / "data" / folder))
    for kind in LEARNED:
        for run in runs:
            choice = choose(kind, run.trajectory, run.system, None)
            (member,) = choice.model.members_for(run.trajectory)
            retried = Trajectory(task=run.task.upper(), steps=run.steps[:2])
            assert choice.system == system
            assert [other is member for other in choice.model.members_for(retried)] == [True]
    recorded = choose("ranker", runs[0].trajectory, "", None).record.score
    assert fmean(attribute(run, "ranker").step == run.label.step for run in runs) == pytest.approx(recorded, abs=0.04)


def test_familiarity_depends_on_a_runs_structure_and_not_on_agent_names(shared):
    built = load_agent_log(shared / "data/who-and-when/Hand-Crafted/1.json").trajectory
    renamed = [step.model_copy(update={"agent": step.agent[::-1]}) for step in built.steps]
    same_names = trajectory(*((step.agent, step.text) for step in built.steps))
    assert choose("ranker", Trajectory(steps=renamed), "other", None).familiar
    assert not choose("ranker", same_names, "Magentic-One", None).familiar
