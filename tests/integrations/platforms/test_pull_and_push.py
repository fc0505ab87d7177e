import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from attribution import load_agent_log
from attribution.core import Correction, Verdict
from attribution.integrations.platforms import trace_link
from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import free_port
from tests.integrations.platforms.traces import START, booking
from tests.support import SAMPLES, misstep, write_json

on_langfuse = pytest.mark.parametrize("platform", ["langfuse"], indirect=True)


def pull(platform, *flags, status=0):
    platform.gateway.requests.clear()
    result = misstep("pull", platform.name, "--project", platform.project, *flags)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def push(platform, *arguments, status=0, env=None):
    platform.gateway.requests.clear()
    result = misstep("push", platform.name, *arguments, env=env)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def stored():
    return {run.source_id: run for run, _ in Workspace().runs(RunQuery())}


def send(platform, traces):
    platform.send([span for spans in traces for span in spans])
    return [platform.trace_id(spans[0]) for spans in traces]


def pushed(platform, spans, name):
    """Each as its span, label and text."""
    return [found[1:] for found in platform.pushed(spans) if found[0] == f"misstep_{name}"]


def writes(platform):
    return [r for r in platform.gateway.requests if r.method != "GET" and not r.path.endswith(("search", "query"))]


def blame(key, step, reason):
    verdict = Verdict(method="test", variant="test", agent="Concierge", step=step, basis="model", reason=reason)
    Workspace().add_verdict(key, verdict, reason)


