from attribution import load_agent_log
from tests.readers.views import LOGS, column, said


def test_smolagents_finds_a_failed_call_in_the_models_own_message():
    run = load_agent_log(LOGS / "smolagents/steps.json")
    assert (run.format, column(run, "agent")) == ("smolagents", ["user", "assistant", "exchange_rate", "assistant"])
    assert run.steps[3].content.startswith("Final answer: I converted")


def test_smolagents_marks_a_new_plan_and_an_error_without_a_call(read):
    broken = {"step_number": 1, "model_output": "No code.", "error": {"type": "AgentParsingError", "message": "Bad"}}
    acts = {"step_number": 2, "model_output": "Sum.", "code_action": "1 + 1", "observations": "2"}
    run = read([{"task": "Add."}, {"plan": "Think."}, broken, {"plan": "Think again."}, acts])
    assert column(run, "purpose")[:4] == [None, "plan", None, "replan"]
    assert (run.steps[2].error, said(run)[-1]) == ("Bad", ("python_interpreter", "2"))
