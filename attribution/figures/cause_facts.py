"""What the Causes page and the reports say of causes, and of the runs that have no outcome."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from attribution.core import BASIS_WORDS, MODES, count, listing, one_line
from attribution.evidence import SIGNAL_NAMES
from attribution.figures.run_facts import experiment_name, short_check_name
from attribution.workspace import Cause, CauseSummary, RunQuery, Trait, Workspace
from attribution.workspace.summary_tables import Outline

BASIS_SENTENCES = {
    "correction": "A person said so.",
    "replay": "Confirmed by running again with the step repaired.",
    "model": "A model read the logs and says so. Check the examples.",
    "checks": "Shown by the grader's checks, or by a trial that passed.",
    "learned": "A trained model picked the steps. Check the examples.",
    "rule": "A suspect: a rule found it in the logs, and nothing shows yet that it makes runs fail.",
}
UNGRADED_WARNING = "Nothing says whether these runs failed, so a fault that was found in one may have done no harm."
LOOK_FIRST_ORDER = (
    "First come the runs in which a fault was found, then those that did not finish or were interrupted, "
    "then those with the most repeats and errors. These are leads, not causes."
)
NOTHING_STANDS_OUT = (
    "Every run finished, with no error, repeat or interruption. That does not show that it did its task."
)
OUTCOMES_WOULD_TELL = "An outcomes table says which runs passed, so that causes are counted among real failures only."
MODEL_WOULD_TELL = "A model can read each log and name the step that most likely went wrong, even if nothing did."
MODEL_WOULD_EXPLAIN = "A model that reads the logs can say what went wrong where rules, checks and training cannot."

_LEADING = 3
_TRAITS = {
    "check": "The first check to fail is “{}”",
    "task": "The task is {}",
    "ending": "The run's ending is “{}”",
    "agent": "The agent at fault is {}",
    "handoff": "The step follows the handoff {}",
    "signal": "The step has the signal “{}”",
    "mode": "The failure mode is “{}”",
    "position": "The step is in the {} of the run",
}
_ENDINGS = {
    "error": "ended with an error",
    "provider error": "ended with a provider's error",
    "limit": "reached a limit",
    "unfinished": "did not finish",
    "finished": "finished",
}


class _Trouble(NamedTuple):
    """Its words in a tally, and in a lead."""

    tally: str
    lead: str


_INTERRUPTION, _ERROR = _Trouble("had an interruption", "Interrupted at"), _Trouble("had an error", "Error at")
_SIGNAL_TROUBLES = {
    SIGNAL_NAMES["false_success"]: _Trouble("claimed success after an error", "Claims success after an error at"),
    SIGNAL_NAMES["repeat"]: _Trouble("repeated a step", "Repeats itself at"),
    SIGNAL_NAMES["error"]: _ERROR,
}
"""The signals that tell of trouble whatever the task is."""


class Lead(NamedTuple):
    text: str
    """It may quote the log."""
    step: int | None


class TroubledRun(NamedTuple):
    key: str
    source: str
    task: str
    leads: list[Lead]


class Tally(NamedTuple):
    text: str
    """Such as `3 had an error`."""
    keys: list[str]


class UngradedRuns(NamedTuple):
    """What the logs alone show of the runs that have no outcome."""

    endings: list[Tally]
    """Each run is in exactly one."""
    troubles: list[Tally]
    runs: list[TroubledRun]
    """The first to look at, in the order of `LOOK_FIRST_ORDER`."""
    troubled: list[str]
    """The keys of all the runs that have a lead, in that order."""

    @property
    def tallies(self) -> list[Tally]:
        return self.endings + self.troubles

    @property
    def summary(self) -> str:
        """The troubles get their own sentence, as their runs are among those of the endings."""
        ended, met = (listing([one.text for one in part], len(part)) for part in (self.endings, self.troubles))
        return f"The logs alone show that {ended}." + f" On the way, {met}." * bool(self.troubles)


def headline(summary: CauseSummary, ungraded: bool) -> str:
    if ungraded:
        return f"{count(summary.no_outcome, 'run')} with no outcome"
    return f"{summary.failed:,} of {count(summary.failed + summary.passed, 'run')} failed"


def coverage(summary: CauseSummary, ungraded: bool) -> str:
    """How far the causes go. Of failed runs, it is empty if there are none."""
    found, explained = len(summary.causes), sum(cause.runs for cause in summary.causes)
    if ungraded:
        return f"A fault was found in {explained:,} of them." if found else "No fault was found in them."
    if not found:
        return ""
    largest = sum(cause.runs for cause in summary.causes[:_LEADING])
    leading = f", and the {_LEADING} largest for {largest:,}" * (found > _LEADING + 1)
    how_many = f"{explained:,}" if summary.no_cause else "all"
    return f"{count(found, 'cause')} account{'s' * (found == 1)} for {how_many} of them{leading}."


def no_cause_title(ungraded: bool) -> str:
    return "No fault found" if ungraded else BASIS_WORDS["guess"]


def versions(summary: CauseSummary, names: Mapping[str, str]) -> tuple[str, str] | None:
    """The names of the two experiments that a cause's change is between."""
    before, after = (experiment_name(name, names) for name in (summary.previous, summary.latest))
    return (before, after) if before else None


