"""The ranker's features in plain words. Each phrase follows "it", which is the step."""

import re
from collections.abc import Iterable

from attribution.evidence import SIGNAL_NAMES
from attribution.evidence.reading import Passage
from attribution.evidence.words import stem, stems
from attribution.learning.features import CUES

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


def phrases(features: Iterable[str], passage: Passage) -> list[str]:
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


def _phrase(feature: str, passage: Passage) -> str | None:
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


def _word(passage: Passage, wanted: set[str]) -> str:
    """A word of the step, as written, that has one of these stems."""
    words = (found[0] for found in re.finditer(r"[^\W\d_]{2,}", passage.own))
    return next((word for word in words if stem(word.lower()) in wanted and stems(word)), min(wanted))
