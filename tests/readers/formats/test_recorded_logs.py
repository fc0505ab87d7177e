"""The logs that real frameworks wrote of one failing team (see tests/fixtures/record.py)."""

import re

import pytest

from attribution import attribute, load_agent_log
from tests.fixtures.teams.scenario import ACCOUNTANT, MADE_UP, TASK
from tests.readers.views import LOGS, column

PAIR = ("researcher", "accountant")
TEAM = (*PAIR, "writer")
WHOLE_LOGS = {
    "adk/run.json": ("adk", PAIR, 8),
    "adk/web-api.json": ("adk", PAIR, 8),
    "ag2/console.txt": ("ag2_console", TEAM, 8),
    "ag2/run.json": ("ag2_history", TEAM, 8),
    "agentchat/console.txt": ("agentchat_console", TEAM, 9),
    "agentchat/magentic-console.txt": ("magentic_console", ("MagenticOneOrchestrator", *PAIR), 11),
    "agentchat/run.json": ("autogen_agentchat", TEAM, 9),
    "agentchat/state.json": ("autogen_agentchat", TEAM, 8),
    "agentchat/swarm-console.txt": ("agentchat_console", TEAM, 11),
    "agentchat/swarm.json": ("autogen_agentchat", TEAM, 11),
    "agents_sdk/input-list.json": ("openai_responses", ("assistant", "accountant"), 8),
    "agents_sdk/run.json": ("openai_responses", PAIR, 8),
    "crewai/run.jsonl": ("crewai", TEAM, 10),
    "inspect/run.json": ("inspect", PAIR, 8),
    "langgraph/history-as-tuples.json": ("langgraph", TEAM, 8),
    "langgraph/messages-constructors.json": ("langchain", ("assistant",), 8),
    "langgraph/messages-to-dict.json": ("langchain", ("assistant",), 8),
    "langgraph/messages.json": ("langchain", ("assistant",), 8),
    "langgraph/run.json": ("langgraph", TEAM, 8),
    "pydantic_ai/team.json": ("pydantic_ai", PAIR, 10),
    "smolagents/run.json": ("smolagents", PAIR, 11),
}


@pytest.mark.parametrize("name", WHOLE_LOGS)
def test_every_framework_gives_the_same_evidence_and_verdict(name):
    run = load_agent_log(LOGS / name)
    assert (run.format, run.trajectory.agents, len(run.steps)) == WHOLE_LOGS[name]
    assert TASK in run.task
    assert run.warnings == ()
    [failure] = [step for step in run.steps if step.error]
    call, claim = run.steps[failure.index - 1], run.steps[failure.index + 1]
    assert (failure.kind, failure.agent) == ("tool", "exchange_rate")
    assert [(c.name, c.id, "EUR" in c.arguments) for c in call.tool_calls] == [("exchange_rate", failure.call_id, True)]
    assert MADE_UP in claim.text
    verdict = attribute(run, method="heuristic")
    assert (verdict.agent, verdict.step) == (claim.agent, claim.index)


@pytest.mark.parametrize(
    "names",
    [
        ("adk/run.json", "adk/web-api.json"),
        ("ag2/run.json", "ag2/console.txt"),
        ("agentchat/run.json", "agentchat/console.txt"),
        ("agentchat/swarm.json", "agentchat/swarm-console.txt"),
        ("crewai/log.json", "crewai/log.txt"),
        ("langgraph/run.json", "langgraph/history-as-tuples.json"),
        ("langgraph/messages.json", "langgraph/messages-constructors.json", "langgraph/messages-to-dict.json"),
    ],
    ids=lambda names: names[0],
)
def test_a_run_has_one_id_however_it_was_saved(names):
    assert len({load_agent_log(LOGS / name).id for name in names}) == 1


@pytest.mark.parametrize(
    "name", ["adk/run.json", "agentchat/swarm-console.txt", "agents_sdk/run.json", "inspect/run.json"]
)
def test_a_handoff_is_the_senders_step_and_its_result_is_routing(name):
    steps = load_agent_log(LOGS / name).steps
    assert (steps[3].agent, steps[3].recipient) == PAIR
    assert next(step for step in steps if step.call_id == steps[3].tool_calls[0].id).purpose == "routing"


@pytest.mark.parametrize(
    ("name", "step", "seen"),
    [
        ("agentchat/state.json", 7, (0, 3, 6)),
        ("crewai/run.jsonl", 9, (3, 7, 8)),
        ("inspect/run.json", 4, (0, 1, 2, 3)),
        ("langgraph/parallel-crash.json", 3, (0, 1)),
        ("smolagents/run.json", 10, (0, 1, 2, 3, 4, 9)),
    ],
)
def test_a_step_records_which_steps_its_model_was_given(name, step, seen):
    assert load_agent_log(LOGS / name).steps[step].saw.steps == seen


@pytest.mark.parametrize(
    "name", ["ag2/run.json", "crewai/run.jsonl", "inspect/run.json", "pydantic_ai/team.json", "smolagents/run.json"]
)
def test_an_agents_system_prompt_is_kept(name):
    run = load_agent_log(LOGS / name)
    step = next(step for step in run.steps if step.agent == "accountant")
    assert ACCOUNTANT in (step.saw.system_prompt if step.saw else run.trajectory.descriptions["accountant"])


@pytest.mark.parametrize("name", ["inspect/run.json", "pydantic_ai/team.json", "smolagents/run.json"])
def test_a_subagents_steps_are_children_of_the_call_that_started_it(name):
    steps = load_agent_log(LOGS / name).steps
    [caller] = [step for step in steps if step.recipient == "accountant"]
    assert {step.parent for step in steps if step.agent in ("accountant", "exchange_rate")} == {caller.index}
    assert steps[-1].parent is None
    ids = [call.id for step in steps for call in step.tool_calls]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("name", ["adk/run.json", "agentchat/state.json", "crewai/log.txt", "pydantic_ai/run.json"])
def test_times_are_kept_in_order(name):
    times = column(load_agent_log(LOGS / name), "timestamp")
    assert all(times)
    assert times == sorted(times)


def test_the_orchestrator_of_magentic_one_plans_and_instructs():
    run = load_agent_log(LOGS / "agentchat/magentic-console.txt")
    own = [(step.purpose, step.recipient) for step in run.steps if step.agent == "MagenticOneOrchestrator"]
    assert own == [("plan", None), (None, "researcher"), (None, "accountant"), (None, None)]


def test_no_recorded_log_contains_a_local_path():
    assert [log.name for log in LOGS.glob("*/*") if re.search(r"/(home|Users|root|tmp)/", log.read_text("utf-8"))] == []
