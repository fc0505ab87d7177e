import gzip
import json
import select
import socket
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult

from attribution import load_agent_log
from attribution.core import UsageError
from attribution.integrations.otlp import MOST_BYTES, MOST_RECORDS, MOST_VALUES
from attribution.integrations.receiver import Receiver
from attribution.workspace import RunQuery, Workspace
from tests.integrations.traces import (
    JSON,
    PROTOBUF,
    Listener,
    as_json,
    connect,
    conversation,
    field,
    post,
    request,
    run_example,
    span,
)
from tests.support import misstep, misstep_process


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    """One for the module, so each test sends traces with ids of its own."""
    workspace, reports = Workspace(tmp_path_factory.mktemp("home")), []
    with Receiver(workspace, 0, reports.append) as running:
        running.reports = reports
        yield running


def run_of(receiver, trace):
    for _ in range(6000):
        if not receiver.inbox.waiting:
            break
        time.sleep(0.02)
    return [run for report in receiver.reports if (run := report.runs.get(f"{trace:032x}"))][-1]


def message_of(response):
    if response.headers["Content-Type"] == PROTOBUF:
        return Status.FromString(response.body).message
    return json.loads(response.body)["message"]


def test_every_encoding_makes_the_run_that_a_file_would_over_one_connection(receiver):
    ways = [(kind, packed, chunked) for kind in (PROTOBUF, JSON) for packed in (0, 1) for chunked in (0, 1)]
    with closing(connect(receiver.address)) as connection:
        connection.connect()
        first_socket = connection.sock
        for trace, (kind, packed, chunked) in enumerate(ways, 100):
            sent = request(conversation(trace))
            body = as_json(sent) if kind == JSON else sent.SerializeToString()
            body, headers = (gzip.compress(body), {"Content_Encoding": "gzip"}) if packed else (body, {})
            response = post(connection, iter([body[:99], body[99:]]) if chunked else body, kind, **headers)
            assert (response.status, response.headers["Content-Type"]) == (200, kind)
            assert response.body == (b"{}" if kind == JSON else b"")
        assert connection.sock is first_socket
    for trace in range(100, 108):
        from_file = load_agent_log(request(conversation(trace)).SerializeToString())
        assert (run_of(receiver, trace).trajectory, len(from_file.steps)) == (from_file.trajectory, 5)


