"""Signals in the flow of the conversation: missing replies, repeats, new plans and contradictions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from attribution.evidence.index import Branch, RunIndex, is_recorded, looks_only_back
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import StepText, once_per_step
from attribution.evidence.words import STOP_WORDS, fold_case, has_any, stem, stems, tokens

_REPLAN = re.compile(
    r"\A\W{0,4}(?:(?:new|revised|updated) plan|re-?planning|change of plan|plan b)\b"
    r"|\b(?:let's|let us|I will|I'll|we will|we'll) (?:re-?plan|start over|try a different approach)",
    re.IGNORECASE,
)
_REPLAN_WORDS = ("plan", "start over", "different approach")
"""Every match of `_REPLAN` has one of these."""
_QUESTION_TO_NAME = re.compile(r"(?:^|[.!] )([A-Z]\w{2,40}), [^.!?\n]+\?\Z")
_ASIDES = {"however", "finally", "first", "next", "lastly", "otherwise", "meanwhile", "still", "hello", "sorry", "wait"}
_THANKS = re.compile(r"\W*(?:thanks?|good|great|perfect|noted|ok|okay|approved|understood)\b", re.IGNORECASE)
_MIN_SIMILARITY = 0.66
_Pairs = set[tuple[str, str]]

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
_SENTENCE = re.compile(r"(?:[^.!?\n{}]|\.(?=\w))[^.!?\n{}]*(?:\.(?=\w)[^.!?\n{}]*)*[.!?]?")
_CLAUSE_END = re.compile(r"; |(?<=[a-z]): (?=the |[A-Z])|, (?:and|so|which) |,? (?:but|while|whereas|because|since) ")
_CLAUSE_WORDS = frozenset(("and", "so", "which", "but", "while", "whereas", "because", "since"))
_CONDITIONAL = frozenset("if whether unless until once when check verify ensure confirm find sure".split())  # noqa: SIM905
_HEDGES = frozenset("should must would could might will please need needs want wants yet now let try any".split())  # noqa: SIM905
_HEDGING_PHRASE = re.compile(r"\b(?:may (?:be|have|not)|ha(?:s|ve) to)\b|['’](?:ll|d)\b")
_HEDGING_PHRASE_WORDS = frozenset(("may", "has", "have", "ll", "d"))
_VERBS = frozenset(
    """is are was were has have had does do did can cannot increased decreased declined dropped fell contains includes
    allows supports offers accepts requires works exists opens serves covers meets fits runs needs takes ships
    delivers""".split()  # noqa: SIM905
)
_NEGATED_VERB = re.compile(r"\b(\w+)n't\b")
_NEGATING_WORDS = {"not", "no", "non", "none", "never", "cannot", "lack", "lacks", "false"}
_NEGATING_WORDS |= {word.split()[0] for word in _DENIES}
_NEGATING_PARTS = ("n't", "ble", "out_", "fully_", "sold_")
"""Every match of `_NEGATION` has one of those words or one of these parts of a word."""
_IDENTIFIER = re.compile(r"(?<!^)\b(?:[A-Z][a-z]+|[A-HJ-Z])\b|\b\w*\d\w*\b")
_QUALIFIED = re.compile(r"\b(?:the|an?) ([a-z]+) ([a-z]+)")
_VAGUE = {stem(word) for word in ("able", "found", "see", "seem", "further", "longer", "directly", "provide", "know")}
_RECENT_STATEMENTS = 60
_MAX_LENGTH = 2500
"""Longer texts, such as whole web pages, have too many subjects to search for contradictions."""


class _Statement(NamedTuple):
    step: int
    start: int
    end: int
    clause: str
    words: set[str]
    negative: bool
    denied: set[str]

    @property
    def names(self) -> set[str]:
        """Names and numbers, which tell Room A from Room B."""
        return {name.lower() for name in _IDENTIFIER.findall(self.clause)}

    @property
    def modifiers(self) -> dict[str, str]:
        """For each noun, the word before it, which tells the red kettle from the blue one."""
        return {stem(noun): stem(word) for word, noun in _QUALIFIED.findall(self.clause.lower())}


def find_no_replies(run: RunIndex) -> Iterator[Signal]:
    """Instructions and tool calls that nothing answers, and turns that say nothing."""
    answered = {*run.replies_to.values(), *(step.parent for step in run.steps)}
    speakers = {step.agent.casefold() for step in run.steps}
    results = {step.call_id for step in run.steps if step.kind == "tool"}
    logs_results = bool(results) or any(text.given_ranges for text in run.work)
    for text in run.work:
        step = text.step
        if (not text.content or text.content.isspace()) and not step.error:
            yield Signal("no_reply", step.index, f"{step.agent}'s turn is empty.", other=run.replies_to.get(step.index))
        elif step.tool_calls and not text.given_ranges and not step.error and not step.recipient:
            lost = [call for call in step.tool_calls if step.index not in answered or (call.id and None not in results)]
            if lost := [call for call in lost if logs_results and (not call.id or call.id not in results)]:
                detail = f"{step.agent}'s call to {lost[0].name} has no result in the log."
                yield Signal("no_reply", step.index, detail, text.opening())
        elif step.recipient and step.index not in answered and _awaits_reply(run, text, speakers):
            detail = f"{step.agent} addresses {step.recipient}, who does not answer."
            yield Signal("no_reply", step.index, detail, text.opening())
        elif not step.recipient and text.prose.endswith("?") and (call := _QUESTION_TO_NAME.search(text.prose[-300:])):
            following = run.after(step.index, 1)
            if following and following[0].agent == step.agent and call[1].lower() not in STOP_WORDS | _ASIDES:
                detail = f"{step.agent} asks {call[1]}, who does not answer."
                end = len(text.prose) - 1
                yield Signal("no_reply", step.index, detail, text.quote(end, end))


def find_repeats(run: RunIndex) -> Iterator[Signal]:
    """A step whose wording is much like one of its author's last few.

    The same call with new values is progress, and so is one that gives a new result after other work.
    """
    recent: dict[tuple[str, Branch], list[tuple[StepText, int]]] = defaultdict(list)
    returned = {caller: run.steps[reply].text for reply, caller in run.replies_to.items()}
    blank = {caller for reply, caller in run.replies_to.items() if not is_recorded(run.steps[reply])}
    pairs_of = lru_cache(64)(_word_pairs)
    for text in run.work:
        step = text.step
        if step.purpose or (text.index in blank and not any(call.arguments for call in step.tool_calls)):
            continue  # the log has only the tool's name, so the calls may all differ
        calls, result = _calls_and_output(text)
        if calls:
            result = hash((result, returned.get(text.index)))
        elif _is_too_short(text):
            continue
        earlier = recent[text.agent, run.branches.of[text.index]]
        best, highest = None, _MIN_SIMILARITY
        for other, other_result in earlier:
            if step.recipient != other.step.recipient:
                continue
            if calls and other.step.tool_calls:
                same = calls == _calls_and_output(other)[0]
                similarity = float(same and (result == other_result or other is earlier[-1][0]))
            elif result == other_result:
                similarity = _likeness(run, text, other.index, pairs_of=pairs_of)
            else:
                continue
            if similarity >= highest:
                best, highest = other, similarity
        if best:
            yield _repeat(text, best.index, highest)
        earlier[:] = [*earlier[-3:], (text, result)]


@once_per_step
def _calls_and_output(text: StepText) -> tuple[tuple[tuple[str, str], ...], int]:
    """A step's calls, and a hash of the output that it holds."""
    calls = tuple((call.name, call.arguments) for call in text.step.tool_calls)
    return calls, hash("".join(part for _, part in text.given_parts))


