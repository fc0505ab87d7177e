"""The ranker: a step's features, their wording, and the probabilities that its weights give."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from attribution.core import gc_paused, softmax
from attribution.evidence import SIGNAL_NAMES, Evidence
from attribution.evidence.index import StepText
from attribution.evidence.text import stem, stems
from attribution.evidence.values import find_values
from attribution.learning.model import FoldModel

# What the ranker sees of each step: named numbers from the evidence. `phrases.py` puts the names into words.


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
    previous: StepText | None = None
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


def _conclusion(passage: StepText) -> str | None:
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


# The ranker's features in plain words. Each phrase follows "it", which is the step.


_PHRASES = {
    "place:last": "is the last turn of real work",
    "place:early": "comes early",
    "place:late": "comes late",
    "place:agent's first": "is this agent's first turn",
    "place:agent's second": "is this agent's second turn",
    "place:agent's last": "is this agent's last turn",
    "place:busy agent": "is by an agent that does much of the work",
    "place:first action": "is the first to use a tool or code",
    "role:kind=routing": "is bookkeeping",
    "role:kind=tool": "is a tool's result",
    "role:kind=user": "is the user's message",
    "role:kind=system": "is a system message",
    "role:purpose=plan": "sets the plan",
    "role:purpose=replan": "sets a new plan",
    "role:instructs": "instructs another agent",
    "role:replies": "answers an instruction",
    "role:acts": "uses a tool or code",
    "role:code": "holds code",
    "role:after=itself": "follows a turn by the same agent",
    "role:after=tool": "follows a tool's result",
    "role:after=user": "answers the user",
    "role:after=system": "follows a system message",
    "sign:later=repeat": "is repeated later",
    "sign:later=contradiction": "is contradicted later",
    "sign:fails": "leads to an error that is never put right",
    "sign:repaired": "leads to an error",
    "sign:fails first": "leads to the run's first error",
    "sign:after error": "comes straight after an error",
    "sign:finds nothing": "makes a call that finds nothing",
    "sign:drops condition": "is where a condition of the task drops out",
    "value:answer origin": "brings in the final answer's value",
    "value:new": "brings in new values",
    "value:carried": "brings in values that later steps reuse",
    "value:first carried": "is the first to bring in a value that later steps reuse",
    "value:reaches answer": "brings in a value that reaches the answer",
    "value:states answer": "states the final answer",
    "value:first states answer": "is the first to state the final answer",
    "value:concludes": "ends on a result",
    "value:first conclusion": "is the first to end on a result",
    "value:dissents": "ends on a result that no earlier step had",
    "value:prevails": "ends on the result that the run ends on",
    "value:first to prevail": "is the first to reach the result that the run ends on",
    "text:long": "is long",
    "text:on task": "takes up much of the task's wording",
    "text:new": "says much that is new",
    "text:echoed": "brings in wording that later steps take up",
}
_CUES = {
    "doubt": "hedges",
    "invention": "speaks of stand-in data",
    "trouble": "reports trouble",
    "objection": "speaks of a mistake",
    "checking": "speaks of checking",
    "conclusion": "draws a conclusion",
    "planning": "speaks of a plan",
    "browsing": "moves about a page",
    "searching": "searches",
}
_ACTING = ("place:first action", "role:acts", "role:code")
_TURNS = ("first", "second", "third", "fourth", "fifth", "sixth")


def phrases(features: Iterable[str], passage: StepText) -> list[str]:
    """The first three features in words, passing over those that would say much the same as an earlier one."""
    by_topic: dict[str, str] = {}
    for feature in features:
        family, cue = feature.partition(":")[0], feature.partition("=")[2]
        topic = "acting" if feature in _ACTING else cue if family == "cue" else family
        if topic not in by_topic and (words := _phrase(feature, passage)):
            by_topic[topic] = words
        if len(by_topic) == 3:
            break
    return list(by_topic.values())


def _phrase(feature: str, passage: StepText) -> str | None:
    """None for a rule of the heuristic, which has a sentence of its own."""
    what, _, which = feature.partition("=")
    match what:
        case "place:turn":
            return f"is the {_TURNS[int(which) - 1]} turn of real work"
        case "name:agent":
            return f"is by {passage.step.agent}"
        case "name:tool":
            return f"calls {which}"
        case "sign:signal":
            return next((f"is flagged “{name}”" for kind, name in SIGNAL_NAMES.items() if kind == which), None)
        case "cue:says":
            return f"{_CUES[which]} (“{_word(passage, stems(CUES[which]))}”)"
        case "cue:first":
            return f"is the first step that {_CUES[which]} (“{_word(passage, stems(CUES[which]))}”)"
        case "cue:next":
            return f"is followed by a turn that {_CUES[which]}"
    if what.startswith("word:"):
        return f"says “{_word(passage, {what.removeprefix('word:')})}”"
    return _PHRASES.get(feature)


def _word(passage: StepText, wanted: set[str]) -> str:
    """A word of the step, as written, that has one of these stems."""
    words = (found[0] for found in re.finditer(r"[^\W\d_]{2,}", passage.own))
    return next((word for word in words if stem(word.lower()) in wanted and stems(word)), min(wanted))


# The ranker: a softmax over a run's steps, of the heuristic's score plus a weighted sum of features. Scoring is plain
# Python, so that `auto` does not wait for numpy to load.


_POSITION = "prior:position"
"""By this feature a ranker trusts the heuristic's sense of position more or less. Its rules keep their say."""
_ON_A_STRANGER = 0.1
"""One system's habits mislead on another, so on an unfamiliar run they only break the heuristic's near ties."""


@dataclass(frozen=True)
class Table:
    """One run as the ranker sees it."""

    prior: list[float]
    features: list[Features]


@gc_paused()
def table_of(evidence: Evidence) -> Table:
    prior = [math.log(max(probability, 1e-12)) for probability in evidence.probabilities]
    features = step_features(evidence)
    for step, score in zip(features, evidence.position_scores, strict=True):
        step[_POSITION] = score / 2
    return Table(prior, features)


def mean_weights(members: Sequence[FoldModel], table: Table, familiar: bool = True) -> Features:
    """The members' mean weight for each feature that the run has."""
    share = (1 if familiar else _ON_A_STRANGER) / max(1, len(members))
    names = set[str]().union(*table.features)
    mean: Features = {}
    for member in members:
        for name in names & member.weights.keys():
            mean[name] = mean.get(name, 0) + member.weights[name] * share
    return mean


def probabilities(weights: Features, table: Table) -> list[float]:
    scores = [
        prior + math.fsum(weights[name] * step[name] for name in step.keys() & weights.keys())
        for prior, step in zip(table.prior, table.features, strict=True)
    ]
    return softmax(scores)


def deciding(weights: Features, table: Table, chances: Sequence[float], step: int) -> list[str]:
    """The features of a step that lift it most above its rivals, each rival counted by its probability."""
    rivals = [(chance, table.features[other]) for other, chance in enumerate(chances) if other != step]
    rivals = sorted(rivals, key=lambda rival: -rival[0])[:20]
    total = sum(chance for chance, _ in rivals) or 1
    lifts = {
        name: weights[name] * (value - sum(chance * other.get(name, 0) for chance, other in rivals) / total)
        for name, value in table.features[step].items()
        if weights.get(name, 0) > 0 and name != _POSITION
    }
    return [name for name in sorted(lifts, key=lambda name: (-lifts[name], name)) if lifts[name] > 0.02]
