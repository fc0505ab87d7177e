import json
import os
import shutil
import stat
import time
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from attribution import load_agent_log
from attribution.core import make_correction
from attribution.integrations import inbox as inbox_module
from attribution.integrations.inbox import Inbox
from attribution.integrations.otlp import LOGS, TRACES, RequestError
from attribution.workspace import RunQuery, Workspace
from tests.integrations.traces import START, as_json, attributes, conversation, request, span
from tests.support import misstep, write_json


@pytest.fixture
def workspace():
    return Workspace()


@pytest.fixture
def inbox(workspace):
    opened = Inbox(workspace)
    yield opened
    opened.close()


def import_all(inbox):
    reports = []
    while inbox.waiting:
        inbox.import_some(reports.append)
    return reports


def send(inbox, spans, resource=None):
    assert inbox.accept(TRACES, request(spans, resource).SerializeToString(), is_json=False) == (0, "")
    return import_all(inbox)


def runs_of(workspace, inbox, trace):
    return [workspace.run(key) for key in workspace.ids_from(inbox.folder / f"{trace:032x}.json")]


def test_spans_in_any_order_and_twice_make_one_run_as_a_file_would(workspace, inbox):
    traces = count(1)

    @settings(max_examples=20)
    @given(st.permutations([*range(7), 0, 3]), st.integers(1, 4))
    def check(order, size):
        spans = conversation(trace := next(traces), turns=3)
        for start in range(0, len(order), size):
            [report] = send(inbox, [spans[place] for place in order[start : start + size]])
            assert report.problems == []
        [run], from_file = runs_of(workspace, inbox, trace), load_agent_log(as_json(request(spans)))
        assert (run.trajectory, run.warnings, run.source_id) == (from_file.trajectory, (), f"{trace:032x}")
        assert "heuristic" in workspace.verdicts(run.key)

    check()


def test_a_correction_follows_its_step_when_earlier_spans_come_late(workspace, inbox):
    spans = conversation(1)
    send(inbox, spans[4:6])
    [early] = runs_of(workspace, inbox, 1)
    workspace.add_correction(early.key, make_correction(early.trajectory, "blame", step=1, reason="Miscounted."))
    send(inbox, spans[:4] + spans[6:])
    [whole] = runs_of(workspace, inbox, 1)
    assert (workspace.correction(whole.key).step, whole.steps[3].text) == (3, early.steps[1].text)
    assert workspace.run(early.key).key == whole.key


def test_a_trace_through_services_of_two_versions_stays_one_run(workspace, inbox):
    spans = conversation(1)
    send(inbox, spans[:2], {"service.version": "worker-7"})
    send(inbox, spans[2:], {"service.version": "v2"})
    assert [(run.experiment, len(run.steps)) for run in runs_of(workspace, inbox, 1)] == [("v2", 5)]


def test_a_file_holds_each_resource_once_however_their_spans_alternate(inbox):
    spans = conversation(1)
    for part, name in [(spans[:4:2], "first"), (spans[1::2], "second"), (spans[4::2], "first")]:
        send(inbox, part, {"service.name": name})
    batches = json.loads((inbox.folder / f"{1:032x}.json").read_bytes())["resourceSpans"]
    assert [len(batch["scopeSpans"][0]["spans"]) for batch in batches] == [5, 4]


def test_a_run_is_replaced_even_if_late_spans_change_all_its_steps(workspace, inbox):
    top = span(1, 1, None, "count", 0, 500, {"traceloop.span.kind": "workflow", "traceloop.entity.output": "Done."})
    send(inbox, [top])
    assert len(runs_of(workspace, inbox, 1)) == 1
    send(inbox, conversation(1)[:-1])
    assert [len(run.steps) > 4 for run in runs_of(workspace, inbox, 1)] == [True]


def test_traces_share_an_experiment_and_their_files_are_private(workspace, inbox):
    send(inbox, [*conversation(1), *conversation(2)])
    assert [run.experiment for run in workspace.list_runs(RunQuery())] == [str(inbox.folder)] * 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in [inbox.folder, *inbox.folder.iterdir()]} == {0o700, 0o600}


def test_a_trace_with_no_steps_yet_is_no_problem(workspace, inbox):
    *calls, root = conversation(1)
    [report] = send(inbox, [root])
    assert (report.runs, report.problems, len(report.without_steps)) == ({}, [], 1)
    send(inbox, calls)
    assert [len(run.steps) for run in runs_of(workspace, inbox, 1)] == [5]


def test_messages_in_log_records_join_their_span_once(workspace, inbox):
    def record(time, name, body):
        values = {"kvlist_value": {"values": attributes(body)}}
        ids = {"trace_id": (1).to_bytes(16), "span_id": (1).to_bytes(8)}
        return {"time_unix_nano": START + time, "event_name": name, "body": values, **ids}

    asked = record(1, "gen_ai.user.message", {"content": "Is it raining?"})
    said = record(2, "gen_ai.choice", {"message": json.dumps({"role": "assistant", "content": "It is not."})})
    for records in ([said], [asked, said, record(3, "cache.warm", {})]):
        logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])
        assert inbox.accept(LOGS, as_json(logs), is_json=True) == (0, "")
        import_all(inbox)
    send(inbox, [span(1, 1, None, "chat", 0, 9, {"gen_ai.operation.name": "chat"})])
    [run] = runs_of(workspace, inbox, 1)
    assert [step.text for step in run.steps] == ["Is it raining?", "It is not."]


