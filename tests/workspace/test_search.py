from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import event, func

from attribution.core import ToolCall
from attribution.workspace import DamagedWorkspaceError, RunQuery, Trials, Workspace
from attribution.workspace.tables import documents, words
from tests.workspace.builders import add, add_loop

SEARCHES = {
    "heron": ["birds"],
    "HERONS count": ["birds"],
    "herons refund": [],
    "surfer": ["birds"],
    "websurfer": ["birds"],
    "example.org": ["birds"],
    "org.example": [],
    "run_7.json": ["birds"],
    "7.json": ["birds"],
    "77": ["bills"],
    "1,250.40": ["bills"],
    "250.4": [],
    "refund_order": ["bills"],
    "timeout": ["bills"],
    "A-17": ["bills"],
    "STRASSE müller": ["bills"],
    "東京": ["bills"],
    "京東": [],
    "the": ["bills", "birds"],
    "th": [],
    '"refund" OR NEAR(a b) * -- ; \' \\ % :* & !': [],
    "%": [],
    "\x00\ud800": [],
    " ": ["bills", "birds"],
}


def found(workspace, words):
    return sorted(run.task for run in workspace.list_runs(RunQuery(words=words)))


def test_runs_are_found_by_the_starts_of_their_words():
    workspace = Workspace()
    add(workspace, "birds", [("WebSurfer", "Count the herons at https://www.example.org/a.")], source="x/run_7.json")
    call = {"tool_calls": [ToolCall(name="refund_order", arguments='{"id":"A-17"}')], "error": "TimeoutError"}
    steps = [("Clerk", "Pay the $1,250.40 to Müller, Straße 3."), ("Clerk", "私は東京へ行く", call)]
    add(workspace, "bills", steps, source="x/run_77.json")
    assert {words: found(workspace, words) for words in SEARCHES} == SEARCHES


@pytest.mark.parametrize("text", [" ".join(f"word{n}" for n in range(150_000)), "x" * 50_000], ids=["many", "long"])
def test_any_amount_of_text_is_indexed(text):
    workspace = Workspace()
    add(workspace, "large", [("Coder", f"aardvark {text} zebra")])
    assert found(workspace, f"aardvark zebra {text[-10 if ' ' in text else 0 :]}") == ["large"]


def test_the_index_follows_a_run_that_is_renamed_or_removed():
    workspace = Workspace()
    add(workspace, "task", source="monday.json", fingerprint="bytes")
    run = add(workspace, "task", source="tuesday.json", fingerprint="bytes")
    assert (found(workspace, "monday"), found(workspace, "tuesday")) == ([], ["task"])
    workspace.remove([run.id])
    add(workspace, "other", source="friday.json")
    assert found(workspace, "tuesday") == []


READINGS = {
    "examples": lambda workspace, cause, query: workspace.causes.examples(cause, query),
    "passing runs": lambda workspace, cause, query: workspace.causes.in_passing_runs(cause, query),
    "version": lambda workspace, cause, query: Trials(workspace.database).of_version(query),
}


@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_whatever_takes_a_query_finds_runs_that_were_not_indexed_yet(read):
    workspace = Workspace()
    add_loop(workspace, "Count the herons.", "count")
    add(workspace, "Feed the herons.", outcome="succeeded")
    [cause] = workspace.causes.summary(RunQuery()).causes
    assert read(workspace, cause.id, RunQuery(words="herons"))


def test_a_damaged_record_is_reported_by_a_search():
    workspace = Workspace()
    add(workspace)
    with workspace.database.write() as connection:
        connection.execute(documents.update().values(run=func.replace(documents.c.run, '"agent":', '"ag?nt":')))
    with pytest.raises(DamagedWorkspaceError):
        found(workspace, "bills")


def test_threads_that_search_at_once_all_find_a_long_run_and_index_it_once():
    workspace = Workspace()
    run = add(workspace, "long", [("Coder", f"word{number} " * 9000) for number in range(12)])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(partial(found, workspace), ["word0 word11"] * 4)) == [["long"]] * 4
    assert len(workspace.database.rows(words.select())) == len(run.trajectory.parts) + 1


def test_a_long_run_that_is_removed_and_imported_again_during_indexing_is_still_found():
    workspace, other = Workspace(), Workspace()
    steps = [("Coder", f"word{number} " * 9000) for number in range(12)]
    run = add(workspace, "long", steps)
    workspace.update_search_index()
    add(workspace, "long", steps)  # its parts stay indexed, and the rest waits

    def before_the_write_lock(connection, cursor, statement, *_):
        if not interrupted and statement.startswith(("BEGIN", "SELECT pg_advisory")):
            interrupted.append(other.remove([run.key]))
            add(other, "long", steps)

    interrupted = []
    event.listen(workspace.database.engine, "before_cursor_execute", before_the_write_lock)
    workspace.update_search_index()
    assert interrupted
    assert found(workspace, "word0") == ["long"]
