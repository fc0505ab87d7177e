"""Inspect AI's evaluation logs: a run for each sample and epoch, with its scores as checks.

The epoch is the trial, and the target is the reference. Each score is a check, but only pass-or-fail values decide the
outcome. A scorer that broke leaves it unknown, unless another failed the run. Usage includes a grading model's.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from attribution.core import Check, Saw, StepUsage
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_message, role
from attribution.readers.fields import EMPTY, Record, as_flag, as_int, as_number, as_text, is_one_of

_ATTACHMENT = "attachment://"
_SCORING = ("scorers", "scorer")

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_MAIN_KEYS = ("score", "correct", "accuracy", "success", "passed", "resolved", "reward")
"""In a dict of values, one of these decides alone. Beside it, 0 may be good, as in `refusal`."""
_SCORERS_FAULTS = ("grader_failed", "scoring_failed")
_NO_GRADE = "Grade not found in model output"
"""Older versions score a sample as incorrect when the grading model's reply cannot be parsed."""


def read(document: Document) -> list[RunBuilder]:
    log = document.record
    if log.has("epoch") and log.has("target") and isinstance(log.get("messages"), list):
        return [_Sample(log, "sample").read()]
    if not (log.at("eval").has("task") and log.has("samples", "plan")):
        return []
    runs = [_Sample(sample, log.at("eval").text("task")).read() for sample in log.records("samples")]
    for run in runs:
        run.experiment = document.as_experiment
    return runs or [RunBuilder()]


