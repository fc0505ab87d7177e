import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attribution import load_runs
from attribution.core import Check, ExpectedCall, Run, Span, Step, StepUsage, ToolCall, Trajectory
from attribution.evidence import pattern_for
from attribution.figures.step_details import StepDetails, answer_patch, compared_arguments
from attribution.figures.text_highlights import Mark, find_marks, find_quotes
from tests.support import ROOT

PATCH = "diff --git a/a.sql b/a.sql\n--- a/a.sql\n+++ b/a.sql\n@@ -1,2 +1,2 @@\n--- note\n+-- remark\n select 1\n"
OPENAI_PATCH = "*** Begin Patch\n*** Update File: a.py\n@@ def f():\n-x = 1\n+x = 2\n*** End Patch"
CHANGE = [("removed", "x = 1"), ("added", "x = 2")]
SIGNED = [("removed", "-x = 1"), ("added", "+x = 2")]


def run_with(arguments, output="", error=None, checks=(), **fields):
    call = ToolCall(name="tool", arguments=arguments if isinstance(arguments, str) else json.dumps(arguments), id="c")
    steps = (
        Step(index=0, agent="Coder", text="On it.", tool_calls=(call,), **fields),
        Step(index=1, agent="tool", kind="tool", text=output, error=error, call_id="c"),
    )
    return Run(trajectory=Trajectory(steps=steps), source="run.json", format="plain", system="s", checks=checks)


def call_block(run, query="", **options):
    marks = find_marks(run.steps[0].content, pattern_for(query), "hit")
    [block] = [block for block in StepDetails(run).of(0, marks, **options)["blocks"] if block["kind"] == "call"]
    return block


def text(parts):
    return "".join(piece for piece, _ in parts)


def marked(parts, kind):
    return [piece for piece, kinds in parts if kind in kinds.split()]


def changes(diff):
    return [(kind, text(parts)) for kind, parts in diff["lines"] if kind in ("added", "removed")]


def table(block):
    return {text(row["name"]): [value and text(value) for value in row["values"]] for row in block["rows"]}


def expecting(arguments, passed=False, name="tool", **fields):
    return (Check(name="call", passed=passed, call=ExpectedCall(name=name, arguments=json.dumps(arguments), **fields)),)


@pytest.mark.parametrize(
    ("arguments", "path", "expected"),
    [
        ({"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 2"}, "a.py", CHANGE),
        ({"command": "str_replace", "path": "a.py", "old_str": "x = 1", "new_str": "x = 2"}, "a.py", CHANGE),
        ({"filePath": "a.py", "oldString": "x = 1", "newString": ""}, "a.py", CHANGE[:1]),
        ({"path": "a.py", "edits": [{"oldText": "x = 1", "newText": "x = 2"}]}, "a.py", CHANGE),
        ({"path": "a.py", "search": "x = 1", "replace": "x = 2"}, "a.py", CHANGE),
        ({"path": "a.py", "diff": "------- SEARCH\nx = 1\n=======\nx = 2\n+++++++ REPLACE"}, "a.py", CHANGE),
        ({"path": "a.py", "contents": "x = 2\r\n"}, "a.py", CHANGE[1:]),
        ({"command": "create", "path": "a.py", "file_text": "x = 2"}, "a.py", CHANGE[1:]),
        ({"changes": {"a.py": {"add": {"content": "x = 2"}}}}, "a.py", CHANGE[1:]),
        ({"changes": {"a.py": {"type": "update", "unified_diff": "@@ -1 +1 @@\n-x = 1\n+x = 2"}}}, "a.py", SIGNED),
        ({"operation": {"type": "update_file", "path": "a.py", "diff": "@@\n-x = 1\n+x = 2"}}, "a.py", SIGNED),
        ({"input": OPENAI_PATCH}, "", SIGNED),
        (OPENAI_PATCH, "", SIGNED),
        ({"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{OPENAI_PATCH}\nEOF\n-- done"]}, "", SIGNED),
        ("editor str_replace a.py --old_str 'x = 1' --new_str 'x = 2'", "", CHANGE),
    ],
)
def test_an_edit_is_known_by_the_shape_of_its_arguments(arguments, path, expected):
    run = run_with(arguments)
    block = call_block(run)
    [diff] = block["diffs"]
    assert (text(diff["path"]), changes(diff)) == (path, expected)
    assert text(block["raw"]) == str(run.steps[0].tool_calls[0])


@pytest.mark.parametrize(
    "arguments",
    [{"command": "view", "path": "a.py"}, {"code": "LHR"}, {"old": "1234", "new": "4321"}, {"content": "Hello"}],
)
def test_other_arguments_are_a_table(arguments):
    block = call_block(run_with(arguments))
    assert (block["command"], block["diffs"]) == (None, [])
    assert table(block) == {name: [value] for name, value in arguments.items()}