def test_a_request_that_was_imported_but_not_yet_deleted_adds_nothing(workspace, inbox, tmp_path):
    inbox.accept(TRACES, request(conversation(1)).SerializeToString(), is_json=False)
    folder = inbox.folder.with_name("inbox")
    shutil.copytree(folder, tmp_path / "copy")
    import_all(inbox)
    inbox.close()
    shutil.copytree(tmp_path / "copy", folder, dirs_exist_ok=True)
    reopened = Inbox(workspace)
    assert reopened.waiting == 1
    import_all(reopened)
    assert (workspace.count_runs(RunQuery()), list(folder.iterdir())) == (1, [])


def test_spans_wait_while_their_file_cannot_be_written_and_a_full_inbox_refuses_more(workspace, inbox, monkeypatch):
    monkeypatch.setattr(inbox_module, "MOST_WAITING_REQUESTS", 1)
    (blocked := inbox.folder / f"{1:032x}.json").mkdir()
    with pytest.raises(IsADirectoryError):
        send(inbox, conversation(1))
    with pytest.raises(RequestError, match="faster than they can be read") as refusal:
        send(inbox, conversation(2))
    assert refusal.value.status == 503
    blocked.rmdir()
    import_all(inbox)
    assert len(runs_of(workspace, inbox, 1)) == 1


def test_a_damaged_file_is_set_aside_and_a_deleted_folder_made_again(workspace, inbox):
    (inbox.folder / f"{1:032x}.json").write_text("[my notes")
    [report] = send(inbox, conversation(1))
    [aside] = inbox.folder.glob("*.damaged")
    assert (aside.read_text(), aside.name in report.problems[0], len(report.runs)) == ("[my notes", True, 1)
    shutil.rmtree(inbox.folder)
    send(inbox, conversation(2))
    assert workspace.count_runs(RunQuery()) == 2


def test_a_trace_past_the_limit_for_files_takes_no_more_spans(workspace, monkeypatch):
    monkeypatch.setenv("MISSTEP_MAX_FILE_MB", "0.001")
    inbox, spans = Inbox(workspace), conversation(1)
    [report] = send(inbox, spans[:-1])
    rejected, reason = inbox.accept(TRACES, request(spans[-1:]).SerializeToString(), is_json=False)
    assert (rejected, "MISSTEP_MAX_FILE_MB" in reason, "MISSTEP_MAX_FILE_MB" in report.problems[0]) == (1, True, True)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("ab" * 16)
NAMES = st.sampled_from(["traceId", "spanId", "spans", "key", "value", "stringValue", "intValue", "values", "code"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3))


@st.composite
def changed_bytes(draw):
    is_json, sent = draw(st.booleans()), request(conversation(draw(st.integers(1, 10**6)), turns=2))
    body = bytearray(as_json(sent) if is_json else sent.SerializeToString())
    for _ in range(draw(st.integers(1, 3))):
        start, new = draw(st.integers(0, len(body))), draw(st.binary(max_size=3))
        body[start : start + draw(st.just(len(new)) | st.integers(0, 40))] = new
    return bytes(body), is_json


@st.composite
def changed_value(draw):
    value = parent = json.loads(as_json(request(conversation(draw(st.integers(1, 10**6)), turns=2))))
    for levels_left in range(draw(st.integers(0, 9)), -1, -1):
        key = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not levels_left or not isinstance(parent[key], dict | list):
            break
        parent = parent[key]
    parent[key] = draw(VALUES)
    return json.dumps(value).encode(), True


def test_any_body_gives_runs_or_a_clear_refusal(inbox):
    endings = set()

    @settings(max_examples=300)
    @given(changed_bytes() | changed_value() | st.tuples(st.binary(), st.booleans()))
    def check(sent):
        try:
            inbox.accept(TRACES, *sent)
        except RequestError as error:
            endings.add((int(error.status), str(error)[:25].encode()))
        for report in import_all(inbox):
            assert [problem for problem in report.problems if "report this" in problem or "changed" in problem] == []
            endings.update("run" for _ in report.runs)

    check()
    assert endings == {"run", (400, b"The request's body is not")}


def test_removing_a_run_deletes_its_trace_and_no_late_span_brings_it_back(workspace, inbox):
    spans = conversation(1)
    send(inbox, [*spans[:-2], *conversation(2)])
    [run] = runs_of(workspace, inbox, 1)
    inbox.accept(TRACES, request(spans[-2:-1]).SerializeToString(), is_json=False)
    assert misstep("remove", run.key).stdout.strip() == "Removed 1 run. Deleted 1 received or pulled trace."
    rejected, reason = inbox.accept(TRACES, request(spans[-1:]).SerializeToString(), is_json=False)
    assert (rejected, "was removed" in reason) == (1, True)
    import_all(inbox)
    assert [path.stem for path in inbox.folder.glob("*.json")] == [f"{2:032x}"]
    assert workspace.count_runs(RunQuery()) == 1


def test_a_log_of_the_users_own_is_not_deleted_from_the_folder_of_traces(inbox):
    log = write_json(inbox.folder.parent / "mine.json", json.loads(as_json(request(conversation(1)))))
    misstep("attribute", log)
    assert misstep("remove", log).stdout.strip() == "Removed 1 run."
    assert log.exists()


def test_a_trace_with_no_agent_in_it_is_deleted_after_a_week_and_one_with_a_run_is_kept(workspace, inbox):
    def stored():
        return sorted(int(path.stem, 16) for path in inbox.folder.parent.glob("*/*.json"))

    send(inbox, [*conversation(1), conversation(2)[-1]])
    for path in inbox.folder.parent.glob("*/*.json"):
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    send(inbox, conversation(3)[-1:])
    assert stored() == [1, 2, 3]
    inbox.close()
    Inbox(workspace).close()
    assert stored() == [1, 3]
