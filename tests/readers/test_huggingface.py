"""The real `datasets` library, against a hub on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.readers.logs import RUN, SAID, opened, parquet, run_json, said
from tests.support import misstep, records

COMMIT = "c0ffee" * 6 + "abcd"
CARD = """---
configs:
- config_name: Made
  data_files: made.parquet
- config_name: Hand-Written
  data_files: written.parquet
---
"""


def row(question):
    history = [{"role": "user", "name": name, "content": text} for name, text in SAID]
    return {
        "question": question,
        "history": history,
        "groundtruth": "8",
        "mistake_agent": "Counter",
        "mistake_step": "1",
    }


FILES = {
    "README.md": CARD.encode(),
    "made.parquet": parquet([row("a"), row("b")]),
    "written.parquet": parquet([row("c")]),
    "data/more.jsonl": run_json("d"),
}


def listed(name):
    return {"type": "file", "path": name, "size": len(FILES[name]), "oid": hashlib.sha1(FILES[name]).hexdigest()}


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        path = unquote(urlsplit(self.path).path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        name = path.partition("/resolve/")[2].partition("/")[2]
        if "/birds/storks" not in path:
            self.send(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif name in FILES:
            self.send(200, FILES[name], {"ETag": f'"{listed(name)["oid"]}"'})
        elif name or path.partition("/tree/")[2].count("/"):
            self.send(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif "/tree/" in path or "/paths-info/" in path:
            names = [name for name in FILES if "/tree/" in path or name in unquote(sent)]
            self.send(200, json.dumps(list(map(listed, names))).encode())
        else:
            self.send(200, json.dumps({"id": "birds/storks", "sha": COMMIT}).encode())

    do_GET = do_HEAD = do_POST = answer

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """The variables that point a command at the hub."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


@pytest.mark.slow
def test_a_data_set_opens_whole_by_config_or_by_file_and_from_the_cache_when_offline(hub):
    good = ["hf://birds/storks", "hf://datasets/birds/storks/hand-written", "hf://birds/storks/data/more.jsonl"]
    bad = ["hf://birds/storks/Other", "hf://birds/herons", "hf://birds/storks/lost.json", "hf://birds"]
    result = misstep("show", *good, *bad, "--json", env=hub)
    runs = records(result)
    assert [(run["source"].removeprefix("hf://birds/storks/"), run["task"]) for run in runs] == [
        ("Made#1", "a"),
        ("Made#2", "b"),
        ("Hand-Written", "c"),
        ("Hand-Written", "c"),
        ("data/more.jsonl", "d"),
    ], result.stderr
    assert (runs[0]["label"]["agent"], runs[0]["label"]["step"], result.returncode) == ("Counter", 1, 1)
    assert "Other: has no config called 'Other'. Pick from: Made and Hand-Written." in result.stderr
    assert "herons: is not on the Hugging Face hub" in result.stderr
    assert "lost.json: is not on the Hugging Face hub" in result.stderr
    assert "hf://birds: is not a data set's address" in result.stderr

    with socket.socket() as deaf:  # holds a port, and answers nothing on it
        deaf.bind(("127.0.0.1", 0))
        offline = hub | {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        again = misstep("show", "hf://birds/storks", good[2], "hf://birds/new", "--json", env=offline)
    assert "Retrying" not in again.stderr
    assert sorted(run["task"] for run in records(again)) == ["a", "b", "c", "d"], again.stderr
    assert "hf://birds/new: cannot be fetched: the Hugging Face hub is out of reach" in again.stderr


def test_a_folder_from_save_to_disk_is_found_inside_another(tmp_path):
    import datasets

    rows = datasets.Dataset.from_list([RUN, RUN | {"task": "Other"}])
    rows.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.DatasetDict({"train": rows.select([0]), "test": rows.select([1])}).save_to_disk(tmp_path / "splits")
    runs, imported = opened(tmp_path)
    assert [(run.source.removeprefix(f"{tmp_path}/"), run.task) for run in runs] == [
        ("one#1", RUN["task"]),
        ("one#2", "Other"),
        ("splits/train", RUN["task"]),
        ("splits/test", "Other"),
    ]
    assert (said(runs[0]), imported.skipped) == (SAID, 0)
    (tmp_path / "one/state.json").write_text("{")
    assert "cannot be loaded" in opened(tmp_path / "one")[1].problems[0]
