"""Which agent each span belongs to, which a model call rarely records itself, and where a trace branches.

It is the nearest agent span or graph node above. With no names at all, each distinct opening of a system prompt is an
agent. Two parallel agents with one name are kept apart only if their inputs were recorded.
"""

import re
from collections import Counter

from attribution.readers.builder.links import ASSISTANT
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_int, as_name
from attribution.readers.traces.payloads import argument_texts
from attribution.readers.traces.tree import Node, preorder, sort_by_start, timeline

_NAME_AFFIX = re.compile(r"^(?:invoke_agent|agent_run|agent run:?) \[?|\]$|\.(?:agent|task|run|_execute_core)$", re.I)
_GENERIC_NAME = re.compile(r"agent workflow|invoke_agent|agent run|langgraph|[0-9a-f-]{32,36}|", re.IGNORECASE)
_AGENT_LOOP = r"agent|model|tools?|llm|(?:call|run)_(?:model|llm|tools?)|tool_node|model_request"
_GRAPH_INTERNAL = r"__\w+__|.*\.(?:before|after|wrap)_\w+|(?:pre|post)_model_hook|generate_structured_\w+"
_AGENT_PART = re.compile(f"{_AGENT_LOOP}|{_GRAPH_INTERNAL}")
_INTERNAL = re.compile(r"Runnable.*|.*Chain|.*Executor|(?:turn|step|round|iteration|cycle)[ _]?\d*|ai\..*", re.I)
_INTRODUCTION = re.compile(r"""\b(?:agent named|[Yy]our (?:internal )?name is) ['"]([\w -]{1,60})['"]""")
_FIRST_SENTENCE = re.compile(r"[^.\n\d]{0,200}")


def name_key(name: str) -> str:
    """The same key for `helm-agent`, `helm_agent` and `Helm Agent`."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def read_names(root: Node) -> None:
    """Find the agent that each span itself names. A node of a graph is an agent, unless it is part of one."""
    for node in preorder(root):
        metadata = Record(decoded(node.metadata))
        graph_node, name = (as_name(decoded(metadata.get(key))) or "" for key in ("langgraph_node", "lc_agent_name"))
        is_part = _AGENT_PART.fullmatch(graph_node) or graph_node.endswith(("_tools", "_tool_node"))
        is_graph_node = _clean_name(node.name) == graph_node and node.kind not in ("model", "tool")
        if is_graph_node:
            node.kind = "chain" if is_part else "agent"
            node.round = as_int(metadata.get("langgraph_step"))
        if not node.agent and graph_node:
            node.agent = name if is_part else graph_node
            graph = node.parent
            if is_graph_node and is_part and graph and graph.parent and graph.kind == "chain" and not graph.agent:
                graph.agent = _clean_name(graph.name)
        node.agent = _clean_name(node.agent or (node.name if node.kind == "agent" else ""))


def name_agents(root: Node) -> None:
    """Give each span the agent that it works for, if there is one. Every model call gets one."""
    nodes = preorder(root)
    callers: dict[Node, str | None] = {}
    for node in nodes:
        above = node.parent.agent if node.parent else None
        if node.parent and node.parent.kind == "tool" and node.parent.calls_model:
            callers[node], above = above, node.parent.name
        elif node.parent in callers and node.parent.kind != "agent":
            callers[node] = callers[node.parent]
        inherited = node.kind != "agent" and node.agent == callers.get(node)  # it only repeats the caller's name
        node.agent = above if inherited or not node.agent else node.agent
    _name_by_function(nodes)
    _name_by_prompt([node for node in nodes if node.kind == "model" and not node.agent])
    spellings: dict[str, str] = {}
    for node in sorted(nodes, key=lambda node: node.kind != "model"):
        if node.agent:
            node.agent = spellings.setdefault(name_key(node.agent), node.agent)


def find_branches(root: Node) -> None:
    """Put each agent that runs as a tool under that tool, and mark the spans that work in parallel."""
    _adopt_subagents(root)
    nodes = preorder(root)
    for node in nodes:
        _end_calls_at_their_tools(node.children)
    working: dict[Node, tuple[int, int]] = {}  # only calls count: a span may stay open long after its work
    for node in reversed(nodes):
        model_callers = [child for child in node.children if child.calls_model or child.kind in ("model", "agent")]
        node.calls_model = bool(model_callers)
        _mark_parallel(model_callers, working)
        times = [working[child] for child in node.children if child in working]
        works = node.kind in ("model", "tool") or (node.kind == "agent" and node.output and not node.calls_model)
        if works and node.start and node.end:
            times.append((node.start, node.end))
        if times:
            working[node] = min(start for start, _ in times), max(end for _, end in times)


def _clean_name(name: str) -> str | None:
    name = _NAME_AFFIX.sub("", " ".join(name.split()))
    return None if _GENERIC_NAME.fullmatch(name) else name


def _name_by_function(nodes: list[Node]) -> None:
    """A team written by hand has a traced function for each agent: the outermost that has only some of the calls."""
    calls: Counter[Node | None] = Counter()
    for node in reversed(nodes):
        calls[node] += node.kind == "model" and not node.agent
        calls[node.parent] += calls[node]
    names: dict[Node | None, str | None] = {}
    for node in nodes:
        names[node] = names.get(node.parent)
        is_internal = _INTERNAL.fullmatch(node.name) or _AGENT_PART.fullmatch(node.name)
        if not names[node] and node.kind == "chain" and not is_internal and 0 < calls[node] < calls[None]:
            names[node] = _clean_name(node.name)
    if len({names[node] for node in nodes if node.kind == "model" and not node.agent}) > 1:
        for node in nodes:
            node.agent = node.agent or names[node]


def _name_by_prompt(calls: list[Node]) -> None:
    """The last resort: calls whose system prompts start with the same sentence are one agent's."""
    names: dict[str, str] = {}
    for node in sorted(calls, key=lambda node: node.start or 0):
        introduced = next(filter(None, (_INTRODUCTION.search(message.text) for message in node.prompt[:2])), None)
        system = next((message.text.strip() for message in node.prompt if message.kind == "system"), "")
        opening = _FIRST_SENTENCE.findall(system)[0]
        if introduced or not opening:
            node.agent = introduced[1] if introduced else ASSISTANT
        else:
            node.agent = names.setdefault(opening, f"{ASSISTANT} {len(names) + 1}" if names else ASSISTANT)


