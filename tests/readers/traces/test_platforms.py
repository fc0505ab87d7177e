"""The tracing platforms' own exports, and what real tracers wrote."""

import json

import pytest

from attribution import attribute, load_agent_log, load_runs
from tests.readers.traces.spans import TASK, steps_of
from tests.support import ROOT

LOGS = ROOT / "tests/fixtures/logs"
RECORDED = {
    "tracers/langsmith.jsonl": "langsmith",
    "tracers/langfuse-spans.json": "otel_genai",
    "tracers/mlflow.json": "mlflow",
    "tracers/openinference.json": "openinference",
    "pydantic_ai/spans.jsonl": "otel_genai",
    "agents_sdk/trace.jsonl": "openai_agents",
}


@pytest.mark.parametrize("file", RECORDED)
def test_the_made_up_rate_is_blamed_in_a_real_tracers_output(file):
    run = load_agent_log(LOGS / file)
    assert (run.format, run.warnings) == (RECORDED[file], ())
    assert run.task == "What do 3 nights at the Harbour Inn cost in euros?"
    assert run.trajectory.agents[:2] == ("researcher", "accountant")
    (failed,) = (step for step in run.steps if step.error)
    blamed = run.steps[attribute(run, method="heuristic").step]
    assert (failed.agent, blamed.agent, blamed.index) == ("exchange_rate", "accountant", failed.index + 1)
    assert failed.index in blamed.saw.steps
    assert blamed.saw.system_prompt == "You convert prices at today's exchange rate."


def test_one_team_is_the_same_run_under_every_tracer():
    runs = [load_agent_log(LOGS / file) for file in RECORDED if file.startswith("tracers/")]
    assert len({run.id for run in runs}) == 1
    assert [step.agent for step in runs[0].steps] == [
        *("user", "researcher", "room_rate", "researcher"),
        *("accountant", "exchange_rate", "accountant", "writer"),
    ]


def times(second, start="start_time", end="end_time"):
    return {start: f"2026-01-01T00:00:{second:02}", end: f"2026-01-01T00:00:{second:02}.5"}


class TestLangSmith:
    def runs(self, trace="r"):
        def node(name, round, second, answer):
            metadata = {"extra": {"metadata": {"langgraph_node": name, "langgraph_step": round}}}
            run = {"id": f"{trace}{name}", "name": name, "run_type": "chain", "parent_run_id": trace} | metadata
            asked = {"inputs": {"prompts": [f"System: You are {name}.\nHuman: {TASK}"]}}
            call = {"id": f"{trace}{name}!", "run_type": "llm", "parent_run_id": run["id"]} | asked | metadata
            return [run | times(second), call | {"outputs": {"generations": [[{"text": answer}]]}} | times(second)]

        root = {"id": trace, "name": "LangGraph", "run_type": "chain", "inputs": {"question": TASK}} | times(0)
        return [root, *node("north", 1, 1, "Acme."), *node("south", 1, 2, "Bolt."), *node("judge", 2, 3, trace)]

    def test_nested_runs_and_posts_with_patches_read_as_flat_ones(self):
        runs = self.runs()

        def nested(run):
            children = [nested(child) for child in runs if child.get("parent_run_id") == run["id"]]
            return run | {"parent_run_id": None, "child_runs": children}

        ended = ("id", "end_time", "outputs")
        posts = [run | {"end_time": None, "outputs": None} for run in runs]
        patches = [{key: run.get(key) for key in (*ended, "inputs")} | {"inputs": None} for run in runs]
        flat = load_agent_log(runs)
        assert steps_of(flat) == [("user", TASK), ("north", "Acme."), ("south", "Bolt."), ("judge", "r")]
        assert flat.trajectory.descriptions["north"] == "You are north."
        for shape in (nested(runs[0]), posts + patches, {"post": posts, "patch": patches}):
            assert (load_agent_log(shape).steps, load_agent_log(shape).warnings) == (flat.steps, ())

    def test_the_nodes_of_one_round_are_parallel_even_if_their_times_do_not_overlap(self):
        assert [step.parent for step in load_agent_log(self.runs()).steps] == [None, 0, 0, None]

    @pytest.mark.parametrize("with_ids", [True, False])
    def test_each_root_is_a_run_with_its_own_feedback(self, with_ids):
        traces = {
            trace: [run | {"trace_id": trace if with_ids else None} for run in self.runs(trace)] for trace in "xy"
        }
        traces["y"][0]["feedback_stats"] = {"correctness": {"n": 1, "avg": 1.0}}
        runs = list(load_runs([*traces["x"], *traces["y"]]))
        assert [(run.steps[-1].text, run.outcome) for run in runs] == [("x", "unknown"), ("y", "succeeded")]

    def test_a_pending_run_is_unfinished(self):
        pending = {"id": "1", "run_type": "tool", "name": "search", "start_time": "2025-01-01T00:00:00"}
        run = load_agent_log(pending | {"end_time": None, "outputs": None})
        assert (run.steps[-1].agent, run.outcome) == ("search", "unknown")
        assert run.steps[-1].error.startswith("unfinished")

    def test_a_root_without_its_children_says_that_steps_are_missing(self):
        root = {"id": "1", "run_type": "chain", "child_run_ids": ["2"], "child_runs": None, "inputs": {"q": "hi"}}
        run = load_agent_log(root)
        assert run.task == "hi"
        assert any(warning.startswith("Steps are missing") for warning in run.warnings)

    def test_a_root_without_its_children_still_has_the_messages_that_it_returned(self):
        asked = {"type": "human", "content": TASK}
        answer = [
            asked,
            {"type": "ai", "name": "north", "content": "Acme."},
            {"type": "ai", "name": "judge", "content": "No."},
        ]
        root = {"id": "1", "run_type": "chain", "inputs": {"messages": [asked]}, "outputs": {"messages": answer}}
        assert steps_of(load_agent_log(root)) == [("user", TASK), ("north", "Acme."), ("judge", "No.")]


