"""Home-made logs: the same few steps, as different programs would save them."""

import json

import pytest

from attribution import load_agent_log
from tests.readers.logs import one_run, opened, read, refusal, write_files
from tests.readers.views import LOGS, said

SAID = [("Planner", "Take the smallest room."), ("Booker", "Birch is booked."), ("Planner", "That is all we need.")]
STEPS = [{"agent": agent, "message": text} for agent, text in SAID]
COLUMNS = {key: [step[key] for step in STEPS] for key in ("agent", "message")}


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


LAYOUTS = {
    "children": {"steps": [STEPS[0] | {"children": STEPS[1:2]}, STEPS[2]]},
    "steps within steps": {"steps": [STEPS[0] | {"steps": [STEPS[1] | {"steps": STEPS[2:]}]}]},
    "agent in metadata": [{"role": "assistant", "content": t, "metadata": {"agent": a}} for a, t in SAID],
    "a list for each column": COLUMNS,
    "pandas by column": {key: dict(enumerate(cells)) for key, cells in COLUMNS.items()},
    "pandas split": {"columns": ["agent", "message"], "index": [0, 1, 2], "data": SAID},
    "by number": {"steps": dict(enumerate(STEPS))},
    "pairs": SAID,
    "keyed by speaker": {"history": [{agent: text} for agent, text in SAID]},
    "strings": {"history": [f"{agent}: {text}" for agent, text in SAID]},
    "rounds": {"rounds": [{"round": 1, "messages": STEPS[:2]}, {"round": 2, "messages": STEPS[2:]}]},
    "the state after each step": [{"messages": STEPS[:size]} for size in (1, 2, 3)],
    "events with data": [{"type": "spoke", "data": step} for step in STEPS],
    "loguru": [{"text": "x", "record": {"name": "app", "message": t, "extra": {"agent": a}}} for a, t in SAID],
    "whole responses": [
        {"agent": agent, "response": {"choices": [{"message": {"role": "assistant", "content": text}}]}}
        for agent, text in SAID
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_of_json_give_the_same_steps(layout):
    run = one_run(json.dumps(LAYOUTS[layout]))
    assert (said(run), run.warnings) == (SAID, ())


def test_a_frame_with_a_run_in_each_row_gives_each_run():
    frame = {"question": {"0": "Book.", "1": "Again."}, "history": {"0": STEPS, "1": STEPS[:2]}}
    assert [(run.task, len(run.steps)) for run in read(json.dumps(frame))] == [("Book.", 3), ("Again.", 2)]


def test_runs_that_start_alike_stay_apart_if_they_have_ids():
    assert len(read(lines({"id": 1, "messages": STEPS[:2]}, {"id": 2, "messages": STEPS}))) == 2


@pytest.mark.parametrize(
    "line",
    [
        "2026-01-31 14:05:00,123 - INFO - {}: {}\n",
        "2026-01-31 14:05:00,123 - team.chat - INFO - {}: {}\n",
        "2026-01-31 14:05:00.123 | INFO     | team:speak:12 - {}: {}\n",
        "2026-01-31 14:05:00 [INFO] [{}] {}\n",
        "INFO:root:{}: {}\n",
        "## {}\n\n{}\n\n",
    ],
)
def test_a_transcript_may_come_through_a_logger_or_under_headings(line):
    assert said(one_run("".join(line.format(*turn) for turn in SAID))) == SAID


def test_a_markdown_table_has_no_step_for_its_rule():
    table = "| Agent | Message |\n|:--|---|\n" + "".join(f"| {agent} | {text} |\n" for agent, text in SAID)
    assert said(one_run(table + "| Booker | a \\| b |\n")) == [*SAID, ("Booker", "a | b")]


@pytest.mark.parametrize("log", ["ag2/console.txt", "agentchat/console.txt"])
@pytest.mark.parametrize(
    "saved",
    [
        "2026-01-31T14:05:00.1234567Z {}".format,
        "agents\tRun the team\t2026-01-31T14:05:00.1234567Z {}".format,
        "team-1  | {}".format,
        "    {}".format,
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
    ],
    ids=["GitHub Actions", "gh run view", "Compose", "indented", "Docker's JSON"],
)
def test_console_text_reads_the_same_with_a_margin_on_every_line(log, saved):
    text = (LOGS / log).read_text("utf-8")
    assert one_run("\n".join(map(saved, text.splitlines()))).steps == one_run(text).steps


def test_a_last_line_about_the_run_is_no_step_and_keeps_its_label_from_methods():
    ending = {"outcome": "failed", "expected_answer": "Cedar", "label": {"agent": "Booker", "step": 1}}
    run = one_run(lines({"run_id": "r1", "model": "small"}, *STEPS, ending))
    assert (said(run), run.label.step, run.outcome, run.reference) == (SAID, 1, "failed", "Cedar")


def test_a_last_line_with_an_error_stays_a_step():
    assert one_run(lines(*STEPS, {"event": "run_end", "error": "Out of memory"})).steps[3].error == "Out of memory"


def test_runs_that_were_appended_to_one_file_are_split_at_their_headers():
    runs = read(lines({"task": "Book."}, *STEPS, {"task": "Again."}, *STEPS[:2], {"outcome": "failed"}))
    assert [(run.task, len(run.steps), run.outcome) for run in runs] == [
        ("Book.", 3, "unknown"),
        ("Again.", 2, "failed"),
    ]


def test_calls_and_results_may_be_events_of_their_own():
    run = one_run(
        lines(
            {"event": "run_start", "task": "Book."},
            {"event": "tool_call", "agent": "Booker", "tool": "find", "args": {"seats": 8}},
            {"event": "tool_result", "agent": "Booker", "tool": "find", "result": "None free", "error": True},
            {"event": "message", "agent": "Booker", "content": "Birch is booked."},
            {"event": "run_end"},
        )
    )
    assert said(run) == [("Booker", 'find({"seats": 8})'), ("find", "None free"), ("Booker", "Birch is booked.")]
    assert (run.task, run.steps[1].kind, run.steps[1].error, run.warnings) == ("Book.", "tool", "None free", ())


def test_a_step_keeps_its_thought_and_action_and_names_the_text_that_it_leaves_out():
    searched = {"thought": "Look first.", "action": "find", "action_input": {"seats": 8}, "observation": "Birch"}
    booked = {"action": "book", "details": "Birch, at two.", "remark": "It may be too small."}
    run = one_run(json.dumps([{"agent": "Booker"} | step for step in (searched, booked, {"result": "Done."})]))
    assert [step.content for step in run.steps] == [
        '[thinking] Look first. [/thinking]\n\nBirch\nfind({"seats": 8})',
        "book\nBirch, at two.",
        "Done.",
    ]
    assert ["'remark'" in warning for warning in run.warnings] == [True]


def test_messages_listed_newest_first_are_reversed_unless_a_label_counts_them():
    timed = [step | {"time": {"$date": f"2026-01-31T14:05:0{n}Z"}} for n, step in enumerate(STEPS)][::-1]
    run = one_run(json.dumps(timed))
    assert (said(run), "newest message first" in run.warnings[0]) == (SAID, True)
    assert said(one_run(json.dumps({"steps": timed, "label": {"step": 0}}))) == SAID[::-1]


@pytest.mark.parametrize("line", ["{}\n----\n", "event: message\ndata: {}\n\n"])
def test_rules_and_event_names_between_json_lines_are_no_damage(line):
    run = one_run("".join(line.format(json.dumps(step)) for step in STEPS))
    assert (said(run), run.warnings) == (SAID, ())


def test_records_with_unknown_keys_are_refused_with_the_flag_that_reads_them():
    text = lines(*({"agent": agent, "event": words} for agent, words in SAID))
    assert "--column text=NAME" in refusal(text)
    assert said(one_run(text, columns={"text": "event"})) == SAID


def test_other_data_in_these_layouts_is_not_taken_for_a_log(tmp_path):
    served = [("Worker", "The job has started."), ("Database", "The table is made."), ("Worker", "The job is done.")]
    files = {
        "phrases.json": json.dumps([["Hello", "Guten Tag"], ["Thanks", "Vielen Dank"]]),
        "prices.json": json.dumps({"name": ["Birch", "Cedar"], "value": [3, 4]}),
        "scores.json": json.dumps([{"agent": "Planner", "result": 0.9}, {"agent": "Booker", "result": 0.2}]),
        "rule.json": json.dumps({"agent": "curl", "action": "deny"}),
        "server.log": "".join(f"2026-01-31 14:05:00 INFO [{name}] {text}\n" for name, text in served),
        "server.jsonl": lines(*({"level": "info", "message": f"The job {n} has started."} for n in range(4))),
    }
    runs, result = opened(write_files(tmp_path, files))
    assert (runs, result.problems) == ([], [])


def test_the_task_that_a_wrapper_states_overrides_the_first_message_inside_it():
    wrapped = {"task": "Book a room.", "result": {"messages": [{"role": "user", "content": "Go on."}, *STEPS]}}
    assert one_run(json.dumps(wrapped)).task == "Book a room."


def test_a_long_file_of_runs_is_read_to_its_end():
    runs = read(lines(*({"task": f"Task {n}", "steps": STEPS} for n in range(600)), {"note": "the end"}))
    assert ([run.task for run in runs[-3:-1]], "'note'" in str(runs[-1])) == (["Task 598", "Task 599"], True)


def test_a_nested_step_belongs_to_its_parent_unless_a_label_counts_the_steps():
    steps = [STEPS[0] | {"children": STEPS[1:2]}, STEPS[2]]
    assert [step.parent for step in load_agent_log({"steps": steps}).steps] == [None, 0, None]
    labelled = load_agent_log({"steps": steps, "label": {"step": 1}})
    assert (len(labelled.steps), "nested" in labelled.warnings[0]) == (2, True)


def test_what_every_line_repeats_describes_the_run_and_stays_out_of_the_steps():
    shared = {"task": "Book a room.", "mistake_step": 1, "outcome": "success", "error": "None"}
    run = load_agent_log(lines(*(step | shared for step in STEPS)))
    assert (run.task, run.label.agent, run.outcome) == ("Book a room.", "Booker", "unknown")
    assert [(step.agent, step.text, step.error) for step in run.steps] == [(*pair, None) for pair in SAID]


@pytest.mark.parametrize(("status", "outcome"), [("failed", "failed"), ("success", "unknown")])
def test_a_runs_status_can_show_failure_but_not_success(status, outcome):
    assert load_agent_log({"status": status, "steps": STEPS}).outcome == outcome


def test_steps_listed_out_of_order_follow_their_numbers_unless_a_label_counts_them():
    steps = [STEPS[number] | {"step": number + 1} for number in (1, 0, 2)]
    run = load_agent_log({"steps": steps})
    assert (said(run), "out of order" in run.warnings[0]) == (SAID, True)
    assert said(load_agent_log({"steps": steps, "label": {"step": 1}})) == [SAID[1], SAID[0], SAID[2]]


@pytest.mark.parametrize(("above", "prefix"), [("// exported\n", ""), ("", "10:00 | INFO | agent | ")])
def test_json_lines_among_other_text_are_not_taken_for_a_table(above, prefix):
    records = ({"task": "Book a room.", "step": number} | step for number, step in enumerate(STEPS))
    run = one_run(above + "".join(f"{prefix}{json.dumps(record, separators=(',', ':'))}\n" for record in records))
    assert (run.format, said(run)) == ("plain", SAID)
