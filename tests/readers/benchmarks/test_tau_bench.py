import json
from collections import Counter

import pytest

from attribution import load_runs
from tests.readers.views import column, said

REFUND = {"name": "refund", "arguments": {"order": "A1", "amount": 5}}
USAGE = {"usage": {"prompt_tokens": 100, "completion_tokens": 10}, "cost": 0.25}


def checks(run):
    return [(check.name, check.passed, check.decisive) for check in run.checks]


def exchange(call, result="Done", by="assistant", error=False):
    return [
        {"role": by, "content": None, "tool_calls": [call | {"id": "c", "requestor": by}], **USAGE},
        {"role": "tool", "id": "c", "content": result, "requestor": by, "error": error},
    ]


def simulation(messages=(), ending="user_stop", **graded):
    opening = [{"role": "assistant", "content": "Hi!", "cost": 0.0}, {"role": "user", "content": "Refund A1.", **USAGE}]
    return {
        **{"id": "sim-1", "task_id": "7", "trial": 2, "duration": 12.5, "termination_reason": ending},
        **{"agent_cost": 0.5, "user_cost": 0.25, "reward_info": {"reward": 0.0} | graded},
        "messages": [*opening, *messages],
    }


def results(*simulations, domain="shop"):
    task = {"id": "7", "ticket": "Order A1 is broken.", "evaluation_criteria": {"actions": [REFUND]}}
    info = {"agent_info": {"llm": "big"}, "user_info": {"llm": "small"}}
    info["environment_info"] = {"domain_name": domain, "policy": "Refund at most $5."}
    return {"info": info, "tasks": [task | {"user_scenario": "Hidden"}], "simulations": list(simulations)}


def test_tau2_gives_ids_models_usage_and_the_policy(read):
    run = read(results(simulation(exchange(REFUND), reward=1.0)))
    assert (run.format, run.outcome, run.score) == ("tau2", "succeeded", 1)
    assert (run.source_id, run.task_id, run.trial, run.trajectory.task_key) == ("sim-1", "7", 2, "shop/7")
    assert run.experiment.endswith("log.json")
    assert column(run, "model") == [None, "small", "big", None]
    assert (run.usage.tokens, run.usage.cost, run.usage.seconds) == (220, 0.75, 12.5)
    assert run.trajectory.descriptions == {"assistant": "Refund at most $5."}
    assert "Hidden" not in run.trajectory.model_dump_json()


def test_only_the_checks_of_tau2s_reward_basis_are_decisive(read):
    assertion = {"env_type": "user", "func_name": "is_locked", "arguments": {"door": "front"}, "assert_value": False}
    graded = simulation(
        exchange({"name": "refund", "arguments": {"order": "A1", "amount": 50}}),
        db_check={"db_match": False},
        env_assertions=[{"env_assertion": assertion, "met": True}],
        action_checks=[{"action": REFUND, "action_match": False}],
        communicate_checks=[{"info": "5", "met": False}],
        nl_assertions=[{"nl_assertion": "Is polite.", "met": False, "justification": "It was curt."}],
        reward_basis=["DB", "COMMUNICATE"],
    )
    run = read(results(graded))
    assert checks(run) == [
        ("Leaves the database as expected", False, True),
        ("not is_locked(door='front')", True, False),
        ("Calls refund", False, False),
        ('Tells the user "5"', False, True),
        ("Is polite.", False, False),
    ]
    assert "at step 2, differs in amount" in run.checks[2].message
    assert (run.checks[4].message, run.reference) == ("It was curt.", "5")


def test_the_users_calls_in_tau2_are_the_users(read):
    restart = {"name": "restart", "arguments": {}}
    expected = [restart | {"requestor": "user", "compare_args": []}, restart]
    action_checks = [{"action": action, "action_match": "requestor" in action} for action in expected]
    run = read(simulation(exchange(restart, by="user"), action_checks=action_checks, reward_basis=["ACTION"]))
    assert [(step.kind, step.recipient) for step in run.steps[2:]] == [("user", None), ("tool", "user")]
    assert [(check.call.by_user, check.call.compared) for check in run.checks] == [(True, ()), (False, None)]
    assert (run.checks[1].message, run.checks[1].decisive) == ("The agent never called restart.", True)


@pytest.mark.parametrize(("ending", "words"), [("max_steps", "step limit"), ("of_a_fork", "of_a_fork")])
def test_a_tau2_run_cut_short_says_why_and_lists_the_expected_calls(read, ending, words):
    run = read(results(simulation(ending=ending)))
    assert (run.outcome, run.steps[-1].kind) == ("failed", "system")
    assert words in run.steps[-1].error
    assert checks(run) == [("Finishes the conversation", False, True), ("Calls refund", None, False)]


def test_an_infrastructure_error_or_a_missing_reward_is_no_failed_agent(read_all):
    broken = simulation(ending="infrastructure_error") | {"messages": [], "info": {"error": "No route to the API"}}
    runs = read_all(results(broken, simulation() | {"reward_info": None}))
    assert [(run.outcome, run.score) for run in runs] == [("unknown", None)] * 2
    assert "No route to the API" in runs[0].warnings[-1]
    assert "no reward" in runs[1].warnings[-1]


