"""Everything that a trajectory shows without a model. Each part is computed on first use."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

from pydantic import TypeAdapter

from attribution.core import Graph, Quote, Trajectory, gc_paused
from attribution.evidence import rules, suspects, tool_use
from attribution.evidence.ending import Ending, FinalAnswer, find_answer, find_answer_origin, find_ending
from attribution.evidence.graph import observed_graph
from attribution.evidence.index import Round, RunIndex, find_rounds
from attribution.evidence.signals import SIGNAL_NAMES, Signal
from attribution.evidence.signals.conversation import find_contradictions, find_no_replies, find_repeats, find_replans
from attribution.evidence.signals.errors import find_errors, find_false_successes, find_repairs
from attribution.evidence.signals.false_alarms import dismiss_false_alarms
from attribution.evidence.signals.suspect_values import find_suspect_values, find_wrong_sums
from attribution.evidence.task_conditions import Condition, find_conditions, has_firm_condition

_SIGNALS = TypeAdapter(list[Signal])
_SEVERITY = {kind: rank for rank, kind in enumerate(SIGNAL_NAMES)}


class Evidence:
    def __init__(
        self, trajectory: Trajectory, stored_signals: str | None = None, *, earlier: "Evidence | None" = None
    ) -> None:
        """Either of the optional arguments saves most of the work on a long run, and neither changes a result.

        Args:
            stored_signals: The JSON of this trajectory's signals.
            earlier: The evidence of an earlier state of the same log. No reference to it is kept.
        """
        self.trajectory = trajectory
        if earlier:
            with gc_paused():
                self.run_index = RunIndex(trajectory, earlier.run_index)
        if stored_signals:
            self.matches = _SIGNALS.validate_json(stored_signals)

    def signals_json(self) -> str:
        return _SIGNALS.dump_json(self.matches).decode()

    @cached_property
    @gc_paused()
    def run_index(self) -> RunIndex:
        return RunIndex(self.trajectory)

    @cached_property
    def rounds(self) -> list[Round]:
        return find_rounds(self.trajectory.steps)

    @cached_property
    def errors(self) -> list[Signal]:
        return find_errors(self.run_index)

    @cached_property
    def repaired(self) -> dict[int, int]:
        """For each error that was repaired, the step that repaired it."""
        return find_repairs(self.run_index, self.errors)

    @cached_property
    @gc_paused()
    def matches(self) -> list[Signal]:
        """The signals, and among them the false alarms that were dismissed."""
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
        unique = {(signal.step, _SEVERITY[signal.kind]): signal for signal in found}
        return dismiss_false_alarms(self.run_index, [unique[key] for key in sorted(unique)], self.repaired)

    @cached_property
    def signals(self) -> list[Signal]:
        """In step order; within a step, the most severe first."""
        return [signal for signal in self.matches if not signal.dismissed]

    @cached_property
    def signals_by_step(self) -> dict[int, list[Signal]]:
        return {step: list(signals) for step, signals in groupby(self.signals, lambda signal: signal.step)}

    @cached_property
    def answer(self) -> FinalAnswer | None:
        return find_answer(self.run_index)

    @cached_property
    def shown_answer(self) -> FinalAnswer | None:
        """The answer to show as the run's result. Words that a tool call followed tell of an earlier state."""
        steps = reversed(self.trajectory.steps)
        last_call = next((step.index for step in steps if step.kind == "tool" or step.tool_calls), 0)
        return find_answer(self.run_index, since=last_call) or self.answer

    @cached_property
    def answer_origin(self) -> int | None:
        """The agent's step in which the answer first appears, or whose tool call returned it."""
        return find_answer_origin(self.run_index, self.answer)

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
    def prior_graph(self) -> Graph:
        """The graph that stored networks read, with the edges of false alarms too."""
        return observed_graph(self.run_index, self.matches, self.repaired)

    @cached_property
    @gc_paused()
    def suspicions(self) -> list[rules.Suspicion]:
        """What the heuristic's rules found, in step order."""
        run, calls = self.run_index, tool_use.find_calls(self.run_index, self.errors)
        matched = self._apply_rules(self.signals)
        reported = (each for each in matched if suspects.is_reported(run, each, self.answer_origin))
        found = list(suspects.with_calls(reported, self.signals, calls))
        found += suspects.cut_replies(run, self.errors)
        for rule in tool_use.RULES:
            found += rule(run, calls)
        return list(rules.discount_later(list({(each.step, each.rule): each for each in found}.values())))

    @cached_property
    @gc_paused()
    def prior_suspicions(self) -> list[rules.Suspicion]:
        """What the rules match, false alarms included. Stored rankers add to these, so they never change."""
        return list(rules.discount_later(self._apply_rules(self.matches)))

    def _apply_rules(self, signals: list[Signal]) -> list[rules.Suspicion]:
        unrepaired = [error for error in self.errors if error.step not in self.repaired]
        return [
            *rules.false_statements(self.run_index, signals, self.answer),
            *self._made_up_data,
            *rules.failed_calls(self.run_index, signals, unrepaired, self.ending),
            *rules.missing_replies(self.run_index, signals, self.ending),
            *rules.loops(self.run_index, signals),
            *self._departures_from_task,
        ]

    @cached_property
    def _made_up_data(self) -> list[rules.Suspicion]:
        return rules.made_up_data(self.run_index)

    @cached_property
    def _departures_from_task(self) -> list[rules.Suspicion]:
        run = self.run_index
        dropped = rules.dropped_conditions(run, self.conditions) if has_firm_condition(run) else ()
        return [*dropped, *rules.off_task(run)]

    def strongest_suspicions(self, step: int, most: int = 2) -> list[rules.Suspicion]:
        """The strongest rules that fired at a step."""
        own = [suspicion for suspicion in self.suspicions if suspicion.step == step]
        return sorted(own, key=lambda suspicion: -suspicion.weight)[:most]

    def quotes_for(self, step: int, suspicions: Sequence[rules.Suspicion] = ()) -> tuple[Quote, ...]:
        """The quotes of these suspicions, or else the step's first sentence."""
        quotes = dict.fromkeys(quote for suspicion in suspicions for quote in suspicion.quotes)
        return tuple(quotes) or self.run_index.texts[step].opening()

    @cached_property
    def position_scores(self) -> list[float]:
        """For each step, the log-odds that it is the decisive one, from its position alone."""
        return rules.score_positions(self.run_index, self.answer_origin)

    @cached_property
    def probabilities(self) -> list[float]:
        """For each step, how likely it is to be the decisive one, by position and suspicions together."""
        return suspects.rank_steps(self.run_index, self.position_scores, self.suspicions)

    @cached_property
    def prior_probabilities(self) -> list[float]:
        """The probabilities that a ranker starts from."""
        return rules.step_probabilities(self.trajectory.steps, self.position_scores, self.prior_suspicions)
