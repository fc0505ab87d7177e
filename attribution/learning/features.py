"""What the ranker sees of each step: named numbers from the evidence. `phrases.py` puts the names into words."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from attribution.evidence import Evidence
from attribution.evidence.reading import Passage
from attribution.evidence.values import find_values
from attribution.evidence.words import stems

Features = dict[str, float]
"""A name is `family:what`, or `family:what=which`. A feature that is absent is 0."""

CUES = {
    "doubt": "assume assumption guess likely probably approximately approximate estimate perhaps suppose possibly",
    "invention": "simulate simulated hypothetical placeholder sample mock dummy synthetic example manually",
    "trouble": "error fail failed unable cannot unfortunately issue problem missing empty unavailable",
    "objection": "incorrect wrong mistake apologies apologize apologise discrepancy mismatch flaw oversight sorry",
    "checking": "verify verified verification confirm confirmed validate check correct accurate",
    "conclusion": "answer conclusion conclude therefore thus final hence result",
    "planning": "plan step next first proceed start begin",
    "browsing": "click clicked scroll scrolled navigate visit open",
    "searching": "search typed query lookup",
}
_CUE_STEMS = {cue: stems(words) for cue, words in CUES.items()}
_NOTHING = re.compile(r"\b(?:None|null|NaN|[Nn]ot found|[Nn]o (?:results?|match\w*|data))\b|\[\]|:\s*\Z")
_OPTION = re.compile(r"(?i:answer|option|choice)(?: is)?\W{1,6}([A-H])\b|\b([A-H])\)")
_MOST_WORDS = 400


def step_features(evidence: Evidence) -> list[Features]:
    features: list[Features] = [{} for _ in evidence.trajectory.steps]
    for find in (_places, _roles, _signs, _values, _conclusions, _wording):
        for step, name, value in find(evidence):
            if value:
                features[step][name] = float(value)
    return features


def role_of(agent: str) -> str:
    """`Solver_2` and `solver 3` play one role."""
    return re.sub(r"[\W_]*\d\w*$", "", agent.casefold())[:40] or agent.casefold()[:40]


Found = Iterator[tuple[int, str, float]]


def _places(evidence: Evidence) -> Found:
    reading = evidence.reading
    turns = [p for p in reading.work if p.acts or not (p.step.purpose or reading.instructs(p.step))]
    for turn, passage in enumerate(turns):
        yield passage.index, f"place:turn={turn + 1}", turn < 6
        yield passage.index, "place:last", turn == len(turns) - 1
    spoken: Counter[str] = Counter()
    total = Counter(passage.step.agent for passage in reading.work)
    for turn, passage in enumerate(reading.work):
        agent = passage.step.agent
        spoken[agent] += 1
        yield passage.index, "place:early", 1 / math.sqrt(1 + turn)
        yield passage.index, "place:late", turn / len(reading.work)
        yield passage.index, "place:agent's first", spoken[agent] == 1
        yield passage.index, "place:agent's second", spoken[agent] == 2
        yield passage.index, "place:agent's last", spoken[agent] == total[agent]
        yield passage.index, "place:busy agent", total[agent] / len(reading.work)
    for passage in [passage for passage in reading.work if passage.acts][:1]:
        yield passage.index, "place:first action", 1


def _roles(evidence: Evidence) -> Found:
    reading = evidence.reading
    previous: Passage | None = None
    for passage in reading.passages:
        step = passage.step
        if not passage.is_work:
            yield step.index, f"role:kind={'routing' if step.kind == 'agent' else step.kind}", 1
        else:
            yield step.index, f"name:agent={role_of(step.agent)}", 1
            yield step.index, f"role:purpose={step.purpose}", bool(step.purpose)
            yield step.index, "role:instructs", reading.instructs(step)
            yield step.index, "role:replies", step.index in evidence.asked
            yield step.index, "role:acts", passage.acts
            yield step.index, "role:code", "```" in passage.own
            for call in step.tool_calls:
                yield step.index, f"name:tool={call.name[:60]}", 1
            if previous:
                after = "itself" if previous.step.agent == step.agent else previous.step.kind
                yield step.index, f"role:after={after}", after != "agent"
        previous = previous if step.purpose == "routing" else passage


def _signs(evidence: Evidence) -> Found:
    reading = evidence.reading
    for suspicion in evidence.suspicions:
        yield suspicion.step, f"rule:{suspicion.rule}", suspicion.weight
    for signal in evidence.signals:
        yield signal.step, f"sign:signal={signal.kind}", 1
        if signal.kind in ("repeat", "contradiction") and signal.other is not None:
            yield signal.other, f"sign:later={signal.kind}", 1
    for number, error in enumerate(evidence.errors):
        yield error.cause, "sign:repaired" if error.step in evidence.repaired else "sign:fails", 1
        yield error.cause, "sign:fails first", number == 0
        for passage in reading.after(error.step, 1):
            yield passage.index, "sign:after error", 1
    for result, call in evidence.asked.items():
        step = reading.steps[result]
        yield call, "sign:finds nothing", step.kind == "tool" and bool(_NOTHING.search(step.text[:300]))
    for condition in evidence.conditions:
        if condition.firm and condition.dropped_at is not None:
            yield condition.dropped_at, "sign:drops condition", 1


def _values(evidence: Evidence) -> Found:
    reading, answer = evidence.reading, evidence.answer
    wanted = {value.key for term in (answer.terms if answer else ()) for value in find_values(term)}
    if evidence.answer_origin is not None:
        yield evidence.answer_origin, "value:answer origin", 1
    stated, invented = False, False
    for passage in reading.work:
        own = {value.key for value in passage.own_values}
        new = {key for key in own if len(key) > 1 and reading.is_new(key, passage.index)}
        carried = [key for key in new if len(reading.where[key]) > 1]
        states = bool(wanted & own) or bool(answer and any(len(t) > 2 and t in passage.own for t in answer.terms))
        yield passage.index, "value:new", math.log1p(len(new)) / 2
        yield passage.index, "value:carried", math.log1p(len(carried)) / 2
        yield passage.index, "value:first carried", bool(carried) and not invented
        yield passage.index, "value:reaches answer", bool(wanted & new)
        yield passage.index, "value:states answer", states
        yield passage.index, "value:first states answer", states and not stated
        stated, invented = stated or states, invented or bool(carried)


def _conclusions(evidence: Evidence) -> Found:
    """Where agents each put forward a result, the one that the run ends on starts somewhere."""
    reached = [(p.index, conclusion) for p in evidence.reading.work if (conclusion := _conclusion(p))]
    earlier: set[str] = set()
    for index, conclusion in reached:
        final = conclusion == reached[-1][1] and index != reached[-1][0]
        yield index, "value:concludes", 1
        yield index, "value:first conclusion", not earlier
        yield index, "value:dissents", bool(earlier) and conclusion not in earlier
        yield index, "value:prevails", final
        yield index, "value:first to prevail", final and conclusion not in earlier
        earlier.add(conclusion)


def _conclusion(passage: Passage) -> str | None:
    """The option or else the value that a step's closing words name."""
    start = max(0, len(passage.prose) - 200)
    options = [found[1] or found[2] for found in _OPTION.finditer(passage.prose, start)]
    values = [value.key for value in passage.own_values[-3:] if value.start >= start and passage.in_prose(value)]
    return (options or values or [None])[-1]


def _wording(evidence: Evidence) -> Found:
    work = evidence.reading.work
    task = stems(evidence.trajectory.task)
    last_said = {word: passage.index for passage in work for word in passage.own_stems}
    said = set(task)
    cued: set[str] = set()
    for turn, passage in enumerate(work):
        words = passage.own_stems
        new = words - said
        said |= new
        yield passage.index, "text:long", math.log1p(min(len(passage.own.strip()), 5000) / 100) / 2
        yield passage.index, "text:on task", len(words & task) / max(1, len(task))
        yield passage.index, "text:new", len(new) / max(5, len(words))
        yield passage.index, "text:echoed", math.log1p(sum(last_said[word] > passage.index for word in new)) / 3
        for cue, cue_stems in _CUE_STEMS.items():
            if not words.isdisjoint(cue_stems):
                yield passage.index, f"cue:says={cue}", 1
                yield passage.index, f"cue:first={cue}", cue not in cued
                yield work[turn - 1].index, f"cue:next={cue}", turn > 0
                cued.add(cue)
        if len(words) <= _MOST_WORDS:
            share = 1 / math.sqrt(max(len(words), 10))
            for word in words:
                yield passage.index, f"word:{word}", share
