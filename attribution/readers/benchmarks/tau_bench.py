"""The results of tau-bench and tau2-bench: an agent's chat with a simulated user, and the grader's reward and checks.

tau-bench saves a list of trials. tau2 saves simulations, in which the user may call tools too.

In tau2, only the checks in a task's `reward_basis` decide the outcome. Reaching a limit fails a run, and an error of
the infrastructure leaves it unknown. tau-bench does not grade calls, so they are matched here, as checks that decide
nothing. Its only cost is the simulated user's.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from attribution.core import Check, ExpectedCall, StepUsage, digest, listing
from attribution.readers.builder import Document, RunBuilder, StepBuilder, blocks, links, make_usage, read_usage, role
from attribution.readers.builder.conversation import Conversation, find_conversation
from attribution.readers.builder.messages import unwrap
from attribution.readers.fields import EMPTY, Record, as_flag, as_int, as_number, as_record, as_text, is_one_of

_AGENTS_FAULT = re.compile("ContextWindowExceeded|in message_to_action")
"""In a traceback: the agent filled its context, or wrote a call that could not be parsed."""
_REACT_RESULT = "API output: "

_FINISHED = ("user_stop", "agent_stop")
_HARNESS_FAULTS = {
    "infrastructure_error": "The simulation was stopped by an infrastructure error.",
    "unexpected_error": "The simulation was stopped by an unexpected error.",
}
_STOPS = {
    "max_steps": "The step limit was reached.",
    "timeout": "The time limit was reached.",
    "too_many_errors": "The simulation was stopped after too many tool errors.",
    "context_window_exceeded": "The model's token limit was exceeded: the conversation did not fit its context window.",
    "agent_error": "The simulation was stopped because the agent broke the rules for messages.",
    "user_error": "The simulation was stopped because the simulated user broke the rules for messages.",
    **_HARNESS_FAULTS,
}
_SIMULATION_FILE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.json")

_STOP_WORDS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_TOLERANCE = 1e-6


class _MadeCall(NamedTuple):
    step: int
    name: str
    arguments: dict[str, Any]
    rejected: bool
    by_user: bool = False

    def differences(self, expected: ExpectedCall) -> list[str]:
        """The compared arguments whose values are not the expected ones."""
        wanted = as_record(expected.arguments).raw
        compared = wanted | self.arguments if expected.compared is None else expected.compared
        return [name for name in compared if wanted.get(name) != self.arguments.get(name)]


def read_tau_bench(document: Document) -> list[RunBuilder]:
    """`info` holds the user's hidden instruction and the answer key, so none of it reaches the steps."""
    if _is_trial(document.record):
        return [_read_trial(document.record)]
    if not isinstance(document.value, list) or not all(_is_trial(Record(item)) for item in document.value):
        return []
    runs = [_read_trial(Record(item)) for item in document.value]
    keys: dict[str | None, set[str]] = defaultdict(set)
    for run in runs:
        keys[run.task_id].update(filter(None, [run.task_key]))
    for run in runs:
        run.experiment = document.as_experiment
        if len(keys[run.task_id]) == 1:  # a trial that crashed does not hold its task, but the others do
            [run.task_key] = keys[run.task_id]
    return runs


def _is_trial(record: Record) -> bool:
    return record.has("traj") and record.has("reward") and not isinstance(record.get("traj"), str)


def _read_trial(record: Record) -> RunBuilder:
    conversation, info = find_conversation(record.raw), record.at("info")
    messages = conversation.messages if conversation else list(map(unwrap, record.items("traj")))
    run = Conversation(record, messages).read()
    run.trial = as_int(record.get("trial"))
    if run.task_id and (instruction := info.at("task").text("instruction")):
        run.task_key = f"{run.task_id}/{digest(instruction)[:8]}"  # each domain numbers its tasks from 0
    if (cost := as_number(info.get("user_cost"))) and not cost.is_integer():  # some forks count tokens here
        run.usage = make_usage([], [], cost)
    run.reference = ", ".join(map(as_text, info.at("task").items("outputs"))) or run.reference
    _mark_errors_and_stop(run.steps)
    links.mark_final_answer(run)
    _grade(run, record.get("reward"))
    if info.get("error", "traceback") and run.outcome != "succeeded":
        _read_crash(info, run)
    else:
        run.checks += _trial_checks(info, run)
    run.checks += _call_checks(info, run.steps)
    return run


def _read_crash(info: Record, run: RunBuilder) -> None:
    """The runner gives any exception a reward of 0, and drops the chat."""
    details = info.text("traceback", "error") or ""
    reason = f"The run crashed: {info.text('error') or details.splitlines()[-1]}"
    if not run.steps:
        run.add_stop(details, error=True)
    if _AGENTS_FAULT.search(details):
        run.checks.append(_cut_short_check(reason))
    else:
        run.grader_broke(reason)


