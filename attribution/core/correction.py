"""A person's call on a run."""

import getpass
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from attribution.core.errors import UsageError
from attribution.core.run import same_agent
from attribution.core.settings import load_settings
from attribution.core.text import clean, listing
from attribution.core.trajectory import Trajectory

Call = Literal["blame", "not_agent", "unsure"]


class Correction(BaseModel, frozen=True):
    """Never changed once saved: a later correction of the same run outranks it."""

    call: Call = "blame"
    agent: str | None = None
    step: int | None = None
    other_steps: tuple[int, ...] = ()
    reason: str = ""
    blind: bool = False
    """Made with the label and the verdicts hidden."""
    author: str
    time: datetime

    @property
    def summary(self) -> str:
        if self.call == "blame":
            return f"{self.agent}, step {self.step}"
        return "Unsure" if self.call == "unsure" else "Not an agent's fault"


def make_correction(
    trajectory: Trajectory,
    call: Call = "blame",
    *,
    step: int | None = None,
    agent: str | None = None,
    other_steps: Sequence[int] = (),
    reason: str = "",
    blind: bool = False,
) -> Correction:
    """Check a call against its run, and sign it. The agent defaults to the step's author."""
    signed = Correction(call=call, reason=clean(reason).strip(), blind=blind, author=_author(), time=datetime.now(UTC))
    if call != "blame":
        return signed
    if step is None:
        raise UsageError("Name the step to blame.")
    for index in (step, *other_steps):
        if not 0 <= index < len(trajectory.steps):
            raise UsageError(f"This run has no step {index}. Its steps are 0 to {len(trajectory.steps) - 1}.")
    wanted = agent or trajectory.steps[step].agent
    name = next((speaker for speaker in trajectory.speakers if same_agent(speaker, wanted)), None)
    if name is None:
        raise UsageError(f"This run has no agent called {wanted!r}. It has {listing(trajectory.speakers, 12)}.")
    others = tuple(sorted(set(other_steps) - {step}))
    return signed.model_copy(update={"agent": name, "step": step, "other_steps": others})


def _author() -> str:
    try:
        return load_settings().author or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
