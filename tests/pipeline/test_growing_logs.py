"""A watched log that grows gives what importing it at once gives, although most of the work is reused."""

import json

import pytest

from attribution import load_runs
from attribution.core import MisstepError, load_settings
from attribution.pipeline import FolderWatcher, Runner, import_logs
from attribution.readers import GrowingLogs, Logs, ReadOptions, growing_logs
from attribution.workspace import RunQuery, Workspace
from attribution.workspace.tables import parts, words
from tests.support import ROOT

LINES = sorted(path for path in (ROOT / "tests/fixtures").rglob("*.jsonl") if path.stat().st_size < 100_000)


def line(number, text=""):
    said = f"Order {number} has {number * 7} units. {text} " + f"word{number} " * 3000
    return json.dumps({"agent": ("Planner", "Coder")[number % 2], "text": said}) + "\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    (path := tmp_path / "logs/live.jsonl").write_text("".join(map(line, range(60))))
    return path


@pytest.fixture
def watcher(log):
    watcher = FolderWatcher(Workspace())
    watcher.add({str(log.parent): ""}, ReadOptions(), include_succeeded=False)
    watcher.poll()
    return watcher


def state(workspace):
    [key] = workspace.ids(RunQuery())
    run, verdict = workspace.run(key), workspace.verdicts(key)["heuristic"]
    stored = workspace.database.rows(parts.select().order_by(parts.c.number))
    return key, run, workspace.evidence(run).signals, verdict.model_dump(exclude={"usage"}), stored


CHANGES = {
    "two more steps": lambda text: text + line(60, "Error: no such order") + line(61),
    "many more": lambda text: text + "".join(map(line, range(60, 90))),
    "half a line": lambda text: text + line(60)[:100],
    "no line break at the end": lambda text: text + line(60).rstrip(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_workspace_ends_up_as_after_one_import(watcher, log, tmp_path, change):
    log.write_text(change(log.read_text()))
    watcher.poll()
    once = Workspace(tmp_path / "once")
    list(import_logs(Runner(once), Logs([log.parent])))
    assert state(Workspace()) == state(once)
    assert len(state(once)[-1]) > 2


def test_old_and_new_words_are_found_and_none_is_left_after_a_removal(watcher, log):
    workspace = Workspace()
    for number in (60, 61, 62):
        log.write_text(log.read_text() + line(number, f"heron{number}"))
        watcher.poll()
    assert [workspace.count_runs(RunQuery(words=word)) for word in ("word2", "heron60 heron62", "heron63")] == [1, 1, 0]
    workspace.remove(workspace.ids(RunQuery()))
    assert [workspace.database.rows(table.select()) for table in (parts, words)] == [[], []]


def test_a_log_that_was_written_anew_is_read_anew(log):
    growing = GrowingLogs()

    def read():
        return [found.run for found in Logs([log], growing=growing).read(load_settings())]

    [first] = read()
    log.write_text(log.read_text() + line(60))
    [second] = read()
    assert second.steps[3] is first.steps[3]
    log.write_text(log.read_text().replace("Order 3 ", "Order three "))
    [third], [fresh] = read(), load_runs(log)
    assert (third, third.id, third.trajectory.parts) == (fresh, fresh.id, fresh.trajectory.parts)
    assert third.steps[3].text.startswith("Order three")


@pytest.mark.parametrize("path", LINES, ids=lambda path: str(path.relative_to(ROOT / "tests/fixtures")))
def test_each_format_reads_the_same_line_by_line(path, tmp_path, monkeypatch):
    def read(growing):
        logs = Logs([copy], growing=growing)
        try:
            return [(found.run, found.run.id) for found in logs.read(load_settings())], logs.result.problems
        except MisstepError as error:
            return str(error)

    monkeypatch.setattr(growing_logs, "SMALLEST", 0)
    copy, growing, lines = tmp_path / path.name, GrowingLogs(), path.read_bytes().splitlines(keepends=True)
    for end in sorted({*range(1, len(lines), len(lines) // 12 + 1), len(lines)}):
        copy.write_bytes(b"".join(lines[:end]))
        assert read(growing) == read(None), end


def test_a_line_that_goes_on_is_not_read_as_two():
    growing, settings = growing_logs.GrowingLog(), load_settings()
    growing.parse(start := b'{"a": 1}\n{"b": 2}\n12', "log", settings)
    assert growing.parse(start + b"3\n", "log", settings).value == [{"a": 1}, {"b": 2}, 123]
