import json

import pytest

from attribution import load_agent_log, load_runs
from attribution.core import digest


@pytest.mark.parametrize(
    ("folder", "format", "runs"),
    [
        ("who-and-when/Algorithm-Generated", "ag2_history", 126),
        ("who-and-when/Hand-Crafted", "magentic_json", 58),
        ("promas", "ag2_history", 192),
    ],
)
def test_labelled_runs_keep_a_step_for_each_message_and_hide_their_labels(shared, folder, format, runs):
    files = list((shared / "data" / folder).rglob("*.json"))
    assert len(files) == runs
    for file in files:
        source, run = json.loads(file.read_bytes()), load_agent_log(file)
        assert (run.format, len(run.steps)) == (format, len(source["history"]))
        assert run.label.step == int(source["mistake_step"])
        for step, row in zip(run.steps, source["history"], strict=True):
            assert (row.get("name") or row["role"]).startswith(step.agent)
            assert step.text == (row["content"] or "") or "base64" in row["content"]
        assert source.get("mistake_reason", "mistake_step") not in run.trajectory.model_dump_json()


@pytest.mark.parametrize(("folder", "ids"), [("who-and-when", "9b4fc8e72c10ec0f"), ("promas", "2c3169e81f6d8858")])
def test_the_ids_that_links_and_corrections_depend_on_stay_the_same(shared, folder, ids):
    assert digest(sorted(run.id for run in load_runs(shared / "data" / folder))) == ids


def test_tau_bench_gives_outcomes_and_hides_its_answer_key(shared):
    path = shared / "data" / "tau-bench-airline" / "gpt-4o-airline.json"
    sources, runs = json.loads(path.read_bytes()), list(load_runs(path))
    assert [run.outcome for run in runs] == ["succeeded" if source["reward"] else "failed" for source in sources]
    assert [len(run.steps) for run in runs] == [len(source["traj"]) for source in sources]
    assert len({run.trajectory.task_key for run in runs}) == 50
    for run, source in zip(runs, sources, strict=True):
        assert source["info"]["task"]["instruction"][:60] not in run.trajectory.model_dump_json()
