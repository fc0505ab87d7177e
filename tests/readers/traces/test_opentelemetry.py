"""OpenTelemetry's export formats and conventions."""

import base64
import csv
import io
import json
from datetime import UTC, datetime

import pytest

from attribution import load_agent_log
from tests.readers.traces.spans import TASK, agent, calls, flat, model, read, result, span, steps_of, tool

SEARCH = calls(("c1", "search", {"q": "Acme"}))
SPANS = flat(
    agent(
        "buyer",
        model([TASK], SEARCH),
        tool("search", {"q": "Acme"}, "no answer", error="timed out"),
        model([TASK, SEARCH, result("c1", "no answer")], "Acme it is."),
    )
)
EXPECTED = [("user", TASK), ("buyer", 'search({"q": "Acme"})'), ("search", "no answer"), ("buyer", "Acme it is.")]


def typed(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    return {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": typed(value)} for key, value in attributes.items()]


def iso_time(nanoseconds):
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC)


def failure(item):
    return item["status"].get("message")


def otlp_span(item, encode=str):
    return {
        "traceId": encode(item["trace_id"]),
        "spanId": encode(item["span_id"]),
        "parentSpanId": encode(item["parent_span_id"] or ""),
        "name": item["name"],
        "startTimeUnixNano": str(item["start_time"]),
        "endTimeUnixNano": str(item["end_time"]),
        "attributes": pairs(item["attributes"]),
        "status": {"code": 2, "message": failure(item)} if failure(item) else {},
    }


def otlp(spans, encode=str):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [otlp_span(item, encode) for item in spans]}]}]}


def jaeger(item):
    tags = item["attributes"] | ({"error": True, "otel.status_description": failure(item)} if failure(item) else {})
    return {
        "traceID": item["trace_id"],
        "spanID": item["span_id"],
        "operationName": item["name"],
        "references": [{"refType": "CHILD_OF", "spanID": item["parent_span_id"]}] * bool(item["parent_span_id"]),
        "startTime": item["start_time"] // 1000,
        "duration": (item["end_time"] - item["start_time"]) // 1000,
        "tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()],
    }


def zipkin(item):
    return {
        "traceId": item["trace_id"],
        "id": item["span_id"],
        "parentId": item["parent_span_id"],
        "name": item["name"],
        "timestamp": item["start_time"] // 1000,
        "duration": (item["end_time"] - item["start_time"]) // 1000,
        "localEndpoint": {"serviceName": "shop"},
        "tags": item["attributes"] | ({"error": failure(item)} if failure(item) else {}),
    }


def console(item):
    thrown = [{"name": "exception", "attributes": {"exception.message": failure(item)}}] * bool(failure(item))
    return {
        "name": item["name"],
        "context": {"trace_id": f"0x{item['trace_id']}", "span_id": f"0x{item['span_id']}"},
        "parent_id": item["parent_span_id"] and f"0x{item['parent_span_id']}",
        "start_time": iso_time(item["start_time"]).isoformat(),
        "end_time": iso_time(item["end_time"]).isoformat(),
        "status": {"status_code": "ERROR" if thrown else "UNSET"},
        "attributes": item["attributes"],
        "events": thrown,
    }


def javascript(item):
    return {
        "traceId": item["trace_id"],
        "id": item["span_id"],
        "parentSpanContext": item["parent_span_id"] and {"spanId": item["parent_span_id"]},
        "name": item["name"],
        "timestamp": item["start_time"] // 1000,
        "duration": (item["end_time"] - item["start_time"]) / 1000,
        "attributes": item["attributes"],
        "status": {"code": 2.0, "message": failure(item)} if failure(item) else {"code": 0},
    }


def clickhouse(item):
    return {
        "Timestamp": iso_time(item["start_time"]).strftime("%Y-%m-%d %H:%M:%S.%f000"),
        "TraceId": item["trace_id"],
        "SpanId": item["span_id"],
        "ParentSpanId": item["parent_span_id"] or "",
        "SpanName": item["name"],
        "SpanAttributes": item["attributes"],
        "Duration": str(item["end_time"] - item["start_time"]),
        "StatusCode": "Error" if failure(item) else "Unset",
        "StatusMessage": failure(item) or "",
    }


