"""Tokens and cost, as the providers and frameworks spell them."""

from typing import Any

from attribution.core import StepUsage
from attribution.readers.fields import Record, as_int, as_number

_INPUT = ("prompt_tokens", "input_tokens", "request_tokens", "prompt_token_count", "input_token_count")
_OUTPUT = ("completion_tokens", "output_tokens", "response_tokens", "candidates_token_count", "output_token_count")
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens", "cache_write_input_tokens")
"""Anthropic and Bedrock leave these out of `input_tokens`. litellm repeats them beside a whole `prompt_tokens`."""
_USAGE = ("usage", "usage_metadata", "models_usage", "token_usage", "usage_details")
_COST = ("cost", "cost_usd", "total_cost", "total_cost_usd")
USAGE_KEYS = (*_USAGE, *_INPUT, *_OUTPUT, *_COST)


def read_usage(usage: Record, cost: Any = None) -> StepUsage | None:
    """A provider's `usage` object, with a cost that the log keeps apart from it."""
    cached = () if usage.has("prompt_tokens") else _CACHED
    given = [usage.get(*_INPUT), *map(usage.get, cached)]
    written = [usage.get(*_OUTPUT), usage.get("thoughts_token_count")]  # Gemini counts its reasoning apart
    return make_usage(given, written, usage.get("cost", "total_cost") if cost is None else cost)


def find_usage(record: Record) -> StepUsage | None:
    """The usage of a message or a run: in an object under a usual key, or in fields of its own."""
    usage = record.get(*_USAGE) or record.at("response_metadata", "metadata").get(*_USAGE)
    if not usage and not record.has(*USAGE_KEYS):
        return None
    return read_usage(Record(usage) if isinstance(usage, dict) else record, record.get(*_COST))


def make_usage(given: list[Any], written: list[Any], cost: Any = None) -> StepUsage | None:
    """From the counts that add up to the prompt, and to the reply. Nothing but zeros is what a log leaves unset."""
    dollars = as_number(cost)
    usage = StepUsage(
        input_tokens=_sum(given), output_tokens=_sum(written), cost=None if dollars is None or dollars < 0 else dollars
    )
    return usage if usage.tokens or usage.cost else None


def combine_usage(*accounts: StepUsage | None) -> StepUsage | None:
    """One usage from several accounts of the same work. Each field comes from the first that has it."""
    fields = {key: value for usage in reversed(accounts) if usage for key, value in usage if value is not None}
    return StepUsage(**fields) if fields else None


def _sum(counts: list[Any]) -> int | None:
    known = [count for count in map(as_int, counts) if count is not None and count >= 0]
    return sum(known) if known else None
