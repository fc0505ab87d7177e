"""A large file is read a few runs at a time, and must give what it would if it were read whole."""

import bz2
import gzip
import json
import lzma
import math
import random
import tracemalloc

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from attribution import load_runs
from attribution.core import LogError, load_settings
from attribution.readers import ReadOptions, archives, in_memory, streaming
from attribution.readers.file_to_runs import Contents
from attribution.readers.input_files import on_disk
from tests.readers.logs import STEPS, opened, parquet, read, zipped

PADDING = random.Random(0).randbytes(200_000).hex()
COMPRESS = {"gz": gzip.compress, "zst": zstandard.compress, "xz": lzma.compress, "bz2": bz2.compress}


def runs(number=50, padding=0):
    return [
        {"id": f"r{n}", "task": f"Task {n} 😀", "steps": STEPS, "mistake_step": 1, "notes": PADDING[n * 99 :][:padding]}
        for n in range(number)
    ]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


def dumped(value, indent=None):
    return json.dumps(value, ensure_ascii=False, indent=indent).encode()


def request(session, turn):
    history = [{"role": role, "content": f"{session} {role}"} for role in ["user", "assistant", "user"][: 2 * turn + 1]]
    reply = {"choices": [{"message": {"role": "assistant", "content": f"{session} assistant"}}]}
    return {"messages": history, "response": reply}