@once_per_step
def _is_too_short(text: StepText) -> bool:
    """Whether the step has fewer than two different pairs of words."""
    return len(set(tokens(text.wording[:60].lower())[:-1])) < 3 and len(_word_pairs(text)) < 2


def _word_pairs(text: StepText) -> _Pairs:
    return set(pairwise(tokens(text.wording[:4000].lower())))


@looks_only_back
def _likeness(run: RunIndex, text: StepText, earlier: int, *, pairs_of: Callable[[StepText], _Pairs]) -> float:
    """How alike two steps are worded, from 0 to 1. It is 0 if the later one has a value that the earlier lacks."""
    other = run.texts[earlier]
    if not all(key in other.keys for key in text.keys.own):
        return 0
    pairs, other_pairs = pairs_of(text), pairs_of(other)
    return 2 * len(pairs & other_pairs) / max(1, len(pairs) + len(other_pairs))


@once_per_step
def _repeat(text: StepText, earlier: int, likeness: float) -> Signal:
    how = "exactly" if likeness == 1 else f"almost word for word ({likeness:.0%} alike)"
    detail = f"{text.agent} repeats step {earlier} {how}."
    return Signal("repeat", text.index, detail, text.opening(), earlier, strength=likeness)


def find_replans(run: RunIndex) -> Iterator[Signal]:
    replans = {text.index: text for text in run.work if _starts_new_plan(text)}
    for index, text in replans.items():
        if index - 1 not in replans:
            yield Signal("replan", index, f"{text.agent} starts a new plan.", text.opening())


