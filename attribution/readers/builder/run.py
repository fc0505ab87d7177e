"""The run and steps that a format fills in, and how they become a frozen `Run`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import lru_cache
from itertools import pairwise, starmap
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from attribution import core
from attribution.readers.fields import as_time, seconds_between, time_warning, utc
from attribution.readers.input_files import check_length

TIME = ("timestamp", "time", "created_at", "ts", "datetime", "date", "asctime")
NO_STEPS = "holds no steps. Check that the run started, and that its log was saved whole."
GRADER_BROKE = "The grader broke, so the outcome is unknown"
COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_GREETING = re.compile(r"(?:hi|hello|hey|good (?:morning|afternoon|evening))(?: there)?\W*", re.IGNORECASE)
_REMINDER = re.compile(r"\A(?:<system-reminder>.*?</system-reminder>\s*)+", re.DOTALL)
_DATA_URL = re.compile(r"data:([\w.+-]{1,40}/[\w.+-]{1,80})[\w;=.-]{0,60};base64,([A-Za-z0-9+/=]{200,})")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/=]{1000,}")
_FRAMES = re.compile(r"Traceback \(most recent call last\):\r?\n(?:[ \t]+.*\n?)+")
_WARNING = re.compile(r"^\S+\.py:\d+: \w*Warning: .*(?:\n  \S.*)?\n?", re.MULTILINE)


@dataclass(slots=True)
class StepBuilder:
    agent: str
    kind: core.Kind = "agent"
    text: str = ""
    recipient: str | None = None
    tool_calls: list[core.ToolCall] = field(default_factory=list)
    call_id: str | None = None
    timestamp: datetime | None = None
    error: str | None = None
    parent: int | None = None
    saw: core.Saw | None = None
    purpose: core.Purpose | None = None
    spans: list[core.Span] = field(default_factory=list)
    """These may overlap: noise wins over output."""
    end: datetime | None = None
    model: str | None = None
    usage: core.StepUsage | None = None
    source_id: str | None = None

    def __post_init__(self) -> None:
        self.text = replace_blobs(self.text)

    def copy(self) -> "StepBuilder":
        """Made without the text, which has had its blobs replaced, and in a fifth of the time of `copy.copy`."""
        step = StepBuilder(self.agent, self.kind, "", *_LATER_FIELDS(self))
        step.text, step.tool_calls, step.spans = self.text, [*self.tool_calls], [*self.spans]
        return step

    def write(self, text: str) -> None:
        """Add a paragraph of the author's own words."""
        self.text += ("\n\n" if self.text and text else "") + replace_blobs(text)

    def fold(self, start: int, end: int, label: str) -> None:
        self.spans.append(core.Span(start=start, end=end, kind="noise", label=label))

    def mark_output(self, start: int, label: str, end: int | None = None) -> None:
        """Mark the text from `start` on as a tool's output."""
        self.spans.append(core.Span(start=start, end=end or len(self.text), kind="output", label=label))

    def add_output(self, output: str, label: str = "tool output") -> None:
        """Append a tool's result to the step that called it, so that one message in the log stays one step."""
        self.text += "\n\n" if self.text else ""
        start = len(self.text)
        self.text += replace_blobs(output)
        self.mark_output(start, label)


_LATER_FIELDS = attrgetter(*(one.name for one in fields(StepBuilder)[3:]))