def nested(spans, parent=None):
    return [
        clickhouse(item)
        | {
            "Duration": f"PT{(item['end_time'] - item['start_time']) / 1e9}S",
            "child_spans": nested(spans, item["span_id"]),
        }
        for item in spans
        if item["parent_span_id"] == parent
    ]


def as_a_spreadsheet_saves_it(spans):
    out = io.StringIO()
    rows = [clickhouse(item) | {"SpanAttributes": json.dumps(item["attributes"])} for item in spans]
    csv.writer(out).writerows([rows[0], *((row | {"Duration": f"{int(row['Duration']):,}"}).values() for row in rows)])
    return out.getvalue()


def lines(values, **layout):
    return "\n".join(json.dumps(value, **layout) for value in values)


EXPORTERS = {
    "OTLP": lambda spans: json.dumps(otlp(spans)),
    "OTLP with base64 ids": lambda spans: json.dumps(
        otlp(spans, lambda id: base64.b64encode(bytes.fromhex(id)).decode())
    ),
    "OTLP in an array": lambda spans: json.dumps([otlp(spans[:1]), otlp(spans[1:])]),
    "OTLP a line": lambda spans: lines(otlp([item]) for item in spans),
    "Tempo": lambda spans: json.dumps(
        {"batches": [{"instrumentationLibrarySpans": [{"spans": [*map(otlp_span, spans)]}]}]}
    ),
    "Jaeger": lambda spans: json.dumps({"data": [{"traceID": "a1", "spans": [*map(jaeger, spans)]}]}),
    "nested": lambda spans: json.dumps({"trace_id": "a1", "spans": nested(spans)}),
    "CSV": as_a_spreadsheet_saves_it,
    "Zipkin": lambda spans: json.dumps([*map(zipkin, spans)]),
    "console exporter": lambda spans: lines(map(console, spans), indent=4),
    "JavaScript SDK": lambda spans: lines(map(javascript, spans)),
    "ClickHouse": lambda spans: json.dumps({"meta": [], "data": [*map(clickhouse, spans)]}),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_every_export_format_gives_the_same_steps(exporter, tmp_path):
    (path := tmp_path / "trace.json").write_text(EXPORTERS[exporter](SPANS))
    run = load_agent_log(path)
    assert (run.format, run.warnings, steps_of(run)) == ("otel_genai", (), EXPECTED)
    assert run.steps[2].error == "timed out"
    assert run.steps == load_agent_log(SPANS).steps


def test_records_that_hold_no_span_are_counted():
    run = load_agent_log([{"resourceMetrics": [{}]}, otlp(SPANS)])
    assert (steps_of(run), run.warnings) == (EXPECTED, ("Left out: 1 record in this file with no span.",))


def test_numbered_attributes_are_sorted_as_numbers():
    answer = [f"Turn {number}." for number in range(11)]
    attributes = {"gen_ai.completion.0.content": '""', "gen_ai.completion.0.tool_calls.0.name": "stop"}
    for number in sorted(range(11), key=str):
        attributes[f"gen_ai.prompt.{number}.role"] = "assistant" if number % 2 else "user"
        attributes[f"gen_ai.prompt.{number}.content"] = answer[number]
    assert [step.content for step in read(span("openai.chat", attributes)).steps] == [*answer, "stop()"]


EVENTS = [
    ("gen_ai.system.message", {"content": "You buy things."}),
    ("gen_ai.user.message", {"content": TASK}),
    ("gen_ai.assistant.message", {"tool_calls": [{"id": "c1", "function": {"name": "search", "arguments": "{}"}}]}),
    ("gen_ai.tool.message", {"id": "c1", "content": "40 USD"}),
    ("gen_ai.choice", {"index": "0", "message": {"content": "Acme."}}),
]


def log_records(**ids):
    return [{"timeUnixNano": "0", "eventName": name, "body": typed(body)} | ids for name, body in EVENTS]


@pytest.mark.parametrize("kept", ["as events", "as log records", "as log records alone"])
def test_messages_may_be_events_or_log_records(kept):
    (call,) = flat(model([], None))
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": log_records(traceId="a1", spanId=call["span_id"])}]}]}
    events = [{"name": name, "attributes": {"gen_ai.event.content": json.dumps(body)}} for name, body in EVENTS]
    files = {"as events": [call | {"events": events}], "as log records": [otlp([call]), logs]}
    run = load_agent_log(files.get(kept, logs))
    assert steps_of(run) == [("user", TASK), ("assistant", "search({})"), ("search", "40 USD"), ("assistant", "Acme.")]
    assert run.steps[-1].saw.system_prompt == "You buy things."


def test_several_calls_may_be_logged_inside_one_agents_span():
    (buyer,) = flat(agent("buyer"))
    answer = [{"index": 0, "message": {"content": "Acme."}}, {"index": 1, "message": {"content": "Unused."}}]
    ids = {"timeUnixNano": "0", "traceId": "a1", "spanId": buyer["span_id"], "eventName": "gen_ai.choice"}
    logs = [ids | {"body": body} for body in (*answer, {"message": {"content": "No, Bolt."}})]
    assert steps_of(load_agent_log([buyer, *logs])) == [("buyer", "Acme."), ("buyer", "No, Bolt.")]


def test_log_records_with_no_time_keep_the_order_of_the_file():
    records = [
        {"timeUnixNano": "0", "spanId": id, "eventName": "gen_ai.choice", "body": {"message": {"content": id}}}
        for id in "cab"
    ]
    assert [(step.text, step.timestamp) for step in load_agent_log(records).steps] == [(id, None) for id in "cab"]


def test_messages_may_be_structured_values_in_place_of_json():
    (call,) = flat(model([TASK], "Acme."))
    call["attributes"] = {
        key: json.loads(value) if "messages" in key else value for key, value in call["attributes"].items()
    }
    assert steps_of(load_agent_log(otlp([call]))) == [("user", TASK), ("assistant", "Acme.")]


BLOCKS = [{"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "c", "name": "search", "input": {"q": 1}}]
CALLS = [{"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"q": 1}'}}]


@pytest.mark.parametrize(
    "output",
    [
        BLOCKS,
        {"content": BLOCKS},
        {"role": "assistant", "content": json.dumps(BLOCKS)},
        {"role": "assistant", "content": "Looking.", "tool_calls": json.dumps(CALLS)},
        {"text": "Looking.", "toolCalls": CALLS},
        {"choices": [{"message": {"role": "assistant", "content": "Looking.", "tool_calls": CALLS}}]},
        {"messages": [{"type": "human", "content": TASK}, {"type": "ai", "content": "Looking.", "tool_calls": CALLS}]},
    ],
)
@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_reply_in_any_shape_keeps_its_words_and_its_call(output, write):
    run = read(span("llm", {"langfuse.observation.type": "generation", "langfuse.observation.output": write(output)}))
    assert steps_of(run) == [("assistant", 'Looking.\nsearch({"q": 1})')]


@pytest.mark.parametrize(
    "answer", ['{"type": "hotel", "message": "Booked.", "nights": 3}', '[{"type": "hotel"}]', "{a, b}"]
)
def test_a_structured_answer_is_kept_whole(answer):
    run = read(span("llm", {"langfuse.observation.type": "generation", "langfuse.observation.output": answer}))
    assert steps_of(run) == [("assistant", answer)]


def test_the_vercel_sdks_spans_are_read():
    made = json.dumps([{"toolCallId": "c1", "toolName": "search", "input": '{"q": "Acme"}'}])
    prompt = json.dumps([{"role": "user", "content": [{"type": "text", "text": TASK}]}])
    inner = {"ai.operationId": "ai.generateText.doGenerate", "gen_ai.request.model": "m"}
    ran = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "search", "ai.toolCall.result": '"no answer"'}
    outer = {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "buyer", "ai.response.text": "Acme it is."}
    run = read(
        span(
            "ai.generateText",
            outer | {"ai.prompt": json.dumps({"prompt": TASK})},
            span("doGenerate", inner | {"ai.prompt.messages": prompt, "ai.response.toolCalls": made}),
            span("ai.toolCall", ran),
            span("doGenerate", inner | {"ai.response.text": "Acme it is."}),
        )
    )
    assert steps_of(run) == EXPECTED


def test_steps_that_google_adk_restates_are_not_repeated():
    def call(contents, *parts):
        request, response = {"contents": contents}, {"content": {"role": "model", "parts": parts}}
        attributes = {
            "gcp.vertex.agent.llm_request": json.dumps(request),
            "gcp.vertex.agent.llm_response": json.dumps(response),
        }
        return span("call_llm", attributes)

    asked = {"role": "user", "parts": [{"text": TASK}]}
    retold = {"role": "user", "parts": [{"text": "For context:"}, {"text": "[buyer] said: Acme."}]}
    run = read(
        agent(
            "team",
            agent("buyer", call([asked], {"text": "Acme."})),
            agent("clerk", call([asked, retold], {"text": "Sent."})),
        )
    )
    assert steps_of(run) == [("user", TASK), ("buyer", "Acme."), ("clerk", "Sent.")]
    assert run.steps[2].saw.steps == (0, 1)


class TestOpenInference:
    def test_dropped_attributes_are_warned_of(self):
        attributes = {"llm.input_messages.0.message.role": "user"}
        run = load_agent_log({"name": "llm", "droppedAttributesCount": 9, "attributes": attributes})
        assert run.format == "openinference"
        assert run.warnings[0].startswith("Content is missing")

    def test_the_raw_request_makes_up_for_messages_that_were_dropped(self):
        history = [
            {"role": "user", "content": TASK},
            {"role": "assistant", "content": "Why?"},
            {"role": "user", "content": "To buy."},
        ]
        attributes = {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps({"messages": history}),
            "output.value": "Acme.",
        }
        attributes |= {"llm.input_messages.2.message.role": "user", "llm.input_messages.2.message.content": "To buy."}
        run = load_agent_log({"name": "llm", "attributes": attributes})
        assert [step.text for step in run.steps] == [TASK, "Why?", "To buy.", "Acme."]

    def test_a_handoff_span_addresses_the_senders_step(self):
        def member(name, *children):
            return span(name, {"openinference.span.kind": "AGENT"}, *children)

        def llm(key, value):
            return span("response", {"openinference.span.kind": "LLM", f"llm.output_messages.0.message.{key}": value})

        transfer = llm("tool_calls.0.tool_call.function.name", "transfer_to_night_worker")
        handoff = span("handoff to Night worker", {"openinference.span.kind": "TOOL"})
        run = read(
            member("Agent workflow", member("boss", transfer, handoff), member("Night worker", llm("content", "done")))
        )
        assert [(step.agent, step.recipient, step.purpose) for step in run.steps] == [
            ("boss", "Night worker", None),
            ("transfer_to_night_worker", None, "routing"),
            ("Night worker", None, None),
        ]

    @pytest.mark.parametrize("saved", [None, "csv", "parquet", "json"])
    def test_a_phoenix_data_frame_is_read(self, saved, tmp_path):
        import numpy
        import pandas

        call = {
            "tool_call.id": "c1",
            "tool_call.function.name": "search",
            "tool_call.function.arguments": '{"q": "Acme"}',
        }
        asked = [{"message.role": "user", "message.content": TASK}]
        thrown = [
            {"name": "retry", "attributes": None},
            {"name": "exception", "attributes": {"exception.message": "timed out"}},
        ]
        rows = [
            {"name": "buyer", "span_kind": "AGENT", "parent_id": numpy.nan},
            {
                "span_kind": "LLM",
                "attributes.llm.input_messages": asked,
                "attributes.llm.output_messages": [{"message.role": "assistant", "message.tool_calls": [call]}],
            },
            {
                "name": "search",
                "span_kind": "TOOL",
                "status_code": "ERROR",
                "attributes.output.value": "no answer",
                "events": thrown if saved == "csv" else numpy.array(thrown),
            },
            {
                "span_kind": "LLM",
                "attributes.llm.output_messages": [{"message.role": "assistant", "message.content": "Acme it is."}],
            },
        ]
        frame = pandas.DataFrame(
            {
                "name": "llm",
                "parent_id": "s0",
                "context.span_id": f"s{number}",
                "context.trace_id": "t",
                "status_code": "OK",
            }
            | dict.fromkeys(("start_time", "end_time"), pandas.Timestamp(f"2026-01-01 00:00:0{number}Z"))
            | row
            for number, row in enumerate(rows)
        ).set_index("context.span_id", drop=False)
        path = tmp_path / f"spans.{saved}"
        if saved:
            getattr(frame, f"to_{saved}")(
                path, **{"orient": "records", "date_format": "iso"} if saved == "json" else {}
            )
        run = load_agent_log(path if saved else frame)
        assert (run.format, steps_of(run), run.steps[2].error) == ("openinference", EXPECTED, "timed out")
