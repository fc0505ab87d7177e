"""Harbor's trial folders: a result, with the agent's log and the verifier's files below it.

A reward of 1 or more passes, even after a time-out. The outcome is unknown if there is no reward, or if the verifier or
the environment broke before any test ran. Tests that cannot import the agent's code are the agent's failure.
"""

import glob
import re
import shlex
from contextlib import suppress
from pathlib import PureWindowsPath

from attribution.core import Check, NotALogError, StepUsage, one_line
from attribution.readers.benchmarks import trial_folders, verifier_output
from attribution.readers.builder import Document, RunBuilder, StepBuilder, links, make_usage
from attribution.readers.builder.usage import combine_usage
from attribution.readers.fields import Record, as_number, as_record, seconds_between

_LOGS = (
    "sessions/projects/*/????????-????-*.jsonl",
    "sessions/**/rollout-*.jsonl",
    "*.json*",
    "*.txt",
    "command-*/stdout.txt",
)
"""Where an agent's own log may be, the fullest kind first: a session has the prompt, and a stream often lacks it."""
_MAIN_REWARDS = ("reward", "passed", "resolved", "success", "score")
_NOT_THE_AGENTS = re.compile(
    r"Verifier|RewardFile|AddTestsDir|Regrade|Environment|AgentSetup|SandboxBuild|Healthcheck|^GKE|^SSHAccess|^Cancelled"
)
"""The exceptions after which a low reward says nothing about the agent."""
_VERIFIERS = re.compile(r"Verifier|RewardFile|AddTestsDir|Regrade")
_STATED_COST = re.compile(r'(?<!\\)"total_cost_usd": ?([\d.e-]+)')
_PROMPT_AFTER = ("--", "-p", "--prompt", "-t", "--task", "--message")
_PROMPT_PREFIXES = ("--prompt=", "--task=", "--message=")


def read(document: Document) -> list[RunBuilder]:
    result = document.record
    if result.has("n_total_trials") and result.has("stats"):
        raise NotALogError(document.source, "is the summary of a Harbor job. Open the job's folder.")
    if not _is_result(document):
        return []
    stages = {f"steps/{glob.escape(step.text('step_name') or '')}/": step for step in result.records("step_results")}
    stages = stages or {"": result}
    run = _join([_read_stage(document, folder, stage) for folder, stage in stages.items()])
    if "" not in stages:
        _add_exception(run, result)
    _identify(run, result)
    _grade(run, document, stages)
    if not run.steps:
        run.add_stop("The agent left no log.")
    return [run]


def _is_result(document: Document) -> bool:
    result = document.record
    if result.has("task_name", "trial_name") and result.has("verifier_result", "exception_info", "agent_info"):
        return True
    is_named_so = result.raw and PureWindowsPath(document.source).name == "result.json"
    return bool(is_named_so and document.side_documents("agent/trajectory.json"))


def _identify(run: RunBuilder, result: Record) -> None:
    run.task_id, run.source_id = result.text("task_name"), result.text("trial_name", "id")
    run.task_key = run.task_id and "/".join(filter(None, [result.text("source"), run.task_id]))
    job = PureWindowsPath(result.at("config").text("trials_dir") or "").name  # it takes both kinds of slash
    run.experiment = job if job not in ("", "trials") else None
    if not run.task and run.task_id:
        run.task = run.task_id
        run.warn("The trial's files do not hold the prompt, so the task is given by its name.")
    model = result.at("agent_info").name("model_info") or result.at("config").at("agent").text("model_name")
    for step in run.steps if not any(step.model for step in run.steps) else ():
        step.model = model if step.kind == "agent" else None


def _read_stage(trial: Document, folder: str, stage: Record) -> RunBuilder:
    """One run of the agent. A task of several steps has one for each, in a folder of its own."""
    logs = f"{folder}agent"
    run = trial_folders.read_agent_log(trial, [f"{logs}/trajectory.json"]) or _read_own_log(trial, logs)
    opening = next((step.kind for step in run.steps if step.kind != "system"), None)
    run.task = (run.task or run.first_request()) if opening == "user" else _find_prompt(trial, logs) or ""
    spent = stage.at("agent_result")
    stated = make_usage([spent.get("n_input_tokens")], [spent.get("n_output_tokens")], spent.get("cost_usd"))
    run.usage = combine_usage(stated, run.usage, StepUsage.total(step.usage for step in run.steps))
    if not run.usage or run.usage.cost is None:
        run.usage = combine_usage(run.usage, make_usage([], [], _streamed_cost(trial, logs)))
    timing = stage.at("agent_execution") if stage.get("agent_execution") else stage
    run.seconds = seconds_between(run.read_time(timing.get("started_at")), run.read_time(timing.get("finished_at")))
    _add_exception(run, stage)
    return run


def _read_own_log(trial: Document, logs: str) -> RunBuilder:
    """For a trial with no trajectory. Its agent gets the name that it has in the job's other trials."""
    patterns = (f"{logs}/{pattern}" for pattern in _LOGS)
    run = trial_folders.read_episodes(trial, logs) or trial_folders.read_agent_log(trial, patterns)
    run = run or _read_console(trial, logs)
    for step in run.steps:
        if step.agent == links.ASSISTANT:
            step.agent = trial.record.at("agent_info").name("name") or step.agent
    return run


