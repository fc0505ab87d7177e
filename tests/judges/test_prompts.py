"""What goes into a request, and what never does."""

import json
from itertools import pairwise

import pytest

from attribution import MisstepError, attribute, load_agent_log
from attribution.methods import METHODS
from tests.judges.runs import planted, planted_file
from tests.judges.server import prompt_of

MODEL_METHODS = [name for name, method in METHODS.items() if method.needs_model and name != "replay"]


@pytest.mark.parametrize("with_reference", [False, True])
@pytest.mark.parametrize("method", MODEL_METHODS)
def test_every_request_has_the_symptom_no_label_and_the_reference_only_if_asked(
    model_server, tmp_path, method, with_reference
):
    label = {"agent": "Planner", "step": 3, "reason": "LABEL-REASON", "origin": "LABEL-ORIGIN"}
    run = load_agent_log(planted_file(tmp_path / "run.json", label=label, expected_answer="REFERENCE"))
    settings = {"with_reference": with_reference, "symptom": "SYMPTOM", "cascade_threshold": 1}
    verdict = attribute(run, method, **settings, **model_server.chat)
    assert (verdict.step, verdict.with_reference) == (4, with_reference)
    assert verdict.variant.endswith("with reference") == with_reference
    assert model_server.requests
    for text in map(json.dumps, model_server.requests):
        assert ("LABEL" in text, "REFERENCE" in text, "SYMPTOM" in text) == (False, with_reference, True)


def test_a_new_symptom_makes_a_new_verdict(model_server, home):
    for symptom in ("too high", "too low", "too high"):
        attribute(planted(), "all-at-once", symptom=symptom, workspace=home, **model_server.chat)
    assert len(model_server.requests) == 2


@pytest.mark.parametrize("method", ["blade", "step-by-step"])
def test_the_log_comes_first_so_that_requests_share_a_prefix(model_server, method):
    attribute(planted(12, 11, padding=30), method, **model_server.chat)
    prompts = sorted(map(prompt_of, model_server.requests), key=lambda prompt: prompt.index("</log>"))
    for shorter, longer in pairwise(prompts):
        assert longer.startswith(shorter.partition("</log>")[0])
        assert shorter.index("Question q1") > shorter.index("</log>")


def test_a_users_template_replaces_ours_and_is_not_answered_from_the_cache(model_server, tmp_path, home):
    attribute(planted(), "all-at-once", workspace=home, **model_server.chat)
    (tmp_path / "all-at-once.j2").write_text("Who dunnit?")
    verdict = attribute(planted(), "all-at-once", prompts=tmp_path, workspace=home, **model_server.chat)
    assert "Question q1: Who dunnit?" in prompt_of(model_server.requests[1])
    assert verdict.variant == "all-at-once · openai/scripted · own prompts"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("all-at-onse.j2", "?", "replaces no template"),
        ("log.j2", "{% if %}", "cannot be used"),
        ("a.txt", "", "holds no"),
    ],
)
def test_a_bad_template_folder_is_refused_by_name(model_server, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(MisstepError, match=cause):
        attribute(planted(), "all-at-once", prompts=tmp_path, **model_server.chat)