@once_per_step
def _starts_new_plan(text: StepText) -> bool:
    start = text.prose[:400]
    return text.step.purpose == "replan" or (has_any(fold_case(start), _REPLAN_WORDS) and bool(_REPLAN.search(start)))


def find_contradictions(run: RunIndex) -> list[Signal]:
    """An agent asserts what was last denied of the same subject, or denies what was last asserted."""
    recent = _RecentStatements(run)
    return [signal for text in run.texts if text.prose and (signal := _contradiction_in(run, text, recent=recent))]


class _RecentStatements:
    """The last statements before a step. Steps are asked for in order, and only those that matter are read."""

    def __init__(self, run: RunIndex) -> None:
        self._texts = run.texts
        self._latest: list[_Statement] = []
        self._read = 0
        """The first step that `_latest` does not cover."""

    def before(self, text: StepText, own: list[_Statement]) -> list[_Statement]:
        """The latest first, starting with the output that the step holds. `own` are the step's own statements."""
        found = _given_statements(text)[::-1]
        for index in reversed(range(self._read, text.index)):
            if len(found) >= _RECENT_STATEMENTS:
                break
            found += reversed(_given_statements(self._texts[index]) + _own_statements(self._texts[index]))
        found = (found + self._latest)[:_RECENT_STATEMENTS]
        self._latest, self._read = own[::-1] + found, text.index + 1
        return found


@looks_only_back
def _contradiction_in(run: RunIndex, text: StepText, *, recent: _RecentStatements) -> Signal | None:
    own = _own_statements(text)
    if not own:
        return None
    latest = recent.before(text, own)
    denials = [old for old in latest if old.denied]
    for statement in own:
        opposite = [old for old in latest if not old.negative] if statement.denied else denials
        if not any(old.negative != statement.negative and _same_subject(statement, old) for old in opposite):
            continue
        # Only the latest statement on a subject counts: things change, and a step may quote what it corrects.
        related = (old for old in latest if _same_subject(statement, old))
        earlier = next((old for old in related if run.branches.is_visible(old.step, text.index)), None)
        if earlier is None or earlier.negative == statement.negative or earlier.step == text.index:
            continue
        if any(other.negative != statement.negative and _same_subject(statement, other) for other in own):
            continue
        detail = f"{text.agent} says the opposite of step {earlier.step}."
        quotes = text.quote(statement.start, statement.end - 1)
        quotes += run.texts[earlier.step].quote(earlier.start, earlier.end - 1)
        return Signal("contradiction", text.index, detail, quotes, earlier.step)
    return None


def _awaits_reply(run: RunIndex, text: StepText, speakers: set[str]) -> bool:
    """A report back, a broadcast or a closing message needs no answer. An instruction does."""
    step, asked = text.step, run.replies_to
    recipient = (step.recipient or "").casefold()
    if recipient in ("user", "human", "customer", "all", "everyone", "team", "group") or "manager" in recipient:
        return False
    replies = step.index in asked and run.steps[asked[step.index]].agent.casefold() == recipient
    if replies and (not run.instructs(step) or _THANKS.match(text.prose)):
        return False
    later = run.after(step.index, 6)
    if not later:
        return recipient in speakers and step.index < len(run.steps) - 1
    reply = next((other for other in later if other.agent.casefold() == recipient), None)
    if reply is None:
        return recipient not in speakers or later[0].agent == step.agent
    return asked.get(reply.index) is not None and run.steps[asked[reply.index]].agent == step.agent