@dataclass(slots=True)
class RunBuilder:
    steps: list[StepBuilder] = field(default_factory=list)
    task: str | None = None
    """If it is left unset, `build_run` takes it from the user's messages."""
    task_id: str | None = None
    task_key: str | None = None
    """What pairs the runs of one task, where `task_id` alone would not. Models and folds depend on its spelling.

    If it is empty, the task's text pairs them, although the run has a `task_id`.
    """
    system: str | None = None
    """The agent system that produced the run, where the log names it."""
    descriptions: dict[str, str] = field(default_factory=dict)
    final_answer: str | None = None
    outcome: core.Outcome = "unknown"
    reference: str | None = None
    symptom: str | None = None
    label: core.Label | None = None
    warnings: Counter[str] = field(default_factory=Counter)
    """Each warning with the number of times it applied."""
    source_id: str | None = None
    trial: int | None = None
    experiment: str | None = None
    score: float | None = None
    checks: list[core.Check] = field(default_factory=list)
    usage: core.StepUsage | None = None
    """The totals that the log states. Those that it does not state are summed from the steps."""
    seconds: float | None = None
    """If it is left unset, `build_run` takes the time from the first step to the last."""
    cut_off: bool = False

    def grade(self, passed: bool, score: float | None = None) -> None:
        """Take a grader's result, which decides the outcome whatever else the log says."""
        self.outcome, self.score = "succeeded" if passed else "failed", score

    def grader_broke(self, cause: str) -> None:
        """The grader gave no result that says anything about the agent."""
        self.outcome, self.score = "unknown", None
        self.checks.append(core.Check(name=core.GRADER, message=cause))
        self.warn(f"{GRADER_BROKE}: {core.one_line(cause, 200)}")

    def warn(self, warning: str) -> None:
        self.warnings[warning] += 1

    def leave_out(self, kind: str | None) -> None:
        """Warn that a record of a type that the format does not know was skipped."""
        named = f"of the unknown type {core.one_line(kind, 40)!r}" if kind else "with no type"
        self.warn(f"A record {named} was left out.")

    def warn_of_preamble(self, preamble: str) -> None:
        if lines := sum(any(map(str.isalnum, line)) for line in preamble.splitlines()):
            self.warn(f"Left out {core.count(lines, 'line')} of output before the first message.")

    def read_time(self, value: Any) -> datetime | None:
        """Parse a timestamp. One that is unreadable or ambiguous gives None and a warning."""
        try:
            return as_time(value)
        except ValueError as error:
            self.warn(time_warning(error))
            return None

    def first_request(self) -> str | None:
        """The first user message that is more than a greeting, without the context that a harness put before it."""
        texts = (_REMINDER.sub("", step.text.strip()) for step in self.steps if step.kind == "user")
        return next((text for text in texts if text and not _GREETING.fullmatch(text)), None)

    def add_stop(self, reason: str, error: bool = False) -> None:
        """Add a system step with the framework's reason for ending the run."""
        last_line = reason.strip().rpartition("\n")[2][:300]
        self.steps.append(StepBuilder("system", "system", reason, purpose="stop", error=last_line if error else None))


def merge_steps(steps: list[StepBuilder]) -> StepBuilder:
    """Merge the steps of one message, for logs whose labels count messages."""
    if len(steps) == 1:
        return steps[0]
    merged = next((step for step in steps if step.kind != "tool"), steps[0])
    for step in steps:
        if step is not merged:
            merged.add_output(step.text, step.agent)
            merged.error = merged.error or step.error
    merged.call_id, merged.usage = None, core.StepUsage.total(step.usage for step in steps)
    return merged


def frozen_step(index: int, step: StepBuilder) -> core.Step:
    spans = [*step.spans, *_find_noise(step.text)]
    return core.Step(
        index=index,
        agent=core.clean(step.agent),
        kind=step.kind,
        text=core.clean(step.text),
        recipient=step.recipient and core.clean(step.recipient),
        tool_calls=tuple(map(_clean_call, step.tool_calls)),
        call_id=step.call_id and core.clean(step.call_id),
        timestamp=step.timestamp,
        error=step.error and core.clean(step.error),
        parent=step.parent if step.parent is not None and 0 <= step.parent < index else None,
        saw=step.saw and core.Saw(steps=step.saw.steps, system_prompt=_cleaned(step.saw.system_prompt)),
        purpose=step.purpose,
        spans=_flatten(spans) if spans else (),
        end=step.end,
        model=step.model and core.clean(step.model),
        usage=step.usage,
        source_id=step.source_id and core.clean(step.source_id),
    )


