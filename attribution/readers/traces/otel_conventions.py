"""Files of OpenTelemetry spans, and what a span's attributes mean in each convention.

These are OpenTelemetry's own for generative AI (old, new, and as frameworks vary it), OpenInference and MLflow's.
"""

import re
from collections import defaultdict
from typing import Any

from attribution.core import StepUsage, count
from attribution.core.errors import NoAgentStepsError
from attribution.readers.builder import Document, RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_name, as_number, as_text
from attribution.readers.traces import langfuse
from attribution.readers.traces.otel_spans import (
    DROPPED_WARNING,
    EVALUATION_EVENT,
    OtelSpan,
    SpanEvent,
    count_non_spans,
    read_attributes_only,
    read_finish_reason,
    read_spans,
)
from attribution.readers.traces.payloads import (
    first_choice,
    instructions_in,
    read_instructions,
    read_prompt,
    read_reference,
    read_reply,
)
from attribution.readers.traces.scores import Score, make_score, read_scores
from attribution.readers.traces.steps import read_traces
from attribution.readers.traces.tree import Kinds, NodeKind, span_usage

_AUTOGEN = "recipient_agent_class"
_PREFIXES = ("gen_ai.", "traceloop.span.", "gcp.vertex.agent.", "ai.operationid", "langfuse.observation.", _AUTOGEN)
_OPERATION = ("gen_ai.operation.name", "traceloop.span.kind", "langfuse.observation.type", "llm.request.type")
_MODEL_CALLS = ("chat", "chat.completions", "text_completion", "generate_content", "call_llm", "completion")
_KINDS: Kinds = dict.fromkeys((*_MODEL_CALLS, "generation"), "model")
_KINDS |= dict.fromkeys(("execute_tool", "tool", "retrieval", "retriever"), "tool")
_KINDS |= dict.fromkeys(("invoke_agent", "agent"), "agent")
_INPUT = ("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "ai.prompt")
_OUTPUT = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "final_result")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args", "tool_arguments")
_RESULT = ("gen_ai.tool.call.result", "gen_ai.tool.result", "gcp.vertex.agent.tool_response", "tool_response")
_ANY_INPUT = ("traceloop.entity.input", "langfuse.observation.input", "ai.toolcall.args", "ai.toolcall.input")
_ANY_OUTPUT = ("gen_ai.output", "traceloop.entity.output", "langfuse.observation.output", "ai.toolcall.result")

_OPENINFERENCE_KINDS: Kinds = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "tool", "AGENT": "agent"}
_OPENINFERENCE_CHAINS = ("CHAIN", "GUARDRAIL", "EVALUATOR", "RERANKER", "EMBEDDING", "PROMPT", "DECISION")
_MLFLOW_KINDS: Kinds = _OPENINFERENCE_KINDS | {"CHAT_MODEL": "model"}

_MODEL = (
    *("gen_ai.response.model", "ai.response.model", "llm.response.model_name", "llm.model_name"),
    *("langfuse.observation.model.name", "gen_ai.request.model", "llm.request.model_name", "ai.model.id"),
)
_INPUT_TOKENS = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    *("ai.usage.inputtokens", "ai.usage.prompttokens", "ai.usage.tokens", "decision.token_count.input"),
)
_OUTPUT_TOKENS = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    *("ai.usage.outputtokens", "ai.usage.completiontokens", "decision.token_count.output"),
)
_TOTAL_TOKENS = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_CACHE_READ = (
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
    *("gen_ai.usage.cache_write_input_tokens", "llm.token_count.prompt_details.cache_write"),
)
_COST = ("gen_ai.usage.cost", "gen_ai.usage.total_cost", "llm.cost.total", "operation.cost")
_COST_PARTS = (("gen_ai.usage.input_cost", "llm.cost.prompt"), ("gen_ai.usage.output_cost", "llm.cost.completion"))
_SPAN_TYPE = ("openinference.span.kind", "span_kind", "langfuse.observation.type", "gen_ai.operation.name")
_METADATA = (
    *("langfuse.trace.metadata", "langfuse.observation.metadata", "langsmith.metadata"),
    *("traceloop.association.properties", "ai.telemetry.metadata"),
)
_FEEDBACK = ("annotations", "evaluations", "trace.annotations", "trace.evaluations")
_SCORE_COLUMN = re.compile(r"(trace_)?(?:eval|annotation)\.(.+)\.(label|score|explanation)")


