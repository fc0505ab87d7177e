"""The dependency graph. pyvis models it; its copy of vis-network draws it, with no request to anywhere."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import streamlit as st

from attribution.core import Edge, Graph, digest
from attribution.figures import graphs
from attribution.figures.blame_markers import Pick, blamed_step
from dashboard.components import mount
from dashboard.inspect_state import InspectState, PreparedRun

_MOST_STEPS = 600


def graph(page: InspectState) -> None:
    prepared, cursor = page.prepared, page.cursor
    with st.container(key="graph-library"):
        st.components.v2.component("misstep_vis", js=_library(), isolate_styles=False)(key="vis")
    first = cursor.step // _MOST_STEPS * _MOST_STEPS
    window = range(first, min(first + _MOST_STEPS, page.last + 1))
    focus = window if cursor.scope == "run" else cursor.step if cursor.scope == "path" else page.last
    # A replay must not show what a model inferred from the whole run.
    by_name = {name: v.graph for name, v in page.verdicts.items() if v.graph and page.until is None}
    name = max(by_name, key=lambda name: bool(by_name[name].findings), default="")  # BLADE's, if it has findings
    inferred = by_name.get(name)
    stamp = digest(prepared.stamp, name, inferred and inferred.model_dump_json())
    mount("graph", _drawing(prepared, inferred, stamp, cursor.scope, focus, page.picks) | {"inferredBy": name})


@st.cache_resource(max_entries=16, show_spinner="Drawing the graph…", hash_funcs={range: str, Pick: hash})
def _drawing(
    _prepared: PreparedRun, _inferred: Graph | None, stamp: str, scope: str, focus: int | range, picks: tuple[Pick, ...]
) -> dict[str, Any]:
    evidence, note, reasons = _prepared.evidence, "", []
    graph = graphs.overlay(evidence.graph, _inferred)
    blames = blamed_step(picks) is not None
    if isinstance(focus, range):
        network = graphs.run_graph(evidence, graph, picks, focus)
        note = f"Steps {focus.start} to {focus.stop - 1}. " * (len(focus) < len(_prepared.run.steps))
    elif scope == "path":
        network = graphs.path_graph(evidence, graph, picks, focus)
        reasons = [[found.source, found.sentence] for found in graph.findings if found.step == focus]
        reasons += [[edge.source, _reason(edge)] for edge in graph.edges if edge.step == focus]
    elif scope == "blame" and blames and picks[0].step <= focus:
        network = graphs.blame_graph(evidence, graph, picks, focus)
        path = [step for step in graphs.blame_path(evidence, graph, picks[0].step) if step <= focus]
        reasons = [[found.step, found.sentence] for found in graph.findings if found.step in path]
        if path[-1] < graphs.failure_step(evidence) <= focus:
            note = f"No edge leads on from step {path[-1]} to the failure at step {graphs.failure_step(evidence)}. "
    else:
        scope, network = "agents", graphs.agent_graph(evidence, graph, picks, focus)
    return {
        "scope": scope,
        "nodes": network.nodes,
        "edges": network.edges,
        "note": note,
        "reasons": reasons,
        "blames": blames,
    }


def _reason(edge: Edge) -> str:
    if not edge.observed:
        return f"Step {edge.step} {edge.relation.replace('_', ' ')} it, by inference ({edge.probability:.0%})."
    return edge.why if edge.why[:1].isupper() else f"Step {edge.step} {edge.why}."


@cache
def _library() -> str:
    """Sent separately from the drawing, so that the browser gets its 470 kB once."""
    spec = find_spec("pyvis")
    assert spec
    assert spec.origin
    source = (Path(spec.origin).parent / "lib/vis-9.1.2/vis-network.min.js").read_text("utf-8")
    return f"""const vis = {{}};
(function (exports, module) {{\n{source}\n}}).call(globalThis, vis, {{}});
export default () => {{ window.misstep.publish("vis", vis); }};"""
