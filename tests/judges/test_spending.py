"""Limits are never exceeded, and nothing is paid for twice."""

import subprocess
import time

import pytest

from attribution import LLMAttributor, MisstepError, attribute
from attribution.core import load_settings
from attribution.pipeline import Job, Runner, import_logs, run_methods
from attribution.readers import Logs
from attribution.workspace import Workspace
from tests.judges.runs import lines, planted, planted_file, run_of
from tests.judges.server import Reply, failure, prompt_of
from tests.support import COMMAND, misstep, records


def job_of(runs, methods, **settings):
    runner = Runner(Workspace(), load_settings(**settings))
    stored = import_logs(runner, Logs(runs, collection="tests"), methods=())
    return Job(runner, methods, [one.run.id for one in stored])


def verdicts_of(job):
    return [verdict for _, verdicts in run_methods(job) for verdict in verdicts]


def many(number, length=7):
    return [planted(length, name=f"run{'x' * n}") for n in range(number)]


@pytest.mark.parametrize("limit", [0, 1, 13])
def test_max_calls_holds_under_concurrency_and_retries(model_server, limit):
    model_server.delay = 0.02
    model_server.script.extend([failure(503, "Busy", headers={"Retry-After": "0"})] * 2)
    job = job_of(many(10), ["step-by-step", "blade"], max_calls=limit, concurrency=16, **model_server.chat)
    verdicts = verdicts_of(job)
    assert len(model_server.requests) == job.spent.calls == limit
    assert len(verdicts) == 20
    assert all("budget" in verdict.reason for verdict in verdicts if verdict.status != "ok")
    assert any(verdict.status == "ok" for verdict in verdicts) == (limit == 13)


def test_max_cost_holds_under_concurrency_and_is_mostly_used(model_server):
    model_server.delay = 0.02
    job = job_of(many(60), ["all-at-once"], max_cost=0.06, concurrency=16, **model_server.priced)
    verdicts = verdicts_of(job)
    assert 0.05 < job.spent.cost <= 0.06
    assert sum(verdict.usage.cost for verdict in verdicts) == pytest.approx(job.spent.cost, abs=1e-6)
    assert {verdict.status for verdict in verdicts} == {"ok", "pending"}


def test_max_cost_holds_with_a_server_that_counts_far_more_tokens_and_fails_at_first(model_server):
    def counting_tenfold(body):
        completion = model_server.completion(body)
        completion["usage"]["prompt_tokens"] *= 10
        return Reply(body=completion)

    model_server.delay = 0.1
    model_server.script.append(failure(503, "Busy", headers={"Retry-After": "0"}))
    model_server.intercept = counting_tenfold
    job = job_of(many(20), ["all-at-once"], max_cost=0.06, concurrency=16, **model_server.priced)
    assert {verdict.status for verdict in verdicts_of(job)} == {"ok", "pending"}
    assert job.spent.cost <= 0.06


def test_under_a_budget_the_least_sure_run_goes_first(model_server):
    sure = run_of(("Clerk", "The invoice is for $186.40."), ("Checker", "So the invoice is for $168.40."))
    unsure = run_of(*lines(9, None))
    assert attribute(sure, "heuristic").confidence > attribute(unsure, "heuristic").confidence
    results = run_methods(job_of([sure, unsure], ["all-at-once"], max_calls=1, **model_server.chat))
    assert [(run.id, verdict.status) for run, [verdict] in results] == [(unsure.id, "ok"), (sure.id, "pending")]


def test_no_more_calls_run_at_a_time_than_allowed(model_server):
    model_server.delay = 0.3
    verdicts_of(job_of(many(3), ["step-by-step"], concurrency=3, **model_server.chat))
    assert 1 < model_server.most_at_once <= 3


def test_an_unpriced_model_costs_unknown_and_takes_no_cost_limit(model_server):
    assert job_of(many(1), ["blade"], **model_server.chat).estimate()["blade"].summary.endswith("cost unknown")
    assert attribute(planted(), "all-at-once", **model_server.chat).usage.cost is None
    with pytest.raises(MisstepError, match="no known price"):
        attribute(planted(), "all-at-once", max_cost=5, **model_server.chat)


def test_the_estimate_bounds_tokens_and_cost_and_is_nothing_for_stored_verdicts(model_server):
    job = job_of(many(3), ["blade"], **model_server.priced)
    estimate = job.estimate()["blade"]
    assert model_server.requests == []
    verdicts_of(job)
    assert (estimate.calls, True, True) == (
        job.spent.calls,
        estimate.tokens > job.spent.tokens,
        estimate.cost > job.spent.cost,
    )
    assert job.estimate()["blade"].calls == 0


def test_a_repeat_is_free_but_its_usage_still_counts(model_server):
    attributor = LLMAttributor(method="step-by-step", **model_server.priced)
    first, asked = attributor.attribute(planted(20, 9)), len(model_server.requests)
    second = attributor.attribute(planted(20, 9))
    assert len(model_server.requests) == asked == first.usage.calls == second.usage.calls == 16
    assert first.usage.cost == second.usage.cost > 0


def test_methods_that_ask_the_same_at_the_same_time_pay_once(model_server):
    model_server.delay = 0.3
    verdicts_of(job_of(many(1), ["all-at-once", "hybrid", "fused"], **model_server.chat))
    assert len(model_server.asked("decisive error")) == 1


def test_a_failure_past_the_first_error_does_no_harm(model_server):
    model_server.intercept = lambda body: Reply("Eh?") if "Judge step 6" in prompt_of(body) else None
    assert attribute(planted(), "step-by-step", **model_server.chat).step == 4


def test_cancelling_one_method_abandons_its_call_and_leaves_the_others(model_server):
    model_server.intercept = lambda body: Reply(delay=600) if "later half" in prompt_of(body) else None
    [run] = many(1)
    job = job_of([run], ["binary-search", "all-at-once"], **model_server.chat)
    job.start()
    while not model_server.asked("later half"):
        time.sleep(0.02)
    job.cancelled["binary-search"].set()
    while job.running:
        time.sleep(0.02)
    assert list(Workspace().verdicts(run.id)) == ["all-at-once · openai/scripted"]


@pytest.mark.slow
def test_a_killed_batch_resumes_where_it_was(model_server, tmp_path):
    for name in "abcdef":
        planted_file(tmp_path / "logs" / f"{name}.json")
    model_server.intercept = lambda body: Reply(delay=600) if len(model_server.requests) > 10 else None
    arguments = ["attribute", str(tmp_path / "logs"), "-m", "binary-search", "--concurrency", "1", "--json"]
    with subprocess.Popen([*COMMAND, *arguments, *model_server.flags()], stdout=subprocess.DEVNULL) as process:
        while len(model_server.requests) <= 10 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    model_server.always(None)
    model_server.requests.clear()
    result = misstep(*arguments, *model_server.flags())
    assert [verdict["step"] for verdict in records(result)] == [4] * 6
    assert len(model_server.requests) == 6 * 4 - 10
    assert "binary-search: at most 16 calls" in result.stderr
    assert "Spent: 14 calls" in result.stderr
