"""How the terminal, the reports and the pages word a run's outcome, checks, tokens, time and experiment."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import PurePath

from attribution.core import Check, Run, RunUsage, Step, count, dollars, one_line, printable
from attribution.workspace import RunSummary, RunTotals

Used = RunUsage | RunSummary | RunTotals
"""Each has `tokens`, `cost` and `seconds`."""
OUTCOME_WORDS = {"succeeded": "passed", "failed": "failed", "unknown": "unknown"}
"""For where a pass rate stands beside them."""
USAGE_TITLES = {"tokens": "Tokens", "cost": "Cost", "seconds": "Time"}
_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$")


def short_count(number: int) -> str:
    """`9,480`, `45.3k`, `1.2M`."""
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1000:.1f}k" if number < 999_950 else f"{number / 1_000_000:,.1f}M"


def duration(seconds: float) -> str:
    """`0.42 s`, `38 s`, `4 min 12 s`, `2 h 5 min`."""
    if seconds < 9.95:
        return "under 0.01 s" if 0 < seconds < 0.01 else f"{seconds:.2g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min"


def short_usage(usage: Used | None) -> dict[str, str]:
    """The `tokens`, `cost` and `seconds` that are known, each short enough for a table's cell."""
    usage, words = usage or RunUsage(), {}
    if usage.tokens is not None:
        words["tokens"] = short_count(usage.tokens)
    if usage.cost is not None:
        words["cost"] = dollars(usage.cost)
    if usage.seconds is not None:
        words["seconds"] = duration(usage.seconds)
    return words


def usage_summary(usage: Used | None) -> str:
    """`45.3k tokens, $0.0612, 38 s`, without what is unknown."""
    return ", ".join(text + " tokens" * (name == "tokens") for name, text in short_usage(usage).items())


def grader_failure(run: Run) -> str | None:
    """Why the grader broke, if that leaves the run's outcome unknown."""
    causes = (check.message or "it gave no result" for check in run.checks if check.is_broken_grader)
    return next(causes, None) if run.outcome == "unknown" else None


def outcome_summary(run: Run) -> str:
    """`failed, score 0.5`. It is empty if nothing is known."""
    if cause := grader_failure(run):
        return f"unknown, as the grader broke: {one_line(cause, 200)}"
    score = "" if run.score is None else f"score {run.score:g}"
    return ", ".join(filter(None, ["" if run.outcome == "unknown" else run.outcome, score]))


def run_facts(run: Run, experiment: str) -> dict[str, str]:
    """What is known of a run's result, origin and usage, by title. `experiment` is the name to show for its own."""
    facts = {
        "Outcome": outcome_summary(run),
        "Task id": run.task_id,
        "Trial": None if run.trial is None else str(run.trial),
        "Experiment": experiment,
        **_usage_facts(run.usage or RunUsage()),
    }
    return {title: fact for title, fact in facts.items() if fact}


def step_facts(step: Step) -> dict[str, str]:
    """What is known of a step's model, usage and duration, by title."""
    usage = RunUsage(**dict(step.usage or ()), seconds=step_seconds(step))
    facts = {"Model": one_line(step.model or "", 80), **_usage_facts(usage)}
    return {title: fact for title, fact in facts.items() if fact}


def step_seconds(step: Step) -> float | None:
    """None unless the log gives a start and a later end."""
    seconds = epoch_seconds(step.end) - epoch_seconds(step.timestamp) if step.timestamp and step.end else 0
    return round(seconds, 6) if seconds > 0 else None


def epoch_seconds(time: datetime) -> float:
    """A time with no zone counts as UTC, since a log can have both kinds."""
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _usage_facts(usage: RunUsage) -> dict[str, str | None]:
    words, parts = short_usage(usage), {"in": usage.input_tokens, "out": usage.output_tokens}
    tokens = ", ".join(f"{tokens:,} {way}" for way, tokens in parts.items() if tokens is not None)
    return {"Tokens": tokens, "Cost": words.get("cost"), "Time": words.get("seconds")}


def check_summary(check: Check, width: int = 300) -> str:
    """One line with the check's name, message and expected call. `width` limits each of the last two."""
    name = one_line(check.name, 120) + ("" if check.decisive else " (does not decide the outcome)")
    expected = check.call and f"Expected {'the user to call ' * check.call.by_user}{one_line(str(check.call), width)}"
    message = one_line(check.message or "", width)
    details = f"{message.rstrip('.')}. {expected}" if message and expected else message or expected
    return f"{name}: {details}" if details else name


def short_check_name(name: str) -> str:
    """For a table's cell, which a test's file and class would fill."""
    return re.sub(r"^\S+::(?=\w)", "", name)


def checks_tally(run: Run) -> str:
    """`2 of 9 failed`. It is empty if the grader judged none."""
    failed, judged = len(run.failed_checks), sum(check.passed is not None for check in run.checks)
    return "" if not judged else f"{failed:,} of {judged:,} failed" if failed else f"{judged:,} passed"


def failed_check_lines(run: Run, most: int) -> list[str]:
    """A line for each of the first failed checks, and one that counts the rest."""
    failed = run.failed_checks
    rest = [f"and {count(len(failed) - most, 'more failed check')}"] if len(failed) > most else []
    return [*map(check_summary, failed[:most]), *rest]


def experiment_names(experiments: Iterable[str | None]) -> dict[str, str]:
    """The name to show for each. An absolute path gets the shortest tail that tells it from the others."""
    names = {name: name for name in experiments if name}
    paths = {name: PurePath(name).parts[1:] for name in names if PurePath(name).is_absolute()}
    tails = {name: ["/".join(parts[-n:]) for n in range(1, len(parts) + 1)] for name, parts in paths.items()}
    uses = Counter(tail for name in names for tail in tails.get(name, [name]))
    for name, own in tails.items():
        names[name] = next((tail for tail in own if uses[tail] == 1), own[-1] if own else name)
    return names


def experiment_name(experiment: str | None, names: Mapping[str, str]) -> str:
    """Its name among `names`, or by itself if it is not one of them. It is empty for a run that has none."""
    return (names.get(experiment) or experiment_names([experiment])[experiment]) if experiment else ""


def pass_rate_summary(totals: RunTotals) -> str:
    """`Pass rate 40%: 4 passed, 6 failed, 2 unknown.` It is empty if no run has an outcome."""
    if not totals.graded:
        return ""
    unknown = f", {totals.unknown:,} unknown" * bool(totals.unknown)
    return f"Pass rate {pass_rate(totals)}: {totals.succeeded:,} passed, {totals.failed:,} failed{unknown}."


def pass_rate(totals: RunTotals) -> str:
    """Of the graded runs."""
    return percent(totals.succeeded / totals.graded)


def percent(rate: float) -> str:
    """A pass rate is never rounded to 100% while a run failed, or to 0% while one passed."""
    return f"{min(max(round(100 * rate), 1 if rate > 0 else 0), 99 if rate < 1 else 100)}%"


def totals_summary(totals: RunTotals) -> str:
    """`Known totals: 1.2M tokens, $4.10, 2 h 5 min.` It is empty if no run tells any of them."""
    usage = usage_summary(totals)
    return usage and f"Known totals: {usage}."


def short_path(path: str) -> str:
    """A file with its folder."""
    return printable("/".join(PurePath(path).parts[-2:]))


def run_name(source: str, task: str) -> str:
    """Its file, or its task if the file is named by the id of a trace or a session."""
    return printable(one_line(task, 70)) if task and _ID.search(PurePath(source).stem) else short_path(source)
