"""Every log format, by name, in the order in which they are tried."""

from collections.abc import Callable, Mapping, Set
from pathlib import PurePath

from attribution.readers.benchmarks import (
    harbor,
    inspect_ai,
    labelled_datasets,
    tau_bench,
    terminal_bench,
    trial_folders,
)
from attribution.readers.builder import Document, RunBuilder
from attribution.readers.coding_agents import (
    atif,
    claude_code,
    cline,
    codex,
    copilot_cli,
    cursor,
    gemini_cli,
    opencode,
    openhands,
    pi,
    swe_agent,
)
from attribution.readers.formats import (
    adk,
    ag2,
    agent_framework,
    agentchat,
    crewai,
    langchain,
    misstep_export,
    model_apis,
    plain_json_and_text,
    pydantic_ai,
    smolagents,
)
from attribution.readers.input_files import File
from attribution.readers.traces import langfuse, langsmith, mlflow, openai_agents, otel_conventions

TRACE_FORMATS = {
    "langsmith": langsmith.read,
    "langfuse": langfuse.read,
    "openai_agents": openai_agents.read,
    "mlflow": mlflow.read,
    "openinference": otel_conventions.read_openinference,
    "otel_genai": otel_conventions.read_otel_genai,
}
FORMATS: dict[str, Callable[[Document], list[RunBuilder]]] = {
    "misstep": misstep_export.read,
    "aegis": labelled_datasets.read_aegis,
    "agentprocessbench": labelled_datasets.read_agentprocessbench,
    "whowhen_pro": labelled_datasets.read_whowhen_pro,
    "tracertraj": labelled_datasets.read_tracertraj,
    **TRACE_FORMATS,
    "harbor": harbor.read,
    "terminal_bench": terminal_bench.read,
    "atif": atif.read,
    "inspect": inspect_ai.read,
    "tau_bench": tau_bench.read_tau_bench,
    "tau2": tau_bench.read_tau2,
    "claude_code": claude_code.read,
    "codex": codex.read,
    "gemini_cli": gemini_cli.read,
    "opencode": opencode.read,
    "copilot_cli": copilot_cli.read,
    "cursor": cursor.read,
    "cline": cline.read,
    "pi": pi.read,
    "swe_agent": swe_agent.read,
    "agent_framework": agent_framework.read,
    "adk": adk.read,
    "openhands": openhands.read,
    "pydantic_ai": pydantic_ai.read,
    "smolagents": smolagents.read,
    "crewai": crewai.read,
    "langgraph": langchain.read_langgraph,
    "autogen_agentchat": agentchat.read_agentchat,
    "langchain": langchain.read_langchain,
    "openai_responses": model_apis.read_responses,
    "anthropic": model_apis.read_anthropic,
    "magentic_json": agentchat.read_magentic_json,
    "ag2_history": ag2.read_ag2_history,
    "openai_chat": model_apis.read_chat,
    "plain": plain_json_and_text.read_plain,
    "crewai_console": crewai.read_console,
    "magentic_console": agentchat.read_magentic_console,
    "agentchat_console": agentchat.read_agentchat_console,
    "ag2_console": ag2.read_ag2_console,
    "langchain_console": langchain.read_langchain_console,
    "plain_transcript": plain_json_and_text.read_transcript,
}
"""Tried in order, the most specific first. A format returns no runs for a document that is not its own."""

FORMAT_NAMES = sorted([*FORMATS, "csv"])


def side_files(paths: Set[PurePath]) -> set[PurePath]:
    """Those files of a folder or archive that are read as part of another one."""
    benchmarks = (trial_folders, tau_bench, atif, swe_agent, openhands)
    formats = (*benchmarks, claude_code, codex, gemini_cli, opencode, copilot_cli, cursor, cline, pi)
    return {path for module in formats for path in module.side_files(paths)}


def parts(files: Mapping[PurePath, File]) -> dict[PurePath, list[PurePath]]:
    """For a session that is spread over folders, the other files that it is read from."""
    return codex.parts(files) | opencode.parts(files)