def test_a_diff_folds_unchanged_lines_marks_changed_words_and_keeps_a_hit_in_view():
    old = [f"line {number}" for number in range(60)]
    new = [*old[:-1], "line sixty"]
    arguments = {"path": "a.txt", "old_str": "\n".join(old), "new_str": "\n".join(new), "replace_all": True}
    block = call_block(run_with(arguments), "line 30")
    lines = block["diffs"][0]["lines"]
    assert [text(parts) for kind, parts in lines if kind == "gap"] == ["24 unchanged lines", "22 unchanged lines"]
    assert [hit for _, parts in lines for hit in marked(parts, "hit")] == ["line 30"]
    assert [word for _, parts in lines for word in marked(parts, "changed")] == ["59", "sixty"]
    assert table(block) == {"replace_all": ["true"]}


@pytest.mark.parametrize(
    ("output", "error", "status"),
    [
        ("Exit code 2\nNo such file", "Exit code 2", "exit 2"),
        ("Wall time: 0.1 seconds\nProcess exited with code 0\nOutput:\nok", None, "exit 0"),
        ("ok\n[The command completed with exit code 0.]", None, "exit 0"),
        ("ok\n<exited with exit code 0>", None, "exit 0"),
        ("<returncode>1</returncode>\n<output></output>", None, "exit 1"),
        ('{"stdout": "", "exit_code": 3}', None, "exit 3"),
        ("exitcode: 0 (execution succeeded)", None, "exit 0"),
        ("Timed out", "Timed out", "failed"),
        ("ok", None, None),
        ("Usage\nExit code: 1 means no match", None, None),
    ],
)
def test_a_command_has_the_exit_status_that_the_log_gives_and_no_other(output, error, status):
    run = run_with({"cmd": 'grep "a" b', "timeout": 5}, output, error)
    block = call_block(run)
    assert (text(block["command"]["parts"]), table(block), block["result"]) == ('grep "a" b', {"timeout": ["5"]}, 1)
    assert (block["status"] and block["status"]["text"]) == status
    code = status.removeprefix("exit ") if status and status != "failed" else None
    assert StepDetails(run).of(1)["facts"].get("Exit status") == code


def test_a_replay_does_not_tell_a_later_result():
    block = call_block(run_with({"cmd": "make"}, "Exit code 2", "Exit code 2"), until=0)
    assert (block["status"], block["error"], block["result"]) == (None, None, None)


def test_nested_values_are_spaced_evenly_and_keep_their_marks():
    block = call_block(run_with(r'{"legs":[ {"to":"Z\u00fcrich, a:b"},{"to" :"Rome"}]}'), "Rome")
    assert table(block) == {"legs": ['[{"to": "Zürich, a:b"},\n {"to": "Rome"}]']}
    assert marked(block["rows"][0]["values"][0], "hit") == ["Rome"]


def test_a_file_that_is_read_has_no_exit_status():
    run = run_with({"path": "build.log"}, "Exit code 1")
    assert (call_block(run)["status"], StepDetails(run).of(1)["facts"]) == (None, {})


def test_an_expected_call_stands_beside_the_actual_one_with_the_differing_values_marked():
    made = {"user": "ann", "note": "hi", "legs": [{"id": "A1", "day": 3}, {"id": "B2", "day": 4}]}
    wanted = {"user": "ann", "legs": [{"id": "B2", "day": 5}, {"id": "A1", "day": 3}], "bags": 2}
    run = run_with(made, checks=expecting(wanted, compared=("user", "legs", "bags")))
    block = call_block(run)
    assert block["columns"] == ["Called with", "Expected"]
    assert [(text(row["name"]), row["differs"]) for row in block["rows"]] == [
        *(("legs", True), ("bags", True), ("user", False), ("note", False))
    ]
    assert [marked(value, "differs") for value in block["rows"][0]["values"]] == [["4"], ["5"]]
    assert table(block)["bags"] == [None, "2"]
    hidden = call_block(run, expected=False)
    assert (hidden["columns"], hidden["note"], list(table(hidden))) == ([], None, list(made))


def test_a_call_that_the_grader_passed_is_not_marked_and_a_missing_one_is_listed():
    run = run_with({"n": 1.5}, checks=expecting({"n": 1}, passed=True) + expecting({"id": "Z9"}, name="cancel"))
    assert (call_block(run)["note"]["text"], call_block(run)["columns"]) == ("As expected", [])
    [missing] = StepDetails(run).missing_calls()["blocks"]
    assert (text(missing["tool"]), table(missing)) == ("cancel", {"id": ["Z9"]})