def build_run(
    run: RunBuilder,
    source: str,
    format: str,
    settings: core.Settings,
    freeze: Callable[[int, StepBuilder], core.Step] = frozen_step,
) -> core.Run:
    """Check the run's length, clean its text and freeze it. The label is added later, by `with_label`."""
    if not run.steps:
        raise core.LogError(source, NO_STEPS)
    check_length(len(run.steps), source, settings)
    user_texts = (step.text.strip() for step in run.steps if step.kind == "user")
    task = run.task if run.task is not None else run.first_request() or next(filter(None, user_texts), "")
    trajectory = core.Trajectory(
        task=core.clean(task),
        task_id=_cleaned(run.task_id if run.task_key is None else run.task_key or None),
        steps=tuple(starmap(freeze, enumerate(run.steps))),
        descriptions=_cleaned(run.descriptions),
        final_answer=_cleaned(run.final_answer),
        cut_off=run.cut_off,
    )
    others = {
        "source": source,
        "format": format,
        "system": run.system or f"{format}/{_team_shape(run)}",
        "outcome": run.outcome,
        "reference": run.reference,
        "symptom": run.symptom,
        "source_id": run.source_id,
        "task_id": run.task_id,
        "trial": run.trial,
        "experiment": run.experiment,
        "score": run.score,
        "checks": list(map(_frozen_check, run.checks)),
        "usage": _run_usage(run),
        "warnings": [text if times == 1 else f"{text} ({times:,} times)" for text, times in run.warnings.items()],
    }
    return core.Run(trajectory=trajectory, **_cleaned(others))


def with_label(run: core.Run, label: core.Label) -> core.Run:
    """Add a label, with agents spelt as in the log. One that contradicts the log is kept, with a warning."""
    speakers, step = run.trajectory.speakers, label.step

    def spelt(agent: str) -> str:
        return find_speaker(speakers, agent, without_parenthesis(agent))

    author = run.steps[step].agent if step is not None and 0 <= step < len(run.steps) else None
    agent = spelt(label.agent) if label.agent else author
    faults = [{"agent": spelt(fault.agent), "mode": fault.mode} for fault in label.faults]
    blamed = dict.fromkeys(filter(None, [agent, *(fault["agent"] for fault in faults)]))
    warnings = [f"The label blames {name}, who has no step in this run." for name in blamed if name not in speakers]
    if step is not None and author is None:
        length = core.count(len(run.steps), "step")
        warnings.append(f"The label blames step {step}, but the run has {length}, counted from 0.")
    elif author and not core.same_agent(agent, author):
        warnings.append(f"The label blames {agent} at step {step}, but {author} wrote that step.")
    label = core.Label.model_validate(_cleaned(dict(label) | {"agent": agent, "faults": faults}))
    return run.model_copy(update={"label": label, "warnings": (*run.warnings, *map(core.clean, warnings))})


def with_result(run: core.Run, results: Sequence[RunBuilder]) -> core.Run:
    """Add what a grader outside the log says, in one or more parts. It outranks the log, and one failure fails all."""

    def first(name: str) -> Any:
        return next((value for result in results if (value := getattr(result, name)) is not None), None)

    outcomes = {result.outcome for result in results}
    broke = [warning for result in results for warning in result.warnings if warning.startswith(GRADER_BROKE)]
    checks = dict.fromkeys(_frozen_check(check) for result in results for check in result.checks)
    given = {name: first(name) for name in ("task_id", "trial", "experiment") if getattr(run, name) is None}
    given["reference"] = first("reference") or run.reference
    changes: dict[str, Any] = _cleaned(given)
    if broke or outcomes != {"unknown"}:
        outcome = "failed" if "failed" in outcomes else "unknown" if broke else "succeeded"
        scores = [result.score for result in results if result.score is not None]
        score = min(scores, default=run.score if outcome == run.outcome else None)
        kept = (check for check in run.checks if not check.is_broken_grader)
        warnings = [warning for warning in run.warnings if not warning.startswith(GRADER_BROKE)]
        warnings += map(core.clean, broke[:1] if outcome == "unknown" else ())
        changes |= {"outcome": outcome, "score": score, "checks": (*checks, *kept), "warnings": tuple(warnings)}
    if changes.get("task_id") and not run.trajectory.task_id:
        changes["trajectory"] = run.trajectory.model_copy(update={"task_id": changes["task_id"]})
    return run.model_copy(update=changes)


def find_speaker(speakers: Sequence[str], *spellings: str) -> str:
    """The speaker that matches the earliest of these spellings, ignoring case; if none does, the first spelling."""
    return next((name for wanted in spellings for name in speakers if core.same_agent(name, wanted)), spellings[0])


@lru_cache(maxsize=256)
def without_parenthesis(name: str) -> str:
    """`Orchestrator (thought)` becomes `Orchestrator`."""
    return re.sub(r"(?<=\S) ?\([^()]*\)$", "", name)


