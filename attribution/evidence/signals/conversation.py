"""Signals in the course of the conversation: silence, repetition, new plans and contradictions."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from attribution.evidence.index import Branch, RunIndex, StepText
from attribution.evidence.signals import Signal
from attribution.evidence.text import STOP_WORDS, stem, stems

# Signals in the course of the conversation: silence, repetition and new plans.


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


def find_silences(reading: RunIndex) -> Iterator[Signal]:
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


def _awaits_reply(reading: RunIndex, passage: StepText, speakers: set[str]) -> bool:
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


def find_repeats(reading: RunIndex) -> Iterator[Signal]:
    """A step whose wording is much like one of its author's last few.

    The same call with new values is progress, and so is one that gives a new result after other work.
    """
    recent: dict[tuple[str, Branch], deque[tuple[StepText, set[tuple[str, str]], int]]] = defaultdict(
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


def find_replans(reading: RunIndex) -> Iterator[Signal]:
    last = None
    for passage in reading.work:
        if passage.step.purpose == "replan" or _REPLAN.search(passage.prose, 0, 400):
            if last != passage.index - 1:
                yield Signal("replan", passage.index, f"{passage.step.agent} starts a new plan.", passage.opening())
            last = passage.index


# Statements that say the opposite of an earlier one.


# States, each with the words that deny it.
_OPPOSITES = {
    "available": "sold out|fully booked|occupied|out of service",
    "stock": "out of stock",
    "open": "closed",
    "allowed": "prohibited|forbidden|banned|disallowed",
    "approved": "denied|rejected|refused|unapproved",
    "valid": "invalid|expired",
    "active": "inactive|expired|suspended|cancelled|canceled",
    "enabled": "disabled",
    "included": "excluded",
    "required": "optional",
    "paid": "unpaid|overdue",
    "supported": "unsupported",
    "safe": "unsafe",
    "passed": "failed|failing",
    "increased": "decreased|declined|dropped|fell|shrank",
    "working": "broken|out of order",
}
_DENIES = {
    word: [stem(state) for state, others in _OPPOSITES.items() if word in others.split("|")]
    for word in "|".join(_OPPOSITES.values()).split("|")
}
_STATES = {stem(word) for word in (*_OPPOSITES, "refundable", "covered", "accessible", "eligible", "compatible")}
_NEGATION = re.compile(
    rf"""(?<!\b0[ ])\b(?P<opposite>{"|".join(_DENIES).replace(" ", "[ _]")})\b
    | \b(?:un|in|ir|im|non-?)(?P<prefixed>[a-z]{{3,14}}[ai]ble)\b
    | (?<![a-z])(?P<flag>[a-z]+)["']?[ ]?[:=][ ]?["']?(?:false|no|none)\b(?![ ]\w)
    | (?:\b(?:not|no|non|never|cannot|lacks?)\b|n't)(?![ ](?:including|counting|only))
      [ -]?(?P<denied>(?:[a-z]+[ ]?){{0,4}})""",
    re.VERBOSE,
)
_SENTENCE = re.compile(r"(?:[^.!?\n{}]|\.(?=\w))+[.!?]?")
_CLAUSE_END = re.compile(r"; |(?<=[a-z]): (?=the |[A-Z])|, (?:and|so|which) |,? (?:but|while|whereas|because|since) ")
_SUPPOSING = re.compile(r"\?|\b(?:if|whether|unless|until|once|when|check|verify|ensure|confirm|find|sure|no such)\b")
_HEDGED = re.compile(
    r"\b(?:should|must|would|could|might|may (?:be|have|not)|will|please|needs?|wants?|yet|now|let|try|any"
    r"|ha(?:s|ve) to)\b|['’](?:ll|d)\b"
)
_VERB = re.compile(
    r"\b(?:is|are|was|were|has|have|had|does|do|did|can|cannot|(?:in|de)creased|declined|dropped|fell"
    r"|(?:contain|include|allow|support|offer"
    r"|accept|require|work|exist|open|serve|cover|meet|fit|run|need|take|ship|deliver)s)(?:n't)?\b|'s |'re "
)
_MARK = re.compile(r"(?<!^)\b(?:[A-Z][a-z]+|[A-HJ-Z])\b|\b\w*\d\w*\b")
_QUALIFIED = re.compile(r"\b(?:the|an?) ([a-z]+) ([a-z]+)")
_VAGUE = {stem(word) for word in ("able", "found", "see", "seem", "further", "longer", "directly", "provide", "know")}
_LONGEST = 2500
"""Longer texts, such as whole web pages, speak of too many things for this rule."""


class _Statement(NamedTuple):
    passage: StepText
    start: int
    end: int
    words: set[str]
    negative: bool
    denied: set[str]
    marks: set[str]
    """Names and numbers, which tell Room A from Room B."""
    kinds: dict[str, str]
    """For each noun, the word before it, which tells the red kettle from the blue one."""


def find_contradictions(reading: RunIndex) -> Iterator[Signal]:
    """An agent asserts what was last denied of the same subject, or denies what was last asserted."""
    recent: deque[_Statement] = deque(maxlen=60)
    for passage in reading.passages:
        if passage.step.purpose or passage.step.kind == "system":
            continue
        recent.extend(found for part in passage.given_parts for found in _statements(passage, *part, spoken=False))
        own = list(_statements(passage, 0, passage.prose, spoken=True))
        for statement in own:
            # Only the latest word on a subject counts: things change, and a step may quote what it corrects.
            alike = (other for other in reversed(recent) if _same_point(statement, other))
            earlier = next((old for old in alike if reading.branches.reaches(old.passage.index, passage.index)), None)
            if earlier is None or earlier.negative == statement.negative or earlier.passage is passage:
                continue
            if any(other.negative != statement.negative and _same_point(statement, other) for other in own):
                continue
            detail = f"{passage.step.agent} says the opposite of step {earlier.passage.index}."
            quotes = passage.quote(statement.start, statement.end - 1)
            quotes += earlier.passage.quote(earlier.start, earlier.end - 1)
            yield Signal("contradiction", passage.index, detail, quotes, earlier.passage.index)
            break
        recent.extend(own)


def _same_point(one: _Statement, other: _Statement) -> bool:
    shared = one.words & other.words
    if len(shared) < 2 or (one.marks and other.marks and not one.marks & other.marks):
        return False
    for noun in shared & one.kinds.keys() & other.kinds.keys():
        if one.kinds[noun] not in other.words and other.kinds[noun] not in one.words:
            return False
    denied = one.denied | other.denied
    if (one.negative or other.negative) and not (denied & shared & _STATES or (denied and denied <= shared)):
        return False
    smaller, larger = sorted((len(one.words), len(other.words)))
    if shared & _STATES:
        return len(shared) >= 0.5 * smaller and len(shared) >= 0.25 * larger
    return len(shared) >= 0.66 * smaller and len(shared) >= 0.45 * larger


def _statements(passage: StepText, offset: int, text: str, spoken: bool) -> Iterator[_Statement]:
    """What an agent says has to be a full statement. A tool's output may be as terse as `in_stock: false`."""
    if len(text) > (_LONGEST if spoken else _LONGEST // 3):
        return
    for found in _SENTENCE.finditer(text):
        if len(found[0]) < 12 or _SUPPOSING.search(found[0].lower()):
            continue
        start = offset + found.end() - len(found[0].lstrip())
        for clause in _CLAUSE_END.split(found[0].strip()):
            lowered = clause.lower()
            stated = _VERB.search(lowered)
            if (spoken and not stated) or _HEDGED.search(lowered):
                continue
            negations = list(_NEGATION.finditer(lowered))
            if sum(bool(negation["denied"]) for negation in negations) > 1:  # two may cancel, or may not
                continue
            denied = {word for negation in negations for word in _denied(negation)}
            words = stems(_NEGATION.sub(lambda n: n["denied"] or "", lowered) if negations else lowered) | denied
            if (stated or negations or words & _STATES) and len(words) > 1:
                marks = {mark.lower() for mark in _MARK.findall(clause)}
                kinds = {stem(noun): stem(kind) for kind, noun in _QUALIFIED.findall(lowered)}
                yield _Statement(passage, start, offset + found.end(), words, bool(negations), denied, marks, kinds)


def _denied(negation: re.Match[str]) -> list[str]:
    if negation["opposite"]:
        return _DENIES[negation["opposite"].replace("_", " ")]
    said = (negation["prefixed"] or negation["flag"] or negation["denied"]).split()
    words = [stem(word) for word in said if word not in STOP_WORDS]
    return [] if not words or words[0] in _VAGUE or any(word in _DENIES for word in said) else words[:2]
