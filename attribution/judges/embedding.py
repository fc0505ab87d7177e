"""Embeddings from a hosted model."""

from collections.abc import Sequence

from attribution.core import load_settings
from attribution.judges.catalogue import find_model, litellm
from attribution.judges.errors import ModelError
from attribution.judges.failures import understand
from attribution.judges.masking import mask


def embed(model: str, texts: Sequence[str]) -> list[list[float]]:
    """One vector for each text, in order. The key and the address come from the provider's usual variables."""
    settings = load_settings().model_copy(update={"api_base": None})
    sent = [(mask(text) if settings.mask_secrets else text) or " " for text in texts]
    try:
        reply = litellm().embedding(model=model, input=sent, timeout=settings.timeout)
        return [list(item["embedding"]) for item in sorted(reply.data, key=lambda item: item["index"])]
    except Exception as error:  # litellm's errors have no common base
        failure = understand(error, find_model(model, settings), None, set(), settings.timeout)
        raise ModelError(failure.message) from None
