"""What to show a model, which steps to ask about, and which of those that it names to go on with."""

from attribution.core import Trajectory
from attribution.judges import Answer, State
from attribution.methods.context import Context


def whole(trajectory: Trajectory) -> State:
    return State(range(len(trajectory.steps)))


def steps_to_judge(trajectory: Trajectory, context: Context) -> list[int]:
    """What agents wrote, without bookkeeping. The others stay in view as context."""
    work = [step.index for step in trajectory.steps if step.kind == "agent" and step.purpose != "routing"]
    return work if work and not context.settings.all_steps else list(range(len(trajectory.steps)))


def leading(answer: Answer, most: int) -> list[int]:
    """The likeliest steps, without those that only share what the model left over."""
    chances = answer.steps
    least = min(chances.values())
    named = [step for step in chances if chances[step] > least] if list(chances.values()).count(least) > 1 else []
    return (named or list(chances))[:most]
