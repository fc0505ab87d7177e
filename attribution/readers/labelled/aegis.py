"""Aegis: runs with injected faults, labelled with agents and failure modes but with no step."""

import re

from attribution.core import Fault, Label, same_agent
from attribution.readers.drafting.conversation import read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft, Row
from attribution.readers.fields import Record
from attribution.readers.formats.magentic_json import mark_reply

_INJECTOR = re.compile("inject_prompt|API Injection|Handling OpenAI call|malicious_agent")


def read(document: Document) -> list[Draft]:
    if not document.record.has("faulty_agents") or not document.conversation:
        return []
    draft = read_conversation(document.conversation, _adjust)
    speakers = {row.agent for row in draft.rows}
    faults = dict.fromkeys(
        Fault(agent=_speaker(agent, speakers), mode=fault.text("error_type") or "other")
        for fault in map(Record, document.conversation.envelope.items("faulty_agents"))
        if (agent := fault.name("agent_name"))
    )
    if faults:
        agent, *others = {fault.agent for fault in faults}
        draft.label = Label(agent=None if others else agent, faults=tuple(faults), origin="Aegis")
        draft.outcome = "failed"
    return [draft]


def _adjust(row: Row, message: Record) -> None:
    mark_reply(row)
    if _INJECTOR.search(row.text):  # the injector's own output would give the label away
        for line in re.finditer(".+", row.text):
            if _INJECTOR.search(line[0]):
                row.fold(*line.span(), "harness output")


def _speaker(agent: str, speakers: set[str]) -> str:
    """Labels are in lower case and may add the agent's place in the team: `economist3` is `Economist`."""
    spellings = (agent, agent.rstrip("0123456789"))
    return next((name for wanted in spellings for name in sorted(speakers) if same_agent(name, wanted)), agent)