class TestLangfuse:
    def observations(self, trace="t"):
        made = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "search", "arguments": "{}"}}]}
        answer = {"type": "tool", "content": "no answer", "tool_call_id": "c"}
        rows = [
            {"type": "AGENT", "name": "buyer", "parentObservationId": None},
            {
                "type": "GENERATION",
                "input": json.dumps(json.dumps([{"role": "user", "content": TASK}])),
                "output": made,
            },
            {"type": "SPAN", "name": "search", "output": answer, "level": "ERROR", "statusMessage": "timed out"},
            {"type": "EVENT", "name": "cache miss", "endTime": None},
            {"type": "GENERATION", "output": trace},
        ]
        common = {"traceId": trace, "parentObservationId": f"{trace}0"}
        return [{"id": f"{trace}{n}"} | common | times(n, "startTime", "endTime") | row for n, row in enumerate(rows)]

    def test_the_download_the_api_and_bare_observations_agree(self):
        whole = self.observations()
        hollow = [item | {"input": None, "output": None} for item in whole]
        for shape in (
            {"trace": {"observations": hollow}, "observations": whole},
            {"id": "t", "observations": whole},
            {"data": whole},
            whole,
        ):
            run = load_agent_log(shape)
            assert steps_of(run) == [("user", TASK), ("buyer", "search({})"), ("search", "no answer"), ("buyer", "t")]
            assert (run.format, run.steps[2].error, run.warnings) == ("langfuse", "timed out", ())

    def test_observations_of_several_traces_are_several_runs(self):
        assert [run.steps[-1].text for run in load_runs(self.observations("x") + self.observations("y"))] == ["x", "y"]

    def test_an_unknown_type_is_warned_of(self):
        *known, last = self.observations()
        assert "unknown type 'SPEECH'" in load_agent_log([*known, last | {"type": "SPEECH"}]).warnings[0]

    def test_a_page_that_is_not_the_last_is_warned_of(self):
        run = load_agent_log({"data": self.observations(), "meta": {"cursor": "abc"}})
        assert "more pages" in run.warnings[0]

    @pytest.mark.parametrize(
        ("name", "value", "outcome"),
        [
            ("correctness", 0, "failed"),
            ("Task success", True, "succeeded"),
            ("correctness", 0.9, "unknown"),
            ("toxicity", 1, "unknown"),
        ],
    )
    def test_only_a_plain_score_of_correctness_gives_the_outcome(self, name, value, outcome):
        trace = {"input": "Pick one.", "scores": [{"name": name, "value": value, "comment": "the key is Bolt"}]}
        run = load_agent_log({"trace": trace, "observations": self.observations()})
        assert (run.outcome, run.task) == (outcome, "Pick one.")
        assert "Bolt" not in run.trajectory.model_dump_json()


class TestMLflow:
    @pytest.fixture
    def trace(self):
        return json.loads((LOGS / "tracers/mlflow.json").read_text("utf-8"))

    def test_assessments_give_the_outcome_and_the_reference(self, trace):
        trace["info"]["assessments"] = [
            {"assessment_name": "correctness", "feedback": {"value": "no"}},
            {"assessment_name": "expected_response", "expectation": {"value": "331 EUR"}},
        ]
        run = load_agent_log(trace)
        assert (run.outcome, run.reference) == ("failed", "331 EUR")
        assert "331 EUR" not in run.trajectory.model_dump_json()

    def test_the_rows_of_a_search_are_runs(self, trace):
        rows = [{"trace_id": state, "state": state, "spans": trace["data"]["spans"]} for state in ("OK", "ERROR")]
        assert [(run.format, run.outcome) for run in load_runs(rows)] == [("mlflow", "unknown"), ("mlflow", "failed")]


class TestAgentsSDK:
    def trace(self, first, last):
        spans = [
            ("a", None, {"type": "agent", "name": "Triage"}),
            ("b", "a", {"type": "response", "response_id": "r1"} | first),
            ("c", "a", {"type": "handoff", "from_agent": "Triage", "to_agent": "Buyer"}),
            ("d", None, {"type": "agent", "name": "Buyer"}),
            ("e", "d", {"type": "response", "response_id": "r2"} | last),
        ]
        return {
            "data": [{"object": "trace", "id": "t"}]
            + [
                {
                    "object": "trace.span",
                    "id": id,
                    "trace_id": "t",
                    "parent_id": parent,
                    "span_data": data,
                    "error": None,
                }
                | times(second, "started_at", "ended_at")
                for second, (id, parent, data) in enumerate(spans)
            ]
        }

    def test_response_spans_have_no_text_and_the_run_says_so(self):
        run = load_agent_log(self.trace({}, {}))
        assert [(step.agent, step.recipient) for step in run.steps if step.kind == "agent"] == [
            ("Triage", "Buyer"),
            ("Buyer", None),
        ]
        assert "reply is not in the trace" in run.warnings[0]

    def test_response_spans_that_were_saved_with_their_input_and_response_are_read(self):
        def response(item):
            return {
                "input": [{"role": "user", "content": TASK}],
                "response": {"instructions": "Be brief.", "output": [item]},
            }

        transfer = {"type": "function_call", "call_id": "c", "name": "transfer_to_buyer", "arguments": "{}"}
        answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Acme."}]}
        run = load_agent_log(self.trace(response(transfer), response(answer)))
        assert [step.content for step in run.steps] == [TASK, "transfer_to_buyer({})", "Handed off to Buyer.", "Acme."]
        assert (run.steps[-1].saw.system_prompt, run.warnings) == ("Be brief.", ())