def tau2(number=50):
    messages = [{"role": "user", "content": "Cancel it."}, {"role": "assistant", "content": "Done."}]
    simulations = [
        {"id": f"s{n}", "task_id": str(n % 7), "trial": n // 7, "messages": messages, "reward_info": {"reward": n % 2}}
        for n in range(number)
    ]
    tasks = [{"id": str(n), "evaluation_criteria": {"communicate_info": [f"code {n}"]}} for n in range(7)]
    return {"info": {"agent_info": {"llm": "a-model"}}, "simulations": simulations, "tasks": tasks}


LINES, LIST = lines(runs()), dumped(runs(), indent=2)
STREAMED = {
    "lines": LINES,
    "lines with a BOM, CRLF and blank lines": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n"),
    "lines that are cut off": LINES[:-100],
    "lines that end in zeros": LINES.rstrip() + bytes(100),
    "a broken line": LINES + b'{"steps": [\n' + LINES,
    "lines that are no runs": lines([*runs(), {"note": "the end"}, {"steps": []}, 7]),
    "steps in a string": lines(run | {"steps": json.dumps(STEPS)} for run in runs()),
    "runs that each hold a list of teams": lines(run | {"teams": [{"steps": STEPS}]} for run in runs()),
    "a list": LIST,
    "a list in UTF-16": LIST.decode().encode("utf-16"),
    "a list with items that are no runs": dumped([*runs(), {"note": "the end"}, None, 1.5, *runs(2)]),
    "a list cut off inside a run": LIST[: LIST.rindex(b"Final answer")],
    "a list cut off inside a character": LIST[: LIST.rindex("😀".encode()) + 2],
    "a list with no end": LIST[:-1],
    "an object around a list": dumped({"version": 2, "runs": runs(46), "task": "Not any run's"}),
    "tau2's results": dumped(tau2(), indent=2),
    "tau2's results, cut off": dumped(tau2())[:-1500],
    "Parquet": parquet(runs()),
    "gzip that is cut off": gzip.compress(dumped(runs(padding=200)))[:-300],
    **{f"a list in {name}": compress(LIST) for name, compress in COMPRESS.items()},
    **{f"lines in {name}": compress(LINES) for name, compress in COMPRESS.items()},
}
READ_WHOLE = {
    "Windows-1252 near the end": LINES + '{"steps": [{"speaker": "A", "message": "Zähle"}]}'.encode("cp1252"),
    "a step on each line": lines(STEPS * 20),
    "a list of one run's steps": dumped(STEPS * 20),
    "one run's steps, each with steps of its own": dumped({"steps": [STEPS[0] | {"steps": STEPS}] * 30}),
    "requests that go on later": lines(request(session, turn) for turn in (0, 1) for session in range(30)),
    "a list that is damaged halfway": LIST.replace(b'"r30",', b'"r30"'),
    "a list with a comma at its end": LIST[:-2] + b",\n]",
    "two lists": LIST + LIST,
    "an object with two lists of runs": dumped({"train": runs(), "test": runs(3)}),
}


def both_ways(data, part=64):
    """Whether the data is streamed once any size counts as large, what that gives, and what reading it whole gives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "SMALLEST_FILE", math.inf)
        patch.setattr(streaming, "SMALLEST_LIST", math.inf)
        whole = read(data)
        for name, size in {"SMALLEST_FILE": 0, "SMALLEST_LIST": 0, "READ_AHEAD": part}.items():
            patch.setattr(streaming, name, size)
        patch.setattr(archives, "_PART", part)
        limits = archives.UnpackLimits("log", load_settings())
        try:
            is_streamed = Contents(limits.settings, ReadOptions()).streamed(in_memory({"log": data})[0], limits)
        except LogError:
            is_streamed = True
        streamed = read(data)
    comparable = ([str(item) if isinstance(item, LogError) else item for item in one] for one in (streamed, whole))
    return bool(is_streamed), *comparable


@pytest.mark.parametrize("name", [*STREAMED, *READ_WHOLE])
def test_a_large_file_gives_the_runs_and_errors_that_it_would_if_read_whole(name):
    is_streamed, streamed, whole = both_ways((STREAMED | READ_WHOLE)[name])
    assert streamed == whole
    assert is_streamed == (name in STREAMED)
    assert len(whole) > 30 or not is_streamed


def test_a_record_that_is_too_deep_refuses_the_file():
    _, streamed, whole = both_ways(LINES + b'{"a": ' + b"[" * 300 + b"]" * 300 + b"}")
    assert streamed == whole == ["log: is nested more than 200 levels deep. Raise MISSTEP_MAX_NESTING to read it."]


LAYOUTS = [lines(runs(24)), dumped(runs(24)), dumped(runs(24), 1), dumped({"runs": runs(24)}), dumped(tau2(28), 1)]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    layout=st.sampled_from(LAYOUTS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    compress=st.sampled_from([bytes, bytes, gzip.compress, zstandard.compress]),
    seed=st.integers(0, 10**6),
)
def test_any_cut_or_damage_gives_what_reading_whole_does(layout, encoding, compress, seed):
    chance, text = random.Random(seed), layout.decode()
    if chance.random() < 0.5:
        place, stray = len(text) - chance.randrange(1200), chance.choice(["", "\n", "\x00", "'", *'",:[]{}7\\'])
        text = text[:place] + stray + text[place + chance.choice([0, 1, 40]) :]
    data = compress(text.encode(encoding))
    data = data[: len(data) - chance.choice([0, chance.randrange(len(data) // 8)])]
    _, streamed, whole = both_ways(data, part=chance.choice([7, 100, 5000]))
    assert streamed == whole
    assert whole


@pytest.mark.parametrize("pack", [lines, dumped, lambda values: gzip.compress(dumped({"runs": values}), 1)])
def test_a_file_of_many_runs_is_never_held_whole(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(streaming, "SMALLEST_LIST", 1 << 20)
    (tmp_path / "runs.json").write_bytes(pack([run | {"task": "Count"} for run in runs(400, padding=50_000)]))
    next(load_runs(LINES))  # loads what is imported on first use
    tracemalloc.start()
    number = sum(1 for _ in load_runs(tmp_path / "runs.json"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert number == 400
    assert peak < 400 * 50_000 / 2


def test_the_size_limit_holds_for_such_a_file_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MISSTEP_MAX_FILE_MB", "0.5")
    data = lines(runs(60, padding=6000))
    for name, contents in {"a.jsonl": data * 2, "b.jsonl.gz": gzip.compress(data * 2)}.items():
        (tmp_path / name).write_bytes(contents)
        found, result = opened(tmp_path / name)
        assert (found, "MISSTEP_MAX_FILE_MB" in result.problems[0]) == ([], True)
    *first, error = read(zipped({f"{n}.jsonl.gz": gzip.compress(data, 1) for n in range(2)}), "both.zip")
    assert (len(first), str(error).startswith("both.zip: is larger than the limit")) == (60, True)


@pytest.mark.parametrize("left", [0, 30])
def test_a_file_that_shrinks_while_it_is_read_is_reported(tmp_path, left):
    (path := tmp_path / "runs.jsonl").write_bytes(lines(runs(padding=9000)))
    file, limits = on_disk(path), archives.UnpackLimits(str(path), load_settings())
    found = Contents(load_settings(), ReadOptions()).streamed(file, limits)
    path.write_bytes(lines(runs(left)))
    with pytest.raises(LogError, match="changed while it was being read"):
        list(found)