def test_an_agent_with_no_price_is_not_taken_to_be_free(read):
    run = read(simulation() | {"agent_cost": 0.0})
    assert run.usage.cost == 0.25
    assert "simulated user's alone" in run.warnings[0]


def test_a_solo_agents_task_is_its_ticket(read):
    assert read(results(simulation() | {"messages": exchange(REFUND)})).task == "Order A1 is broken."


def test_a_voice_runs_ticks_become_messages(read):
    def tick(user=None, agent=None, utterance="1"):
        words = {"user_chunk": user, "agent_chunk": agent}
        return {side: {"content": text, "utterance_ids": [utterance]} for side, text in words.items()}

    call, result = exchange(REFUND)
    calling = {"agent_tool_calls": call["tool_calls"], "agent_tool_results": [result]}
    ticks = [
        tick("Ref"),
        tick("und A1.", "Su"),
        tick(agent="re."),
        tick(),
        tick(None, "Wait.", "2"),
        calling,
        tick("Ok"),
    ]
    run = read(simulation() | {"messages": None, "ticks": ticks})
    assert said(run)[:2] == [("user", "Refund A1."), ("assistant", "Sure. Wait.")]
    assert column(run, "agent")[2:] == ["assistant", "refund", "user"]


def test_tau2_results_saved_as_a_folder_are_read_through_their_index(save):
    name = "0a1b2c3d-0000-4000-8000-0123456789ab"
    save(simulation() | {"id": name}, f"simulations/{name}.json")
    path = save(results() | {"simulation_index": [{"id": name}, {"id": "lost"}]}, "results.json")
    [run] = load_runs(path)
    assert run.trajectory.task_key == "shop/7"
    assert "1 could not be read" in run.warnings[0]


def trial(traj, reward=0.0, graded=None, **task):
    actions = [{"name": "refund", "kwargs": REFUND["arguments"]}]
    info = {"task": {"instruction": "Hidden", "actions": actions} | task, "user_cost": 0.125}
    info["reward_info"] = graded and {"info": graded}
    return {
        "task_id": 3,
        "trial": 1,
        "reward": reward,
        "info": info,
        "traj": [{"role": "user", "content": "Go"}, *traj],
    }


def test_tau_bench_counts_only_a_call_that_was_not_rejected(read_all):
    rejected = exchange(REFUND, "Error: the order is closed")
    failed, passed = read_all(
        [trial(rejected, graded={"r_actions": 0.0}), trial(rejected + exchange(REFUND), 1.0, {"r_actions": True})]
    )
    assert checks(failed) == [("Leaves the database as expected", False, True), ("Calls refund", False, False)]
    assert "rejected" in failed.checks[1].message
    assert [check.passed for check in passed.checks] == [True, True]
    assert (passed.task_id, passed.trial, passed.score, passed.usage.cost) == ("3", 1, 1, 0.125)
    assert passed.experiment.endswith("log.json")


@pytest.mark.parametrize(("told", "reward", "database"), [(True, 1, True), (True, 0, False), (False, 0, None)])
def test_tau_bench_tells_of_the_database_only_where_the_outputs_were_right(read, told, reward, database):
    run = read(trial(exchange(REFUND), reward, {"r_outputs": told, "outputs": {"5": told}}, outputs=["5"]))
    assert ([check.passed for check in run.checks[:2]], run.reference) == ([database, told], "5")


def test_tau_bench_finds_the_calls_of_a_react_agent_and_its_step_limit(read):
    action = {"role": "assistant", "content": f"Thought:\nEasy.\nAction:\n{json.dumps(REFUND)}"}
    run = read(trial([action, {"role": "user", "content": "API output: Done"}]))
    assert checks(run) == [("Finishes the conversation", False, True), ("Calls refund", True, False)]


def test_a_count_of_tokens_is_not_taken_for_dollars(read):
    result = trial([])
    result["info"]["user_cost"] = 700
    assert read(result).usage is None


@pytest.mark.parametrize(
    ("error", "outcome"), [("RateLimitError", "unknown"), ("ContextWindowExceededError", "failed")]
)
def test_a_tau_bench_crash_is_a_failure_only_if_the_agent_caused_it(read_all, error, outcome):
    crash = {"task_id": 3, "reward": 0.0, "traj": [], "info": {"error": "No", "traceback": f"...\n{error}: No\n"}}
    crashed, other = read_all([crash, trial([])])
    assert (crashed.outcome, crashed.steps[-1].error) == (outcome, f"{error}: No")
    assert crashed.trajectory.task_key == other.trajectory.task_key


def test_tau2s_public_results_keep_their_outcomes_and_costs(shared):
    outcomes = Counter()
    for path in (shared / "data" / "tau2").glob("*.json"):
        for run, source in zip(load_runs(path), json.loads(path.read_bytes())["simulations"], strict=True):
            outcomes[run.outcome] += 1
            assert run.usage.cost == pytest.approx(source["agent_cost"] + source["user_cost"])
            assert (run.outcome == "failed") == any(check.decisive for check in run.failed_checks)
    assert outcomes == {"succeeded": 71, "failed": 49}
