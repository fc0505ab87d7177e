"""Who asked whom: which earlier step each step answers."""

from collections.abc import Sequence

from attribution.core import Step


def find_requests(steps: Sequence[Step]) -> dict[int, int]:
    """Map a tool's result to the step that called it, and an agent's reply to the message addressed to it."""
    asked: dict[int, int] = {}
    calls: dict[str, int] = {}
    addressed: dict[str, int] = {}
    last_agent: dict[int | None, int] = {}
    for step in steps:
        if step.purpose == "routing":
            continue
        request = addressed.get(step.agent.casefold())
        if request is not None and steps[request].kind == "system" and step.saw and request not in step.saw.steps:
            request = None  # a prompt for another agent of the same name
        elif not step.tool_calls:  # an agent that calls tools is still at work on its instruction
            addressed.pop(step.agent.casefold(), None)
        if step.kind == "tool":
            known = (calls.get(step.call_id or ""), request, last_agent.get(step.parent))
            request = next((index for index in known if index is not None), None)
        if request is not None:
            asked[step.index] = request
        if step.kind == "agent":
            last_agent[step.parent] = step.index
        calls.update({call.id: step.index for call in step.tool_calls if call.id})
        for name in step.recipient.split(",") if step.recipient and step.kind != "tool" else ():
            addressed[name.strip().casefold()] = step.index
    return asked
