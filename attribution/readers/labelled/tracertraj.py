"""TracerTraj: the Who&When keys, but rows may be numbered, and the task may be in the first row alone."""

from attribution.core import same_agent
from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.drafting.envelope import TASK, without_bracket
from attribution.readers.fields import as_int
from attribution.readers.formats import ag2_history, magentic_json, plain


def read(document: Document) -> list[Draft]:
    record = document.record
    if not (record.has("history") and record.has("mistake_step") and document.conversation):
        return []
    numbers = [as_int(message.get("step")) for message in document.conversation.messages]
    has_task = record.get(*TASK) is not None
    if has_task and set(numbers) == {None}:
        return []
    [draft] = magentic_json.read(document) or ag2_history.read(document) or plain.read(document)
    if not has_task and all(row.kind != "user" for row in draft.rows):
        draft.task = draft.rows[0].text.strip()
    if draft.label and draft.label.step is not None:
        step = _meant(draft.label.step, without_bracket(draft.label.agent or ""), numbers, draft)
        draft.label = draft.label.model_copy(update={"step": step})
    return [draft]


def _meant(step: int, agent: str, numbers: list[int | None], draft: Draft) -> int:
    """The row that carries the label's number, unless only the row at that index is by the blamed agent."""
    if numbers.count(step) != 1:
        return step
    numbered = numbers.index(step)
    by_agent = [
        index for index in (numbered, step) if 0 <= index < len(numbers) and same_agent(draft.rows[index].agent, agent)
    ]
    return by_agent[0] if by_agent else numbered