def test_250_traces_are_pulled_whole_and_once_and_a_verdict_goes_back_to_its_span(platform, home):
    traces = [booking(minute, breaks=minute % 50 == 0) for minute in range(250)]
    ids = send(platform, traces)
    for minute in range(0, 250, 10):
        platform.score(traces[minute][0], int(minute % 50 > 0), of_span=minute % 20 == 0)

    assert "250 new traces" in pull(platform)
    assert any(map(platform.gives_content, platform.gateway.requests))
    runs = stored()
    assert runs.keys() == set(ids)
    for minute, (trace, spans) in enumerate(zip(ids, traces, strict=True)):
        run = runs[trace]
        assert run.task == f"Book room {minute + 100} for Ada."
        assert [step.source_id for step in run.steps[-3:]] == [platform.span_id(span) for span in spans[1:]]
        assert run.steps[-1].text == f"I have successfully booked room {minute + 100}."
        assert run.outcome == ("unknown" if minute % 10 else "succeeded" if minute % 50 else "failed")
        assert not run.warnings
    assert load_agent_log(runs[ids[0]].source).trajectory == runs[ids[0]].trajectory
    title, link = trace_link(runs[ids[0]])
    assert title == platform.title
    assert link.startswith("http://")
    assert link.endswith(platform.page + ids[0])

    assert "0 new traces, 250 unchanged" in pull(platform)
    assert not any(map(platform.gives_content, platform.gateway.requests))

    assert "5 added." in push(platform)
    [(span, label, text)] = pushed(platform, traces[50], "verdict")
    assert span == platform.span_id(traces[50][3])
    leading = next(iter(Workspace().verdicts(runs[ids[50]].key).values()))
    assert f"{label}, step 3" == leading.headline
    assert leading.reason in text
    assert not pushed(platform, traces[1], "verdict")  # it has only a guess

    assert not any(platform.key.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_late_spans_scores_and_traces_are_picked_up(platform):
    unfinished, unscored, late = booking(10), booking(11, breaks=True), booking(0)
    ids = send(platform, [unfinished[1:3], unscored])
    pull(platform, "--experiment", "v1")
    before = stored()
    assert misstep("correct", before[ids[0]].key, "--step", 1).returncode == 0

    ids += send(platform, [late, [unfinished[3], unfinished[0]]])[:1]
    platform.score(unscored[0], 1)
    assert "1 new trace, 2 changed." in pull(platform, "--experiment", "v2")
    runs = stored()
    assert Workspace().count_runs(RunQuery()) == 3
    assert len(runs[ids[0]].steps) == len(before[ids[0]].steps) + 1
    assert Workspace().correction(runs[ids[0]].key).step == 1
    assert (before[ids[1]].outcome, runs[ids[1]].outcome) == ("unknown", "succeeded")
    assert [runs[trace].experiment for trace in ids] == ["v1", "v1", "v2"]


@on_langfuse
def test_a_removed_run_loses_its_file_and_comes_back_only_when_it_is_restored(platform):
    traces = [booking(0), booking(1)]
    ids = send(platform, traces)
    pull(platform, "--experiment", "a mistake")
    run = stored()[ids[0]]
    assert "Deleted 1 received or pulled trace." in misstep("remove", run.key).stdout
    assert not Path(run.source).exists()

    platform.score(traces[0][0], 0)
    assert "0 new traces, 1 unchanged, 1 that you removed left out." in pull(platform)
    assert stored().keys() == {ids[1]}
    assert "1 new trace, 1 unchanged." in pull(platform, "--restore", "--experiment", "v2")
    assert (stored()[ids[0]].outcome, stored()[ids[0]].experiment) == ("failed", "v2")
    assert "0 new traces, 2 unchanged." in pull(platform)


def test_traces_are_chosen_by_time_and_by_failure(platform):
    crashed, wrong, recovered, fine = booking(0, True), booking(60), booking(120, True), booking(180)
    crashed[0].error = "RuntimeError: gave up"
    ids = send(platform, [crashed, wrong, recovered, fine])
    platform.score(wrong[0], 0)
    platform.score(recovered[0], 1)

    assert "no traces in that time" in pull(platform, "--since", "1d")
    pull(platform, "--failed")
    assert stored().keys() == set(ids[:2])
    since, until = (spans[0].start.isoformat() for spans in (recovered, fine))
    assert ": 1 new trace." in pull(platform, "--since", since, "--until", until)
    assert stored().keys() == set(ids[:3])


def test_a_rating_of_1_is_no_pass_though_its_trace_is_saved_alone(platform):
    traces = [booking(0), booking(1)]
    ids = send(platform, traces)
    platform.score(traces[0][0], 1)
    platform.score(traces[1][0], 5)
    pull(platform)
    assert stored()[ids[0]].outcome == "unknown"


def test_a_second_push_writes_only_what_has_changed(platform):
    spans = booking(0, breaks=True)
    [trace] = send(platform, [spans])
    pull(platform)
    key, (first, last) = stored()[trace].key, (platform.span_id(spans[place]) for place in (1, 3))
    assert "1 to add. Nothing was written." in push(platform, "--dry-run")
    assert not writes(platform)
    assert "1 added." in push(platform)
    assert "1 already there." in push(platform)
    assert not writes(platform)
    assert "1 unchanged" in pull(platform)

    blame(key, 3, "It used password=hunter2hunter2.")
    assert "1 updated." in push(platform)
    [(span, label, text)] = pushed(platform, spans, "verdict")
    assert (span, label) == (last, "Blamed: Concierge")
    assert "It used password=[secret]" in text

    blame(key, 1, "It booked for a barred guest.")
    misstep("correct", key, "--step", 3, "--reason", "It hid the error.")
    assert "1 added, 1 updated." in push(platform)
    assert [found[0] for found in pushed(platform, spans, "verdict")] == [first]
    [(span, _, text)] = pushed(platform, spans, "correction")
    assert span == last
    assert "It hid the error." in text

    platform.score(spans[0], 1)
    pull(platform)
    assert [check.name for check in stored()[trace].checks] == ["correctness"]
    Workspace().add_correction(key, Correction.undo())
    assert "nothing to push" in push(platform, env={"MISSTEP_AUTHOR": "someone else"})
    assert "2 removed." in push(platform)
    assert [found[0] for found in platform.pushed(spans) if found[0] != "correctness"] == []


def test_a_rate_limit_is_waited_out(platform):
    send(platform, [booking(0)])
    refusals = count()
    limit = 429, {"message": "Slow down."}, {"Retry-After": "1"}
    platform.gateway.fault = lambda request: platform.gives_content(request) and next(refusals) < 3 and limit
    printed = pull(platform)
    assert f"{platform.title} is limiting requests. Waiting 1 s." in printed
    assert "1 new trace" in printed


def test_a_key_that_is_refused_midway_keeps_what_was_fetched_and_is_not_shown(platform, home):
    send(platform, [booking(minute) for minute in range(52)])
    refusal = 401, {"message": f"Bad key {platform.key}"}
    platform.gateway.fault = lambda request: len(list(home.glob("traces/*/*/*/[!.]*.json"))) >= 50 and refusal
    printed = pull(platform, status=2)
    assert f"{platform.title} at {platform.gateway.url} refused the key (HTTP 401)." in printed
    assert "Kept: 50 traces." in printed
    assert platform.key not in printed
    assert len(stored()) == 50

    platform.gateway.fault = lambda request: None
    assert "2 new traces, 50 unchanged." in pull(platform)


def test_a_platform_that_is_down_or_is_something_else_gives_a_clear_error(platform, monkeypatch):
    result = misstep("pull", platform.name, "--project", "motel")
    assert (result.returncode, "'motel'" in result.stderr) == (2, True)

    platform.gateway.fault = lambda request: (400, {"message": f"No {platform.key}."})
    printed = pull(platform, status=2)
    assert "answered with HTTP 400" in printed
    assert platform.key not in printed

    platform.gateway.fault = lambda request: (200, b"<html>Sign in</html>")
    assert f"{platform.title} at {platform.gateway.url}" in pull(platform, status=2)

    address, port = next(iter(platform.variables(platform.key))), free_port()
    monkeypatch.setenv(address, f"http://ada:pa55word@127.0.0.1:{port}")
    printed = pull(platform, status=2)
    assert f"{platform.title} at http://127.0.0.1:{port} cannot be reached." in printed
    assert address in printed
    assert "pa55word" not in printed


@pytest.mark.parametrize("platform", [pytest.param("phoenix", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.xdist_group("phoenix")
def test_a_login_in_the_address_is_not_stored(platform, home, monkeypatch):
    monkeypatch.setenv("PHOENIX_ENDPOINT", platform.gateway.url.replace("://", "://ada:pa55word@"))
    [trace] = send(platform, [booking(0)])
    pull(platform)
    assert trace_link(stored()[trace])[1].startswith(platform.gateway.url)
    assert not any(
        "pa55word" in str(path) or (path.is_file() and b"pa55word" in path.read_bytes()) for path in home.rglob("*")
    )


@on_langfuse
def test_langfuse_s_long_metadata_comes_whole(platform):
    platform.metadata = {"expected_output": "Room 100 is booked. " * 20 + "Done."}
    [trace] = send(platform, [booking(0)])
    pull(platform)
    assert stored()[trace].reference == platform.metadata["expected_output"]


@pytest.mark.parametrize("platform", ["langfuse", "langsmith"], indirect=True)
def test_a_push_that_the_platform_does_not_list_yet_is_not_doubled(platform):
    spans = booking(0, breaks=True)
    send(platform, [spans])
    pull(platform)
    empty = {"/api/public/v3/scores": {"data": [], "meta": {"limit": 1}}, "/feedback": []}
    platform.gateway.fault = lambda r: r.method == "GET" and r.path in empty and (200, empty[r.path])
    for _ in range(2):
        assert "1 added." in push(platform)
    assert len(pushed(platform, spans, "verdict")) == 1


@on_langfuse
def test_an_export_can_be_pushed_for_and_what_was_pushed_is_no_check_in_it(platform, tmp_path):
    spans = booking(0, breaks=True)
    [trace] = send(platform, [spans])
    assert "Nothing was pulled" in push(platform, status=2)
    pull(platform)
    export = json.loads(Path(stored()[trace].source).read_text())
    correction = {"name": "misstep_correction", "value": "Blamed: Concierge", "dataType": "CATEGORICAL"}
    path = write_json(tmp_path / "export.json", export | {"scores": [correction | {"traceId": trace}]})
    assert load_agent_log(path).checks == ()
    assert trace_link(load_agent_log(path)) is None

    printed = push(platform, path, SAMPLES / "1-trip-budget.json", status=1, env={"MISSTEP_HOME": str(tmp_path / "b")})
    assert "1 added." in printed
    assert "Langfuse has no trace for" in printed


@on_langfuse
def test_only_a_web_address_becomes_a_link(platform, home):
    [trace] = send(platform, [booking(0)])
    pull(platform)
    [file] = home.rglob(".project.json")
    write_json(file, json.loads(file.read_text()) | {"link": "sqlite:///mlflow.db/"})
    assert trace_link(stored()[trace]) is None


@on_langfuse
def test_a_bad_time_is_refused_before_anything_is_asked(platform):
    assert "'last night' is not a time" in pull(platform, "--since", "last night", status=2)
    assert "has to be before" in pull(platform, "--since", "1h", "--until", START.isoformat(), status=2)
    assert not platform.gateway.requests


@pytest.mark.slow
def test_no_client_is_imported_at_the_start_and_a_missing_one_names_its_extra():
    script = """
import sys
from attribution.cli import main
clients = ["phoenix", "mlflow", "langfuse", "langsmith"]
assert not {*clients, "attribution.integrations.platforms"} & set(sys.modules)
sys.modules.update(dict.fromkeys([*clients, "phoenix.client"]))
for name in clients:
    sys.argv = ["misstep", "pull", name]
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 2
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for name in ("phoenix", "mlflow", "langfuse", "langsmith"):
        assert f'pip install ".[{name}]"' in result.stderr
