"""Signals in the course of the conversation: silence, repetition and new plans."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise

from attribution.evidence.branches import Branch
from attribution.evidence.reading import Passage, Reading
from attribution.evidence.signals.signal import Signal
from attribution.evidence.words import STOP_WORDS

_TOKEN = re.compile(r"\w+")
_REPLAN = re.compile(
    r"\A\W{0,4}(?:(?:new|revised|updated) plan|re-?planning|change of plan|plan b)\b"
    r"|\b(?:let's|let us|I will|I'll|we will|we'll) (?:re-?plan|start over|try a different approach)",
    re.IGNORECASE,
)
_CALLED = re.compile(r"(?:^|[.!] )([A-Z]\w{2,40}), [^.!?\n]+\?\Z")
_ASIDES = {"however", "finally", "first", "next", "lastly", "otherwise", "meanwhile", "still", "hello", "sorry", "wait"}
_THANKS = re.compile(r"\W*(?:thanks?|good|great|perfect|noted|ok|okay|approved|understood)\b", re.IGNORECASE)
_ALIKE = 0.66


def find_silences(reading: Reading) -> Iterator[Signal]:
    """Instructions and tool calls that nothing answers, and turns that say nothing."""
    asked = reading.asked
    answered = {*asked.values(), *(step.parent for step in reading.steps)}
    speakers = {step.agent.casefold() for step in reading.steps}
    results = {step.call_id for step in reading.steps if step.kind == "tool"}
    logs_results = bool(results) or any(passage.given_parts for passage in reading.work)
    for passage in reading.work:
        step = passage.step
        if not step.content.strip() and not step.error:
            yield Signal("no_reply", step.index, f"{step.agent}'s turn is empty.", other=asked.get(step.index))
        elif step.tool_calls and not passage.given_parts and not step.error and not step.recipient:
            lost = [call for call in step.tool_calls if step.index not in answered or (call.id and None not in results)]
            if lost := [call for call in lost if logs_results and (not call.id or call.id not in results)]:
                detail = f"{step.agent}'s call to {lost[0].name} has no result in the log."
                yield Signal("no_reply", step.index, detail, passage.opening())
        elif step.recipient and step.index not in answered and _awaits_reply(reading, passage, speakers):
            detail = f"{step.agent} addresses {step.recipient}, who does not answer."
            yield Signal("no_reply", step.index, detail, passage.opening())
        elif not step.recipient and (call := _CALLED.search(passage.prose[-300:])):
            following = reading.after(step.index, 1)
            if following and following[0].step.agent == step.agent and call[1].lower() not in STOP_WORDS | _ASIDES:
                detail = f"{step.agent} asks {call[1]}, who does not answer."
                yield Signal(
                    "no_reply", step.index, detail, passage.quote(len(passage.prose) - 1, len(passage.prose) - 1)
                )


def _awaits_reply(reading: Reading, passage: Passage, speakers: set[str]) -> bool:
    """A report back, a broadcast or a last word needs no answer. An instruction does."""
    step, asked = passage.step, reading.asked
    recipient = (step.recipient or "").casefold()
    if recipient in ("user", "human", "customer", "all", "everyone", "team", "group") or "manager" in recipient:
        return False
    following = reading.after(step.index, 1)
    replies = step.index in asked and reading.steps[asked[step.index]].agent.casefold() == recipient
    if replies and (not reading.instructs(step) or _THANKS.match(passage.prose)):
        return False
    if not following:
        return recipient in speakers and step.index < len(reading.steps) - 1
    later = reading.after(step.index, 6)
    reply = next((other for other in later if other.step.agent.casefold() == recipient), None)
    if reply is None:
        return recipient not in speakers or following[0].step.agent == step.agent
    return asked.get(reply.index) is not None and reading.steps[asked[reply.index]].agent == step.agent


def find_repeats(reading: Reading) -> Iterator[Signal]:
    """A step whose wording is much like one of its author's last few.

    The same call with new values is progress, and so is one that gives a new result after other work.
    """
    recent: dict[tuple[str, Branch], deque[tuple[Passage, set[tuple[str, str]], int]]] = defaultdict(
        lambda: deque(maxlen=4)
    )
    returned = {caller: reading.steps[row].text for row, caller in reading.asked.items()}
    for passage in reading.work:
        text = " ".join(text for _, text in passage.own_parts)[:4000]
        pairs = set(pairwise(_TOKEN.findall(text.lower())))
        if (len(pairs) < 2 and not passage.step.tool_calls) or passage.step.purpose:
            continue
        result = hash("".join(text for _, text in passage.given_parts))
        if passage.step.tool_calls:
            result = hash((result, returned.get(passage.index)))
        earlier = recent[passage.step.agent, reading.branches.of[passage.index]]
        best, likeness = None, 0.0
        for other, other_pairs, other_result in earlier:
            alike = 2 * len(pairs & other_pairs) / max(1, len(pairs) + len(other_pairs))
            if passage.step.tool_calls and other.step.tool_calls:
                same = list(map(str, passage.step.tool_calls)) == list(map(str, other.step.tool_calls))
                alike = float(same and (result == other_result or other is earlier[-1][0]))
            elif result != other_result or not {value.key for value in passage.own_values} <= other.keys:
                continue
            if alike >= max(likeness, _ALIKE) and passage.step.recipient == other.step.recipient:
                best, likeness = other, alike
        if best:
            how = "exactly" if likeness == 1 else f"almost word for word ({likeness:.0%} alike)"
            detail = f"{passage.step.agent} repeats step {best.index} {how}."
            yield Signal("repeat", passage.index, detail, passage.opening(), best.index, strength=likeness)
        earlier.append((passage, pairs, result))


def find_replans(reading: Reading) -> Iterator[Signal]:
    last = None
    for passage in reading.work:
        if passage.step.purpose == "replan" or _REPLAN.search(passage.prose, 0, 400):
            if last != passage.index - 1:
                yield Signal("replan", passage.index, f"{passage.step.agent} starts a new plan.", passage.opening())
            last = passage.index
