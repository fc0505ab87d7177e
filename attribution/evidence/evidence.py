"""Everything that a trajectory shows without a model. Each part is computed on first use."""

from collections.abc import Sequence
from functools import cached_property

from pydantic import TypeAdapter

from attribution.core import Graph, Quote, Trajectory, gc_paused
from attribution.evidence.conditions import Condition, find_conditions
from attribution.evidence.ending import Ending, FinalAnswer, find_answer, find_answer_origin, find_ending, find_terms
from attribution.evidence.graph import observed_graph
from attribution.evidence.index import Round, RunIndex, find_rounds
from attribution.evidence.rules import Suspicion, find_suspicions, score_positions, step_probabilities
from attribution.evidence.signals import SIGNAL_NAMES, Signal
from attribution.evidence.signals.conversation import find_contradictions, find_no_replies, find_repeats, find_replans
from attribution.evidence.signals.errors import find_errors, find_false_successes, find_repairs
from attribution.evidence.signals.values import find_suspect_values, find_wrong_sums

_SIGNALS = TypeAdapter(list[Signal])


class Evidence:
    def __init__(self, trajectory: Trajectory, stored_signals: str | None = None) -> None:
        """`stored_signals` is the JSON of this trajectory's signals. It saves most of the work on a long run."""
        self.trajectory = trajectory
        if stored_signals:
            self.signals = _SIGNALS.validate_json(stored_signals)

    def signals_json(self) -> str:
        return _SIGNALS.dump_json(self.signals).decode()

    @cached_property
    @gc_paused()
    def run_index(self) -> RunIndex:
        return RunIndex(self.trajectory)

    @property
    def replies_to(self) -> dict[int, int]:
        """For each reply or tool result, the step that it answers."""
        return self.run_index.replies_to

    @cached_property
    def rounds(self) -> list[Round]:
        return find_rounds(self.trajectory.steps)

    @cached_property
    def errors(self) -> list[Signal]:
        return list(find_errors(self.run_index))

    @cached_property
    def repaired(self) -> dict[int, int]:
        """For each error that was repaired, the step that repaired it."""
        return find_repairs(self.run_index, self.errors)

    @cached_property
    @gc_paused()
    def signals(self) -> list[Signal]:
        """In step order; within a step, the most severe first."""
        found = [
            *self.errors,
            *find_false_successes(self.run_index, self.errors, self.repaired),
            *find_no_replies(self.run_index),
            *find_repeats(self.run_index),
            *find_replans(self.run_index),
            *find_suspect_values(self.run_index),
            *find_wrong_sums(self.run_index),
            *find_contradictions(self.run_index),
        ]
        severity = list(SIGNAL_NAMES)
        unique = {(signal.step, severity.index(signal.kind)): signal for signal in found}
        return [unique[key] for key in sorted(unique)]

    @cached_property
    def signals_by_step(self) -> dict[int, list[Signal]]:
        by_step: dict[int, list[Signal]] = {}
        for signal in self.signals:
            by_step.setdefault(signal.step, []).append(signal)
        return by_step

    @cached_property
    def answer(self) -> FinalAnswer | None:
        return find_answer(self.run_index)

    def terms(self, answer: str) -> tuple[str, ...]:
        """The values in an answer that are worth tracing."""
        return find_terms(answer, self.run_index)

    @cached_property
    def answer_origin(self) -> int | None:
        """The agent's step in which the answer first appears, or whose tool call returned it."""
        step = find_answer_origin(self.run_index, self.answer)
        return self.replies_to.get(step) if step is not None and self.trajectory.steps[step].kind == "tool" else step

    @cached_property
    def ending(self) -> Ending:
        return find_ending(self.run_index, self.errors)

    @cached_property
    @gc_paused()
    def conditions(self) -> list[Condition]:
        return find_conditions(self.run_index)

    @cached_property
    @gc_paused()
    def graph(self) -> Graph:
        return observed_graph(self.run_index, self.signals, self.repaired)

    @cached_property
    @gc_paused()
    def suspicions(self) -> list[Suspicion]:
        """What the heuristic's rules found, in step order."""
        return find_suspicions(
            self.run_index, self.signals, self.errors, self.repaired, self.conditions, self.answer, self.ending
        )

    def strongest_suspicions(self, step: int, most: int = 2) -> list[Suspicion]:
        """The strongest rules that fired at a step."""
        own = [suspicion for suspicion in self.suspicions if suspicion.step == step]
        return sorted(own, key=lambda suspicion: -suspicion.weight)[:most]

    def quotes_for(self, step: int, suspicions: Sequence[Suspicion] = ()) -> tuple[Quote, ...]:
        """The quotes of these suspicions, or else the step's first sentence."""
        quotes = dict.fromkeys(quote for suspicion in suspicions for quote in suspicion.quotes)
        return tuple(quotes) or self.run_index.texts[step].opening()

    @cached_property
    def position_scores(self) -> list[float]:
        """For each step, the log-odds that it is the decisive one, from its position alone."""
        return score_positions(self.run_index, self.answer_origin)

    @cached_property
    def probabilities(self) -> list[float]:
        """For each step, how likely it is to be the decisive one, by position and suspicions together."""
        return step_probabilities(self.trajectory.steps, self.position_scores, self.suspicions)
