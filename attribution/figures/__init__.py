"""Pure functions from evidence and verdicts to plotly figures and pyvis graphs."""

from attribution.figures.blame import blame_path, failure_step, overlay
from attribution.figures.graphs import agent_graph, blame_graph, path_graph, run_graph
from attribution.figures.picks import Pick, picks_of
from attribution.figures.timeline import timeline, window_around

__all__ = [
    "Pick",
    "agent_graph",
    "blame_graph",
    "blame_path",
    "failure_step",
    "overlay",
    "path_graph",
    "picks_of",
    "run_graph",
    "timeline",
    "window_around",
]
