import asyncio
import subprocess
import sys

import pytest

from attribution import LLMAttributor, MisstepError, attribute, load_agent_log
from attribution.workspace import Workspace
from tests.judges.runs import planted
from tests.support import SAMPLES


def test_a_sample_is_attributed_with_no_key_and_nothing_is_written(home):
    verdict = attribute(load_agent_log(SAMPLES / "1-trip-budget.json"))
    assert (verdict["agent"], verdict["step"], verdict.method, verdict.usage.calls) == ("HotelAgent", 10, "auto", 0)
    assert verdict.reason == verdict["reason"]
    assert not home.exists()


def test_a_workspace_keeps_the_verdict(tmp_path):
    attribute(planted(), "heuristic", workspace=tmp_path / "kept")
    assert list(Workspace(tmp_path / "kept").verdicts(planted().id)) == ["heuristic"]


def test_the_attributor_asks_all_at_once_unless_told_otherwise(model_server, home):
    attributor = LLMAttributor(**model_server.chat)
    assert (attributor.attribute(planted()).method, len(model_server.requests)) == ("all-at-once", 1)
    assert attributor.attribute(planted(), method="blade").graph.edges
    assert not home.exists()


def test_the_attributor_works_inside_a_running_event_loop(model_server):
    async def cell():
        return LLMAttributor(**model_server.chat).attribute(planted())

    assert asyncio.run(cell())["step"] == 4


@pytest.mark.slow
def test_a_script_ends_quietly(model_server):
    script = (
        "from attribution import LLMAttributor, load_agent_log\n"
        f"log = load_agent_log({str(SAMPLES / '6-leap-year-bug.json')!r})\n"
        f"print(LLMAttributor(**{model_server.priced!r}).attribute(log).status)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "ok\n", "")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: attribute("run.json"), "load_agent_log"),
        (lambda: attribute(planted(), "blame-game"), "Pick from: auto, heuristic"),
        (lambda: attribute(planted(), "blade"), "needs a model"),
        (lambda: attribute(planted(), max_call=3), "Did you mean max_calls"),
        (lambda: attribute(planted(), concurrency=0), "concurrency cannot be 0"),
        (lambda: attribute(planted(), model="x", api_base="nowhere"), "has to be a URL"),
        (lambda: LLMAttributor(model="gpt-4", method="nope"), "No method is called"),
    ],
)
def test_bad_input_and_settings_raise(call, cause):
    with pytest.raises(MisstepError, match=cause):
        call()
