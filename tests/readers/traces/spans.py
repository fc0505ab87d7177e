"""Small traces, written by hand in OpenTelemetry's current conventions."""

import json
from itertools import count

from attribution import load_agent_log

START = 1_767_225_600
TASK = "Compare the two suppliers."


def span(name, attributes, *children, at=None, error=None):
    """`at` is (start, end) in seconds. Spans without it follow one another, and parents enclose their children."""
    return {"name": name, "attributes": attributes, "children": children, "at": at, "error": error}


def agent(name, *children, **more):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(f"invoke_agent {name}", attributes, *children, **more)


def model(prompt, answer, *children, name="chat", **more):
    attributes = {"gen_ai.operation.name": "chat"}
    if prompt:
        attributes["gen_ai.input.messages"] = json.dumps([user(item) if type(item) is str else item for item in prompt])
    if answer is not None:
        attributes["gen_ai.output.messages"] = json.dumps([reply(answer) if type(answer) is str else answer])
    return span(name, attributes, *children, **more)


def tool(name, arguments, output, *children, id=None, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
    attributes |= {"gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": output}
    return span(f"execute_tool {name}", attributes, *children, **more)


def function(name, *children, input=None, output=None, **more):
    attributes = {"traceloop.span.kind": "task", "traceloop.entity.input": input, "traceloop.entity.output": output}
    return span(name, attributes, *children, **more)


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def user(text):
    return message("user", text)


def reply(text):
    return message("assistant", text)


def calls(*made):
    """Each is (id, tool, arguments)."""
    parts = [{"type": "tool_call", "id": id, "name": name, "arguments": arguments} for id, name, arguments in made]
    return {"role": "assistant", "parts": parts}


def result(id, text):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": text}]}


def flat(*tops, trace="a1"):
    """The spans as an SDK writes them: each when it ends, so children first."""
    ids, clock, spans = count(1), count(1), []

    def add(node, parent):
        own, start = f"{next(ids):016x}", next(clock)
        times = [add(child, own) for child in node["children"]]
        fixed = [time for time, explicit in times if explicit]
        around = (min(first for first, _ in fixed) - 0.01, max(last for _, last in fixed) + 0.01) if fixed else None
        start, end = node["at"] or around or (start, next(clock))
        spans.append(
            {
                "name": node["name"],
                "trace_id": trace,
                "span_id": own,
                "parent_span_id": parent,
                "start_time": START * 10**9 + round(start * 1e9),
                "end_time": START * 10**9 + round(end * 1e9),
                "attributes": {key: value for key, value in node["attributes"].items() if value is not None},
                "status": {"code": "ERROR", "message": node["error"]} if node["error"] else {"code": "OK"},
            }
        )
        return (start, end), bool(node["at"] or around)

    for top in tops:
        add(top, None)
    return spans


def read(*tops):
    return load_agent_log(flat(*tops))


def steps_of(run):
    return [(step.agent, step.content) for step in run.steps]
