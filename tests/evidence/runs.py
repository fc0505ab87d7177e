"""Small made-up runs, written a step a line."""

from attribution.core import ToolCall
from attribution.evidence import Evidence
from tests.support import trajectory


def say(agent, text, to=None, **more):
    return agent, text, {"recipient": to, **more}


def user(text):
    return "user", text, {"kind": "user"}


def call(agent, tool, arguments="{}", id=None, text="", **more):
    return agent, text, {"tool_calls": [ToolCall(name=tool, arguments=arguments, id=id)], **more}


def result(tool, text, id=None, **more):
    return tool, text, {"kind": "tool", "call_id": id, **more}


def evidence(*steps, task="Do the task."):
    return Evidence(trajectory(*steps, task=task))


def signals(*steps, task="Do the task."):
    """Each signal as (step, kind)."""
    return [(signal.step, signal.kind) for signal in evidence(*steps, task=task).signals]


def edges(*steps, task="Do the task."):
    """The relation of each (step, source)."""
    return {(edge.step, edge.source): edge.relation for edge in evidence(*steps, task=task).graph.edges}