def test_json_may_have_unknown_fields_numbers_for_times_and_half_a_surrogate_pair(receiver):
    value = json.loads(as_json(request(conversation(110))))
    spans = value["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for one in spans:
        one |= {"laterField": {"a": [1]}, "startTimeUnixNano": int(one["startTimeUnixNano"])}
    spans[-1] |= {"parentSpanId": "", "attributes": [{"key": "cut", "value": {"stringValue": "smile \ud83d"}}]}
    response = post(receiver.address, json.dumps(value).encode(), "Application/JSON; charset=utf-8")
    assert (response.status, response.body) == (200, b"{}")
    assert run_of(receiver, 110).id == load_agent_log(as_json(request(conversation(110)))).id


@pytest.mark.parametrize(("body", "kind"), [(b"", PROTOBUF), (b"{}", JSON), (b'{"resourceSpans": [{}]}', JSON)])
def test_an_empty_request_succeeds(receiver, body, kind):
    assert post(receiver.address, body, kind).status == 200


@pytest.mark.parametrize(("trace", "kind"), [(120, PROTOBUF), (121, JSON)])
def test_spans_without_ids_are_rejected_and_the_others_kept(receiver, trace, kind):
    short = span(trace, 90, 1, "short", 1, 2)
    short.trace_id = b"../../x"
    sent = request([span(0, 91, None, "zeros", 1, 2), *conversation(trace), short])
    response = post(receiver.address, as_json(sent) if kind == JSON else sent, kind)
    if kind == JSON:
        assert json.loads(response.body)["partialSuccess"]["rejectedSpans"] == "2"
    else:
        assert ExportTraceServiceResponse.FromString(response.body).partial_success.rejected_spans == 2
    assert (response.status, b"needs a trace id" in response.body, len(run_of(receiver, trace).steps)) == (200, True, 5)


GZIP = {"Content_Encoding": "gzip"}
REFUSED = {
    "a web page": (lambda: as_json(request(conversation(130))), JSON, {"Origin": "https://a.example"}, 403, "Web"),
    "a page of this machine": (bytes, PROTOBUF, {"Origin": "http://localhost:3000"}, 403, "Web pages"),
    "a sandboxed page": (bytes, PROTOBUF, {"Origin": "null"}, 403, "Web pages"),
    "a preflight": (bytes, JSON, {"Origin": "https://a.example", "method": "OPTIONS"}, 403, "Web pages"),
    "a rebound name": (bytes, PROTOBUF, {"Host": "localhost.a.example:4318"}, 403, "localhost"),
    "a form": (lambda: b"{}", "text/plain", {}, 415, "Content-Type must be"),
    "another packing": (bytes, PROTOBUF, {"Content_Encoding": "zstd"}, 415, "gzip or none"),
    "another path": (bytes, PROTOBUF, {"path": "/"}, 404, "/v1/traces"),
    "another method": (bytes, JSON, {"method": "GET"}, 405, "POST"),
    "cut protobuf": (lambda: request(conversation(130)).SerializeToString()[:-9], PROTOBUF, {}, 400, "in protobuf"),
    "cut JSON": (lambda: b'{"resourceSpans": [', JSON, {}, 400, "in JSON"),
    "a list": (lambda: b"[]", JSON, {}, 400, "not an object"),
    "a wrong type": (lambda: b'{"resourceSpans": 3}', JSON, {}, 400, "resourceSpans"),
    "deep JSON": (lambda: b"[" * 100_000, JSON, {}, 400, "in JSON"),
    "cut gzip": (lambda: gzip.compress(b"{}")[:-4], JSON, GZIP, 400, "not gzip"),
    "a large body": (lambda: bytes(MOST_BYTES + 1), PROTOBUF, {}, 413, "20 MiB."),
    "a large chunked body": (lambda: iter([bytes(1 << 20)] * 21), PROTOBUF, {}, 413, "20 MiB."),
    "a large body in gzip": (lambda: gzip.compress(bytes(1 << 20)) * 2000, JSON, GZIP, 413, "20 MiB once unpacked"),
    "many fields": (lambda: field(1, field(2, b"\x12\x00" * MOST_VALUES)), PROTOBUF, {}, 413, "1,000,000 values"),
    "many values": (lambda: b'{"a": [' + b"[]," * MOST_VALUES + b"[]]}", JSON, {}, 413, "1,000,000 values"),
    "many spans": (lambda: request([{}] * (MOST_RECORDS + 1)), PROTOBUF, {}, 413, "20,000 spans"),
    "a large resource for many traces": (
        lambda: request([span(n, 1, None, "a", 0, 1) for n in range(1, 200)], {"a": "b" * 10**6}),
        *(PROTOBUF, {}, 413, "copy of its resource"),
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_gets_its_status_and_a_reason_and_saves_nothing(receiver, case):
    body, kind, more, status, reason = REFUSED[case]
    assert post(receiver.address, request(conversation(131))).status == 200
    run_of(receiver, 131)
    response = post(receiver.address, body(), kind, **more)
    assert (response.status, response.headers["Content-Type"]) == (status, PROTOBUF if kind == PROTOBUF else JSON)
    assert reason in message_of(response)
    assert reason in receiver.reports[-1].problems[0]
    assert [name for name in response.headers if name.lower().startswith("access-control")] == []
    assert receiver.inbox.waiting == 0
    assert not (receiver.inbox.folder / f"{130:032x}.json").exists()


@pytest.mark.parametrize(("trace", "kind"), [(140, PROTOBUF), (141, JSON)])
def test_commas_in_a_text_do_not_count_as_values(receiver, trace, kind):
    sent = request([span(trace, 1, None, "long", 0, 1, {"note": '\\",{' * MOST_VALUES})])
    assert post(receiver.address, as_json(sent) if kind == JSON else sent, kind).status == 200


def test_too_much_at_once_is_asked_to_come_again_and_is_then_taken(receiver):
    stalled = [connect(receiver.address) for _ in range(4)]
    for connection in stalled:
        connection.request("POST", "/v1/traces", headers={"Content-Type": PROTOBUF, "Content-Length": str(MOST_BYTES)})
        connection.send(bytes(MOST_BYTES - 1))
    [answered, *_], _, _ = select.select([connection.sock for connection in stalled], [], [], 120)
    refused = next(connection for connection in stalled if connection.sock is answered).getresponse()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "2")
    for connection in stalled:
        connection.close()
    assert any(post(receiver.address, request(conversation(150))).status == 200 for _ in range(2000))


def test_grpc_is_told_which_variable_to_set(receiver):
    with socket.create_connection(("127.0.0.1", urlsplit(receiver.address).port)) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        connection.recv(1000)
    assert any("OTEL_EXPORTER_OTLP_PROTOCOL" in "".join(report.problems) for report in receiver.reports)


def test_it_answers_on_both_loopback_addresses(receiver):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6.")
    for host in ("localhost", "[::1]"):
        assert post(receiver.address.replace("127.0.0.1", host), b"").status == 200


def test_the_sdks_metrics_and_other_logs_are_acknowledged_and_dropped(receiver, caplog):
    reader = InMemoryMetricReader()
    MeterProvider([reader], shutdown_on_exit=False).get_meter("test").create_counter("calls").add(1)
    exported = OTLPMetricExporter(f"{receiver.address}/v1/metrics").export(reader.get_metrics_data())
    logs, reports = LoggerProvider(shutdown_on_exit=False), len(receiver.reports)
    logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{receiver.address}/v1/logs")))
    logs.get_logger("test").emit(body="The cache is warm.")
    assert (exported, caplog.text) == (MetricExportResult.SUCCESS, "")
    assert [report.problems for report in receiver.reports[reports:] if report.problems] == []
    assert not any(b"cache is warm" in file.read_bytes() for file in receiver.inbox.folder.parent.glob("*/*"))


def test_a_port_in_use_and_a_second_listener_are_explained(receiver, home):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = misstep("listen", "--port", other.getsockname()[1])
    assert (result.returncode, "is in use" in result.stderr) == (2, True)
    with pytest.raises(UsageError, match="Another Misstep is receiving"):
        Receiver(Workspace(receiver.inbox.folder.parents[1]), 0, print)


def test_flags_for_reading_files_are_not_silently_ignored():
    result = misstep("ui", "--listen-port", "0", "--experiment", "v2", "--no-browser")
    assert (result.returncode, "service.version=NAME" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_command_prints_the_examples_verdict_and_loses_nothing_to_a_kill():
    listener = Listener()
    try:
        post(listener.address, request([span(7, 1, None, "GET /health", 0, 1)]))
        listener.wait_for("none so far records a model call")
        run_example(listener.address.replace("127.0.0.1", "localhost"), OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
        listener.wait_for(r"Book me a seat.*Suspect: Planner, step 3")
        assert post(listener.address, request([one for n in range(8, 38) for one in conversation(n)])).status == 200
    finally:
        listener.kill()
    assert Workspace().count_runs(RunQuery()) < 31
    again = Listener()
    assert again.stop() == 0
    assert "Importing 1 request from the last time." in again.printed
    assert Workspace().count_runs(RunQuery()) == 31


@pytest.mark.slow
def test_other_commands_do_not_load_the_server():
    imports = misstep_process("attribute", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "attribution.cli.servers" in imports
    assert [name for name in ("uvicorn", "starlette", "protobuf", "filelock") if name in imports] == []