def _read_console(trial: Document, logs: str) -> RunBuilder:
    run = RunBuilder()
    output = trial_folders.text_in(trial, f"{logs}/*.txt").strip()
    if output := output or trial_folders.text_in(trial, f"{logs}/command-*/stdout.txt").strip():
        run.steps.append(StepBuilder(links.ASSISTANT, text=output))
    run.warn("The agent's output is in no known format, and is read as one step." if output else trial_folders.NO_LOG)
    return run


def _find_prompt(trial: Document, logs: str) -> str | None:
    """The instruction, from a file of its own or from the command that started the agent."""
    if saved := trial_folders.text_in(trial, f"{logs}/instruction.*", f"{logs}/problem_statement.md").strip():
        return saved
    for command in reversed(trial.side_documents(f"{logs}/command-*/command.txt")):
        with suppress(ValueError):
            words = shlex.split(trial_folders.text_of(command))
            for before, word in zip(["", *words], words, strict=False):
                prompt = word.partition("=")[2] if word.startswith(_PROMPT_PREFIXES) else word
                if " " in prompt and (before in _PROMPT_AFTER or prompt != word):
                    return prompt.strip()
    return None


def _streamed_cost(trial: Document, logs: str) -> float | None:
    """Claude Code states its cost only at the end of its stream."""
    stream = trial_folders.text_in(trial, f"{logs}/claude-code.txt")
    return as_number(costs[-1]) if (costs := _STATED_COST.findall(stream)) else None


def _exception(stage: Record) -> str:
    error = stage.at("exception_info")
    return ": ".join(filter(None, [error.text("exception_type"), error.text("exception_message")]))


def _add_exception(run: RunBuilder, stage: Record) -> None:
    """The verifier's own exception is the grader's knowledge, and no step."""
    if (error := _exception(stage)) and not _VERIFIERS.search(error.partition(":")[0]):
        run.add_stop(error, error=True)
        run.steps[-1].error = one_line(error.partition("\n")[0], 300)


def _join(stages: list[RunBuilder]) -> RunBuilder:
    run = stages[0]
    for stage in stages[1:]:
        said = [(step.agent, step.text) for step in run.steps]
        if said == [(step.agent, step.text) for step in stage.steps[: len(said)]]:  # a resumed session holds them too
            run.steps = []
        for step in stage.steps:
            step.parent = None if step.parent is None else step.parent + len(run.steps)
        run.steps += stage.steps
        run.warnings.update(stage.warnings)
        run.usage = StepUsage.total([run.usage, stage.usage])
        run.seconds = (run.seconds or 0) + (stage.seconds or 0) or None
        run.final_answer = stage.final_answer
    return run


def _grade(run: RunBuilder, trial: Document, stages: dict[str, Record]) -> None:
    """A trial passes with a full reward: the main one, or else every one."""
    result = trial.record
    run.outcome, run.checks = "unknown", []
    rewards = _read_rewards(trial)
    main = next((name for name in _MAIN_REWARDS if name in rewards), None)
    deciding = [rewards[main]] if main else list(rewards.values())
    passed = bool(deciding) and min(deciding) >= 1
    errors = list(filter(None, map(_exception, [result, *stages.values()])))
    faults = [error for error in errors if _NOT_THE_AGENTS.search(error.partition(":")[0])]
    output = ""
    for folder, stage in stages.items():
        output = trial_folders.text_in(trial, f"{folder}verifier/test-stdout.txt", f"{folder}verifier/test-stderr.txt")
        report = next((found.record for found in trial.side_documents(f"{folder}verifier/ctrf.json")), None)
        tests = verifier_output.read_tests(output, report)
        if not passed and (fault := verifier_output.set_up_fault(output, tests)):
            faults.append(f"No test ran. {fault}")
            continue
        prefix = f"{stage.text('step_name')}: " if folder else ""
        run.checks += [test.model_copy(update={"name": prefix + test.name}) for test in tests]
    if not rewards and result.at("config").at("verifier").get("disable"):
        run.warn("The trial ran without its verifier, so the outcome is unknown.")
    elif not rewards or (faults and not passed):
        run.grader_broke([*faults, *(f"There is no reward. {error}" for error in errors), "There is no reward."][0])
    else:
        run.grade(passed, deciding[0] if len(deciding) == 1 else None)
        if not passed and not verifier_output.any_failed(run.checks) and (end := verifier_output.last_lines(output)):
            run.checks.append(Check(name="verifier", passed=False, message=end, kind="test"))
        run.checks += [
            Check(name=name, passed=value >= 1, message=f"The reward is {value:g}.", decisive=not main)
            for name, value in rewards.items()
            if name != main and len(rewards) > 1
        ]


def _read_rewards(trial: Document) -> dict[str, float]:
    """The result's rewards. The verifier's files count only if nothing stopped Harbor from reading them."""
    rewards = trial.record.at("verifier_result").at("rewards").raw
    if not rewards and not trial.record.get("exception_info"):
        rewards = as_record(trial_folders.text_in(trial, "verifier/reward.json")).raw
        rewards = rewards or {"reward": trial_folders.text_in(trial, "verifier/reward.txt")}
    return {name: number for name, value in rewards.items() if (number := as_number(value)) is not None}
