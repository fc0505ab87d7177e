"""The models that Misstep suggests are current, and finding them calls no model."""

import subprocess
import sys

import pytest

from attribution import attribute
from attribution.core import load_settings
from attribution.judges import ModelError, ollama_models, providers_with_keys
from attribution.judges.models import PROVIDERS, find_model, ollama_address
from tests.browser.driver import free_port
from tests.judges.runs import planted
from tests.judges.server import Reply
from tests.judges.stand_ins import ollama


@pytest.mark.parametrize("name", PROVIDERS)
def test_litellm_lists_each_suggested_model_as_current(name):
    model = find_model(PROVIDERS[name].model, load_settings())
    assert (model.provider, model.info.get("mode"), model.info.get("deprecation_date")) == (name, "chat", None)
    assert model.priced
    assert PROVIDERS[name].variables[0] == f"{model.env_prefix}_API_KEY"


def test_only_providers_with_a_key_are_offered_and_the_key_is_not_held(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    assert providers_with_keys() == []
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    monkeypatch.setenv("GOOGLE_API_KEY", "a-test-key")
    [provider] = providers_with_keys()
    assert (provider.name, provider.key_variable) == ("Gemini", "GOOGLE_API_KEY")
    assert "a-test-key" not in repr(provider)


def test_offering_providers_does_not_import_litellm():
    code = "import sys, attribution.judges as j; j.providers_with_keys(); sys.exit('litellm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("[::1]:8000", "http://[::1]:8000"),
        ("https://models.example/ollama/", "https://models.example/ollama"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, address):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert ollama_address() == address


@pytest.mark.parametrize("variable", ["OLLAMA_HOST", "OLLAMA_API_BASE"])
def test_ollamas_own_chat_models_are_listed_and_called_at_the_same_address(model_server, monkeypatch, variable):
    monkeypatch.setenv(variable, model_server.url.removesuffix("/v1"))
    models = [
        {"name": "qwen3:8b", "details": {"family": "qwen3"}},
        {"name": "all-minilm:latest", "details": {"family": "bert"}},
        {"name": "gpt-oss:120b-cloud", "remote_host": "https://cloud.example"},
    ]
    model_server.pages["/api/tags"] = Reply(body={"models": models})
    assert (ollama_models(), model_server.requests) == (["ollama_chat/qwen3:8b"], [])
    ollama(model_server, 40_960, halves=True)
    assert attribute(planted(), "all-at-once", model=ollama_models()[0]).step == 4


@pytest.mark.parametrize(
    ("page", "advice"),
    [(None, "ollama serve"), (Reply(body="<html>"), "ollama serve"), (Reply(body={"models": []}), "ollama pull")],
)
def test_a_server_with_no_models_to_offer_is_a_clear_error(model_server, monkeypatch, page, advice):
    monkeypatch.setenv("OLLAMA_HOST", model_server.url.removesuffix("/v1"))
    model_server.pages["/api/tags"] = page
    with pytest.raises(ModelError, match=advice):
        ollama_models()


def test_no_ollama_at_the_address_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")
    with pytest.raises(ModelError, match=r"No Ollama answers at http://127\.0\.0\.1"):
        ollama_models()
