"""Which steps ran side by side, so that neither can have seen the other."""

from collections.abc import Sequence

from attribution.core import Step

Branch = tuple[int, str]
"""The step that started it, and the agent, where that step started several at once."""

MAIN: Branch = (-1, "")
_DEEPEST = 64


class Branches:
    def __init__(self, steps: Sequence[Step], asked: dict[int, int]) -> None:
        self._steps = steps
        self.of: list[Branch] = []
        """Each step's branch."""
        for step in steps:
            caller = asked.get(step.index) if step.kind == "tool" else None
            if step.parent is None or step.parent >= step.index:
                self.of.append(MAIN)
            elif caller is not None and steps[caller].parent == step.parent:
                self.of.append(self.of[caller])
            else:
                starter = steps[step.parent]
                fans_out = len(starter.tool_calls) > 1 or "," in (starter.recipient or "")
                self.of.append((step.parent, step.agent if fans_out else ""))

    def reaches(self, earlier: int, step: int) -> bool:
        """A step can know its own branch, the branches started from it, and what led up to its own."""
        mine, theirs = self.of[step], self.of[earlier]
        started, nested = None, False
        for _ in range(_DEEPEST):
            if mine == theirs:
                return started is None or (not nested and (earlier <= started or bool(self._steps[earlier].recipient)))
            if mine > theirs:
                started, mine = mine[0], self.of[mine[0]]
            else:
                nested, theirs = True, self.of[theirs[0]]
        return True
