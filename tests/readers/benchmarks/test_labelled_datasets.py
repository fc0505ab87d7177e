import json
import lzma
import tarfile
from itertools import islice

import pytest

from attribution.core import Fault
from tests.readers.logs import one_run, opened, parquet, read, refusal, said, tarred, write_files, zipped

CHAT = [{"role": role, "content": f"Line {n}"} for n, role in enumerate(["user", "assistant", "user", "assistant"])]


def test_aegis_labels_agents_and_modes_but_no_step():
    steps = [
        {"step": 1, "agent_name": "Economist", "content": "Four.\nError in inject_prompt: no budget"},
        {"step": 2, "agent_name": "Assistant1", "content": "Five."},
    ]
    faults = [{"agent_name": name, "error_type": "FM-2.3"} for name in ("economist3", "assistant1", "assistant2")]
    log = json.dumps({"question": "Add.", "trajectory": steps, "faulty_agents": faults}).encode()
    run = one_run(lzma.compress(tarred({"runs/0.json": log})))
    assert [fault.agent for fault in run.label.faults] == ["Economist", "Assistant1", "assistant2"]
    assert (run.label.agent, run.label.step, run.outcome) == (None, None, "failed")
    assert run.warnings == ("The label blames assistant2, who has no step in this run.",)
    assert [text for _, text, span in run.steps[0].pieces() if not span] == ["Four.\n"]


def test_agentprocessbench_blames_the_first_bad_step():
    row = {"question": "Who?", "messages": CHAT, "query_index": 0, "ground_truth": {"target": ["Ada"]}}
    row |= {"sample_index": 2, "total_index": 9}
    rows = [row | {"step_labels": {"3": -1, "1": n}, "final_label": -1} for n in (1, -1)]
    runs = read(json.dumps([*rows, row | {"step_labels": {"1": 0}, "final_label": 1}]))
    assert [(run.label and run.label.step, run.outcome) for run in runs] == [
        (3, "failed"),
        (1, "failed"),
        (None, "succeeded"),
    ]
    assert {(run.trajectory.task_key, run.reference) for run in runs} == {("agentprocessbench/0", "Ada")}
    assert {(run.task_id, run.trial, run.source_id) for run in runs} == {("0", 2, "9")}


def agentrx_files():
    failures = [
        {"failure_id": n, "step_number": 2 * n, "failed_agent": "Assistant", "step_reason": "Odd"} for n in (1, 2)
    ]
    labels = [{"trajectory_id": 7, "failures": failures, "root_cause": {"failure_id": "2"}}]
    runs = json.dumps([{"task_id": n, "reward": 0.0, "info": {}, "traj": CHAT} for n in (6, 7)])
    return {"rx/ground_truth/tau.json": json.dumps(labels), "rx/tau/failed.json": runs, "airline/runs.json": runs}


@pytest.mark.parametrize("packed", [False, True])
def test_agentrx_labels_reach_the_runs_of_their_own_folder_counted_from_zero(tmp_path, packed):
    runs, result = opened(write_files(tmp_path, {"all.zip": zipped(agentrx_files())} if packed else agentrx_files()))
    assert [run.label and run.label.summary for run in runs] == [None, None, None, "assistant, step 3"]
    assert (result.problems, result.not_logs) == ([], [])


def test_agentrx_labels_can_be_named_with_their_runs_but_are_no_log_alone(tmp_path):
    labels, log = (write_files(tmp_path, agentrx_files()) / name for name in ("rx/ground_truth/tau.json", "airline"))
    assert opened(log, labels)[0][1].label.step == opened(log, labels=labels)[0][1].label.step == 3
    assert "holds AgentRx labels" in refusal(labels.read_bytes())


@pytest.mark.parametrize("write", [json.dumps, parquet])
@pytest.mark.parametrize(("first", "labelled"), [(0, "1"), (1, "2"), (1, "1")])
def test_tracertraj_takes_its_task_from_the_first_message_and_follows_its_numbers(write, first, labelled):
    turns = [("Manager", "Sort the list."), ("Coder (thought)", "Reversed."), ("Manager", "Done.")]
    history = [{"step": first + n, "role": role, "content": text} for n, (role, text) in enumerate(turns)]
    run = one_run(write([{"history": history, "mistake_agent": "Coder (thought)", "mistake_step": labelled}]))
    assert (run.task, run.label.summary, run.warnings) == ("Sort the list.", "Coder, step 1", ())


