import gzip
import json
import random

import pytest

from attribution.core import UsageError
from tests.readers.logs import RUN, SAID, STEPS, one_run, opened, read, refusal, run_json, said, write_files

PRETTY = json.dumps(RUN, indent=2, ensure_ascii=False)
LINES = "".join(json.dumps(step) + "\n" for step in STEPS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_usual_encoding_gives_the_same_run(encoding):
    assert one_run(PRETTY.replace("\n", "\r\n").encode(encoding)).id == one_run(PRETTY).id


def test_one_stray_byte_does_not_turn_utf8_into_another_encoding():
    assert one_run(PRETTY.encode().replace(b"Final", b"\xffinal")).steps[0].text == STEPS[0]["message"]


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


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"[]", "holds no steps"),
        (b"agent,text\n", "holds no steps"),
        (b'{"steps": []}', "holds no steps"),
        (b'{"task": "x", "steps": [{"speaker": "A", "mess', "is cut off in line 1"),
        (b'{"tags": [{"a": 1}], "steps": [{"speaker": "A", "mess', "is cut off in line 1"),
        (b'{"steps": [\n{"speaker": "A" "message": "x"}\n]}', "is not valid JSON at line 2, column 17"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x01", "is a binary file"),
        (random.Random(0).randbytes(5000), "is a binary file"),
        (bytes(100), "is a binary file"),
        (b'{"name": "app", "version": "1.0"}', "is JSON with the keys 'name' and 'version'"),
        (b"Dear diary, today went well.", "is text that starts with 'Dear diary"),
        (b"city,people\nOslo,700000\nBergen,290000\n", "is a table with the columns 'city' and 'people'"),
        (b'{"nbformat": 4, "cells": []}', "is a notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_named_file_that_cannot_be_read_gets_one_line_with_its_name_and_the_cause(data, cause):
    message = refusal(data, "mine.json")
    assert message.startswith(f"mine.json: {cause}")
    assert "\n" not in message


def test_an_unrecognised_file_points_to_the_plain_format():
    assert "plain format in docs/formats.md" in refusal('{"a": 1}')


def test_ordinary_files_in_a_folder_are_skipped_and_counted(tmp_path):
    console = "Planner (to Coder):\n\nHello\n\n" + "-" * 80 + "\nCoder (to Planner):\n\nHi\n\n" + "-" * 80 + "\n"
    ordinary = {
        "README.md": console,
        "README.txt": console,
        "changelog.gz": gzip.compress(console.encode()),
        "team.py": f"EXAMPLE = '''\n{console}'''\n",
        "package.json": '{"name": "app", "contributors": [{"name": "A", "value": "b"}], "main": "index.js"}',
        "tsconfig.json": '{\n  // strict\n  "compilerOptions": {"strict": true,},\n}',
        "empty-list.json": "[]",
        "variables.json": '[{"name": "PORT", "value": 80}, {"name": "HOST", "value": "local"}]',
        "reviews.json": '[{"author": "Ada", "text": "Nice"}, {"author": "Bo", "text": "Bad"}]',
        "account.json": '{"name": "ci", "role": "admin", "output": "dist"}',
        "pyproject.toml": '[project]\nname = "app"\n',
        "requirements.txt": "numpy\npandas\n",
        "server.log": "INFO: started\nWARNING: slow\nINFO: stopped\n",
        "empty.log": "",
        "contacts.csv": "name,message\nAda,Call me\nBo,Thanks\n",
        "people.csv": "name,role,city\nAda,admin,Oslo\nBo,user,Rome\n",
        "prices.csv": "item,price\ntea,3\n",
        "logo.png": b"\x89PNG\r\n\x1a\n" + bytes(50),
        "blob": bytes(range(256)),
        "notes.ipynb": '{"nbformat": 4, "cells": [{"outputs": [{"text": ["loss: 1\\n", "loss: 0\\n"]}]}]}',
    }
    hidden = {".git/run.json": run_json("a"), "node_modules/x/run.json": run_json("b")}
    runs, intake = opened(write_files(tmp_path, ordinary | hidden | {"logs/run.dump": run_json()}))
    assert [run.source for run in runs] == [str(tmp_path / "logs/run.dump")]
    assert (intake.problems, intake.skipped) == ([], len(ordinary))


def test_a_broken_log_in_a_folder_is_an_error_and_the_others_are_still_read(tmp_path):
    runs, intake = opened(
        write_files(tmp_path, {"1.json": '{"steps": [{"spe', "10.json": run_json(), "2.json": run_json("x")})
    )
    assert [run.task for run in runs] == ["x", "Count the storks"]
    assert intake.summary == "2 runs read, 1 input unreadable."


def test_paths_that_lead_nowhere_say_so(tmp_path):
    _, intake = opened(tmp_path / "lost.json", tmp_path, "a" * 5000, "nul\x00")
    causes = [problem.split(": ", 1)[1].split(".")[0] for problem in intake.problems]
    assert causes == [
        "does not exist",
        "is an empty folder",
        "cannot be opened (File name too long)",
        "is not a usable path",
    ]


@pytest.mark.parametrize(
    ("setting", "value", "data"),
    [
        ("MISSTEP_MAX_FILE_MB", "0.0001", run_json()),
        ("MISSTEP_MAX_STEPS", "2", run_json()),
        ("MISSTEP_MAX_STEPS", "2", LINES + '{"spea'),
        ("MISSTEP_MAX_STEPS", "2", "agent,text\nA,x\nB,y\nA,z\n"),
        ("MISSTEP_MAX_NESTING", "2", run_json()),
        ("MISSTEP_MAX_NESTING", "", "[" * 300 + "]" * 300),
        ("MISSTEP_MAX_NESTING", "", "[" * 100_000 + "]" * 100_000),
        ("MISSTEP_MAX_NESTING", "", "{'a': " * 300 + "1" + "}" * 300),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_each_limit_is_refused_by_the_name_of_its_setting(monkeypatch, setting, value, data):
    monkeypatch.setenv(setting, value)
    assert setting in refusal(data)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(10**11)
    assert "limit of 512 MB" in opened(tmp_path / "huge.json")[1].problems[0]


@pytest.mark.parametrize(
    "value",
    [
        [RUN, RUN | {"task": "Other"}],
        {"runs": [RUN, RUN | {"task": "Other"}]},
        {"first": RUN, "second": RUN | {"task": "Other"}},
        [step | {"run_id": name, "task": name} for step in STEPS for name in (RUN["task"], "Other")],
    ],
    ids=["list", "runs", "by name", "interleaved"],
)
def test_one_file_can_hold_several_runs(value):
    runs = read(json.dumps(value), "all.json")
    assert [(run.source, run.task, said(run)) for run in runs] == [
        ("all.json#1", RUN["task"], SAID),
        ("all.json#2", "Other", SAID),
    ]


def test_an_item_that_is_no_run_is_named_among_those_that_are():
    first, second = read(json.dumps([RUN, {"note": "x"}]), "all.json")
    assert said(first) == SAID
    assert str(second).startswith("all.json#2: is JSON with the keys 'note'")


def test_a_named_format_overrules_detection():
    chat = json.dumps([{"role": "user", "content": "Go"}, {"role": "assistant", "content": "No"}])
    assert (one_run(chat).format, one_run(chat, input_format="plain").format) == ("openai_chat", "plain")
    assert "is not in the format langsmith" in refusal(chat, input_format="langsmith")
    with pytest.raises(UsageError, match=r"Pick from: .*openai_chat"):
        read(chat, input_format="chat")