def read_openinference(document: Document) -> list[RunBuilder]:
    is_own = any(map(_is_openinference, read_attributes_only(document.value)))
    return _read(read_spans(document.value), document) if is_own else []


def read_otel_genai(document: Document) -> list[RunBuilder]:
    spans = read_spans(document.value)
    is_a_trace = any(span.node.id and span.node.trace and span.node.start for span in spans[:20])
    return _read(spans, document) if is_a_trace or any(map(_is_genai, spans)) else []


def _read(spans: list[OtelSpan], document: Document) -> list[RunBuilder]:
    """One trace may mix conventions, so each span is read by its own."""
    spans = [span for span in spans if span.get("logfire.span_type") != "pending_span"]
    for span in spans:
        if is_mlflow(span):
            fill_mlflow(span)
        elif _is_openinference(span):
            _fill_openinference(span)
        elif _is_genai(span):
            _fill_genai(span)
        fill_details(span)
    runs = read_traces([span.node for span in spans])
    if not runs:
        raise NoAgentStepsError(
            document.source,
            f"holds {count(len(spans), 'span')}, but none that records a model call, a tool call or an agent's words. "
            "Instrument the model's client too, as docs/inputs.md shows.",
        )
    if others := count_non_spans(document.value):
        for run in runs:
            run.warn(f"Left out: {count(others, 'record')} in this file with no span.")
    return runs


def _is_genai(span: OtelSpan) -> bool:
    return any(key.startswith(_PREFIXES) for key in (*span.attributes, *(event.name for event in span.events)))


def _fill_genai(span: OtelSpan) -> None:
    node = span.node
    prompt, replies = _from_events(span)
    if span.get("gcp.vertex.agent.llm_response") == "{}":  # a tool's span, or content that is switched off
        span.attributes = {key: value for key, value in span.attributes.items() if ".agent.llm_re" not in key}
    node.input = span.get(*_INPUT) or _numbered(span, "gen_ai.prompt") or prompt or span.get(*_ANY_INPUT)
    node.output = span.get(*_OUTPUT) or _numbered(span, "gen_ai.completion") or replies or _vendor_reply(span)
    node.kind = _genai_kind(span)
    node.agent = span.text("gen_ai.agent.name", "agent_name", "ai.telemetry.functionid")
    if span.text(_AUTOGEN) == "MagenticOneOrchestrator":  # it calls its model outside any agent's span
        node.agent = span.text(_AUTOGEN)
    node.description = span.text("gen_ai.agent.description")
    node.system_prompt = read_instructions(span.with_details().get("gen_ai.system_instructions", "system_prompt"))
    graph_keys = (".langgraph_node", ".langgraph_step", ".lc_agent_name")
    node.metadata = {key.rpartition(".")[2]: item for key, item in span.attributes.items() if key.endswith(graph_keys)}
    node.metadata = node.metadata or span.get("langfuse.observation.metadata")
    if node.kind == "model":
        parameters = Record(decoded(span.get("langfuse.observation.model.parameters")))
        node.output = first_choice(node.output, span.get("gen_ai.request.choice.count") or parameters.get("n"))
    if node.kind == "chain":
        node.name = span.text("traceloop.entity.name") or node.name
    if recipient := span.text("gen_ai.handoff.to_agent"):
        node.hand_off(recipient)
    elif node.kind == "tool":
        name = span.text("gen_ai.tool.name", "traceloop.entity.name", "ai.toolcall.name")
        node.name = name or node.name.removeprefix("execute_tool ")
        node.call_id = span.text("gen_ai.tool.call.id", "ai.toolcall.id")
        node.input = span.get(*_ARGUMENTS, *_ANY_INPUT) or (Record(prompt[0]).get("content") if prompt else node.input)
        result = span.get(*_RESULT, *_ANY_OUTPUT, "ai.toolcall.output")
        node.output = Record(replies[0]).get("content") if result is None and replies else result
        node.input = span.get("gen_ai.retrieval.query.text") or node.input
        node.output = _documents(span.get("gen_ai.retrieval.documents")) or node.output


