import json
import re
from datetime import UTC, datetime

import pytest

from attribution import attribute
from attribution.core import LogError
from tests.readers.views import column, folded_texts, said
from tests.support import ROOT, misstep, records

TWO = [{"speaker": "A", "message": "x"}, {"speaker": "B", "message": "y"}]


def test_the_example_in_the_docs_uses_every_field(read):
    page = (ROOT / "docs/inputs.md").read_text("utf-8")
    run = read(re.search(r"```json\n(\{\n.*?)```", page, re.DOTALL)[1])
    assert (run.format, run.warnings, run.outcome) == ("plain", (), "failed")
    assert column(run, "kind") == ["agent", "agent", "tool", "agent"]
    assert run.steps[0].recipient == run.label.agent == run.steps[run.label.step].agent
    assert run.steps[2].call_id == run.steps[1].tool_calls[0].id
    assert all([run.task, run.reference, run.steps[2].error, run.steps[0].timestamp, run.trajectory.descriptions])


@pytest.mark.parametrize(
    ("steps", "speaker", "message"),
    [
        ("steps", "speaker", "message"),
        ("messages", "agent", "content"),
        ("Turns", "Agent Name", "Text"),
        ("conversations", "from", "value"),
        ("LOG", "SENDER", "BODY"),
        ("events", "agentName", "output"),
    ],
)
def test_keys_have_synonyms_in_any_case(read, steps, speaker, message):
    run = read({"Question": "Why?", steps: [{speaker: "A", message: "x"}, {speaker: "B", message: "y"}]})
    assert (run.task, said(run)) == ("Why?", [("A", "x"), ("B", "y")])


def test_json_lines_may_start_with_a_line_about_the_run(read):
    assert read([{"task": "Why?"}, *TWO], "log.jsonl").id == read({"task": "Why?", "steps": TWO}).id


def test_a_tools_output_stays_in_the_step_that_called_it(read):
    [step] = read([{"agent": "A", "text": "Look.", "tool_calls": [{"name": "ls", "result": "a.txt"}]}]).steps
    assert [(text, span and span.kind) for _, text, span in step.pieces()] == [("Look.\n\n", None), ("a.txt", "output")]


@pytest.mark.parametrize("kind", ["tool_call", "tool_result", "reasoning", "function_call"])
def test_a_message_with_a_descriptive_type_keeps_its_speaker_and_text(read, kind):
    run = read([{"agent": "A", "type": kind, "id": 1, "content": "x"}, {"agent": "B", "type": "note", "content": "y"}])
    assert said(run) == [("A", "x"), ("B", "y")]


def test_data_that_a_tool_returned_is_shown_whole(read):
    data = [{"type": "file", "name": "a.txt"}, {"type": "profile", "content": "c", "age": 3}]
    assert json.loads(read([{"role": "tool", "name": "ls", "content": data}]).steps[0].text) == data


def test_the_task_is_the_first_message_that_is_more_than_a_greeting(read):
    lines = [("user", "Hi!"), ("A", "Hello."), ("user", "Book a room.")]
    assert read([{"speaker": name, "message": text} for name, text in lines]).task == "Book a room."


def test_nothing_around_the_steps_reaches_a_method(read):
    secrets = {"ground_truth": "SECRET", "mistake_reason": "SECRET", "score": "SECRET", "mistake_agent": "A"}
    run = read(secrets | {"steps": [step | {"is_mistake": "SECRET"} for step in TWO]})
    assert "SECRET" not in run.trajectory.model_dump_json()
    assert run.reference == run.label.reason == "SECRET"


def test_a_label_past_the_end_is_reported_and_not_clamped(read):
    run = read({"history": [{"name": "A", "content": "x"}], "mistake_agent": "A", "mistake_step": "3"})
    assert run.label.step == 3
    assert run.warnings == ("The label blames step 3, but the run has 1 step, counted from 0.",)


def test_a_label_that_disagrees_with_the_log_is_reported(read):
    run = read({"history": TWO, "mistake_agent": "A", "mistake_step": "1"})
    assert run.warnings == ("The label blames A at step 1, but B wrote that step.",)


