"""The formats by name."""

from collections.abc import Callable, Set
from pathlib import PurePath

from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.formats import (
    adk,
    ag2_console,
    ag2_history,
    agentchat_console,
    anthropic,
    atif,
    autogen_agentchat,
    claude_code,
    crewai,
    inspect_ai,
    langchain,
    langchain_console,
    langgraph,
    magentic_json,
    misstep,
    openai_chat,
    openai_responses,
    openhands,
    plain,
    plain_transcript,
    pydantic_ai,
    smolagents,
    swe_agent,
    tau_bench,
)

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "misstep": misstep.read,
    "atif": atif.read,
    "inspect": inspect_ai.read,
    "tau_bench": tau_bench.read,
    "swe_agent": swe_agent.read,
    "claude_code": claude_code.read,
    "adk": adk.read,
    "openhands": openhands.read,
    "pydantic_ai": pydantic_ai.read,
    "smolagents": smolagents.read,
    "crewai": crewai.read,
    "langgraph": langgraph.read,
    "autogen_agentchat": autogen_agentchat.read,
    "langchain": langchain.read,
    "openai_responses": openai_responses.read,
    "anthropic": anthropic.read,
    "magentic_json": magentic_json.read,
    "ag2_history": ag2_history.read,
    "openai_chat": openai_chat.read,
    "plain": plain.read,
    "magentic_console": agentchat_console.read_magentic,
    "agentchat_console": agentchat_console.read,
    "ag2_console": ag2_console.read,
    "langchain_console": langchain_console.read,
    "plain_transcript": plain_transcript.read,
}
"""Tried in order, the most particular first. A reader returns no drafts for a document that is not its own."""


def side_files(paths: Set[PurePath]) -> set[PurePath]:
    """Those files of a folder or archive that are read as part of another one."""
    return {*claude_code.side_files(paths), *atif.side_files(paths)}
