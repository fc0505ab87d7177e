"""Which row of a figure each step goes in."""

from collections import Counter

from attribution.core import Trajectory

_MOST_LANES = 8


def lanes(trajectory: Trajectory) -> tuple[list[str], list[int]]:
    """The lanes' names, and each step's lane. Several tools share a lane, as do the quietest of a large team."""
    tools = {step.agent for step in trajectory.steps if step.kind == "tool"} - set(trajectory.agents)
    turns = Counter(step.agent for step in trajectory.steps if step.agent not in tools)
    own = set(turns) if len(turns) <= _MOST_LANES else {name for name, _ in turns.most_common(_MOST_LANES - 1)}
    names = [name for name in turns if name in own]
    lane = {name: position for position, name in enumerate(names)}
    for group, title in ((set(turns) - own, "others"), (tools, "tools")):
        if group:
            lane.update(dict.fromkeys(group, len(names)))
            names.append(title if len(group) > 1 else min(group))
    return names, [lane[step.agent] for step in trajectory.steps]
