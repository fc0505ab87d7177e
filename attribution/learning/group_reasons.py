"""Grouping the reasons that models and people give, by meaning. New reasons join groups, and no old one moves.

Reasons are also compared with a list of common faults, so that they group by fault and not by topic.
"""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from attribution.core import Reason, ReasonGroup, digest, one_line
from attribution.evaluation.cause_wording import CAUSE_ID_LENGTH, VALUE, without_names, without_values
from attribution.evidence import stems
from attribution.learning.embeddings import DEFAULT, Floats, embed

_SIMILAR = 0.35
"""The least mean cosine between a reason and a group's members."""
_CUE = 0.2
"""What one of a fault's cues adds to the cosine between a reason and that fault."""
_DESCRIBED, _NEARLY_DESCRIBED = 0.47, 0.36
"""The mean scores from which a group is a known fault, and from which it is named after one for want of better."""
_MOST_AT_ONCE = 2000
_CONSEQUENCE = re.compile(
    r"(?<=.{15})\. |(?<=.{25}), and |(?<=.{40})(?:; |,? so |, which |, (?:giving|causing|producing|yielding|leading) )"
)
_ASIDE = re.compile(r" ?\([^)]*\)|\b(?:at|in|on|of) steps? \d+,? ?", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_GRADER_SAYS = re.compile(r"^The (?:grader failed the run|check “.*?” failed): ")
_IDENTIFIER = re.compile(
    rf"\b\w+_\w+\b|\b[A-Z][a-z]+[A-Z]\w*|{VALUE}|\b(?:[Tt]he )?(?:agent|assistant)\b|\b[Ss]teps?\b"
)


class _KnownFault(NamedTuple):
    title: str
    """What follows the agent's name. The id of the fault's cause is a hash of it."""
    fix: str
    wordings: str
    """Other ways to say it, between semicolons."""
    cues: str
    """Words that mostly mean it, between commas. They match with any ending."""


_KNOWN_FAULTS = (
    _KnownFault(
        "makes up facts or data instead of retrieving them",
        "Tell the agent to state only what a tool returned, and to stop and report when it cannot get the real data.",
        "invented the data; fabricated a result; hallucinated a value with no source; asserted it from memory without"
        " evidence; used simulated mock placeholder data; gave an unsupported guess; assumed something that does not "
        "exist",
        "invented, fabricated, hallucinated, made up, unsupported, simulated, mock, dummy, placeholder, guessed, "
        "assumed, pretended, from memory, hypothetical",
    ),
    _KnownFault(
        "accepts a result without checking it",
        "Have the agent check each result against its source and the task before it builds on it or approves it.",
        "never verified the result; approved it without checking; claimed to have verified it; did not run the tests",
        "without checking, unverified, never verified, without verifying, unchecked, rubber-stamped",
    ),
    _KnownFault(
        "miscalculates or miscounts",
        "Give the agent a calculator or code, and have it use that for every sum and count.",
        "made an arithmetic error; computed the wrong total; miscounted the number of items; the calculation is wrong",
        "miscalculated, miscounted, arithmetic, multiplied, wrong total, wrong sum, computed, calculation, added up",
    ),
    _KnownFault(
        "ignores a condition of the task",
        "Have the agent list the task's conditions first, and check its result against each before it finishes.",
        "violated a constraint; dropped a requirement; overlooked the stated limit; omitted a required filter; left "
        "out part of what was requested",
        "constraint, requirement, restriction, condition, stated limit, criteria, omitted, dropped, overlooked, "
        "leaves out, left out",
    ),
    _KnownFault(
        "does something other than what it was told",
        "Have the agent restate its instruction before it acts, and have the sender check that it was followed.",
        "told to do one thing, it instead did another; did not follow the instruction; ignored another agent's input",
        "told to, instructions, instructed, disobeyed",
    ),
    _KnownFault(
        "works on another task than the one it was given",
        "Hand the task's own words to every agent, and check the first plan against them.",
        "replaced the question with an unrelated task; went off topic and never addressed the real question; "
        "misunderstood what the question asks",
        "unrelated, off topic, real question, real task, misunderstood",
    ),
    _KnownFault(
        "repeats itself without making progress",
        "Limit repeats, and have the agent try another way after two.",
        "got stuck in a loop; repeated the same action again and again; kept retrying the same failing approach",
        "loop, repeated, repeats, again and again, over again, retried, endlessly, stuck, identical, kept calling",
    ),
    _KnownFault(
        "goes on as if a failed call had worked",
        "Have the agent read each result, and report a failure as one.",
        "ignored the error from the tool; falsely reported success although it failed; said it was done when it was "
        "not",
        "claimed success, as done, as complete, succeeded, ignored error, falsely, as if",
    ),
    _KnownFault(
        "stops before the task is done",
        "Say in the prompt what has to be true before the agent may finish or hand over.",
        "gave up too early; ended the conversation prematurely; transferred to a human without finishing; the action "
        "was never executed",
        "gave up, prematurely, too early, transferred, unfinished",
    ),
    _KnownFault(
        "acts without asking or informing the user",
        "Have the agent state what it is about to do, and wait for a yes, before each action that cannot be undone.",
        "went ahead without confirming with the user; did not ask for clarification; acted without warning the user; "
        "withheld important information",
        "without confirming, without asking, without warning, without saying, clarification, consent",
    ),
    _KnownFault(
        "takes steps in the wrong order",
        "State the required order in the prompt, and have a tool refuse a call that comes too early.",
        "did one step before another that had to come first; acted in the wrong sequence",
        "wrong order, sequence, out of order",
    ),
    _KnownFault(
        "breaks a rule of its policy",
        "Put the rule in the description of the tool that it concerns, or have the tool enforce it.",
        "did what the policy does not allow; took a forbidden action; granted a request that is not eligible",
        "policy, not allowed, forbidden, ineligible, prohibited",
    ),
    _KnownFault(
        "refuses a request that it should carry out",
        "Say in the prompt which requests are allowed, with an example of one that is easily mistaken.",
        "wrongly denied a valid request; claimed it was not possible although it was",
        "refused, denied, declined",
    ),
    _KnownFault(
        "misreads what a tool or a source shows",
        "Have the agent quote the part of the result that it relies on, and make the tool's output shorter.",
        "misinterpreted the tool output; reported something other than what the data shows; misidentified it",
        "misread, misinterpreted, misidentified, mistook",
    ),
    _KnownFault(
        "picks the wrong item or source",
        "Have the agent compare the candidates with the request, and name why it picks one.",
        "selected the wrong option; chose the wrong one; opened the wrong page; used the wrong version",
        "picked, chose, selected, wrong item, wrong page",
    ),
    _KnownFault(
        "works from incomplete information",
        "Have the agent read results to their end, and check that a list is whole before it uses it.",
        "read only a part and treated it as complete; the list was incomplete; checked only some of them",
        "incomplete, truncated, partial, read only, only some",
    ),
    _KnownFault(
        "uses the wrong tool, or uses a tool wrongly",
        "Say in each tool's description when it is the right one, with an example of its arguments.",
        "called the wrong tool; passed invalid arguments to the function; ran a generic search instead of the right "
        "tool",
        "wrong tool, invalid arguments, parameter, generic search",
    ),
    _KnownFault(
        "writes code that is wrong or does not run",
        "Have the agent look at its input first, and try its code on a small case.",
        "the script has a bug; the code crashed with an exception; missing import; the code parses the wrong thing",
        "script, code, bug, exception, import, syntax",
    ),
    _KnownFault(
        "is stopped by a failure of a tool or a service",
        "Retry such failures, and give the agent another way to get what it needs.",
        "the service was unavailable and timed out; access was blocked; an outside error crashed the run",
        "crashed, timeout, outage, blocked, rate limit",
    ),
    _KnownFault(
        "gives its answer in the wrong form",
        "Give the required form in the prompt, with an example, and validate the answer in code.",
        "the output has the wrong format; returned invalid JSON; answered in the wrong units",
        "format, json, schema, malformed",
    ),
)
_CUES = [
    re.compile("|".join(rf"\b{re.sub('(?:ed|s|ing|e)$', '', cue)}" for cue in fault.cues.split(", ")), re.IGNORECASE)
    for fault in _KNOWN_FAULTS
]


def group_reasons(reasons: Sequence[Reason], known: Sequence[ReasonGroup], home: Path | None) -> list[ReasonGroup]:
    """The groups that the reasons join, old and new. The order in which they are given makes no difference."""
    groups, reasons = {group.id: group for group in known}, sorted(reasons)
    for start in range(0, len(reasons), _MOST_AT_ONCE):
        part = reasons[start : start + _MOST_AT_ONCE]
        clauses = [_main_clause(reason.text, reason.agent) for reason in part]
        vectors, scores = _vectors(clauses, home)
        old = [group for group in groups.values() if len(group.centre) == 4 * vectors.shape[1]]
        centres = np.array([np.frombuffer(group.centre, "<f4") for group in old]).reshape(len(old), vectors.shape[1])
        left = []
        for number, similarity in enumerate(vectors @ centres.T):
            if old and similarity.max() >= _SIMILAR:
                _add(old[similarity.argmax()], [part[number].key], vectors[[number]])
            else:
                left.append(number)
        for members in _clusters(vectors, left):
            title, _ = _describe([clauses[number] for number in members], vectors[members], scores[members])
            group = ReasonGroup(digest("reasons", title)[:CAUSE_ID_LENGTH], b"", 0)
            _add(groups.setdefault(group.id, group), [part[number].key for number in members], vectors[members])
    return [group for group in groups.values() if group.joined]


def describe_group(reasons: Sequence[Reason], home: Path | None) -> tuple[str, str | None]:
    """Words that follow the agent's name unless they start with a capital, and a fix if the fault is a known one."""
    clauses = [_main_clause(reason.text, reason.agent) for reason in sorted(reasons)]
    return _describe(clauses, *_vectors(clauses, home))


def _add(group: ReasonGroup, keys: Sequence[str], vectors: Floats) -> None:
    total = vectors.sum(0)
    if len(group.centre) == 4 * len(total):  # a release that knows other faults has vectors of another width
        total += group.size * np.frombuffer(group.centre, "<f4")
    group.size += len(keys)
    group.centre = (total / group.size).astype("<f4").tobytes()
    group.joined += keys


def _main_clause(reason: str, agent: str) -> str:
    """What went wrong, without its consequences, and without the names and values of one run."""
    if len(agent) > 2 and agent.casefold() != "user":
        reason = re.sub(rf"(?:\bthe )?(?<!\w){re.escape(agent)}(?!\w)", "the agent", reason, flags=re.IGNORECASE)
    text = without_values(_ASIDE.sub("", _GRADER_SAYS.sub("", reason)))
    return without_names(_CONSEQUENCE.split(text)[0]).rstrip(". ")


def _vectors(clauses: Sequence[str], home: Path | None) -> tuple[Floats, Floats]:
    """Each clause's vector, and its score for each known fault.

    A vector is the clause's embedding beside its scores, which weigh more the better one of the faults fits.
    """
    texts = list(map(_plain, clauses))
    embedded = embed(texts, DEFAULT, home)
    wordings = (embed([fault.title, *fault.wordings.split("; ")], DEFAULT, home) for fault in _KNOWN_FAULTS)
    scores = np.stack([(embedded @ vectors.T).max(1) for vectors in wordings], 1)
    scores += _CUE * np.array([[bool(cue.search(text)) for cue in _CUES] for text in texts])
    profile = np.exp(scores / 0.05)
    profile /= np.linalg.norm(profile, axis=1, keepdims=True)
    weight = 0.7 * np.clip((scores.max(1, keepdims=True) - 0.25) / 0.35, 0.05, 1)
    return np.hstack([embedded * np.sqrt(1 - weight), profile * np.sqrt(weight)]), scores


def _clusters(vectors: Floats, chosen: list[int]) -> list[list[int]]:
    """By average linkage, the largest first."""
    if len(chosen) < 2:
        return [chosen] if chosen else []
    from scipy.cluster.hierarchy import fcluster, linkage

    labels = fcluster(linkage(vectors[chosen], "average", "cosine"), 1 - _SIMILAR, "distance")
    return [np.array(chosen)[labels == label].tolist() for label, _ in Counter(labels).most_common()]


def _describe(clauses: Sequence[str], vectors: Floats, scores: Floats) -> tuple[str, str | None]:
    """By the known fault that fits, or else by the words that the reasons share."""
    means = scores.mean(0)
    nearest = _KNOWN_FAULTS[means.argmax()]
    if means.max() >= _DESCRIBED:
        return nearest.title, nearest.fix
    counts = Counter(word for clause in clauses for word in sorted(stems(clause)))
    shared = {word for word, times in counts.items() if times >= min(len(clauses), max(2, len(clauses) / 4))}
    for clause in (clauses[number] for number in np.argsort(-(vectors @ vectors.mean(0)), kind="stable")):
        if len(stems(clause) & shared) >= 0.6 * len(stems(clause)):
            kept = without_values(_WORD.sub(lambda word: word[0] if stems(word[0]) <= shared else VALUE, clause))
            own = re.match(r"the (?:agent|assistant) (.+)", kept, re.IGNORECASE)
            return one_line(own[1] if own else kept[:1].upper() + kept[1:], 120) or "goes wrong", None
    spelled = {stem: word.lower() for text in clauses for word in _WORD.findall(_plain(text)) for stem in stems(word)}
    telling = (shared & spelled.keys()) - stems(f"although though rather instead never {' '.join(nearest)}")
    words = [spelled[stem] for stem, _ in counts.most_common() if stem in telling][:3]
    title, fix = nearest[:2] if means.max() >= _NEARLY_DESCRIBED else ("makes a similar mistake", None)
    return f"{title} ({', '.join(words)})" if words else title, fix


def _plain(clause: str) -> str:
    return _IDENTIFIER.sub(" ", clause).strip() or clause or VALUE
