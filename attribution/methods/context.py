"""What a method may use besides the trajectory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from attribution.core import Options, Ranked, UsageError, Verdict
from attribution.evidence import Evidence
from attribution.judges import Judge, Templates


@dataclass(frozen=True)
class Context:
    """Made anew for each verdict. Nothing in it leads to a label."""

    evidence: Evidence
    system: str = ""
    """The agent system that produced the run."""
    home: Path | None = None
    """The workspace folder, if there is one."""
    options: Options = field(default_factory=Options)
    templates: Templates = field(default_factory=Templates)
    make_judge: Callable[[], Judge] | None = None
    """None if no model is named."""
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    @cached_property
    def judge(self) -> Judge:
        if self.make_judge is None:
            raise UsageError("This needs a model. Name one with --model, or in the dashboard's sidebar.")
        return self.make_judge()

    @property
    def judged(self) -> bool:
        return "judge" in vars(self)

    def prompt(self, template: str, /, **values: object) -> str:
        return self.templates.render(template, **values)

    def run(self, name: str) -> Verdict:
        """Another method's verdict on the same run. What it asks the model counts towards this verdict's usage."""
        from attribution.methods.registry import resolve

        method = resolve(name, self)
        if method.name not in self._verdicts:
            trajectory = self.evidence.trajectory
            verdict = _only_step(self) if method.is_needless(trajectory) else method.function(trajectory, self)
            self._verdicts[method.name] = verdict.model_copy(update={"ran": verdict.ran or method.name})
        return self._verdicts[method.name]


def _only_step(context: Context) -> Verdict:
    agent = context.evidence.trajectory.steps[0].agent
    reason = "The run has one step, so no model was asked."
    return Verdict(agent=agent, step=0, reason=reason, ranking=[Ranked(step=0, probability=1)])
