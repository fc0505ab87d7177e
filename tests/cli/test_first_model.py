"""What the terminal offers to someone who has named no model, and keys as people paste them."""

import pytest

from attribution import attribute
from attribution.judges.models import PROVIDERS
from tests.judges.runs import planted, planted_file
from tests.judges.server import Reply
from tests.support import misstep


def test_a_provider_whose_key_is_set_is_offered_and_not_called(model_server, tmp_path):
    log = planted_file(tmp_path / "run.json")
    assert "--model" not in misstep("attribute", log).stderr
    result = misstep("attribute", log, env={"OPENAI_API_KEY": "a-test-key", "OPENAI_API_BASE": model_server.url})
    assert f"--model {PROVIDERS['openai'].model} (OPENAI_API_KEY is set)" in " ".join(result.stderr.split())
    assert "a-test-key" not in result.stderr
    assert (result.returncode, model_server.requests) == (0, [])


def test_ollama_is_asked_for_its_models_on_request(model_server, tmp_path):
    arguments = ["attribute", planted_file(tmp_path / "run.json"), "--model", "ollama"]
    env = {"OLLAMA_HOST": model_server.url.removesuffix("/v1")}
    assert "No Ollama answers" in misstep(*arguments, env=env).stderr
    model_server.pages["/api/tags"] = Reply(body={"models": [{"name": "small:1b"}]})
    result = misstep(*arguments, env=env)
    assert (result.returncode, model_server.requests) == (2, [])
    assert "ollama_chat/small:1b" in result.stderr


@pytest.mark.parametrize("pasted", ["a-test-key\xa0", "\u200ba-test-key\n", "a-test\xa0-key", "\ufeffa-test-\xadkey"])
def test_invisible_characters_in_a_key_are_dropped(pasted, model_server, monkeypatch):
    assert attribute(planted(), api_key=pasted, **model_server.priced).step == 4
    monkeypatch.setenv("OPENAI_API_KEY", pasted)
    assert attribute(planted(), **model_server.priced).step == 4
    assert model_server.keys == ["Bearer a-test-key"] * 2


def test_a_visible_character_that_no_key_has_is_pointed_out(model_server):
    verdict = attribute(planted(), api_key="a-test…key", **model_server.priced)
    assert verdict.reason == "Character 7 of the key is “…”, which no key has. Copy the key again."
    assert model_server.requests == []
