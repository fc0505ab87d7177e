"""Traces: the engine for span trees, and the formats that map onto it."""

from collections.abc import Callable

from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.spans import langfuse, langsmith, mlflow, openai_agents, otel

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "langsmith": langsmith.read,
    "langfuse": langfuse.read,
    "openai_agents": openai_agents.read,
    "mlflow": mlflow.read,
    "openinference": otel.read_openinference,
    "otel_genai": otel.read_otel_genai,
}
"""Tried in order. A reader returns no drafts for a document that is not its own."""
