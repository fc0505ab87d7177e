"""Who blames which step of a run: its verdicts, its label and its correction, in one form."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from attribution.core import MODES, Correction, Run, Verdict, same_agent

StatementKind = Literal["verdict", "label", "correction"]

_STATUS_TITLES = {"abstained": "Abstained", "pending": "Pending", "error": "Failed"}
_LEAST_VISIBLE_PROBABILITY = 0.005


class Statement(NamedTuple):
    """What a method, the label or a person says of a run."""

    kind: StatementKind
    name: str
    title: str
    step: int | None
    """None if it blames no step of the run."""
    reason: str
    aside: str = ""
    """A verdict's confidence, a label's origin, or a correction's author and date."""
    modes: tuple[str, ...] = ()
    others: tuple[int, ...] = ()
    """Runners-up, or other acceptable steps."""
    verdict: Verdict | None = None

    @property
    def is_guess(self) -> bool:
        return self.verdict is not None and self.verdict.is_guess

    @property
    def tone(self) -> str:
        """A guess is not coloured as a verdict."""
        return "guess" if self.is_guess else self.kind

    @property
    def byline(self) -> str:
        return ", ".join(filter(None, [self.name, self.aside]))


class Pick(NamedTuple):
    """The part of a statement that a figure marks. It is quick to hash, so figures are cached by it."""

    name: str
    kind: StatementKind
    step: int
    others: tuple[int, ...] = ()
    probabilities: tuple[tuple[int, float], ...] = ()
    """A verdict's steps with their probabilities, except those too small to see."""
    is_guess: bool = False


def statements_of(run: Run, verdicts: dict[str, Verdict], correction: Correction | None) -> Iterator[Statement]:
    """The verdicts in the order given, then the label, then the correction."""
    yield from (statement_of_verdict(name, verdict) for name, verdict in verdicts.items())
    if label := run.label:
        step = label.step if label.step in range(len(run.steps)) else None
        others = tuple(other for other in label.other_steps if other in range(len(run.steps)))
        modes = mode_names(fault.mode for fault in label.faults)
        yield Statement("label", "label", label.summary, step, label.reason or "", label.origin or "", modes, others)
    if correction:
        title, signed = correction.summary, f"{correction.author}, {correction.time:%d %b %Y}"
        modes, others = mode_names(filter(None, [correction.mode])), correction.other_steps
        yield Statement("correction", "correction", title, correction.step, correction.reason, signed, modes, others)


def picks_of(run: Run, verdicts: dict[str, Verdict], correction: Correction | None) -> tuple[Pick, ...]:
    """A pick for each statement that blames a step. The leading verdict comes first."""
    return tuple(
        Pick(each.name, each.kind, each.step, each.others, _probabilities(each.verdict), each.is_guess)
        for each in statements_of(run, verdicts, correction)
        if each.step is not None
    )


def blamed_step(picks: Sequence[Pick]) -> int | None:
    """The step that the leading verdict blames."""
    return picks[0].step if picks and picks[0].kind == "verdict" else None


def suggested_mode(verdicts: dict[str, Verdict], step: int) -> str | None:
    """The failure mode that the most trusted verdict on this step gives its agent."""
    faults = ((verdict, fault) for verdict in verdicts.values() if verdict.step == step for fault in verdict.faults)
    return next((f.mode for verdict, f in faults if f.mode in MODES and same_agent(f.agent, verdict.agent)), None)


def mode_names(modes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(MODES.get(mode, mode) for mode in modes))


def statement_of_verdict(name: str, verdict: Verdict) -> Statement:
    if verdict.status != "ok":
        return Statement("verdict", name, _STATUS_TITLES[verdict.status], None, verdict.reason, verdict=verdict)
    title = verdict.headline
    confidence = "" if verdict.confidence is None or verdict.is_guess else f"{verdict.confidence:.0%} sure"
    modes = mode_names(fault.mode for fault in verdict.faults)
    runners_up = tuple(other.step for other in verdict.runners_up)
    return Statement("verdict", name, title, verdict.step, verdict.reason, confidence, modes, runners_up, verdict)


def _probabilities(verdict: Verdict | None) -> tuple[tuple[int, float], ...]:
    ranking = verdict.ranking if verdict else ()
    return tuple((item.step, item.probability) for item in ranking if item.probability >= _LEAST_VISIBLE_PROBABILITY)