class _Sample:
    def __init__(self, sample: Record, task: str | None) -> None:
        self.sample = sample
        self.run = RunBuilder(
            task=sample.text("input") if isinstance(sample.get("input"), str) else None,
            task_id=sample.text("id"),
            task_key=f"{task}/{sample.text('id')}",
            reference=blocks.content_text(sample.get("target")) or None,
            source_id=sample.text("uuid"),
            trial=as_int(sample.get("epoch")),
            usage=StepUsage.total(_usage(Record(usage)) for usage in sample.at("model_usage").raw.values()),
            seconds=as_number(sample.get("total_time")) or None,
        )
        self.attachments = sample.at("attachments").raw
        self.pool = sample.records("message_pool") or sample.at("events_data").records("messages")
        self.index_of: dict[str | None, int] = {}
        """The index of each message's step, by the message's id."""

    def read(self) -> RunBuilder:
        events = list(_solver_events(self.sample.records("events")))
        agents = {agent for event, agent, _ in events if event.get("event") == "model"}
        if len(agents) > 1:  # `messages` then has only the first agent's conversation
            self._read_events(events)
        else:
            for message in self.sample.records("messages"):
                self._add(message, next(iter(agents), links.ASSISTANT))
        for event, *_ in events:
            self._add_time_and_saw(event)
        self._add_usage([event for event, *_ in events if event.get("event") == "model"])
        run = self.run
        links.join_results(run.steps)
        links.follow_handoffs(run.steps)
        links.mark_final_answer(run)
        self._read_result()
        return run

    def _read_result(self) -> None:
        """The log's `status: success` only says that the evaluation finished."""
        run, error = self.run, self.sample.at("error").text("message")
        scorer_error = error if _failed_in_scoring(self.sample.records("events")) else None
        if error and not scorer_error:
            run.add_stop(error, error=True)
            run.outcome = "unknown" if error.startswith("CancelledError") else "failed"
        elif limit := self.sample.at("limit").text("type"):
            run.add_stop(f"The {limit} limit was reached.", error=True)
        _read_scores(Record(self._resolved(self.sample.get("scores"))), run, scorer_error)

    def _read_events(self, events: list[tuple[Record, str, str | None]]) -> None:
        steps = self.run.steps
        last_reply: dict[str, int] = {}
        waiting: dict[str, list[tuple[Record, int | None]]] = defaultdict(list)
        for event, agent, caller in events:
            parent = last_reply.get(caller or "")
            if event.get("event") == "tool":
                # A tool's event comes when it is called. Its result is read with its agent's next turn, or last.
                fields = {"id": event.get("message_id"), "tool_call_id": event.get("id"), "error": event.get("error")}
                result = Record(fields | {"role": "tool", "content": event.get("result")})
                waiting[agent].append((result, parent))
                continue
            for result, its_parent in waiting.pop(agent, []):
                self._add(result, agent, its_parent)
            for message in self._inputs(event) if parent is None else ():
                if role(message) == "user" and message.text("id") not in self.index_of and message.get("content"):
                    self._add(message, agent)
            if parent is not None:
                steps[parent].recipient = agent
            last_reply[agent] = len(steps)
            self._add(Record(_reply(event).raw | {"role": "assistant", "error": event.get("error")}), agent, parent)
        for agent, results in waiting.items():
            for result, parent in results:
                self._add(result, agent, parent)

    def _add(self, message: Record, agent: str, parent: int | None = None) -> None:
        fields = {key: self._resolved(message.get(key)) for key in ("role", "content", "tool_calls", "tool_call_id")}
        name = agent if role(message) == "assistant" else message.name("function")
        self.index_of[message.text("id")] = len(self.run.steps)
        for step in read_message(fields | {"name": name, "error": message.get("error")}, self.run):
            step.parent, step.source_id = parent, message.text("id")
            step.model = message.name("model") if step.kind == "agent" else None
            if step.kind == "tool":
                step.text = step.text or step.error or ""
            self.run.steps.append(step)

    def _add_time_and_saw(self, event: Record) -> None:
        """Messages have no times, and do not say what their model was given. Events do."""
        message_id = event.text("message_id") or _reply(event).text("id")
        if not message_id or message_id not in self.index_of:
            return
        step = self.run.steps[self.index_of[message_id]]
        step.timestamp = self.run.read_time(event.get("completed", "timestamp"))
        step.end = step.timestamp if event.get("completed") else None
        if given := self._inputs(event):
            prompts = [blocks.content_text(self._resolved(m.get("content"))) for m in given if role(m) == "system"]
            indexes = {self.index_of[key] for m in given if (key := m.text("id")) and key in self.index_of}
            earlier = sorted(index for index in indexes if index < self.index_of[message_id])
            step.saw = Saw(steps=tuple(earlier), system_prompt="\n\n".join(prompts) or None)

    def _add_usage(self, calls: list[Record]) -> None:
        """In old logs, messages have no ids. There each reply goes with its call if they are equal in number."""
        steps, ids = self.run.steps, [_reply(call).text("id") for call in calls]
        replies: list[StepBuilder | None] = [step for step in steps if step.kind == "agent"]
        if any(ids) or len(replies) != len(calls):
            replies = [steps[self.index_of[key]] if key and key in self.index_of else None for key in ids]
        for call, step in zip(calls, replies, strict=True):
            if step:
                step.model = call.name("model") or step.model
                step.usage = None if call.get("cache") == "read" else _usage(call.at("output").at("usage"))

    def _inputs(self, event: Record) -> list[Record]:
        """Newer logs keep each message once, in a pool, and give ranges of it."""
        ranges = [pair for pair in event.items("input_refs") if isinstance(pair, list) and len(pair) == 2]
        pooled = [message for start, end in ranges for message in self.pool[as_int(start) : as_int(end)]]
        return event.records("input") or pooled

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return self.attachments.get(value.removeprefix(_ATTACHMENT), value)
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        return [self._resolved(item) for item in value] if isinstance(value, list) else value


def _reply(event: Record) -> Record:
    return next((choice.at("message") for choice in event.at("output").records("choices")), EMPTY)


def _usage(usage: Record) -> StepUsage | None:
    """Whether `input_tokens` includes the cached ones depends on the version and provider. The total tells."""
    given, written, total = (as_int(usage.get(f"{kind}_tokens")) or 0 for kind in ("input", "output", "total"))
    cached = sum(as_int(usage.get(f"input_tokens_cache_{kind}")) or 0 for kind in ("read", "write"))
    if not total or given + cached + written <= total:
        given += cached
    return make_usage([given], [max(written, total - given)], usage.get("total_cost"))


def _failed_in_scoring(events: list[Record]) -> bool:
    """Whether the final scoring had begun before the first error. A solver may have its attempts scored too."""
    in_solver = set()
    for event in takewhile(lambda event: event.get("event") != "error", events):
        if event.get("event") not in ("span_begin", "step"):
            continue
        if event.get("type") in ("solvers", "solver") or event.text("parent_id") in in_solver:
            in_solver.add(event.text("id") or "")
        elif event.get("type") in _SCORING:
            return True
    return False