def unexplained(summary: CauseSummary) -> int:
    """How many runs have no cause, or only a step that a trained model picked."""
    return summary.no_cause + sum(cause.runs for cause in summary.causes if cause.basis == "learned")


def needs_fix(cause: Cause) -> bool:
    """It is open or has come back, and is not gone from the latest version."""
    return (cause.status == "open" or cause.regressed) and not (cause.before and cause.after == 0)


def change(cause: Cause) -> str:
    if cause.change is None or not (cause.before or cause.after):
        return ""
    if not cause.before or not cause.after:
        return "gone" if cause.before else "new"
    return f"{cause.change:+,}".replace("-", "−") if cause.change else "same"


def trait_sentence(trait: Trait) -> str:
    value = short_check_name(trait.value).partition(": ")[0] if trait.name == "check" else trait.value
    return _TRAITS[trait.name].format(one_line(MODES.get(value, value) if trait.name == "mode" else value, 120))


def ungraded_runs(workspace: Workspace, query: RunQuery, most: int = 10) -> UngradedRuns:
    """For the query's runs that have no outcome. No transcript is read."""
    outlines = list(workspace.statistics(replace(query, outcome="unknown")).outlines())
    titles = workspace.causes.titles(cause for _, _, cause, _, _ in outlines)
    tallied: dict[str, list[str]] = defaultdict(list)
    leads, ranks = {}, {}
    for key, ending, cause, cause_step, outline in outlines:
        troubles = _troubles(outline)
        for words in (_ENDINGS[ending], *(trouble.tally for trouble, steps in troubles.items() if steps)):
            tallied[words].append(key)
        if found := ([Lead(titles[cause], cause_step)] if cause else []) + _leads(ending, outline, troubles):
            leads[key], ranks[key] = found, (bool(cause), ending != "finished", *map(len, troubles.values()))
    troubled = sorted(leads, key=ranks.__getitem__, reverse=True)
    first = {run.id: run for run in workspace.list_runs(RunQuery(ids=tuple(troubled[:most])), limit=most)}
    tallies = {words: Tally(f"{len(keys):,} {words}", keys) for words, keys in tallied.items()}
    endings = [tallies.pop(words) for words in _ENDINGS.values() if words in tallies]
    listed = [TroubledRun(key, first[key].source, first[key].task, leads[key]) for key in troubled if key in first]
    return UngradedRuns(endings, sorted(tallies.values(), key=lambda tally: -len(tally.keys)), listed, troubled)


def _troubles(outline: Outline) -> dict[_Trouble, list[int]]:
    """The steps of each kind of trouble, the gravest kind first."""
    troubles = {_INTERRUPTION: list(outline.interruptions)}
    for signal, trouble in _SIGNAL_TROUBLES.items():
        troubles[trouble] = [step for step, name in outline.signals.items() if name == signal]
    return troubles


def _leads(ending: str, outline: Outline, troubles: dict[_Trouble, list[int]]) -> list[Lead]:
    """Trouble in the step that ended the run is told once, as its ending."""

    def message(step: int | None) -> str:
        return f": “{one_line(outline.errors[step], 80)}”" if step is not None and step in outline.errors else ""

    leads, ended_at = [], None
    if ending != "finished":
        _, ended_at, words = outline.ending or (ending, None, _ENDINGS[ending])
        leads.append(Lead(f"Ended: {words}{message(ended_at)}", ended_at))
    for trouble, steps in troubles.items():
        if steps and steps != [ended_at]:
            where = f"step{'s' * (len(steps) > 1)} {listing(steps, 4)}"
            leads.append(Lead(f"{trouble.lead} {where}{message(steps[0]) * (trouble is _ERROR)}", steps[0]))
    return leads