def replace_blobs(text: str) -> str:
    """Replace each base64-encoded image or other file with a short placeholder."""
    if len(text) < 200:
        return text
    if ";base64," in text:
        text = _DATA_URL.sub(lambda found: _placeholder(found[1], len(found[2])), text)
    if _may_have_a_bare_blob(text):
        text = _BASE64.sub(lambda found: _placeholder("encoded file", len(found[0])), text)
    return text


def _may_have_a_bare_blob(text: str) -> bool:
    """One is over a thousand characters with no space, so it covers a whole stretch of 500."""
    for start in range(0, len(text) - 499, 500):
        if text.find(" ", start, start + 500) < 0:
            return any(magic in text for magic in ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0"))
    return False


def _placeholder(kind: str, encoded_length: int) -> str:
    return f"[{kind}, {max(1, round(encoded_length * 0.75 / 1000)):,} kB]"


def _clean_call(call: core.ToolCall) -> core.ToolCall:
    is_clean = all(core.clean(text) is text for text in (call.name, call.arguments, call.id or ""))
    return call if is_clean else core.ToolCall(**_cleaned(call))


def _frozen_check(check: core.Check) -> core.Check:
    """Test runners colour their messages."""
    return core.Check(**_cleaned(dict(check) | {"message": check.message and COLOUR.sub("", check.message)}))


def _run_usage(run: RunBuilder) -> core.RunUsage | None:
    known: dict[str, Any] = {}
    for usage in filter(None, [core.StepUsage.total(step.usage for step in run.steps), run.usage]):
        known |= usage.model_dump(exclude_none=True)
    times = [time for step in run.steps for time in (step.timestamp, step.end) if time]
    seconds = run.seconds
    if seconds is None and times:
        seconds = seconds_between(min(times, key=utc), max(times, key=utc))
    return core.RunUsage(**known, seconds=seconds) if known or seconds is not None else None


def _find_noise(text: str) -> Iterator[core.Span]:
    """Find stack frames and Python warnings. A traceback's last line names the error, so it is not noise."""
    for cue, pattern, label in (("Traceback (", _FRAMES, "traceback"), ("Warning: ", _WARNING, "Python warning")):
        if cue in text:
            for found in pattern.finditer(text):
                yield core.Span(start=found.start(), end=found.end(), kind="noise", label=label)


def _flatten(spans: Iterable[core.Span]) -> tuple[core.Span, ...]:
    """Order spans and remove overlaps: noise wins over output, and the outer span over the inner."""
    waiting = sorted(spans, key=lambda span: -span.start)
    edges = sorted({edge for span in waiting for edge in (span.start, span.end)})
    active: list[core.Span] = []
    flat: list[core.Span] = []
    for start, end in pairwise(edges):
        while waiting and waiting[-1].start <= start:
            active.append(waiting.pop())
        active = [span for span in active if span.end > start]
        if not active:
            continue
        winner = min(active, key=lambda span: (span.kind != "noise", span.start, -span.end))
        if flat and (flat[-1].end, flat[-1].kind, flat[-1].label) == (start, winner.kind, winner.label):
            start = flat.pop().start
        label = core.clean(winner.label)
        is_unchanged = (start, end, label) == (winner.start, winner.end, winner.label)
        flat.append(winner if is_unchanged else core.Span(start=start, end=end, kind=winner.kind, label=label))
    return tuple(flat)


def _cleaned(value: Any) -> Any:
    """Apply `clean` to every string in a value, at any depth."""
    if isinstance(value, str):
        return core.clean(value)
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        return {core.clean(key): _cleaned(item) for key, item in value.items()}
    return [_cleaned(item) for item in value] if isinstance(value, list | tuple) else value


def _team_shape(run: RunBuilder) -> str:
    """How the agents work together. Trained models' files are named after it, so the words must not change."""
    if any(step.purpose == "plan" for step in run.steps):
        return "planned"
    agents = {step.agent for step in run.steps if step.kind == "agent"} | set(run.descriptions)
    if any(step.recipient for step in run.steps if step.kind == "agent"):
        return "addressed"
    return "solo" if len(agents) < 2 else "group"
