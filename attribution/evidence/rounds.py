"""Steps grouped into rounds, so that a long run reads as a short list."""

from collections.abc import Sequence
from dataclasses import dataclass

from attribution.core import Step


@dataclass(frozen=True)
class Round:
    first: int
    last: int
    lead: int
    """The step that best says what the round is about."""


def find_rounds(steps: Sequence[Step]) -> list[Round]:
    """Where agents address one another, a round is an instruction and all that answers it.

    Elsewhere it lasts until someone who has had a turn takes another. Bookkeeping joins the round that it leads to.
    """
    lead = next((step.agent for step in steps if step.kind == "agent" and step.recipient), None)
    instructions = sum(step.agent == lead and bool(step.recipient) for step in steps)
    starts = [0]
    spoken: set[str] = set()
    previous: Step | None = None
    for step in steps:
        if step.purpose == "routing":
            continue
        if previous and spoken and _opens_round(step, previous, spoken, lead if instructions > 1 else None):
            start = step.index
            handing_over = bool(previous.recipient) and previous.agent == step.agent
            floor = previous.index + 1 if handing_over else previous.index
            while start - 1 > floor and steps[start - 1].agent == step.agent:
                start -= 1
            starts.append(start)
            spoken = set()
        if step.kind == "agent":
            spoken.add(step.agent)
        previous = step
    return [_round(steps[first:end]) for first, end in zip(starts, [*starts[1:], len(steps)], strict=True)]


def _opens_round(step: Step, previous: Step, spoken: set[str], lead: str | None) -> bool:
    if step.kind != "agent":
        return step.kind == "user"
    if step.purpose == "replan":
        return previous.purpose != "replan"
    if lead:
        return step.agent == lead and bool(step.recipient)
    reports_result = previous.kind == "tool" and spoken == {step.agent} and not step.tool_calls
    return step.agent in spoken and step.agent != previous.agent and not reports_result


def _round(steps: Sequence[Step]) -> Round:
    spoken = [step for step in steps if step.purpose != "routing" and step.kind in ("agent", "user") and step.content]
    return Round(steps[0].index, steps[-1].index, (spoken or steps)[0].index)
