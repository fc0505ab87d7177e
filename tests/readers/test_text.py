"""Encodings, and JSON that is written in other ways, broken or cut off."""

import json

import pytest

from tests.readers.logs import RUN, SAID, STEPS, one_run, said

PRETTY = json.dumps(RUN, indent=2, ensure_ascii=False)
LINES = "".join(json.dumps(step) + "\n" for step in STEPS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"])
def test_every_usual_encoding_gives_the_same_run(encoding):
    assert one_run(PRETTY.replace("\n", "\r\n").encode(encoding)).id == one_run(PRETTY).id


def test_one_bad_byte_does_not_turn_utf8_into_another_encoding():
    assert one_run(PRETTY.encode().replace(b"Final", b"\xffinal")).steps[0].text == STEPS[0]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_file_that_is_cut_off_inside_a_character_keeps_its_encoding(encoding):
    assert said(one_run((PRETTY[: PRETTY.index("Final")] + "ä").encode(encoding)[:-1])) == SAID[:2]


@pytest.mark.parametrize(
    "text",
    [
        repr(RUN),
        f"```json\n{PRETTY}\n```\n",
        json.dumps(json.dumps(RUN)),
        "// saved by hand\n" + PRETTY.replace('7"\n', '7", /* wrong */\n'),
        json.dumps({"data": {"result": RUN}}),
        json.dumps({"task": RUN["task"], "steps": json.dumps(STEPS)}),
        json.dumps({"Task": RUN["task"], "STEPS": [{key.title(): item for key, item in s.items()} for s in STEPS]}),
    ],
    ids=["repr", "fenced", "encoded twice", "comments", "wrapped", "steps as a string", "case"],
)
def test_other_spellings_of_a_log_give_the_same_run_without_a_warning(text):
    run = one_run(text, "run.csv")
    assert (run.id, run.warnings) == (one_run(PRETTY).id, ())


@pytest.mark.parametrize(
    "text",
    [
        LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", ",\n"),
        "".join(f"{step!r}\n" for step in STEPS),
        "".join(f"2025-01-31 14:05:00 INFO {line}\n" for line in LINES.splitlines()),
        "".join(json.dumps(step, indent=2) for step in STEPS),
    ],
    ids=["blank lines", "commas", "reprs", "logger prefix", "indented"],
)
def test_other_spellings_of_json_lines_give_the_same_steps(text):
    run = one_run(text)
    assert (said(run), run.warnings) == (SAID, ())


def test_indented_values_are_found_among_a_programs_prints():
    run = one_run("".join(f"working...\n{json.dumps(step, indent=2)}\n" for step in STEPS))
    assert (said(run), run.warnings) == (SAID, ("Text between the JSON values was left out: 3 lines.",))


def test_a_repr_of_objects_is_read_and_never_run(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, mode='w')"
    text = (
        "Result(messages=[Note(role=<Role.USER: 'user'>, content='Go', client=<Client object at 0x7f>), "
        f"Note(role='assistant', content='No', time=datetime.datetime(2025, 1, 31, 14, 5), extra={call})])"
    )
    run = one_run(text)
    assert said(run) == [("user", "Go"), ("assistant", "No")]
    assert run.steps[1].timestamp.isoformat() == "2025-01-31T14:05:00"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("text", [PRETTY, json.dumps(RUN), json.dumps(STEPS), repr(RUN), LINES])
def test_a_log_that_a_crash_cut_off_loads_up_to_the_cut(text):
    run = one_run(text[: text.index("Final") + 3])
    assert said(run) == SAID[:2]
    assert "cut off" in run.warnings[0]


def test_a_cut_inside_a_character_or_followed_by_zeros_is_a_cut_like_any_other():
    data = (LINES + '{"speaker": "Counter", "message": "ä').encode()
    assert said(one_run(data[:-1])) == said(one_run(data + bytes(4096))) == SAID


def test_broken_lines_are_named_and_the_rest_is_kept():
    first, second, third = LINES.splitlines(keepends=True)
    run = one_run('ge": "the end of a line"}\n' + first + second + "{oops\n" + third)
    assert said(run) == SAID
    assert "left out: 1 and 4" in run.warnings[0]
