import gzip
import json
import random

import pytest

from attribution.core import UsageError
from tests.readers.logs import RUN, SAID, STEPS, one_run, opened, read, refusal, run_json, said, write_files

LINES = "".join(json.dumps(step) + "\n" for step in STEPS)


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
    assert "plain format in docs/inputs.md" in refusal('{"a": 1}')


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
    runs, result = opened(write_files(tmp_path, ordinary | hidden | {"logs/run.dump": run_json()}))
    assert [run.source for run in runs] == [str(tmp_path / "logs/run.dump")]
    assert (result.problems, result.skipped) == ([], len(ordinary))


def test_a_broken_log_in_a_folder_is_an_error_and_the_others_are_still_read(tmp_path):
    runs, result = opened(
        write_files(tmp_path, {"1.json": '{"steps": [{"spe', "10.json": run_json(), "2.json": run_json("x")})
    )
    assert [run.task for run in runs] == ["x", "Count the storks"]
    assert result.summary == "2 runs read, 1 input unreadable."


def test_each_unusable_path_gets_its_cause(tmp_path):
    _, result = opened(tmp_path / "lost.json", tmp_path, "a" * 5000, "nul\x00")
    causes = [problem.split(": ", 1)[1].split(".")[0] for problem in result.problems]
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
def test_a_file_over_a_limit_is_refused_with_the_name_of_the_setting(monkeypatch, setting, value, data):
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