def _genai_kind(span: OtelSpan) -> NodeKind:
    if span.node.name.endswith(("(merged)", "(merged tools)")):  # Google ADK summarises the calls that ran together
        return "other"
    operations = [operation for key in _OPERATION if (operation := span.text(key))]
    if kind := next((_KINDS[word.casefold()] for word in operations if word.casefold() in _KINDS), None):
        return kind
    if span.get("gen_ai.tool.name", "ai.toolcall.name"):
        return "tool"
    if operations or "embed" in span.node.name.casefold():
        return "chain"
    if span.get("gen_ai.agent.name") and not span.get("gen_ai.request.model"):
        return "agent" if span.node.output else "chain"
    return "model" if span.get("gen_ai.request.model") or span.node.input or span.node.output else "chain"


def _numbered(span: OtelSpan, prefix: str) -> Any:
    """`gen_ai.prompt.0.role` and so on."""
    value = span.unflatten(prefix)
    if not isinstance(value, list):
        return None if Record(value).has("name") else value  # `gen_ai.prompt.name` names a template
    role = "user" if prefix == "gen_ai.prompt" else "assistant"
    return [{"role": role} | item if isinstance(item, dict) else item for item in value]


def _from_events(span: OtelSpan) -> tuple[list[Any], list[Any]]:
    """Messages that are kept as a span's events, or as log records."""
    prompt: list[Any] = []
    replies: list[Any] = []
    stored = decoded(span.get("events"))  # Logfire keeps them in an attribute
    more = [SpanEvent(Record(e).text("event.name") or "", {}, e) for e in stored] if isinstance(stored, list) else []
    for event in [*span.events, *more]:
        fields = Record(event.body).raw or Record(decoded(event.attributes.get("gen_ai.event.content"))).raw
        fields = fields or event.attributes
        if event.name == "gen_ai.choice":
            span.node.finish_reason = span.node.finish_reason or as_text(fields.get("finish_reason")) or None
            message = decoded(fields.get("message"))
            message = message if isinstance(message, dict) else {"content": fields.get("message")}
            replies += [{"role": "assistant"} | message] if Record(message).get(*message) else []
        elif event.name.startswith("gen_ai.") and event.name.endswith(".message"):
            role = event.name.removeprefix("gen_ai.").removesuffix(".message")
            parts = {key: fields[key] for key in ("content", "tool_calls", "name") if key in fields}
            prompt.append({"role": role, "tool_call_id": fields.get("id")} | parts)
        elif event.name.startswith("gen_ai."):
            details = OtelSpan(span.node, event.attributes)
            prompt += filter(None, [decoded(details.get("gen_ai.input.messages", "gen_ai.prompt"))])
            replies += filter(None, [decoded(details.get("gen_ai.output.messages", "gen_ai.completion"))])
    return prompt, replies[:1]


def _vendor_reply(span: OtelSpan) -> Any:
    if span.get("ai.response.text", "ai.response.toolcalls", "ai.response.object"):  # Vercel
        calls = decoded(span.get("ai.response.toolcalls"))
        return {"role": "assistant", "content": span.get("ai.response.text", "ai.response.object"), "tool_calls": calls}
    output = decoded(span.get(*_ANY_OUTPUT))
    if output and isinstance(output, list) and all(Record(call).has("tool.name") for call in output):  # any-agent
        calls = [{"name": Record(call).get("tool.name"), "arguments": Record(call).get("tool.args")} for call in output]
        return {"role": "assistant", "tool_calls": calls}
    return output


def _documents(value: Any) -> str:
    """The conventions ask only for each document's id and score, so one without text is shown whole."""
    found = decoded(value)
    if not found or not isinstance(found, list):
        return as_text(value)
    return "\n\n".join(Record(item).text("content", "text", "page_content") or as_text(item) for item in found)


def _is_openinference(span: OtelSpan) -> bool:
    if "openinference.span.kind" in span.attributes or span.text("span_kind") in (
        *_OPENINFERENCE_KINDS,
        *_OPENINFERENCE_CHAINS,
    ):
        return True
    return any(key.startswith(("llm.input_messages", "llm.output_messages")) for key in span.attributes)


