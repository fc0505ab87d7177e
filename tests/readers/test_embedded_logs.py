import json

import pytest

from tests.readers.logs import SAID, STEPS, one_run, opened, read, said, write_files, zipped
from tests.support import ROOT

CONSOLE = (ROOT / "tests/fixtures/logs/ag2/console.txt").read_text("utf-8")


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "outputs": outputs} for outputs in cells], "nbformat": 4})


def printed(text):
    return {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}


def test_each_cell_of_a_notebook_that_ran_a_team_is_a_run():
    runs = read(
        notebook([printed("Installing...\n")], [printed(CONSOLE[:200]), printed(CONSOLE[200:])], [printed(CONSOLE)])
    )
    assert [run.id for run in runs] == [one_run(CONSOLE).id] * 2


def test_messages_that_a_cell_returned_are_a_run():
    assert said(one_run(notebook([{"output_type": "execute_result", "data": {"text/plain": [repr(STEPS)]}}]))) == SAID


def test_console_text_in_a_field_is_read_with_the_label_beside_it():
    run = one_run(json.dumps({"mistake_step": 1, "result": {"exit": 0, "stdout": CONSOLE.replace("\n", "\r\n")}}))
    assert (run.id, run.label.step) == (one_run(CONSOLE).id, 1)


def test_console_text_in_a_column_gives_a_run_for_each_row():
    cell = '"' + CONSOLE.replace('"', '""') + '"'
    assert [run.id for run in read(f"task_id,log\n1,{cell}\n2,{cell}\n")] == [one_run(CONSOLE).id] * 2


@pytest.mark.parametrize(
    "text", [notebook([printed(CONSOLE)], [printed("Done")]), json.dumps({"out": {"stdout": CONSOLE}})]
)
def test_console_text_survives_a_cut_in_the_json_around_it(text):
    run = one_run(text[:-40])
    assert said(run)[:3] == said(one_run(CONSOLE))[:3]
    assert any("cut off" in warning for warning in run.warnings)


def session(*messages, **more):
    line = {"sessionId": "s", "parentUuid": None, "isSidechain": False} | more
    records = [
        line | {"uuid": f"{more}{n}", "type": role, "message": {"role": role, "content": content}}
        for n, (role, content) in enumerate(messages)
    ]
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("packed", [False, True])
def test_a_subagents_file_is_read_once_as_part_of_its_parent(tmp_path, packed):
    call = {
        "type": "tool_use",
        "id": "t",
        "name": "Task",
        "input": {"prompt": "Count them", "subagent_type": "counter"},
    }
    files = {
        "s.jsonl": session(("user", "Count the storks"), ("assistant", [call])),
        "s/subagents/agent-1.jsonl": session(
            ("user", "Count them"), ("assistant", "Seven"), isSidechain=True, agentId="1"
        ),
    }
    [run], result = opened(write_files(tmp_path, {"all.zip": zipped(files)} if packed else files))
    assert (("counter", "Seven") in said(run), result.summary) == (True, "1 run read.")
