"""Which steps ran side by side, so that neither can have seen the other."""

from collections.abc import Sequence

from attribution.core import Step

Branch = tuple[int, str]
"""The step that started it, and what tells it from the others that this step started."""

MAIN: Branch = (-1, "")
_DEEPEST = 64


class Branches:
    def __init__(self, steps: Sequence[Step], asked: dict[int, int]) -> None:
        self._steps = steps
        self.of: list[Branch] = []
        """Each step's branch."""
        self._latest: dict[tuple[int, str], Branch] = {}
        self._claimed: set[int] = set()
        for step in steps:
            caller = asked.get(step.index) if step.kind == "tool" else None
            if step.parent is None or step.parent >= step.index:
                self.of.append(MAIN)
            elif caller is not None and steps[caller].parent == step.parent:
                self.of.append(self.of[caller])
            else:
                self._latest[step.parent, step.agent] = branch = self._under(steps[step.parent], step)
                self.of.append(branch)

    def _under(self, starter: Step, step: Step) -> Branch:
        """What a model was given tells its branch, even among agents of one name. Failing that, the name does."""
        fans_out = len(starter.tool_calls) > 1 or "," in (starter.recipient or "")
        if step.saw is None or (starter.tool_calls and not fans_out):
            return self._latest.get((starter.index, step.agent), (starter.index, step.agent if fans_out else ""))
        seen = [i for i in step.saw.steps if i < step.index and self._steps[i].parent == starter.index]
        spoken = [i for i in seen if self._steps[i].kind == "agent"]
        branch = self.of[max(spoken)] if spoken else (starter.index, f"#{step.index}")
        for prompt in (i for i in seen if self._steps[i].kind != "agent" and not self._steps[i].call_id):
            if prompt not in self._claimed:  # it belongs to the first branch that read it
                self._claimed.add(prompt)
                self.of[prompt] = branch
        return branch

    def lineage(self, step: int) -> list[Branch]:
        """The step's branch, the one that started that, and so on up."""
        branches = [self.of[step]]
        while branches[-1] != MAIN and len(branches) < _DEEPEST:
            branches.append(self.of[branches[-1][0]])
        return branches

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