def _trial_checks(info: Record, run: RunBuilder) -> Iterator[Check]:
    graded = info.at("reward_info").at("info")
    if info.has("reward_info") and info.get("reward_info") is None and run.outcome == "failed":
        yield _cut_short_check("The step limit was reached.")
    if graded.has("r_actions"):
        yield _database_check(as_flag(graded.get("r_actions")))
    elif graded.has("r_outputs"):
        # This replaces the database's result, which the reward shows only if the outputs are right.
        is_known = as_flag(graded.get("r_outputs")) and run.outcome != "unknown"
        yield _database_check(run.outcome == "succeeded" if is_known else None)
    for output, found in graded.at("outputs").raw.items():
        yield _told_check(output, as_flag(found))


def _call_checks(info: Record, steps: Sequence[StepBuilder]) -> Iterator[Check]:
    """The grader compares only the database that the expected calls leave, so they are matched here."""
    made = [*_made_calls(steps), *_react_calls(steps)]
    for action in info.at("task").records("actions") or info.at("reward_info").records("actions"):
        if (name := action.name("name")) and name != "respond":
            arguments = as_text(action.at("kwargs", "arguments").raw)
            compared = () if name == "transfer_to_human_agents" else None  # its summary is free text
            call = ExpectedCall(name=name, arguments=arguments, compared=compared)
            unmet = _why_unmet(call, made)
            yield _call_check(call, unmet is None, unmet)


def _react_calls(steps: Sequence[StepBuilder]) -> Iterator[_MadeCall]:
    """The `react` and `act` agents write a call in their text, and get its result as a user's message."""
    for index, result in enumerate(steps[1:]):
        if result.kind == "user" and result.text.startswith(_REACT_RESULT):
            action = as_record(steps[index].text.rpartition("Action:")[2])
            rejected = result.text.startswith(f"{_REACT_RESULT}Error: ")
            yield _MadeCall(index, action.name("name") or "", action.at("arguments").raw, rejected)


def read_tau2(document: Document) -> list[RunBuilder]:
    """A results file, or one simulation. A task holds the user's script and the answer key, which no step gets."""
    results = document.record
    if _is_simulation(results):
        return [_read_simulation(results, EMPTY, EMPTY)]
    simulations, info = results.records("simulations"), results.at("info")
    if not (any(map(_is_simulation, simulations)) or (info.has("agent_info") and results.has("tasks"))):
        return []
    simulations = simulations or [side.record for side in document.side_documents("simulations/*.json")]
    tasks = {task.text("id"): task for task in results.records("tasks")}
    runs = [_read_simulation(each, tasks.get(each.text("task_id"), EMPTY), info) for each in simulations]
    missing = {entry.text("id") for entry in results.records("simulation_index")} - {run.source_id for run in runs}
    for run in runs:
        run.experiment = document.as_experiment
        if missing:
            run.warn(
                f"Of the simulations that the results list, {len(missing):,} could not be read_tau2 from simulations/."
            )
    return runs or [RunBuilder()]


def side_files(paths: Set[PurePath]) -> Iterator[PurePath]:
    """Large results are saved as `results.json`, with a file for each simulation."""
    for path in paths:
        is_simulation = path.parent.name == "simulations" and _SIMULATION_FILE.fullmatch(path.name)
        if is_simulation and path.parent.with_name("results.json") in paths:
            yield path


def _is_simulation(record: Record) -> bool:
    has_result = record.has("reward_info") or (record.has("termination_reason") and record.has("agent_cost"))
    return has_result and record.has("task_id") and record.has("messages", "ticks", "termination_reason")


def _read_simulation(simulation: Record, task: Record, info: Record) -> RunBuilder:
    run = _read_chat(simulation, info)
    run.source_id, run.task_id = simulation.text("id"), simulation.text("task_id")
    run.trial, run.seconds = as_int(simulation.get("trial")), as_number(simulation.get("duration")) or None
    if policy := simulation.text("policy") or info.at("environment_info").text("policy"):
        run.descriptions[links.ASSISTANT] = policy
    if run.steps and all(step.kind != "user" for step in run.steps):  # in solo mode, the agent is given a ticket
        run.task = task.text("ticket")
    _read_cost(simulation, run)
    _read_result(simulation, task.at("evaluation_criteria"), run)
    # Each domain numbers its tasks from 0. A simulation alone does not name its domain, but its expected calls differ.
    expected = [str(check.call) for check in run.checks if check.call]
    domain = info.at("environment_info").name("domain_name") or f"tau2-{digest(expected)[:8]}"
    run.task_key = run.task_id and f"{domain}/{run.task_id}"
    return run


