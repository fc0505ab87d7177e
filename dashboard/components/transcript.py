"""The transcript's rows. They hold previews only: the whole text of one step goes to the step pane."""

from typing import Any

from attribution.core import one_line
from attribution.evidence import Evidence, preview

_DEEPEST = 3
"""How far a subagent's rows are indented at most."""


def transcript_rows(evidence: Evidence) -> dict[str, Any]:
    depths: list[int] = []
    for step in evidence.trajectory.steps:
        depths.append(0 if step.parent is None else min(depths[step.parent] + 1, _DEEPEST))
    rows = [
        [
            one_line(step.agent, 60),
            one_line(step.recipient or "", 40),
            "routing" if step.purpose == "routing" else step.kind,
            preview(step, 90),
            [signal.name for signal in evidence.signals_by_step.get(step.index, ())],
            depths[step.index],
        ]
        for step in evidence.trajectory.steps
    ]
    return {"rows": rows, "rounds": [[part.first, part.last, part.lead] for part in evidence.rounds]}
