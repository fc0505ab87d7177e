"""Pure functions from evidence and verdicts to plotly figures and pyvis graphs."""

from attribution.figures.graphs import (
    agent_graph,
    blame_graph,
    blame_path,
    failure_step,
    overlay,
    path_graph,
    run_graph,
)
from attribution.figures.layout import Pick, picks_of
from attribution.figures.timeline import timeline, window_around