def _read_chat(simulation: Record, info: Record) -> RunBuilder:
    models = {"assistant": info.at("agent_info").name("llm"), "user": info.at("user_info").name("llm")}

    def add_details(step: StepBuilder, message: Record) -> None:
        step.usage = read_usage(message.at("usage"), message.get("cost"))
        if step.usage or message.get("raw_data"):  # the greeting is a fixed text
            step.model = message.at("raw_data").name("model") or models.get(role(message))
        if step.kind == "tool":
            step.call_id, step.source_id = message.text("id") or step.call_id, None
            step.recipient = "user" if message.get("requestor") == "user" else None

    messages = simulation.records("messages") or list(map(Record, _messages_of_ticks(simulation.records("ticks"))))
    flat = [each for message in messages for each in message.records("tool_messages") or [message]]
    run = Conversation(EMPTY, flat).read(add_details)
    _mark_errors_and_stop(run.steps)
    return run


def _messages_of_ticks(ticks: list[Record]) -> list[dict[str, Any]]:
    """A voice run is saved in slices of time, in which both may speak. A message ends when only the other speaks."""
    messages: list[dict[str, Any]] = []
    speaking: dict[str, dict[str, Any]] = {}
    for tick in ticks:
        for side, speaker in (("user", "user"), ("agent", "assistant")):
            chunk, message = tick.at(f"{side}_chunk"), speaking.get(side)
            start = {"role": speaker, "timestamp": tick.get("timestamp")}
            if words := as_text(chunk.get("content")):
                utterances = set(map(as_text, chunk.items("utterance_ids")))
                if message is None:
                    messages.append(message := speaking.setdefault(side, start | {"content": ""}))
                elif utterances and utterances.isdisjoint(message["utterances"]):
                    words = f" {words}"
                message.update(content=message["content"] + words, utterances=utterances)
            elif message and message is not messages[-1]:
                del speaking[side]
            if calls := tick.items(f"{side}_tool_calls"):
                messages.append(start | {"tool_calls": calls})
                speaking.pop(side, None)
            messages += tick.items(f"{side}_tool_results")
    return messages


def _read_cost(simulation: Record, run: RunBuilder) -> None:
    costs = [as_number(simulation.get(key)) for key in ("agent_cost", "user_cost")]
    if None not in costs or not any(step.usage and step.usage.cost for step in run.steps):
        run.usage = StepUsage.total(make_usage([], [], cost) for cost in costs)
    if costs[1] and not costs[0]:
        run.warn("The results give no price for the agent's model, so the cost is the simulated user's alone.")


def _read_result(simulation: Record, criteria: Record, run: RunBuilder) -> None:
    graded = simulation.at("reward_info")
    ending = (simulation.text("termination_reason") or "").rpartition(".")[2].casefold()
    reason = None
    if ending and ending not in _FINISHED:
        error = ": ".join(filter(None, map(simulation.at("info").text, ("error_type", "error"))))
        reason = f"{_STOPS.get(ending, f'The simulation was stopped: {ending}.')} {error}".strip()
    checks = list(_simulation_checks(graded, criteria, run))
    if reason and ending in _HARNESS_FAULTS and not graded.get("reward"):
        run.grader_broke(reason)
    else:
        _grade(run, graded.get("reward"))
    if reason and run.outcome == "failed" and not checks:
        run.checks.append(_cut_short_check(reason))
    run.checks += checks
    if not graded.get("action_checks"):
        calls = filter(None, map(_expected_call, criteria.records("actions")))
        run.checks += [_call_check(call, None, "The grader did not check this call.") for call in calls]
    told = criteria.items("communicate_info") or [check.get("info") for check in graded.records("communicate_checks")]
    run.reference = ", ".join(map(as_text, told)) or None
    if reason:
        run.add_stop(reason, error=True)


def _simulation_checks(graded: Record, criteria: Record, run: RunBuilder) -> Iterator[Check]:
    """The grader runs every kind of check, but only those of the reward's basis count."""
    named = graded.items("reward_basis") or criteria.items("reward_basis") or ["DB", "COMMUNICATE"]
    basis = {as_text(kind).rpartition(".")[2].upper() for kind in (*named, *graded.at("reward_breakdown").raw)}
    if graded.get("db_check"):
        yield _database_check(as_flag(graded.at("db_check").get("db_match")), "DB" in basis)
    for check in graded.records("env_assertions"):
        yield _state_check(check, "ENV_ASSERTION" in basis)
    made = list(_made_calls(run.steps))
    for check in graded.records("action_checks"):
        if call := _expected_call(check.at("action")):
            passed = as_flag(check.get("action_match"))
            message = _why_unmet(call, made) if passed is False else None
            yield _call_check(call, passed, message, "ACTION" in basis)
    for check in graded.records("communicate_checks"):
        text, passed = check.text("info") or "", as_flag(check.get("met"))
        yield _told_check(text, passed, check.text("justification"), "COMMUNICATE" in basis)
    for check in graded.records("nl_assertions"):
        name, passed = check.text("nl_assertion") or "Assertion", as_flag(check.get("met"))
        yield Check(name=name, passed=passed, message=check.text("justification"), decisive="NL_ASSERTION" in basis)