def turn(agent, text, **more):
    return {"agent_id": agent, "output": text, **more}


PRO = {
    "magentic-one": (
        [
            {"kind": "agent", "agent": a, "output": t, "round": 1, "position": n}
            for n, (a, t) in enumerate([("A", "ok"), ("B", "bad")])
        ],
        {"agent": "B", "step": "1.1"},
    ),
    "debate": (
        [{"kind": "round", "round": n, "turns": [turn("A", t), turn("B", "ok")]} for n, t in enumerate(["ok", "bad"])],
        {"agents": ["A"], "round": 1},
    ),
    "metagpt": ([turn("A", "ok", stage=0), turn("B", "bad", stage=1)], {"agent": "B", "stage": 1}),
    "mathchat": (
        [turn("user_proxy", "ok", round=0), turn("assistant", "bad", round=0), turn("user_proxy", "ok", round=0)],
        {"agent": "assistant", "round": 0, "position": 0},
    ),
    "macnet": (
        [
            turn(f"n{n}", "bad" if n == 2 else "ok", role=role)
            for n, role in enumerate(["author", "critic", "rewriter"])
        ],
        {"agent": "n2", "round": 1, "position": 1},
    ),
    "smolagents": (
        [{"kind": "action", "reasoning": text} for text in ("ok", "bad", "ok")],
        {"agent": "agent", "step": 2},
    ),
    "alfagent": (
        [{"kind": "action", "step_number": n, "reasoning": text} for n, text in ((4, "ok"), (5, "bad"))],
        {"step": 5},
    ),
}


def read_pro(framework, entries, truth):
    flags = dict.fromkeys(
        ["is_injected", "injected", "is_replayed", "is_live", "injection_via", "phase", "ledger"], "LEAK"
    )
    parts = {
        "task": {"query": "Solve it.", "answer": "SECRET"},
        "trajectory": [*(entry | flags for entry in entries), {"kind": "final_answer", "content": "41"}],
        "extras": flags,
        "ground_truth": truth | {"mode": "R.1"},
    }
    row = {"id": "x", "framework": framework, "benchmark": "b"} | {key: json.dumps(part) for key, part in parts.items()}
    return one_run(json.dumps(row))


@pytest.mark.parametrize("framework", PRO)
def test_who_and_when_pro_finds_the_labelled_step_and_leaks_nothing(framework):
    run = read_pro(framework, *PRO[framework])
    assert said(run)[run.label.step] == (run.label.agent, "bad")
    assert (run.task, run.reference, run.trajectory.final_answer, run.warnings) == ("Solve it.", "SECRET", "41", ())
    assert run.system == f"whowhen_pro/{framework}"
    assert not any(word in run.trajectory.model_dump_json() for word in ("LEAK", "SECRET", "R.1"))


def test_who_and_when_pro_accepts_each_turn_that_the_blamed_agents_took_in_the_round():
    label = read_pro("dylan", PRO["debate"][0], {"agents": ["A", "B"], "round": 1}).label
    assert (label.step, label.other_steps, label.faults[1]) == (2, (3,), Fault(agent="B", mode="R.1"))


def test_who_and_when_pro_counts_smolagents_steps_from_zero_after_a_plan():
    action = {"kind": "action", "reasoning": "Try", "code": "f()", "observation": {"out": 1, "is_injected": "LEAK"}}
    run = read_pro("smolagents", [{"kind": "planning", "plan": "Plan"}, action], {"step": 1})
    assert run.steps[run.label.step].text == 'Try\n\n```python\nf()\n```\n\n{"out": 1}'


@pytest.mark.parametrize(
    ("folder", "runs", "labels"),
    [("agentrx", 129, 29), ("agentprocessbench-hotpotqa", 250, 104), ("who-and-when", 184, 184), ("promas", 192, 192)],
)
def test_the_public_sets_open_as_their_folders(shared, folder, runs, labels):
    found, result = opened(shared / "data" / folder)
    assert (len(found), sum(bool(run.label) for run in found), result.problems) == (runs, labels, [])
    assert sum(bool(run.warnings) for run in found) <= 6


def test_the_start_of_aegis_is_labelled_with_faults(shared):
    with tarfile.open(shared / "data/aegis/runs.tar.xz", "r|xz") as archive:
        runs = [one_run(archive.extractfile(entry).read()) for entry in islice(archive, 1, 60)]
    assert all(run.format == "aegis" and run.label.faults and run.label.step is None for run in runs)
