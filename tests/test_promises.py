"""A program written against a release keeps working in every later one."""

from operator import attrgetter

from attribution import LLMAttributor, attribute, load_agent_log
from tests import surface
from tests.support import SAMPLES

TRIP = SAMPLES / "1-trip-budget.json"


def test_no_promised_name_is_gone_and_none_is_new_by_accident(tmp_path, model_server):
    offered, promised = surface.offered(tmp_path, model_server), surface.promised()
    assert sorted(promised - offered) == [], "Programs rely on these. Bring them back."
    assert sorted(offered - promised) == [], "If these are meant to stay for good, run: python -m tests.surface"


def test_runs_keep_their_attributes_and_their_ids():
    run = load_agent_log(TRIP, input_format="plain", labels=None, system="trips", columns={})
    assert (run.id, run.source, run.format, run.system) == ("a13ddbb70adb2030", str(TRIP), "plain", "trips")
    assert attrgetter("outcome", "symptom", "warnings", "label.step")(run) == ("unknown", None, (), 10)
    assert all([run.task, run.reference, run.steps[2].tool_calls[0].arguments])


def test_the_keywords_that_are_no_settings_stay(model_server, tmp_path):
    keywords = {"api_key": "sk-given", "symptom": "The total is too low.", "workspace": tmp_path / "kept"}
    verdict = LLMAttributor(**model_server.chat, **keywords).attribute(log=load_agent_log(TRIP), method="all-at-once")
    assert (verdict["agent"], verdict["step"]) == (verdict.agent, verdict.step)
    assert (model_server.keys, len(model_server.asked("The total is too low"))) == (["Bearer sk-given"], 1)

    again = attribute(load_agent_log(TRIP), "all-at-once", **model_server.chat, **keywords)
    assert (again.step, len(model_server.requests)) == (verdict.step, 1)
    assert not any(b"sk-given" in path.read_bytes() for path in keywords["workspace"].iterdir())