def _state_check(check: Record, decisive: bool) -> Check:
    assertion, passed = check.at("env_assertion"), as_flag(check.get("met"))
    arguments = ", ".join(f"{name}={value!r}" for name, value in assertion.at("arguments").raw.items())
    negation = "not " if as_flag(assertion.get("assert_value")) is False else ""
    side = "user's" if assertion.get("env_type") == "user" else "agent's"
    message = assertion.text("message") or f"This did not hold on the {side} side when the run ended."
    name = f"{negation}{assertion.name('func_name') or 'assertion'}({arguments})"
    return Check(name=name, passed=passed, message=None if passed else message, kind="state", decisive=decisive)


def _expected_call(action: Record) -> ExpectedCall | None:
    """An empty `compare_args` compares no argument, and a missing one all."""
    if not (name := action.name("name")):
        return None
    compares_none = any(value == [] and is_one_of(key, "compare_args") for key, value in action.raw.items())
    return ExpectedCall(
        name=name,
        arguments=as_text(action.at("arguments").raw),
        compared=tuple(map(as_text, action.items("compare_args"))) or (() if compares_none else None),
        by_user=action.get("requestor") == "user",
    )


def _mark_errors_and_stop(steps: Sequence[StepBuilder]) -> None:
    """A tool may report its error only in its text, and the simulated user ends the chat with a marker."""
    for step in steps:
        if step.kind == "tool" and step.text.startswith(("Error: ", "Unknown action ")):
            step.error = blocks.short_error(step.text)
        elif step.kind == "user" and step.text.strip() in _STOP_WORDS:
            step.purpose = "stop"


def _grade(run: RunBuilder, reward: Any) -> None:
    """Only the full reward is a success."""
    if (score := as_number(reward)) is not None:
        run.grade(score >= 1 - _TOLERANCE, score)
    elif (passed := as_flag(reward)) is not None:
        run.grade(passed)
    else:
        run.warn("The run has no reward, so its outcome is unknown.")


def _made_calls(steps: Sequence[StepBuilder]) -> Iterator[_MadeCall]:
    """Some models use a call's id twice, so a result is looked for only right after its call."""
    for index, step in enumerate(steps):
        for call in step.tool_calls:
            following = (steps[later] for later in range(index + 1, len(steps)))
            results = takewhile(lambda result: result.kind == "tool", following)
            rejected = any(result.error for result in results if result.call_id == call.id)
            yield _MadeCall(index, call.name, as_record(call.arguments).raw, rejected, step.kind == "user")


def _why_unmet(expected: ExpectedCall, made: Sequence[_MadeCall]) -> str | None:
    """What the nearest call lacks. None if the expected call was made and not rejected."""
    calls = [call for call in made if (call.name, call.by_user) == (expected.name, expected.by_user)]
    if not calls:
        return f"{'The user' if expected.by_user else 'The agent'} never called {expected.name}."
    nearest = min(calls, key=lambda call: (len(call.differences(expected)), call.rejected))
    if differences := nearest.differences(expected):
        return f"No call has these arguments. The nearest, at step {nearest.step}, differs in {listing(differences)}."
    return f"The call was made at step {nearest.step}, but was rejected." if nearest.rejected else None


def _call_check(call: ExpectedCall, passed: bool | None, message: str | None, decisive: bool = False) -> Check:
    name = f"{'The user calls' if call.by_user else 'Calls'} {call.name}"
    return Check(name=name, passed=passed, message=message, call=call, kind="call", decisive=decisive)


def _database_check(passed: bool | None, decisive: bool = True) -> Check:
    messages = {
        False: "The database differs from the one that the expected calls leave.",
        None: "The results do not say whether the database was right.",
    }
    name = "Leaves the database as expected"
    return Check(name=name, passed=passed, message=messages.get(passed), kind="state", decisive=decisive)


def _told_check(text: str, passed: bool | None, message: str | None = None, decisive: bool = True) -> Check:
    message = message or (f'No message to the user contains "{text}".' if passed is False else None)
    return Check(name=f'Tells the user "{text}"', passed=passed, message=message, kind="answer", decisive=decisive)


def _cut_short_check(reason: str) -> Check:
    """Both benchmarks give a run that was cut short no reward, and test nothing else."""
    return Check(name="Finishes the conversation", passed=False, message=reason)
