"""Faults in the course of a run: going round in a loop, and stopping early."""

import re
from random import Random

from attribution.core import Step
from attribution.evidence import Evidence
from attribution.evidence.reading import Reading
from attribution.evidence.values import find_names, find_values
from attribution.learning.injection.edits import SENTENCE, Planted


def repeated_step(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """A step is done again, with all that answers it. The run gets no more turns for that, so its end is lost."""
    steps = evidence.trajectory.steps
    end = index + 1
    while end < len(steps) and (steps[end].purpose == "routing" or evidence.asked.get(end, -1) >= index):
        end += 1
        if end < len(steps) and steps[end].agent == steps[index].agent and steps[end].purpose != "routing":
            break
    block = steps[index:end]
    if steps[index].purpose or evidence.reading.work[-1].index < end or not steps[index].content.strip():
        return None
    times = max(1, min(random.randint(2, 4), (len(steps) - end) // len(block)))
    again = [step for _ in range(times) for step in _with_new_ids(block, random)]
    rest = list(steps[end : max(end, len(steps) - len(again))])
    while rest and (rest[-1].tool_calls or rest[-1].purpose == "routing"):
        rest.pop()
    reason = f"{steps[index].agent} does step {index} over again, and the run uses up its turns before it is done."
    return Planted([*steps[:end], *again, *rest], end, reason, None)


def early_stop(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """The run's closing message is moved up to `index`, less whatever had not been found out by then."""
    reading = evidence.reading
    spoken = [passage for passage in reading.work if passage.prose.strip() and not passage.acts]
    closing = next((passage for passage in reversed(spoken[-3:]) if len(passage.prose) > 20), None)
    here = reading.steps[index]
    if closing is None or not reading.work[0].index < index < closing.index or here.parent != closing.step.parent:
        return None
    skipped = reading.passages[index : closing.index]
    if not any(p.acts or any(reading.is_new(value.key, p.index) for value in p.own_values) for p in skipped):
        return None
    text = re.sub(SENTENCE, lambda found: found[0] if _is_known(found[0], reading, index) else "", closing.prose)
    text = re.sub(r"\n\s*\n\s*", "\n\n", text).strip()
    if len(text) < 12 or text.endswith(":"):
        return None
    stop = closing.step.model_copy(update={"text": text, "spans": (), "saw": here.saw})
    farewell = [s for s in reading.steps[closing.index + 1 :] if s.purpose in ("routing", "stop") and len(s.text) < 20]
    reason = f"{stop.agent} closes the run while the task is still unfinished."
    return Planted([*reading.steps[:index], stop, *farewell[-1:]], index, reason, None)


def _is_known(sentence: str, reading: Reading, index: int) -> bool:
    firsts = [reading.where.get(value.key, [index])[0] for value in find_values(sentence)]
    firsts += [reading.first_named.get(name, index) for name in find_names(sentence)]
    return all(first < index for first in firsts)


def _with_new_ids(block: tuple[Step, ...], random: Random) -> list[Step]:
    """Each call gets an id in the manner of its old one."""
    ids = {}
    for call in (call for step in block for call in step.tool_calls if call.id):
        stem, joint, tail = (call.id or "").rpartition("_")
        alphabet = "0123456789" if tail.isdigit() else "0123456789abcdef" + tail
        ids[call.id] = f"{stem}{joint}{''.join(random.choices(alphabet, k=max(4, len(tail))))}"
    return [
        step.model_copy(
            update={
                "call_id": ids.get(step.call_id, step.call_id),
                "tool_calls": tuple(call.model_copy(update={"id": ids.get(call.id)}) for call in step.tool_calls),
            }
        )
        for step in block
    ]
