"""Whose work each span is, and where a trace branches."""

import re
from collections import Counter

from attribution.readers.builder.links import ASSISTANT
from attribution.readers.fields import Record, as_int, as_name
from attribution.readers.text import decoded
from attribution.readers.traces.payloads import texts_in
from attribution.readers.traces.tree import Node, by_start, descend, moments

# Whose work each span is. The agent is rarely named on the model call itself.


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


# Where a trace branches: agents that run as tools, and work that goes on at the same time.


Interval = tuple[int, int]


def find_branches(root: Node) -> None:
    _adopt_subagents(root)
    nodes = descend(root)
    for node in nodes:
        _end_calls_at_their_tools(node.children)
    working: dict[Node, Interval] = {}  # only calls count: a span may stay open long after its work
    for node in reversed(nodes):
        thinkers = [child for child in node.children if child.thinks or child.kind in ("model", "agent")]
        node.thinks = bool(thinkers)
        _mark_parallel(thinkers, working)
        times = [working[child] for child in node.children if child in working]
        works = node.kind in ("model", "tool") or (node.kind == "agent" and node.output and not node.thinks)
        if works and node.start and node.end:
            times.append((node.start, node.end))
        if times:
            working[node] = min(start for start, _ in times), max(end for _, end in times)


def _adopt_subagents(root: Node) -> None:
    """Some tracers put an agent that runs as a tool beside its caller. Its time and its question give it away."""
    order = [moment.node for moment in moments(root) if moment.begins]
    asked: dict[Node, str] = {}
    for call in (node for node in order if node.kind == "model" and node.given):
        above: Node | None = call
        while above and above not in asked:
            asked[above], above = call.given[-1].text.strip(), above.parent
    running: dict[str, Node] = {}
    in_a_tool: set[Node] = set()
    for node in order:
        if node.parent and (node.parent.kind == "tool" or node.parent in in_a_tool):
            in_a_tool.add(node)
        if node.kind == "tool" and node not in asked:
            running |= dict.fromkeys(texts_in(node.arguments), node)
        elif node.kind == "agent" and node not in in_a_tool:
            tool = running.get(asked.get(node, ""))
            node.parent = tool if tool and node.end and tool.end and node.end <= tool.end else node.parent
    for node in order:
        node.children = []
    for node in order[1:]:
        (node.parent or root).children.append(node)


def _end_calls_at_their_tools(siblings: list[Node]) -> None:
    """A streamed call's span may last until the next reply, but the call is over once its tool runs."""
    callers: dict[str, Node] = {}
    for node in by_start(siblings):
        if node.kind == "model" and node.said:
            callers |= {call.name: node for call in node.said[0].tool_calls}
        elif node.kind == "tool" and node.start and (caller := callers.get(node.name)) and caller.end:
            caller.end = min(caller.end, node.start)


def _mark_parallel(siblings: list[Node], working: dict[Node, Interval]) -> None:
    rounds = Counter(node.round for node in siblings)
    for node in siblings:
        node.parallel = node.round is not None and rounds[node.round] > 1
    busy: Node | None = None
    for node in sorted((node for node in siblings if node in working), key=working.__getitem__):
        if busy and working[node][0] < working[busy][1]:
            busy.parallel = node.parallel = True
        if not busy or working[node][1] > working[busy][1]:
            busy = node