def _solver_events(events: list[Record]) -> Iterator[tuple[Record, str, str | None]]:
    """Each model and tool call, with its agent and the agent that called that one.

    A scorer's calls hold the target, and are left out.
    """
    spans: dict[str | None, tuple[str, str | None] | None] = {}
    outside = (links.ASSISTANT, None)
    for event in events:
        if event.get("event") == "step" and event.get("type") == "scorer" and not event.get("span_id"):
            spans[None] = None if event.get("action") == "begin" else outside  # old logs have steps, and no spans
        elif event.get("event") == "span_begin":
            outer = spans.get(event.text("parent_id"), outside)
            if outer and event.get("type") == "agent":
                outer = (event.name("name") or links.ASSISTANT, None if outer is outside else outer[0])
            spans[event.text("id")] = None if event.get("type") in _SCORING else outer
        elif event.get("event") in ("model", "tool") and (span := spans.get(event.text("span_id"), outside)):
            yield event, *span


class _ScoreValue(NamedTuple):
    check: Check
    number: float | None


def _read_scores(scores: Record, run: RunBuilder, scorer_error: str | None) -> None:
    """A run succeeded if every value that is a pass or a fail is a pass. Other values are only reported."""
    values: list[_ScoreValue] = []
    faults = [scorer_error] if scorer_error else []
    for name, given in scores.raw.items():
        score = Record(given if isinstance(given, dict) else {"value": given})
        if fault := _why_unscored(score):
            faults.append(f"{name}: {fault}")
        else:
            values += _score_values(name, score, bool(run.reference))
    run.checks += [value.check for value in values]
    deciding = [value for value in values if value.check.decisive]
    if deciding:
        run.grade(all(value.check.passed for value in deciding), min(value.number or 0 for value in deciding))
    else:
        run.score = next((value.number for value in values if value.number is not None), None)
    if faults and deciding and run.outcome == "failed":
        run.warn(f"A scorer gave no result: {faults[0]}")
    elif faults:
        run.grader_broke("\n".join(faults))
    elif values and run.outcome == "unknown":
        run.warn("No score is a pass or a fail, so the outcome is unknown. Give outcomes with --outcomes.")


def _why_unscored(score: Record) -> str | None:
    reason, explanation = score.text("reason"), score.text("explanation") or ""
    is_empty = all(_is_missing(value) for _, value in _score_parts(score.get("value")))
    if is_empty or reason in _SCORERS_FAULTS or explanation.startswith(_NO_GRADE):
        return explanation or reason or "the sample was left unscored."
    return None


def _score_values(name: str, score: Record, has_target: bool) -> Iterator[_ScoreValue]:
    parts = [(key, value) for key, value in _score_parts(score.get("value")) if not _is_missing(value)]
    main = {key for key, _ in parts if is_one_of(key, *_MAIN_KEYS)}
    for key, value in parts:
        text, flag = as_text(value), as_flag(value)
        number = _GRADES.get(text, as_number(value) if flag is None else float(flag))
        passed = number == 1 if text in _GRADES else flag
        if main and key not in main:
            passed = None
        check = Check(
            name=f"{name}[{key}]" if key else name,
            passed=passed,
            message=_score_message(score, text if passed is None or text in ("P", "N") else None),
            kind="answer" if has_target else "other",
            decisive=passed is not None,
        )
        yield _ScoreValue(check, number)


def _score_message(score: Record, value: str | None) -> str | None:
    named = {"P": "Partly correct.", "N": "No answer."}.get(value or "", value and f"Scored {value}.")
    answer = score.text("answer")
    explanation = score.text("explanation") or (answer and f"The answer was: {answer}")
    return " ".join(filter(None, [named, explanation])) or None


def _score_parts(value: Any) -> list[tuple[str, Any]]:
    """A score is one value, a list of values, or a dict of them."""
    if isinstance(value, list):
        return [(str(index), item) for index, item in enumerate(value)]
    return list(value.items()) if isinstance(value, dict) else [("", value)]


def _is_missing(value: Any) -> bool:
    return as_text(value).casefold() in ("", "nan")
