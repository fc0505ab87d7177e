from dataclasses import replace
from importlib.util import find_spec
from statistics import fmean

import numpy as np
import pytest

from attribution import attribute
from attribution.core import Edge, Fault, Graph, Label, Step, Trajectory
from attribution.learning import model_files, networks
from attribution.learning.learners import learner_for
from attribution.learning.networks import inputs_of
from attribution.learning.training import crossfit, train
from tests.learning.teams import as_run, helpdesk, relay
from tests.support import missing

pytestmark = pytest.mark.xdist_group("torch")


@pytest.fixture(autouse=True)
def torch():
    if not find_spec("torch"):
        missing('Training the networks needs PyTorch: pip install ".[train]"')
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch


@pytest.fixture
def cases(hosted):
    """Runs of 1, 2, 3, 8 and 501 steps, so that a batch is mostly padding and one run is split in two."""
    from attribution.learning.network_training import Case

    long = [Step(index=i, agent=f"Agent{i % 7}", text=relay(i).trajectory.task) for i in range(501)]
    runs = [Trajectory(steps=relay(n).trajectory.steps[:n]) for n in (1, 2, 3)]
    runs += [helpdesk(0).trajectory, Trajectory(steps=long)]
    graph = Graph(edges=[Edge(step=2, source=0), Edge(step=5, source=0), Edge(step=5, source=2)])
    label = Label(step=0, faults=[Fault(agent="Planner", mode="FM-1.3")])
    return [Case.of(inputs_of(run, graph, hosted.name, None), label, by_modes=False) for run in runs]


def with_random_weights(kind, cases, torch):
    """A network whose every weight matters, norms and biases included, and those weights as arrays."""
    network = kind(cases, kind.presets[0]).eval().requires_grad_(False)
    for weight in network.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return network, {name: weight.numpy() for name, weight in network.state_dict().items()}


def test_stepfinder_scores_alike_in_numpy_alone_and_in_a_padded_pytorch_batch(cases, torch):
    from attribution.learning.network_training import StepFinder

    network, weights = with_random_weights(StepFinder, cases, torch)
    for case, scores in zip(cases, network.step_scores([case.run for case in cases]), strict=True):
        assert networks.stepfinder_scores(weights, network.settings, case.run) == pytest.approx(
            scores.numpy(), abs=1e-3
        )


def test_ascon_scores_alike_in_numpy_alone_and_in_a_pytorch_batch(cases, torch):
    from attribution.learning.network_training import FailureModes, RootFault

    network, weights = with_random_weights(RootFault, cases, torch)
    for case, scores in zip(cases, network.step_scores([case.run for case in cases]), strict=True):
        assert networks.ascon_scores(weights, case.run) == pytest.approx(scores.numpy(), abs=1e-3)
    network, weights = with_random_weights(FailureModes, cases, torch)
    faults, modes = network.logits([case.run for case in cases])
    alone = [networks.fault_probabilities(weights, case.run) for case in cases]
    assert np.concatenate([pair[0] for pair in alone]) == pytest.approx(faults.sigmoid().numpy(), abs=1e-3)
    assert np.concatenate([pair[1] for pair in alone]) == pytest.approx(modes.softmax(1).numpy(), abs=1e-3)


def test_runs_of_one_and_two_steps_give_finite_gradients(cases, torch):
    from attribution.learning.network_training import RootFault, StepFinder

    for kind in (StepFinder, RootFault):
        for batch in (cases[:1], cases[:2], cases[:4]):
            network = kind(batch, kind.presets[0])
            network.loss(batch).backward()
            assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.grad is not None)


def test_ascons_scores_depend_on_the_graph_and_its_direction(cases, torch):
    from attribution.learning.network_training import RootFault

    _, weights = with_random_weights(RootFault, cases, torch)
    run = cases[3].run
    scores = networks.ascon_scores(weights, run)
    for edges in (run.step_edges[::-1], run.step_edges[:, run.step_edges[1] - run.step_edges[0] == 1]):
        assert np.abs(networks.ascon_scores(weights, run._replace(step_edges=edges)) - scores).max() > 0.01


@pytest.mark.parametrize("method", ["stepfinder", "ascon"])
def test_a_network_learns_a_fault_and_not_random_labels(method, hosted, home):
    def accuracy(examples):
        learner = learner_for(method, hosted.name, home)
        model_files.save(crossfit(learner, examples, 0).model, model_files.path_for(home, method, "relay"))
        verdicts = [attribute(as_run(example), method, workspace=home) for example in examples[:32]]
        assert {verdict.notes[0] for verdict in verdicts} == {f"your model for relay, {len(examples)} runs"}
        return fmean(verdict.step == example.label.step for verdict, example in zip(verdicts, examples, strict=False))

    assert accuracy([relay(number) for number in range(48)]) > 0.7
    assert accuracy([relay(number, tell=False) for number in range(32)]) < 0.3  # chance is one in eight


def test_ascon_learns_failure_modes_of_several_agents_from_labels_that_name_no_step(hosted, home):
    def faulty(number):
        example = relay(number)
        faults = {Fault(agent=example.label.agent.lower(), mode="FM-2.6")} if example.label.agent != "Scout" else set()
        return replace(example, label=Label(faults=[*faults, Fault(agent="Scout", mode="FM-1.3")]))

    (report,) = train("ascon", map(faulty, range(60)), home, embedder=hosted.name)
    assert (report.model, report.outcome) == ("ascon-modes", "saved")
    assert report.real.new > report.real.baseline + 0.15
    example = next(e for e in map(relay, range(100, 120)) if e.label.agent == "Writer")
    verdict = attribute(as_run(example), "ascon", workspace=home)
    assert {Fault(agent="Scout", mode="FM-1.3"), Fault(agent="Writer", mode="FM-2.6")} <= set(verdict.faults)