def _fill_openinference(span: OtelSpan) -> None:
    node = span.node
    kind = (span.text("openinference.span.kind", "span_kind") or "LLM").upper()
    node.kind = _OPENINFERENCE_KINDS.get(kind, "chain")
    graph_node = span.text("graph.node.id") if kind == "AGENT" else None
    node.agent = span.text("agent.name", "gen_ai.agent.name") or graph_node
    node.input, node.output = span.get("input.value"), span.get("output.value")
    node.metadata = span.get("metadata") or span.unflatten("metadata")
    if node.kind == "model":
        node.input = _openinference_request(span)
        node.system_prompt = instructions_in(span.get("llm.invocation_parameters"))
        node.response = response = decoded(node.output)
        reply = first_choice(
            _openinference_messages(span.unflatten("llm.output_messages")), _choices(span, Record(response))
        )
        node.output = node.output or span.get("llm.choices.0.completion.text")
        node.output = reply if any(step.text or step.tool_calls for step in read_reply(reply)) else node.output or reply
    elif node.name.startswith("handoff to "):
        node.hand_off(node.name.removeprefix("handoff to "))
    elif node.kind == "tool":
        node.name = span.text("tool.name") or node.name
        node.call_id = span.text("tool.id", "tool_call.id")
        if documents := _items(span.unflatten("retrieval.documents")):
            node.output = "\n\n".join(document.at("document").text("content") or "" for document in documents)


def _choices(span: OtelSpan, response: Record) -> Any:
    """How many alternatives the model wrote, if the span tells. Other responses have one message for each part."""
    asked = Record(decoded(span.get("llm.invocation_parameters"))).get("n", "candidate_count")
    return asked or len(response.items("choices", "candidates")) or int(response.has("output", "content"))


def _openinference_request(span: OtelSpan) -> Any:
    """Past the limit on attributes the first messages are dropped, but the raw request may still be whole."""
    numbered = any(key.startswith("llm.input_messages.") for key in span.attributes)
    if numbered and not span.get("llm.input_messages.0.message.role") and DROPPED_WARNING not in span.node.warnings:
        span.node.warnings.append(DROPPED_WARNING)  # not every exporter counts what it drops
    if DROPPED_WARNING in span.node.warnings and read_prompt(span.node.input):
        return span.node.input
    return (
        _openinference_messages(span.unflatten("llm.input_messages"))
        or span.unflatten("llm.prompts")
        or span.node.input
    )