def _same_subject(one: _Statement, other: _Statement) -> bool:
    shared = one.words & other.words
    if len(shared) < 2:
        return False
    denied = one.denied | other.denied
    if (one.negative or other.negative) and not (denied & shared & _STATES or (denied and denied <= shared)):
        return False
    smaller, larger = sorted((len(one.words), len(other.words)))
    of_smaller, of_larger = (0.5, 0.25) if shared & _STATES else (0.66, 0.45)
    if len(shared) < of_smaller * smaller or len(shared) < of_larger * larger:
        return False
    names, other_names = one.names, other.names
    if names and other_names and not names & other_names:
        return False
    modifiers, other_modifiers = one.modifiers, other.modifiers
    nouns = shared & modifiers.keys() & other_modifiers.keys()
    return all(modifiers[noun] in other.words or other_modifiers[noun] in one.words for noun in nouns)


def _own_statements(text: StepText) -> list[_Statement]:
    if text.step.purpose or len(text.prose) > _MAX_LENGTH:
        return []
    return list(_statements(text.index, 0, text.prose, needs_verb=True))


def _given_statements(text: StepText) -> list[_Statement]:
    """What an agent says has to be a full statement, but a tool's output may be as terse as `in_stock: false`."""
    found: list[_Statement] = []
    for start, end in () if text.step.purpose or text.step.kind == "system" else text.given_ranges:
        if end - start <= _MAX_LENGTH // 3:
            found += _statements(text.index, start, text.content[start:end], needs_verb=False)
    return found


def _statements(step: int, offset: int, part: str, needs_verb: bool) -> Iterator[_Statement]:
    """Most sentences are ruled out by the set of their words, which is far quicker than by a pattern."""
    for found in _SENTENCE.finditer(part):
        sentence = found[0]
        if len(sentence) < 12 or sentence[-1] == "?":
            continue
        lowered = sentence.lower()
        said = set(tokens(lowered))
        if needs_verb and said.isdisjoint(_VERBS) and "'" not in sentence:
            continue
        if not said.isdisjoint(_CONDITIONAL) or ("such" in said and re.search(r"\bno such\b", lowered)):
            continue
        start = offset + found.end() - len(sentence.lstrip())
        may_have_clauses = "; " in sentence or ": " in sentence or not said.isdisjoint(_CLAUSE_WORDS)
        clauses = _CLAUSE_END.split(sentence.strip()) if may_have_clauses else [sentence.strip()]
        for clause in clauses:
            lowered = clause.lower()
            said = set(tokens(lowered)) if len(clauses) > 1 else said
            stated = not said.isdisjoint(_VERBS) or ("'" in clause and _has_shortened_verb(lowered))
            if (needs_verb and not stated) or _is_hedged(lowered, said):
                continue
            may_deny = not said.isdisjoint(_NEGATING_WORDS) or has_any(lowered, _NEGATING_PARTS)
            negations = list(_NEGATION.finditer(lowered)) if may_deny else []
            denied: set[str] = set()
            if negations:
                if sum(bool(negation["denied"]) for negation in negations) > 1:  # two may cancel, or may not
                    continue
                denied = {word for negation in negations for word in _denied(negation)}
                lowered = _NEGATION.sub(lambda negation: negation["denied"] or "", lowered)
            words = stems(lowered) | denied
            if (stated or negations or words & _STATES) and len(words) > 1:
                yield _Statement(step, start, offset + found.end(), clause, words, bool(negations), denied)


def _has_shortened_verb(clause: str) -> bool:
    return "'s " in clause or "'re " in clause or any(verb in _VERBS for verb in _NEGATED_VERB.findall(clause))


def _is_hedged(clause: str, said: set[str]) -> bool:
    if not said.isdisjoint(_HEDGES):
        return True
    return not said.isdisjoint(_HEDGING_PHRASE_WORDS) and bool(_HEDGING_PHRASE.search(clause))


def _denied(negation: re.Match[str]) -> list[str]:
    if negation["opposite"]:
        return _DENIES[negation["opposite"].replace("_", " ")]
    negated = (negation["prefixed"] or negation["flag"] or negation["denied"]).split()
    words = [stem(word) for word in negated if word not in STOP_WORDS]
    return [] if not words or words[0] in _VAGUE or any(word in _DENIES for word in negated) else words[:2]