@pytest.mark.parametrize("flag", ["False", "True", False])
def test_names_win_over_roles_whatever_a_flag_says(read, flag):
    history = [{"role": "user", "name": "Planner", "content": "a"}, {"role": "user", "name": "Coder", "content": "b"}]
    assert read({"is_handcrafted": flag, "history": history}).trajectory.agents == ("Planner", "Coder")
    assert read(history).trajectory.agents == ("Planner", "Coder")


def test_timestamps_of_zero_are_unset_and_keep_the_files_order(read):
    run = read([{"agent": name, "text": "x", "timestamp": "0"} for name in "cab"])
    assert (column(run, "agent"), column(run, "timestamp")) == (["c", "a", "b"], [None] * 3)


@pytest.mark.parametrize("time", [1767225600, "1767225600000", 1767225600 * 10**9, "2026-01-01T00:00:00Z"])
def test_times_come_in_any_unit(read, time):
    assert read([TWO[0] | {"time": time}]).steps[0].timestamp == datetime(2026, 1, 1, tzinfo=UTC)


def test_an_ambiguous_date_is_left_out_with_a_warning(read):
    run = read([TWO[0] | {"time": "01/02/2026 10:00"}])
    assert run.steps[0].timestamp is None
    assert "is ambiguous" in run.warnings[0]


def test_a_lone_surrogate_can_be_shown_saved_and_judged(save):
    path = save('[{"role":"user","content":"cut \\ud83d"}, {"role":"assistant","content":"\\udc00"}]')
    assert records(misstep("show", path, "--json"))[0]["task"] == "cut \ufffd"
    assert misstep("attribute", path, "-m", "heuristic").returncode == 0


IMAGE = "data:image/png;base64," + "A" * 3_000_000


@pytest.mark.parametrize(
    "step",
    [
        {"content": f"See {IMAGE}"},
        {"content": [{"type": "image_url", "image_url": {"url": IMAGE}}]},
        {"content": [{"type": "image", "source": {"type": "base64", "data": "A" * 3_000_000}}]},
        {"parts": [{"inline_data": {"mime_type": "image/png", "data": "A" * 3_000_000}}]},
        {"tool_calls": [{"name": "upload", "arguments": {"image": IMAGE}}]},
        {"content": "x", "error": f"image {IMAGE}", "tool_output": IMAGE},
    ],
    ids=["text", "openai", "anthropic", "gemini", "arguments", "output"],
)
def test_an_encoded_image_becomes_a_placeholder(read, step):
    run = read([{"role": "assistant"} | step])
    assert "[image" in run.steps[0].content
    assert len(run.model_dump_json()) < 2000


def test_a_traceback_is_folded_but_for_its_last_line(read):
    text = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1'
    assert folded_texts(read([{"agent": "A", "text": text}]).steps[0]) == [text.removesuffix("KeyError: 1")]


def test_misstep_reads_its_own_records_unchanged(read):
    span = {"start": 0, "end": 2, "kind": "noise", "label": "n"}
    steps = [{"agent": "O (thought)", "kind": "tool", "text": " x ", "purpose": "plan", "spans": [span, {"end": 9}]}]
    run = read({"misstep": 1, "task": " Why? ", "system": "mine", "steps": steps})
    assert (run.task, run.system, said(run)) == (" Why? ", "mine", [("O (thought)", " x ")])
    assert (run.steps[0].kind, run.steps[0].purpose, folded_texts(run.steps[0])) == ("tool", "plan", [" x"])


def test_a_record_from_a_newer_misstep_is_refused(read):
    with pytest.raises(LogError, match="newer Misstep"):
        read({"misstep": 2, "steps": TWO})


def test_a_plain_log_needs_no_more_than_speakers_and_messages(read):
    assert attribute(read(TWO), method="heuristic").agent in ("A", "B")


@pytest.mark.parametrize(
    "value",
    [
        [{"name": "PORT", "value": "80"}],
        {"items": [{"name": "Soup", "text": "Hot"}]},
        {"state": ["on"]},
        [list("abcdefgh")] * 2,
    ],
)
def test_settings_and_catalogues_are_not_logs(read, value):
    with pytest.raises(LogError, match="plain format"):
        read(value)
