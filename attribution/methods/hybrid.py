"""`hybrid` (arXiv 2505.00212): `all-at-once` names the agent, and `step-by-step` judges that agent's steps."""

from collections.abc import Iterator

from attribution.core import Trajectory, Verdict
from attribution.judges import Ask
from attribution.methods import all_at_once, step_by_step
from attribution.methods.asking import steps_to_judge
from attribution.methods.context import Context
from attribution.methods.method import Method


def hybrid(trajectory: Trajectory, context: Context) -> Verdict:
    overall = context.run("all-at-once")
    if found := step_by_step.first_error(trajectory, context, _steps_of(overall.agent, trajectory, context)):
        # The step can only be right if the agent is.
        agent = sum(r.probability for r in overall.ranking if trajectory.steps[r.step].agent == overall.agent)
        ranking = tuple(r.model_copy(update={"probability": round(r.probability * agent, 6)}) for r in found.ranking)
        confidence = ranking[0].probability if found.confidence and overall.confidence else None
        return found.model_copy(update={"ranking": ranking, "confidence": confidence})
    note = "no step of this agent was found wrong by itself, so the step is all-at-once's"
    return overall.with_working([], [note])


def worst_case(trajectory: Trajectory, context: Context) -> Iterator[Ask | str]:
    yield "all-at-once"
    busiest = max((_steps_of(agent, trajectory, context) for agent in trajectory.speakers), key=len)
    yield from step_by_step.worst_case(trajectory, context, busiest)


def _steps_of(agent: str | None, trajectory: Trajectory, context: Context) -> list[int]:
    return [i for i in steps_to_judge(trajectory, context) if trajectory.steps[i].agent == agent]


METHOD = Method(
    "hybrid",
    hybrid,
    "all-at-once names the agent, then step-by-step judges that agent's steps.",
    needs="model",
    options=("all_steps", "ascon_hints"),
    worst_case=worst_case,
    stamp=all_at_once.METHOD.stamp,
)
