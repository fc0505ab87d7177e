import bz2
import gzip
import json
import lzma
import random
import struct
import zipfile
from io import BytesIO

import pytest
import zstandard

from attribution.readers import in_memory
from attribution.readers.input_files import on_disk
from tests.readers.logs import SAID, one_run, opened, read, refusal, run_json, said, tarred, write_files, zipped

FILES = {"runs/10.json": run_json("ten"), "runs/2.json": run_json("two"), "README.md": b"Runs", "__MACOSX/._2": b"x"}


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bz2.compress, zstandard.compress])
def test_a_compressed_log_is_recognised_by_its_content(compress):
    run = one_run(compress(run_json()), "run.json")
    assert (run.source, said(run)) == ("run.json", SAID)


@pytest.mark.parametrize("data", [zipped(FILES), tarred(FILES), lzma.compress(tarred(FILES))], ids=["zip", "tar", "xz"])
def test_an_archive_reads_like_a_folder(tmp_path, data):
    runs, result = opened(write_files(tmp_path, {"all.tar.xz": data}))
    assert [run.source for run in runs] == [f"{tmp_path}/all.tar.xz/runs/{name}.json" for name in (2, 10)]
    assert result.summary == "2 runs read, 1 other file skipped."


def test_nothing_is_written_out_whatever_the_members_are_called(tmp_path, monkeypatch):
    write_files(tmp_path, {"in/a.zip": zipped({"../../up.json": run_json("up"), f"{tmp_path}/abs.json": run_json()})})
    monkeypatch.chdir(tmp_path / "in")
    assert len(opened("a.zip")[0]) == 2
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.zip"]


def zipped_with_zstd(files):
    """Python's own zipfile cannot write these: store the compressed bytes, then correct the headers."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, zstandard.compress(data))
            archive.getinfo(name).compress_type, archive.getinfo(name).file_size = 93, len(data)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [zipped, zipped_with_zstd])
def test_an_inspect_zip_gives_the_runs_of_its_json_log(pack):
    header = {"version": 2, "status": "success", "eval": {"task": "storks", "model": "m"}}
    samples = [
        {"id": n, "epoch": 1, "input": f"Count {n}", "messages": [{"role": "user", "content": f"Count {n}"}] * 2}
        for n in (2, 10)
    ]
    files = {f"samples/{sample['id']}_epoch_1.json": json.dumps(sample).encode() for sample in reversed(samples)}
    runs = read(pack(files | {"header.json": json.dumps(header).encode(), "summaries.json": b"[]"}), "x.eval")
    assert [run.id for run in runs] == [run.id for run in read(json.dumps(header | {"samples": samples}))]
    assert [run.source for run in runs] == ["x.eval#1", "x.eval#2"]


def test_a_cut_off_gzip_loads_up_to_the_cut():
    noise = random.Random(0)
    lines = "".join(json.dumps({"speaker": "A", "message": noise.randbytes(40).hex()}) + "\n" for _ in range(2000))
    run = one_run(gzip.compress(lines.encode())[:50_000])
    assert 500 < len(run.steps) < 2000
    assert any("compressed file is cut off" in warning for warning in run.warnings)


def test_archives_that_cannot_be_read_say_why():
    locked = bytearray(zipped(FILES))
    struct.pack_into("<H", locked, locked.index(b"PK\x01\x02") + 8, 1)
    deep = run_json()
    for _ in range(8):
        deep = zipped({"in.zip": deep})
    assert "damaged or cut-off archive" in refusal(zipped(FILES)[:200])
    assert "password" in refusal(bytes(locked))
    assert "Save a spreadsheet as CSV" in refusal(zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""}))
    assert "more than 6 deep" in refusal(deep)
    assert "holds no agent logs" in str(read(zipped({"a.py": b"x", "b.py": b"y"}))[-1])


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(bytes(3_000_000)),
        zstandard.compress(bytes(3_000_000)),
        zipped({f"{n}.json": bytes(600_000) for n in range(3)}),
        zipped({f"{n}.json.gz": gzip.compress(run_json(pad=" " * 600_000)) for n in range(2)}),
    ],
    ids=["gzip", "zstd", "many members", "nested"],
)
def test_the_size_limit_counts_all_that_a_file_unpacks_to(monkeypatch, data):
    monkeypatch.setenv("MISSTEP_MAX_FILE_MB", "1")
    assert str(read(data, "big")[-1]).startswith("big: is larger than the limit of 1 MB once unpacked.")


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_a_file_sees_its_neighbours_but_nothing_above_its_folder(tmp_path, place):
    names = ["top.json", "a/s.json", "a/t.json", "a/s/sub/agent-10.json", "a/s/sub/agent-9.json"]
    write_files(tmp_path, dict.fromkeys(names, "{}"))
    (tmp_path / "a/link.json").symlink_to(tmp_path / "top.json")
    uploads = {file.source: file for file in in_memory(dict.fromkeys(names, b"{}"), named=False)}
    file = on_disk(tmp_path / "a/s.json") if place == "disk" else uploads["a/s.json"]

    def matching(pattern):
        return [other.source.rsplit("/", 1)[-1] for other in file.glob(pattern)]

    assert matching("*.json") == ["t.json"]
    assert matching("s/sub/agent-*.json") == matching("**/agent-*.json") == ["agent-9.json", "agent-10.json"]
    assert matching("../*.json") == matching(str(tmp_path / "top.json")) == []
