"""The engine for traces, from end to end: the spans of a file become its runs."""

from attribution.core import Saw, count
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.drafting.threads import ASSISTANT
from attribution.readers.spans.agents import name_agents, read_names
from attribution.readers.spans.branches import find_branches
from attribution.readers.spans.doubles import drop_echoes, merge_wrappers
from attribution.readers.spans.node import WORK, Node
from attribution.readers.spans.steps import Walk
from attribution.readers.spans.tree import descend, grow_trees


def read_traces(nodes: list[Node]) -> list[Draft]:
    """A run for each trace, in the file's order. Traces of mere plumbing are left out, and counted in the others."""
    known: dict[str, list[Row]] = {}
    for node in nodes:
        node.known = known
    roots = grow_trees(nodes)
    for root in roots:
        read_names(root)
        merge_wrappers(root)
    if not any(map(_has_work, roots)):  # only the tops were exported, so their outputs are all there is
        for top in (node for root in roots for node in root.children if node.kind == "chain"):
            top.kind, top.agent = "agent", top.agent or ASSISTANT
    idle = sum(not _has_work(root) for root in roots)
    drop_echoes(roots)
    drafts: list[Draft] = []
    said: set[str] = set()
    for root in filter(_has_work, roots):
        find_branches(root)
        name_agents(root)
        draft = Walk(root).draft()
        if _continues(draft, said):
            draft.warn("This trace goes on from an earlier one. To read them as one run, put a span around both.")
        said |= {row.text for row in draft.rows if row.saw and len(row.text) > 15}
        if draft.rows:
            drafts.append(draft)
        else:
            idle += 1
    if idle:
        for draft in drafts:
            draft.warn(f"Left out: {count(idle, 'other trace')} in this file, with no call to a model or a tool.")
    return drafts


def _has_work(root: Node) -> bool:
    return any(node.kind in WORK for node in descend(root))


def _continues(draft: Draft, said: set[str]) -> bool:
    """Whether the first model call was given words that a model spoke in another trace."""
    first = next((row.saw for row in draft.rows if row.saw), Saw())
    return any(draft.rows[step].text in said for step in first.steps)