def _adopt_subagents(root: Node) -> None:
    """Some tracers put an agent that runs as a tool beside its caller. Find the tool by its time and arguments."""
    order = [node for node, is_start in timeline(root) if is_start]
    questions: dict[Node, str] = {}
    for call in (node for node in order if node.kind == "model" and node.prompt):
        above: Node | None = call
        while above and above not in questions:
            questions[above], above = call.prompt[-1].text.strip(), above.parent
    running: dict[str, Node] = {}
    in_a_tool: set[Node] = set()
    for node in order:
        if node.parent and (node.parent.kind == "tool" or node.parent in in_a_tool):
            in_a_tool.add(node)
        if node.kind == "tool" and node not in questions:
            running |= dict.fromkeys(argument_texts(node.arguments), node)
        elif node.kind == "agent" and node not in in_a_tool:
            tool = running.get(questions.get(node, ""))
            node.parent = tool if tool and node.end and tool.end and node.end <= tool.end else node.parent
    for node in order:
        node.children = []
    for node in order[1:]:
        (node.parent or root).children.append(node)


def _end_calls_at_their_tools(siblings: list[Node]) -> None:
    """A streamed call's span may last until the next reply, but the call is over once its tool runs."""
    callers: dict[str, Node] = {}
    for node in sort_by_start(siblings):
        if node.kind == "model" and node.reply:
            callers |= {call.name: node for call in node.reply[0].tool_calls}
        elif node.kind == "tool" and node.start and (caller := callers.get(node.name)) and caller.end:
            caller.end = min(caller.end, node.start)


def _mark_parallel(siblings: list[Node], working: dict[Node, tuple[int, int]]) -> None:
    rounds = Counter(node.round for node in siblings)
    for node in siblings:
        node.parallel = node.round is not None and rounds[node.round] > 1
    latest: Node | None = None
    for node in sorted((node for node in siblings if node in working), key=working.__getitem__):
        if latest and working[node][0] < working[latest][1]:
            latest.parallel = node.parallel = True
        if not latest or working[node][1] > working[latest][1]:
            latest = node
