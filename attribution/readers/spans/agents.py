"""Whose work each span is. The agent is rarely named on the model call itself."""

import re
from collections import Counter

from attribution.readers.decoding.parse import decoded
from attribution.readers.drafting.threads import ASSISTANT
from attribution.readers.fields import Record, as_int, as_name
from attribution.readers.spans.node import Node
from attribution.readers.spans.tree import descend

_DECORATION = re.compile(r"^(?:invoke_agent|agent_run|agent run:?) \[?|\]$|\.(?:agent|task|run|_execute_core)$", re.I)
_NO_NAME = re.compile(r"agent workflow|invoke_agent|agent run|langgraph|[0-9a-f-]{32,36}|", re.IGNORECASE)
_PART_OF_AN_AGENT = re.compile(r"agent|model|tools?|llm|(?:call|run)_(?:model|llm|tools?)|tool_node|model_request")
_GRAPH_MACHINERY = re.compile(r"__\w+__|.*\.(?:before|after|wrap)_\w+|(?:pre|post)_model_hook|generate_structured_\w+")
_MACHINERY = re.compile(r"Runnable.*|.*Chain|.*Executor|(?:turn|step|round|iteration|cycle)[ _]?\d*|ai\..*", re.I)
_INTRODUCTION = re.compile(r"""\b(?:agent named|[Yy]our (?:internal )?name is) ['"]([\w -]{1,60})['"]""")
_FIRST_SENTENCE = re.compile(r"[^.\n\d]{0,200}")


def name_key(name: str) -> str:
    """What `helm-agent`, `helm_agent` and `Helm Agent` have in common."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def read_names(root: Node) -> None:
    """Find the agent that each span itself names. A node of a graph is an agent, unless it is part of one."""
    for node in descend(root):
        _read_name(node)


def name_agents(root: Node) -> None:
    """Give each span the agent that it works for, if there is one. Every model call gets one."""
    nodes = descend(root)
    callers: dict[Node, str | None] = {}
    for node in nodes:
        above = node.parent.agent if node.parent else None
        if node.parent and node.parent.kind == "tool" and node.parent.thinks:
            callers[node], above = above, node.parent.name
        elif node.parent in callers and node.parent.kind != "agent":
            callers[node] = callers[node.parent]
        inherited = node.kind != "agent" and node.agent == callers.get(node)  # the caller's name, handed down
        node.agent = above if inherited or not node.agent else node.agent
    _name_by_function(nodes)
    _name_by_prompt([node for node in nodes if node.kind == "model" and not node.agent])
    spellings: dict[str, str] = {}
    for node in sorted(nodes, key=lambda node: node.kind != "model"):
        if node.agent:
            node.agent = spellings.setdefault(name_key(node.agent), node.agent)


def _read_name(node: Node) -> None:
    metadata = Record(decoded(node.metadata))
    step, name = (as_name(decoded(metadata.get(key))) or "" for key in ("langgraph_node", "lc_agent_name"))
    is_a_part = _is_a_part(step) or step.endswith(("_tools", "_tool_node"))
    is_the_step = bool(step) and _bare(node.name) == step and node.kind not in ("model", "tool")
    if is_the_step:
        node.kind = "chain" if is_a_part else "agent"
        node.round = as_int(metadata.get("langgraph_step"))
    if not node.agent and step:
        node.agent = name if is_a_part else step
        graph = node.parent
        if is_the_step and is_a_part and graph and graph.parent and graph.kind == "chain" and not graph.agent:
            graph.agent = _bare(graph.name)
    node.agent = _bare(node.agent or (node.name if node.kind == "agent" else ""))


def _is_a_part(name: str) -> bool:
    return bool(_PART_OF_AN_AGENT.fullmatch(name) or _GRAPH_MACHINERY.fullmatch(name))


def _bare(name: str) -> str | None:
    name = _DECORATION.sub("", " ".join(name.split()))
    return None if _NO_NAME.fullmatch(name) else name


def _name_by_function(nodes: list[Node]) -> None:
    """A team written by hand is a traced function for each agent: those at which the calls part ways."""
    calls: Counter[Node | None] = Counter()
    for node in reversed(nodes):
        calls[node] += node.kind == "model" and not node.agent
        calls[node.parent] += calls[node]
    names: dict[Node | None, str | None] = {}
    for node in nodes:
        names[node] = names.get(node.parent)
        is_a_function = node.kind == "chain" and not _MACHINERY.fullmatch(node.name) and not _is_a_part(node.name)
        if not names[node] and is_a_function and 0 < calls[node] < calls[None]:
            names[node] = _bare(node.name)
    if len({names[node] for node in nodes if node.kind == "model" and not node.agent}) > 1:
        for node in nodes:
            node.agent = node.agent or names[node]


def _name_by_prompt(calls: list[Node]) -> None:
    """With nothing else to go by, calls whose system prompts open alike are one agent's."""
    names: dict[str, str] = {}
    for node in sorted(calls, key=lambda node: node.start or 0):
        introduced = next(filter(None, (_INTRODUCTION.search(row.text) for row in node.given[:2])), None)
        system = next((row.text.strip() for row in node.given if row.kind == "system"), "")
        opening = _FIRST_SENTENCE.findall(system)[0]
        if introduced or not opening:
            node.agent = introduced[1] if introduced else ASSISTANT
        else:
            node.agent = names.setdefault(opening, f"{ASSISTANT} {len(names) + 1}" if names else ASSISTANT)
