"""What is known of a model: its provider, kind, context and price, and which models Misstep suggests.

Kinds, contexts and prices come from litellm's model list. litellm is imported only when it is first needed.
"""

import json
import logging
import os
import re
import threading
import warnings
from dataclasses import dataclass, field
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from attribution.core import Settings, UsageError
from attribution.judges.questions import ModelError

_OLLAMA_PORT = 11434
_UNKNOWN_CONTEXT = 32_000
_JEV_CONTEXT = 32_000  # the list gives the limit of a whole request; the state has to fit in half of that
_MAX_REASONING_TOKENS = 8_000


@dataclass(frozen=True)
class Provider:
    name: str
    model: str
    """A current chat model, as litellm names it."""
    variables: tuple[str, ...]
    """The environment variables from which litellm takes its key."""

    @property
    def key_variable(self) -> str | None:
        """The name of the variable that holds a key, if any does."""
        return next((name for name in self.variables if os.getenv(name, "").strip()), None)


PROVIDERS = {
    "openai": Provider("OpenAI", "gpt-6.2-sol", ("OPENAI_API_KEY",)),
    "anthropic": Provider("Anthropic", "claude-sonnet-5-5", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")),
    "gemini": Provider("Gemini", "gemini/gemini-3.8-flash", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "openrouter": Provider("OpenRouter", "openrouter/openai/gpt-6.2-sol", ("OPENROUTER_API_KEY",)),
    "mistral": Provider("Mistral", "mistral/mistral-large-latest", ("MISTRAL_API_KEY",)),
    "deepseek": Provider("DeepSeek", "deepseek/deepseek-v4-pro", ("DEEPSEEK_API_KEY",)),
    "xai": Provider("xAI", "xai/grok-4.7", ("XAI_API_KEY",)),
    "groq": Provider("Groq", "groq/openai/gpt-oss-120b", ("GROQ_API_KEY",)),
}
"""By litellm's name for each."""

EXAMPLE_MODELS = (PROVIDERS["openai"].model, PROVIDERS["anthropic"].model, "ollama_chat/qwen3")
"""The names that help and hints give as examples."""


def providers_with_keys() -> list[Provider]:
    """The providers whose key is in the environment. The key is not tried."""
    return [provider for provider in PROVIDERS.values() if provider.key_variable]


def ollama_address() -> str:
    """From litellm's variable, or else from Ollama's own, in which the scheme, host and port are each optional."""
    if address := os.getenv("OLLAMA_API_BASE", "").strip():
        return address.rstrip("/")
    host = os.getenv("OLLAMA_HOST", "").strip()
    try:
        parts = urlsplit(host if "://" in host else f"http://{host}")
        port = parts.port or (None if "://" in host else _OLLAMA_PORT)
    except ValueError:
        raise ModelError(f"OLLAMA_HOST is not an address. Set it to one such as 127.0.0.1:{_OLLAMA_PORT}.") from None
    # A server is often told to listen on every interface, which is no address to connect to.
    name = "127.0.0.1" if parts.hostname in (None, "0.0.0.0", "::") else str(parts.hostname)
    name = f"[{name}]" if ":" in name else name
    return f"{parts.scheme}://{name}{f':{port}' if port else ''}{parts.path}".rstrip("/")


def ollama_models() -> list[str]:
    """Ask Ollama for the chat models that it runs itself, and return litellm's names for them: at least one."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, build_opener

    address = ollama_address()
    shown = address.rpartition("@")[2]  # without a login
    try:
        with build_opener(ProxyHandler({})).open(f"{address}/api/tags", timeout=3) as response:
            listed = json.load(response)["models"] or []
        names = [
            f"ollama_chat/{model['name']}"
            for model in listed
            if not model.get("remote_host")  # a cloud model would take the logs to another machine
            and "embed" not in model["name"]
            and "bert" not in (model.get("details") or {}).get("family", "")
        ]
    except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError):
        advice = "Start it with `ollama serve`, or set OLLAMA_HOST to its address."
        raise ModelError(f"No Ollama answers at {shown}. {advice}") from None
    if not names:
        example = EXAMPLE_MODELS[-1].partition("/")[2]
        raise ModelError(f"The Ollama at {shown} has no chat model. Get one, such as with `ollama pull {example}`.")
    return names


@cache
def litellm() -> Any:
    """Import litellm, which takes seconds, without letting it fetch anything, read a .env file or print."""
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    warnings.filterwarnings("ignore", ".* using the `ReadOnly` qualifier")  # pydantic, on litellm's own types
    import litellm as library

    library.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # its messages repeat the server's, keys and all
    return library


@cache
def warm_up() -> None:
    """Import litellm in the background, so that the user does not wait for it later."""
    threading.Thread(target=litellm, daemon=True).start()


def exact_tokens(text: str) -> int:
    """OpenAI's count. Counted in pieces, since one very long word is slow."""
    pieces = (text[start : start + 4000] for start in range(0, len(text), 4000))
    return sum(len(litellm().encode(model="gpt-4", text=piece)) for piece in pieces)


def count_tokens_uncached(text: str) -> int:
    """OpenAI's count, with a margin for other tokenizers. This form is for texts too long to keep in a cache."""
    return 1 + int(max(exact_tokens(text) * 1.08, len(text) / 3.9))


count_tokens = lru_cache(maxsize=8192)(count_tokens_uncached)


@dataclass(frozen=True)
class Model:
    name: str
    """As the user gave it."""
    route: str
    """The name that is passed to litellm."""
    provider: str | None
    api_base: str | None
    is_decision_model: bool
    """A decision model, which gives probabilities and writes no text."""
    context: int
    info: dict[str, Any] = field(repr=False)
    """Its entry in litellm's model list; empty if it has none."""
    reply_tokens: int | None = None
    reasoning_effort: str | None = None

    @property
    def env_prefix(self) -> str:
        """The prefix of its provider's environment variables, such as `OPENAI`."""
        return (self.provider or "openai").upper().removesuffix("_CHAT")

    @property
    def address(self) -> str | None:
        """The URL of its server, unless that is the provider's own."""
        return self.api_base or os.getenv(f"{self.env_prefix}_API_BASE") or os.getenv(f"{self.env_prefix}_BASE_URL")

    @property
    def is_ollama(self) -> bool:
        return self.env_prefix == "OLLAMA"

    @property
    def is_claude(self) -> bool:
        """On Anthropic's API or any other."""
        return self.provider == "anthropic" or "claude" in self.name.casefold()

    @property
    def cache_mark(self) -> dict[str, Any] | None:
        """What marks the end of a prefix to reuse. None if the model needs no mark, or has no prompt cache."""
        if self.provider == "anthropic" or (self.is_claude and self.info.get("supports_prompt_caching")):
            return {"cache_control": {"type": "ephemeral"}}
        if self.info.get("supports_prompt_cache_breakpoint"):
            return {"prompt_cache_breakpoint": {"mode": "explicit"}}
        return None

    @property
    def reasoning_tokens(self) -> int:
        """The tokens allowed at first for reasoning that is not part of the reply."""
        reasons = self.info.get("supports_reasoning") or self.reasoning_effort not in (None, "none")
        return min(_MAX_REASONING_TOKENS, self.context // 4) if reasons else 0

    @property
    def priced(self) -> bool:
        return self.info.get("input_cost_per_token") is not None

    def cost(self, input_tokens: float, output_tokens: float, read: float = 0, written: float = 0) -> float | None:
        """At list price, with no discount for batches. Some input tokens are `read` from or `written` to a cache."""
        if not self.priced:
            return None
        weighted = (
            input_tokens + read * (self._cache_factor("read") - 1) + written * (self._cache_factor("creation") - 1)
        )
        return weighted * self._rate("input", input_tokens) + output_tokens * self._rate("output", input_tokens)

    def highest_cost(self, input_tokens: float, output_tokens: float) -> float | None:
        """The cost if all of the input is written to the prompt cache, where the model charges more for that."""
        dearer = self._cache_factor("creation") > 1
        return self.cost(input_tokens, output_tokens, written=input_tokens * dearer)

    def _cache_factor(self, use: str) -> float:
        """The price of a token that the prompt cache reads or creates, relative to a plain one."""
        price, plain = self.info.get(f"cache_{use}_input_token_cost"), self.info.get("input_cost_per_token")
        return float(price / plain) if price and plain else 1.0

    def _rate(self, side: str, input_tokens: float) -> float:
        """Some models charge more for every token of a long request."""
        tiers = (re.fullmatch(rf"{side}_cost_per_token(?:_above_(\d+)k_tokens)?", name) for name in self.info)
        reached = [self.info[tier[0]] or 0 for tier in tiers if tier and input_tokens >= int(tier[1] or 0) * 1000]
        return float(max(reached, default=0))


def find_model(name: str, settings: Settings) -> Model:
    """If an address is given, a name that litellm does not know means a model on an OpenAI-compatible server."""
    address = settings.api_base
    if name.casefold().rstrip("/") in ("ollama", "ollama_chat") and not address:
        try:
            raise UsageError(f"Name one of Ollama's models: {', '.join(ollama_models())}.")
        except ModelError as error:
            raise UsageError(str(error)) from None
    library, route = litellm(), name
    if address and not _host_of(address):
        raise UsageError("The model's address has to be a URL, such as http://127.0.0.1:8080/v1.")
    prefix, _, rest = name.partition("/")
    provider, bare = (prefix, rest) if rest and prefix in library.provider_list else (None, name)
    info = library.model_cost.get(name) or library.model_cost.get(bare) or {}
    if provider and name not in library.model_cost and provider not in str(info.get("litellm_provider")):
        info = {}
    if provider is None and info:
        provider = str(info["litellm_provider"])
    elif provider is None and (address or settings.model_kind == "decision"):
        provider = "typesafe" if settings.model_kind == "decision" else "openai"
        route = f"{provider}/{name}"
    listed_as_decision = provider == "typesafe" or info.get("mode") in ("evaluation", "decisions")
    is_decision_model = listed_as_decision if settings.model_kind == "auto" else settings.model_kind == "decision"
    context = info.get("max_input_tokens") or _UNKNOWN_CONTEXT
    context = min(context, _JEV_CONTEXT) if "jev" in name.casefold() else context
    context = settings.context_tokens or int(context)
    if settings.reply_tokens and settings.reply_tokens >= context and not is_decision_model:
        advice = "Lower it, or give the true size with --context-tokens."
        raise UsageError(f"reply_tokens leaves no room for a log in {name}'s context of {context:,} tokens. {advice}")
    if provider in ("ollama", "ollama_chat"):
        address = address or ollama_address()  # litellm does not read OLLAMA_HOST
    limits = settings.reply_tokens, settings.reasoning_effort
    return Model(name, route, provider, address, is_decision_model, context, info, *limits)


def destination(model: Model) -> tuple[str, bool]:
    """Where logs are sent, in words for the user, and whether that is another machine."""
    host = _host_of(model.address) if model.address else None
    if host is None:
        return f"the API of {model.provider or model.name}", True
    try:
        return host, not ip_address(host).is_loopback
    except ValueError:
        return host, host != "localhost"


def _host_of(address: str) -> str | None:
    try:
        parts = urlsplit(address)
        return parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        return None