def test_two_calls_are_compared_by_value_and_not_by_spacing():
    calls = ToolCall(name="f", arguments='{"a":1,"b":"x"}'), ToolCall(name="f", arguments='{"b": "y", "a": 1}')
    rows = compared_arguments(*calls)
    assert [(text(row["name"]), row["differs"]) for row in rows] == [("b", True), ("a", False)]


def test_a_patch_is_an_answer_and_a_removed_comment_is_not_a_file():
    answer = answer_patch(PATCH + "- not a part of it")
    assert answer["summary"] == "Patch: 1 file, +1 −1"
    assert changes(answer["blocks"][0]) == [("removed", "--- note"), ("added", "+-- remark")]
    assert answer_patch("- 42\n+ 1") is None
    assert StepDetails(run_with({"cmd": "git diff"}, PATCH)).of(1)["blocks"][0]["kind"] == "diff"


def test_a_step_tells_its_model_tokens_cost_and_time_where_known():
    usage = StepUsage(input_tokens=1200, output_tokens=30, cost=0.0031)
    times = {"timestamp": datetime(2025, 1, 1, 9, 0, 0, tzinfo=UTC), "end": datetime(2025, 1, 1, 9, 0, 38)}
    details = StepDetails(run_with({}, model="m-1", usage=usage, **times))
    assert details.of(0)["facts"] == {"Model": "m-1", "Tokens": "1,200 in, 30 out", "Cost": "$0.0031", "Time": "38 s"}
    assert details.of(1)["facts"] == {}


@given(st.text(max_size=20), st.text(min_size=1, max_size=10), st.text(max_size=20), st.booleans())
def test_a_quote_stays_on_its_words_whatever_was_escaped_before_it(before, quoted, after, ascii_only):
    def escaped(words):
        return json.dumps(words, ensure_ascii=ascii_only)[1:-1]

    run = run_with(f'{{"note": "{escaped(before + quoted + after)}"}}')
    start = len('On it.\ntool({"note": "') + len(escaped(before))
    block = StepDetails(run).of(0, [Mark(start, start + len(escaped(quoted)), "quote")])["blocks"][-1]
    [value] = block["rows"][0]["values"]
    assert (text(value), marked(value, "quote")) == (before + quoted + after, [quoted])


@pytest.mark.parametrize("lines", [15_000, 150_000])
def test_a_huge_edit_is_cut_to_the_part_around_its_mark(lines):
    old, new = ("\n".join(f"{word} {number}" for number in range(lines)) for word in ("old", "new"))
    run = run_with({"path": "a.txt", "old_str": old, "new_str": new})
    details = StepDetails(run).of(0, find_quotes(run.steps[0].content, ["new 12345"]))
    block = details["blocks"][-1]
    assert len(json.dumps(details)) < 250_000
    assert '["new 12345", "quote"]' in json.dumps([block["diffs"], block["command"]])


@pytest.mark.parametrize("arguments", ["", "{", "[1]", '{"a": "\\ud83d"}', '{"a": NaN, "a": ""}', '{"a":' * 3000])
def test_odd_arguments_are_shown_and_can_be_sent(arguments):
    block = call_block(run_with(arguments, checks=expecting({"a": 1})))
    assert text(block["raw"]) == f"tool({arguments})"
    assert json.dumps(block, ensure_ascii=False).encode()


def test_every_call_of_every_recorded_framework_is_drawn_with_its_exact_text():
    for run in load_runs(ROOT / "tests/fixtures/logs"):
        details = StepDetails(run)
        for step in run.steps:
            drawn = [text(block["raw"]) for block in details.of(step.index)["blocks"] if block["kind"] == "call"]
            assert drawn == [str(call) for call in step.tool_calls]


def test_noise_too_short_for_a_fold_shows_only_raw_or_with_a_mark():
    def kinds(note, query="", **options):
        text = f"On it.\n{note}"
        step = Step(index=0, agent="Coder", text=text, spans=[Span(start=7, end=len(text), kind="noise", label="note")])
        run = Run(trajectory=Trajectory(steps=[step]), source="run.json", format="plain", system="s")
        found = StepDetails(run).of(0, find_marks(text, pattern_for(query), "hit"), **options)["blocks"]
        return [(block["kind"], block["size"]) for block in found]

    assert kinds("Executed") == [("text", 6)]
    assert kinds("Executed", "Executed") == [("text", 6), ("noise", 8)]
    assert kinds("Executed", raw=True) == [("raw", 15)]
    assert kinds("One\nTwo") == [("text", 6), ("noise", 7)]
    assert kinds("Executed" * 20) == [("text", 6), ("noise", 160)]
