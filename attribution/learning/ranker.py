"""The ranker: a step's features, the probabilities that its weights give, and the features in words.

It is a softmax over a run's steps, of the heuristic's score plus a weighted sum of features. Scoring is plain Python,
so that `auto` does not wait for numpy to load.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import mul
from typing import NamedTuple

from attribution.core import gc_paused, softmax
from attribution.evidence import SIGNAL_NAMES, Evidence, StepText
from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.step_text import once_per_step
from attribution.evidence.task_conditions import has_firm_condition
from attribution.evidence.values import value_at, value_keys
from attribution.evidence.words import WORD, fold_case, has_any, stem, stems
from attribution.learning.model import FoldModel

Features = dict[str, float]
"""A name is `family:what`, or `family:what=which`. A feature that is absent is 0."""
_Found = Iterator[tuple[int, str, float]]
"""Each item is a step, a feature's name and its value."""

_CUE_WORDS = {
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
_CUE_STEMS = {cue: stems(words) for cue, words in _CUE_WORDS.items()}
_ALL_CUE_STEMS = set[str]().union(*_CUE_STEMS.values())
_EMPTY_RESULT = re.compile(r"\b(?:None|null|NaN|[Nn]ot found|[Nn]o (?:results?|match\w*|data))\b|\[\]|:\s*\Z")
_OPTION = re.compile(r"(?i:answer|option|choice)(?: is)?\W{1,6}([A-H])\b|\b([A-H])\)")
_LETTERED = re.compile(r"\)(?<=[A-H].)")
_MAX_WORDS = 400

# Each phrase follows "it", which is the step.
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
_CUE_PHRASES = {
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

_WORD = "word:"
_POSITION = "prior:position"
"""This feature's weight scales the heuristic's position prior, and leaves the weights of its rules alone."""
_UNFAMILIAR_WEIGHT = 0.1
"""One system's weights mislead on another, so on an unfamiliar run they are scaled down to only break near ties."""


class Table(NamedTuple):
    """The ranker's input for one run: each step's log-probability under the heuristic, and its features."""

    prior: list[float]
    named: list[Features]
    """The features other than words."""
    words: list[tuple[str, ...]]
    """Each is a feature too. A long run has too many to keep a name and a value for each."""

    def features_of(self, step: int) -> Features:
        words = self.words[step]
        return self.named[step] | dict.fromkeys(map(_WORD.__add__, words), _word_value(words))

    @property
    def features(self) -> Iterator[Features]:
        return map(self.features_of, range(len(self.prior)))


@gc_paused()
def ranker_input(evidence: Evidence) -> Table:
    run = evidence.run_index
    prior = [math.log(max(probability, 1e-12)) for probability in evidence.prior_probabilities]
    named = [
        {**_step_features(run, text), _POSITION: score / 2}
        for text, score in zip(run.texts, evidence.position_scores, strict=True)
    ]
    for add in (_add_places, _add_values, _add_wording):
        add(evidence, named)
    for step, name, value in chain(_signals(evidence), _conclusions(evidence)):
        if value:
            named[step][name] = float(value)
    words = [text.own_stems if text.is_work and len(text.own_stems) <= _MAX_WORDS else () for text in run.texts]
    return Table(prior, named, words)


def mean_weights(members: Sequence[FoldModel], table: Table, familiar: bool = True) -> Features:
    """The members' mean weight for each feature that the run has."""
    share = (1 if familiar else _UNFAMILIAR_WEIGHT) / max(1, len(members))
    names = set[str]().union(*table.named, map(_WORD.__add__, set[str]().union(*table.words)))
    mean: Features = {}
    for member in members:
        for name in names & member.weights.keys():
            mean[name] = mean.get(name, 0) + member.weights[name] * share
    return mean


def probabilities(weights: Features, table: Table) -> list[float]:
    word_weights = {name[len(_WORD) :]: weight for name, weight in weights.items() if name.startswith(_WORD)}
    scores = []
    for prior, named, words in zip(table.prior, table.named, table.words, strict=True):
        terms = list(map(mul, map(weights.get, named, repeat(0.0)), named.values()))
        if words:
            terms += map(_word_value(words).__mul__, filter(None, map(word_weights.get, words)))
        scores.append(prior + math.fsum(terms))
    return softmax(scores)


def top_features(weights: Features, table: Table, chances: Sequence[float], step: int) -> list[str]:
    """The features that raise a step most above the other steps, each of which is weighted by its probability."""
    others = [
        other for other in sorted(range(len(chances)), key=chances.__getitem__, reverse=True)[:21] if other != step
    ]
    rivals = [(chances[other], table.features_of(other)) for other in others[:20]]
    total = sum(chance for chance, _ in rivals) or 1
    gains = {
        name: weights[name] * (value - sum(chance * other.get(name, 0) for chance, other in rivals) / total)
        for name, value in table.features_of(step).items()
        if weights.get(name, 0) > 0 and name != _POSITION
    }
    return [name for name in sorted(gains, key=lambda name: (-gains[name], name)) if gains[name] > 0.02]


def phrases(features: Iterable[str], text: StepText) -> list[str]:
    """The first three features in words, skipping those on the same topic as an earlier one.

    A bare word explains little, so it is named only if it is the strongest.
    """
    by_topic: dict[str, str] = {}
    for feature in features:
        family, cue = feature.partition(":")[0], feature.partition("=")[2]
        if family == "word" and by_topic:
            continue
        topic = "acting" if feature in _ACTING else cue if family == "cue" else family
        if topic not in by_topic and (words := _phrase(feature, text)):
            by_topic[topic] = words
    return list(by_topic.values())[:3]


@lru_cache(maxsize=1024)
def role_of(agent: str) -> str:
    """The agent's name without its number, so that `Solver_2` and `solver 3` are the same."""
    return re.sub(r"[\W_]*\d\w*$", "", agent.casefold())[:40] or agent.casefold()[:40]


def _word_value(words: tuple[str, ...]) -> float:
    return 1 / math.sqrt(max(len(words), 10))


@looks_only_back
def _step_features(run: RunIndex, text: StepText) -> Features:
    """The features that no later step can change."""
    step = text.step
    if not text.is_work:
        return {f"role:kind={'routing' if step.kind == 'agent' else step.kind}": 1.0}
    names = [f"name:agent={role_of(step.agent)}"]
    if step.purpose:
        names.append(f"role:purpose={step.purpose}")
    if run.instructs(step):
        names.append("role:instructs")
    if step.index in run.replies_to:
        names.append("role:replies")
    if text.acts:
        names += ["role:acts", *(f"name:tool={call.name[:60]}" for call in step.tool_calls)]
    if "```" in text.own:
        names.append("role:code")
    previous = step.index - 1
    while previous >= 0 and run.steps[previous].purpose == "routing":
        previous -= 1
    if previous >= 0:
        after = "itself" if run.steps[previous].agent == step.agent else run.steps[previous].kind
        if after != "agent":
            names.append(f"role:after={after}")
    features = dict.fromkeys(names, 1.0)
    if length := len(text.own.strip()):
        features["text:long"] = math.log1p(min(length, 5000) / 100) / 2
    if shared := run.task_stems.intersection(text.own_stems):
        features["text:on task"] = len(shared) / len(run.task_stems)
    for cue in _cues(text):
        features[f"cue:says={cue}"] = 1.0
    return features


@once_per_step
def _cues(text: StepText) -> list[str]:
    said = _ALL_CUE_STEMS.intersection(text.own_stems)
    return [cue for cue, cue_stems in _CUE_STEMS.items() if not said.isdisjoint(cue_stems)] if said else []


def _add_places(evidence: Evidence, features: list[Features]) -> None:
    run = evidence.run_index
    turns = [text.index for text in run.work if text.acts or not run.directs(text.step)]
    for turn, index in enumerate(turns[: len(_TURNS)], 1):
        features[index][f"place:turn={turn}"] = 1.0
    if turns:
        features[turns[-1]]["place:last"] = 1.0
    if first_action := next((text for text in run.work if text.acts), None):
        features[first_action.index]["place:first action"] = 1.0
    by_agent: dict[str, list[Features]] = defaultdict(list)
    for turn, text in enumerate(run.work):
        step = features[text.index]
        by_agent[text.agent].append(step)
        step["place:early"] = 1 / math.sqrt(1 + turn)
        if turn:
            step["place:late"] = turn / len(run.work)
    for steps in by_agent.values():
        steps[0]["place:agent's first"] = steps[-1]["place:agent's last"] = 1.0
        if len(steps) > 1:
            steps[1]["place:agent's second"] = 1.0
        for step in steps:
            step["place:busy agent"] = len(steps) / len(run.work)


def _signals(evidence: Evidence) -> _Found:
    run = evidence.run_index
    for suspicion in evidence.prior_suspicions:
        yield suspicion.step, f"rule:{suspicion.rule}", suspicion.weight
    for signal in evidence.matches:
        yield signal.step, f"sign:signal={signal.kind}", 1
        if signal.kind in ("repeat", "contradiction") and signal.other is not None:
            yield signal.other, f"sign:later={signal.kind}", 1
    for number, error in enumerate(evidence.errors):
        yield error.cause, "sign:repaired" if error.step in evidence.repaired else "sign:fails", 1
        yield error.cause, "sign:fails first", number == 0
        for text in run.after(error.step, 1):
            yield text.index, "sign:after error", 1
    for result, call in run.replies_to.items():
        if run.steps[result].kind == "tool" and _is_empty_result(run.texts[result]):
            yield call, "sign:finds nothing", 1
    for condition in evidence.conditions if has_firm_condition(run) else ():
        if condition.firm and condition.dropped_at is not None:
            yield condition.dropped_at, "sign:drops condition", 1


@once_per_step
def _is_empty_result(text: StepText) -> bool:
    return bool(_EMPTY_RESULT.search(text.step.text[:300]))


def _add_values(evidence: Evidence, features: list[Features]) -> None:
    run, terms = evidence.run_index, evidence.answer.terms if evidence.answer else ()
    answer_keys = {key for term in terms for key in value_keys(term)}
    long_terms = [term for term in terms if len(term) > 2]
    if evidence.answer_origin is not None:
        features[evidence.answer_origin]["value:answer origin"] = 1.0
    stated, invented = False, False
    for text in run.work:
        step = features[text.index]
        if terms and (not answer_keys.isdisjoint(text.keys.own) or has_any(text.own, long_terms)):
            step["value:states answer"] = 1.0
            if not stated:
                step["value:first states answer"], stated = 1.0, True
        if text.keys.own and (new := _new_keys(run, text)):
            step["value:new"] = math.log1p(len(new)) / 2
            if not answer_keys.isdisjoint(new):
                step["value:reaches answer"] = 1.0
            if carried := [key for key in new if len(run.occurrences[key]) > 1]:
                step["value:carried"] = math.log1p(len(carried)) / 2
                if not invented:
                    step["value:first carried"], invented = 1.0, True


@looks_only_back
def _new_keys(run: RunIndex, text: StepText) -> list[str]:
    return [key for key in text.keys.own if len(key) > 1 and run.is_new(key, text.index)]


def _conclusions(evidence: Evidence) -> _Found:
    """Features of the steps that end on a result, and on whether that is the result that the run ends on."""
    reached = [(text.index, conclusion) for text in evidence.run_index.work if (conclusion := _conclusion(text))]
    earlier: set[str] = set()
    for index, conclusion in reached:
        final = conclusion == reached[-1][1] and index != reached[-1][0]
        yield index, "value:concludes", 1
        yield index, "value:first conclusion", not earlier
        yield index, "value:dissents", bool(earlier) and conclusion not in earlier
        yield index, "value:prevails", final
        yield index, "value:first to prevail", final and conclusion not in earlier
        earlier.add(conclusion)


@once_per_step
def _conclusion(text: StepText) -> str | None:
    """The option or else the value that a step's closing words name."""
    start = max(0, len(text.prose) - 200)
    closing = text.prose[start:]
    may_name_option = has_any(fold_case(closing), ("answer", "option", "choice")) or _LETTERED.search(closing)
    if may_name_option and (options := _OPTION.findall(text.prose, start)):
        return "".join(options[-1])
    places = list(text.keys.places(text.own_ranges))[-3:] if closing else []
    last = (value_at(text.content, *place) for place in reversed(places) if place[0] >= start)
    return next((value.key for value in last if text.in_prose(value)), None)


def _add_wording(evidence: Evidence, features: list[Features]) -> None:
    work = evidence.run_index.work
    seen = set(evidence.run_index.task_stems)
    first_used: dict[str, int] = {}
    """The words that one step has used so far, and that step."""
    echoed: dict[int, int] = defaultdict(int)
    seen_cues: set[str] = set()
    for turn, text in enumerate(work):
        step, words = features[text.index], text.own_stems
        for word in first_used.keys() & words:
            echoed[first_used.pop(word)] += 1
        if not seen.issuperset(words):
            new = set(words) - seen
            seen |= new
            first_used.update(dict.fromkeys(new, text.index))
            step["text:new"] = len(new) / max(5, len(words))
        for cue in _cues(text):
            if turn:
                features[work[turn - 1].index][f"cue:next={cue}"] = 1.0
            if cue not in seen_cues:
                step[f"cue:first={cue}"] = 1.0
                seen_cues.add(cue)
    for index, words_echoed in echoed.items():
        features[index]["text:echoed"] = math.log1p(words_echoed) / 3


def _phrase(feature: str, text: StepText) -> str | None:
    """None for a rule of the heuristic, which has a sentence of its own."""
    what, _, which = feature.partition("=")
    match what:
        case "place:turn":
            return f"is the {_TURNS[int(which) - 1]} turn of real work"
        case "name:agent":
            return f"is by {text.agent}"
        case "name:tool":
            return f"calls {which}"
        case "sign:signal":
            return next((f"is flagged “{name}”" for kind, name in SIGNAL_NAMES.items() if kind == which), None)
        case "cue:says":
            return f"{_CUE_PHRASES[which]} (“{_word_with_stem(text, _CUE_STEMS[which])}”)"
        case "cue:first":
            return f"is the first step that {_CUE_PHRASES[which]} (“{_word_with_stem(text, _CUE_STEMS[which])}”)"
        case "cue:next":
            return f"is followed by a turn that {_CUE_PHRASES[which]}"
    if what.startswith(_WORD):
        return f"says “{_word_with_stem(text, {what.removeprefix(_WORD)})}”"
    return _PHRASES.get(feature)


def _word_with_stem(text: StepText, wanted: set[str]) -> str:
    """A word of the step, as written, that has one of these stems."""
    return next((word for word in WORD.findall(text.own) if stem(word.lower()) in wanted and stems(word)), min(wanted))
