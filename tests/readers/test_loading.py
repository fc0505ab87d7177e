import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from types import SimpleNamespace

import numpy
import pandas
import pyarrow
import pytest
from pydantic import BaseModel

from attribution.core import LogError, UsageError
from attribution.readers import load_agent_log, load_runs
from tests.readers.logs import RUN, SAID, STEPS, run_json, said, write_files


@pytest.mark.parametrize(
    "make",
    [
        lambda: RUN,
        lambda: STEPS,
        lambda: tuple(STEPS),
        lambda: iter(STEPS),
        lambda: json.dumps(RUN),
        run_json,
        lambda: io.BytesIO(run_json()),
        lambda: io.StringIO(json.dumps(RUN)),
        lambda: pandas.DataFrame(STEPS),
        lambda: pandas.DataFrame(STEPS).set_index("speaker"),
        lambda: pandas.DataFrame([RUN | {"steps": numpy.array(STEPS), "label": numpy.nan}]),
        lambda: pyarrow.Table.from_pylist(STEPS),
        lambda: [SimpleNamespace(**step) for step in STEPS],
    ],
)
def test_what_a_program_holds_loads_like_a_file(make):
    assert said(load_agent_log(make())) == SAID


def test_message_objects_keep_their_class_roles_calls_and_times():
    class Status(Enum):
        FAILED = "error"

    @dataclass
    class Call:
        name: str
        args: dict
        id: str

    class HumanMessage(BaseModel):
        content: str

    class AIMessage(HumanMessage):
        tool_calls: list[Call]
        created_at: datetime

    class ToolMessage(HumanMessage):
        tool_call_id: str
        status: Status

    now = datetime(2025, 1, 31, tzinfo=UTC)
    run = load_agent_log(
        [
            HumanMessage(content="Count"),
            AIMessage(content="", tool_calls=[Call("count", {"n": numpy.int64(1)}, "c")], created_at=now),
            ToolMessage(content="No birds", tool_call_id="c", status=Status.FAILED),
        ]
    )
    assert [step.kind for step in run.steps] == ["user", "agent", "tool"]
    assert (run.steps[1].content, run.steps[1].timestamp, run.steps[2].error) == ('count({"n": 1})', now, "No birds")


def test_a_frame_of_spans_with_arrays_and_missing_values_loads():
    reply = numpy.array([{"message.role": "assistant", "message.content": "Seven"}])
    columns = {
        "context.span_id": ["a", "b"],
        "context.trace_id": ["t", "t"],
        "parent_id": [numpy.nan, "a"],
        "name": ["Counter", "llm"],
        "span_kind": ["AGENT", "LLM"],
        "start_time": pandas.to_datetime(["2025-01-31 14:05:00", "2025-01-31 14:05:01"]),
        "end_time": [pandas.NaT, pandas.Timestamp("2025-01-31 14:05:02")],
        "events": [numpy.array([{"name": "a"}, {"name": "b"}]), None],
        "attributes.llm.output_messages": [None, reply],
    }
    frame = pandas.DataFrame(columns)
    for log in (frame, frame.to_parquet()):
        assert said(load_agent_log(log)) == [("Counter", "Seven")]


def test_an_object_that_holds_itself_is_refused():
    steps = [*STEPS]
    steps.append(steps)
    with pytest.raises(LogError, match="MISSTEP_MAX_NESTING"):
        load_agent_log(steps)


@pytest.mark.parametrize("log", [None, 7, {}, [], "", object(), pandas.DataFrame()], ids=lambda log: type(log).__name__)
def test_what_is_no_log_raises_our_own_error(log):
    with pytest.raises(LogError):
        load_agent_log(log)


def test_options_are_those_of_the_commands(tmp_path):
    write_files(tmp_path, {"a.csv": "Wer,Was\nA,x\nB,y\n", "labels.csv": "run,agent,step\na,B,1\nlost,B,1\n"})
    options = {"columns": {"agent": "Wer", "text": "Was"}, "labels": tmp_path / "labels.csv", "system": "mine"}
    with pytest.warns(UserWarning, match="matched no run: lost"):
        run = load_agent_log(tmp_path / "a.csv", input_format="csv", **options)
    assert (run.system, run.label.step, run.format) == ("mine", 1, "csv")
    with pytest.raises(UsageError, match="Pick from: input_format"):
        load_agent_log(RUN, fromat="plain")


def test_the_readable_runs_come_before_the_error(tmp_path):
    runs = load_runs(write_files(tmp_path, {"1.json": "", "2.json": run_json()}))
    assert said(next(runs)) == SAID
    with pytest.raises(LogError, match=r"1\.json: is empty"):
        next(runs)


def test_one_run_is_never_picked_silently_from_several():
    with pytest.raises(LogError, match="Use load_runs"):
        load_agent_log([RUN, RUN])