def _openinference_messages(value: Any) -> list[dict[str, Any]]:
    messages = []
    for message in (item.at("message") for item in _items(value)):
        calls = [call.get("tool_call") for call in _items(message.get("tool_calls"))]
        if name := message.text("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        contents = _items(message.get("contents"))
        calls += [call for part in contents if (call := part.get("tool_call")) and not _is_among(call, calls)]
        parts = [part.get("message_content") for part in contents if not _is_call(part)]
        author = {"role": message.get("role") or "assistant", "name": message.get("name")}
        body = {"content": message.get("content") or parts, "tool_calls": calls}
        messages.append(author | body | {"tool_call_id": message.get("tool_call_id")})
    return messages


def _is_call(part: Record) -> bool:
    return part.has("tool_call") or part.at("message_content").raw == {"type": "tool_use"}


def _is_among(call: Any, calls: list[Any]) -> bool:
    key = "id" if Record(call).get("id") else "function"
    return any(Record(other).get(key) == Record(call).get(key) for other in calls)


def _items(value: Any) -> list[Record]:
    value = decoded(value)
    return [Record(item) for item in value] if isinstance(value, list) else []


def is_mlflow(span: OtelSpan) -> bool:
    return "mlflow.spantype" in span.attributes or "mlflow.tracerequestid" in span.attributes


def fill_mlflow(span: OtelSpan) -> None:
    node = span.node
    kind = as_name(decoded(span.get("mlflow.spantype"))) or ""
    node.kind, node.is_evaluator = _MLFLOW_KINDS.get(kind, "chain"), kind == "EVALUATOR"
    node.model = as_name(decoded(span.get("mlflow.llm.model")))
    node.usage = mlflow_usage(span.get("mlflow.chat.tokenusage"), span.get("mlflow.llm.cost"))
    node.input, node.output = span.get("mlflow.spaninputs"), span.get("mlflow.spanoutputs")
    node.metadata = span.get("metadata") or span.unflatten("metadata")
    node.call_id = as_name(decoded(span.get("tool_call_id"))) if span.get("tool_call_id") != "null" else None
    node.output = None if node.output == "null" else node.output


def mlflow_usage(tokens: Any, cost: Any) -> StepUsage | None:
    counts = Record(decoded(tokens))
    given, written, total = (counts.get(f"{kind}_tokens") for kind in ("input", "output", "total"))
    cached = [counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")]
    return span_usage(given, written, total, cached, Record(decoded(cost)).get("total_cost"))


def fill_details(span: OtelSpan) -> None:
    node = span.node
    span = span.with_details()
    node.model = node.model or span.text(*_MODEL)
    parts = [part for names in _COST_PARTS if (part := as_number(span.get(*names))) is not None]
    cost = span.get(*_COST) or (round(sum(parts), 12) if parts else None)
    counts = (span.get(*_INPUT_TOKENS), span.get(*_OUTPUT_TOKENS), span.get(*_TOTAL_TOKENS))
    node.add_usage(span_usage(*counts, [span.get(*_CACHE_READ), span.get(*_CACHE_WRITE)], cost))
    details = [span.get(f"langfuse.observation.{kind}_details") for kind in ("usage", "cost")]
    node.add_usage(langfuse.read_details(*details) if any(details) else None)
    node.finish_reason = node.finish_reason or read_finish_reason(span)
    _fill_facts(span)
    node.scores += _scores(span)
    node.is_evaluator = node.is_evaluator or _is_evaluator(span)


def _fill_facts(span: OtelSpan) -> None:
    facts = span.node.facts
    facts.task_id = span.text("langfuse.experiment.item.id", "test.case.name")
    facts.experiment = span.text("langfuse.experiment.name")
    facts.version = span.text("langfuse.release", "langfuse.version", "gen_ai.agent.version") or span.version
    facts.reference = read_reference(span.get("langfuse.experiment.item.expected_output"))
    if not span.node.parent_id:
        for prefix in _METADATA:
            facts.read_metadata(span.unflatten(prefix))


def _is_evaluator(span: OtelSpan) -> bool:
    """The conventions have no operation for an evaluator, and its result may also be put on the span that it judged."""
    node = span.node
    types = {as_text(span.attributes.get(key)).casefold() for key in _SPAN_TYPE}
    if types & {"evaluator", "evaluate", "evaluation"} or node.name == langfuse.EVALUATORS_SPAN:
        return True
    is_named = node.parent_id and node.name.casefold().startswith(("eval", "gen_ai.eval", "judge", "grade", "score"))
    return bool(is_named and node.scores and node.kind in ("chain", "other") and not span.feedback)


def _scores(span: OtelSpan) -> list[Score]:
    results = [event.attributes for event in span.events if event.name == EVALUATION_EVENT]
    scores = [_evaluation(each) for each in (span.attributes, *results) if each.get("gen_ai.evaluation.name")]
    scores += read_scores(span.get("test.case.result.status"), "test passed")
    for record in span.feedback:
        scores += _of_trace(read_scores(record.raw), not record.get("span_id"))
    if any(key.startswith(_FEEDBACK) for key in span.attributes):
        for prefix in _FEEDBACK:
            items = Record({"items": span.unflatten(prefix)}).records("items")
            found = read_scores([item.get("annotation", "evaluation") or item.raw for item in items])
            scores += _of_trace(found, prefix.startswith("trace"))
    return scores + _in_columns(span.record)


def _evaluation(attributes: dict[str, Any]) -> Score:
    name, number, label, explanation = (
        attributes.get(f"gen_ai.evaluation.{key}") for key in ("name", "score.value", "score.label", "explanation")
    )
    error = as_text(attributes.get("error.type")) if number is None and label is None else ""
    cause = ": ".join(filter(None, [error, as_text(explanation)])) if error else None
    return make_score(as_name(name), number, label, explanation=as_text(explanation) or None, error=cause)


def _in_columns(row: Record) -> list[Score]:
    """Phoenix's annotations: listed in a span, joined to its row, or in columns such as `eval.NAME.label`."""
    scores = read_scores(row.get("annotations", "span_annotations", "evaluations"))
    scores += _of_trace(read_scores(row.get("trace_annotations")), True)
    if name := row.name("annotation_name"):
        result = {key: row.get(f"result.{key}", key) for key in ("label", "score", "explanation")}
        scores += read_scores(result, name)
    columns: dict[tuple[bool, str], dict[str, Any]] = defaultdict(dict)
    for key, value in row.raw.items():
        if found := _SCORE_COLUMN.fullmatch(str(key)):
            columns[bool(found[1]), found[2]][found[3]] = value
    for (of_trace, column), result in columns.items():
        scores += _of_trace(read_scores(result, column), of_trace)
    return scores


def _of_trace(scores: list[Score], of_trace: bool) -> list[Score]:
    for score in scores:
        score.of_trace = of_trace
    return scores
