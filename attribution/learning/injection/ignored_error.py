"""A tool fails, and the agent that reads the failure goes on as if it had worked."""

import json
import re
from random import Random

from attribution.core import Span, Step
from attribution.evidence import Evidence
from attribution.learning.injection.edits import Planted, rewritten

_CAUSES = (
    "request timed out after {seconds} seconds",
    "read timed out (timeout={seconds})",
    "HTTP {status} from the upstream service",
    "status {status}, retry after {seconds}s",
    "connection refused",
    "connection reset by peer",
    "rate limit exceeded, try again in {seconds} seconds",
    "permission denied",
    "quota exceeded",
    "the service is unavailable",
)
_EXCEPTIONS = ("RuntimeError", "OSError", "ConnectionError")


def ignored_error(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """What the steps from `index` on took from the result, they now claim with nothing behind it."""
    reading = evidence.reading
    result = next(iter(reading.before(index, 1)), None)
    failed = {error.step for error in evidence.errors}
    if result is None or result.index in failed or not result.given_parts or result.step.kind not in ("tool", "agent"):
        return None
    call = reading.steps[evidence.asked.get(result.index, result.index)]
    if any(made.name.startswith(("transfer", "handoff", "think")) for made in call.tool_calls):
        return None
    texts = iter([_failure(evidence, result.step, result.given_parts[0][1], random)])

    def change(text: str, span: Span | None) -> str:
        own_words = span is None and result.step.kind == "agent"
        leading_noise = span is not None and span.kind == "noise" and span.start < result.given_parts[0][0]
        return text if own_words or leading_noise else next(texts, "")

    steps = list(reading.steps)
    steps[result.index] = rewritten(result.step, change)
    reason = f"The tool fails at step {result.index}, but {steps[index].agent} goes on as if it had worked."
    return Planted(steps, index, reason, evidence.trajectory.final_answer)


def _failure(evidence: Evidence, result: Step, output: str, random: Random) -> str:
    """A failure that the same tool had elsewhere in the run, or else one in the manner of its output."""
    others = [evidence.trajectory.steps[error.step] for error in evidence.errors]
    if real := [step.text for step in others if step.kind == "tool" and step.agent == result.agent and step.text]:
        return random.choice(real)
    cause = random.choice(_CAUSES).format(seconds=random.randint(5, 120), status=random.choice((429, 500, 502, 503)))
    if output.lstrip().startswith(("{", "[")):
        return json.dumps(random.choice(({"error": cause}, {"status": "error", "message": cause})))
    if ran := re.match(r"(exit ?code\W+)0", output, re.IGNORECASE):
        return f"{ran[1]}1\n{random.choice(_EXCEPTIONS)}: {cause}"
    return f"{random.choice(('Error', 'ERROR', 'Failed', 'Request failed'))}: {cause}"
