"""AgentProcessBench: chats in which people rated each assistant message +1, 0 or -1. The first -1 is the label."""

from attribution.core import Label
from attribution.readers.drafting.conversation import read_conversation
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.fields import as_int, as_text


def read(document: Document) -> list[Draft]:
    record = document.record
    if not record.has("step_labels") or not document.conversation:
        return []
    draft = read_conversation(document.conversation)
    draft.final_answer = record.text("answer_text")
    draft.reference = " or ".join(map(as_text, record.at("ground_truth").items("target"))) or draft.reference
    if (final := as_int(record.get("final_label"))) is not None:
        draft.outcome = "succeeded" if final > 0 else "failed" if final < 0 else "unknown"
    if query := record.text("query_index"):
        draft.task_id = f"{record.text('data_source') or 'agentprocessbench'}/{query}"
    bad = [as_int(step) for step, rating in record.at("step_labels").raw.items() if as_int(rating) == -1]
    if (first := min((step for step in bad if step is not None), default=None)) is not None:
        agent = draft.rows[first].agent if 0 <= first < len(draft.rows) else None
        draft.label = Label(agent=agent, step=first, origin="AgentProcessBench")
    return [draft]
