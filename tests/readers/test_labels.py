import json

import pytest

from attribution.core import LogError
from tests.readers.logs import RUN, one_run, opened, run_json, write_files

ID = one_run(run_json()).id


def labelled(folder, labels, files=None):
    write_files(folder, {"labels": labels, **(files or {"logs/a.json": run_json(), "logs/b.json": run_json("Other")})})
    runs, result = opened(folder / "logs", labels=folder / "labels")
    return [run.label and (run.label.agent, run.label.step) for run in runs], result.notes


@pytest.mark.parametrize(
    "labels",
    [
        "run,agent,step\na.json,Counter,1\n",
        "My labels\nFile;Agent;Step\r\nlogs\\a.json;counter;1.0\r\n",
        "run,step\na,1\n",
        f"run,agent,step\na.json,Planner,0\n{ID},Counter,1\n",
        json.dumps({"run": ID, "agent": "Counter", "step": 1}),
        json.dumps([{"source": "./logs/a.json", "label": {"agent": "Counter", "step": 1}}]),
        json.dumps({"a.json": {"mistake_agent": "Counter", "mistake_step": "1"}}),
    ],
)
def test_a_run_is_named_by_id_file_name_or_source(tmp_path, labels):
    assert labelled(tmp_path, labels)[0] == [("Counter", 1), None]


def test_runs_in_one_file_are_named_by_number_or_by_their_own_id(tmp_path):
    files = {"logs/all.json": json.dumps([RUN | {"task": name, "id": name} for name in "xyz"])}
    found, notes = labelled(tmp_path, "run,agent,step\nall.json#1,Planner,0\nz,Counter,1\n", files)
    assert (found, notes) == ([("Planner", 0), None, ("Counter", 1)], [])


def test_the_labels_file_overrides_a_logs_own_label(tmp_path):
    files = {"logs/a.json": run_json(label={"agent": "Planner", "step": 0})}
    assert labelled(tmp_path, "run,agent,step\na,Counter,1\n", files)[0] == [("Counter", 1)]


def test_rows_that_match_no_run_or_several_are_reported(tmp_path):
    files = {"logs/x/a.json": run_json(), "logs/y/a.json": run_json("Other")}
    _, notes = labelled(tmp_path, "run,agent,step\na.json,Counter,1\nlost.json,Counter,1\n", files)
    assert "1 row matched no run: lost.json" in notes[0]
    assert "a.json matched several runs" in notes[1]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("run,agent,step\na,Counter,3-5\n", "has the step '3-5' in row 1"),
        ("agent,step\nCounter,1\n", "names no run in row 1"),
        ("Nothing here", "holds no labels"),
        ('[{"run": "a", "step": 1}, {"run": "b", "st', "is damaged"),
    ],
)
def test_a_bad_labels_file_stops_the_reading(tmp_path, labels, cause):
    with pytest.raises(LogError, match=cause):
        labelled(tmp_path, labels)


@pytest.mark.parametrize(
    ("label", "warning"),
    [
        ({"agent": "Counter", "step": 3}, "The label blames step 3, but the run has 3 steps, counted from 0."),
        ({"agent": "Counter", "step": 2}, "The label blames Counter at step 2, but Planner wrote that step."),
        ({"agent": "Count"}, "The label blames Count, who has no step in this run."),
    ],
)
def test_a_label_that_does_not_fit_the_log_is_kept_with_a_warning(label, warning):
    run = one_run(run_json(label=label))
    assert (run.label.agent, run.label.step, run.warnings) == (label["agent"], label.get("step"), (warning,))
