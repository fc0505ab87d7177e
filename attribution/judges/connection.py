"""Trying out a model before any log is sent to it."""

import time
from uuid import uuid4

from attribution.core import Step, Trajectory
from attribution.judges.judge import Judge
from attribution.judges.questions import YES_OR_NO, Choice, State
from attribution.judges.service import Service


def check_connection(service: Service) -> str:
    """Put one small question to the model, and say how it went. A failure raises."""
    greeting = Step(index=0, agent="Tester", text=f"Hello. ({uuid4().hex[:8]})")  # never in the cache
    started = time.perf_counter()
    judge = Judge(service, Trajectory(task="Say hello.", steps=[greeting]))
    judge.ask(State([0]), [Choice("Does step 0 say hello?", YES_OR_NO)])
    model = service.model
    seconds, kind = time.perf_counter() - started, "decision" if model.decides else "chat"
    outcome = f"It answered in {seconds:.1f} s, as a {kind} model with {model.context:,} tokens."
    return outcome if model.priced else f"{outcome} Its price is unknown."
