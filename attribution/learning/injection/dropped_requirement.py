"""An agent leaves out a condition of the task, and no later step brings it back."""

import json
import re
from collections.abc import Callable
from random import Random

from attribution.evidence import Condition, Evidence
from attribution.evidence.values import find_values
from attribution.evidence.words import stems
from attribution.learning.injection.edits import SENTENCE, Planted, rewritten, with_arguments

_CLAUSE_BREAK = re.compile(r"((?:[,;] (?:and |but )?| (?:and|but) ))")
_FENCE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_QUANTITY = re.compile(r"(?:^| )[$€£]?\d[\d.,]* [a-z]")
_CODE = re.compile(r"\w\(|\n")
_CLAUSE_WORDS = 9


def dropped_requirement(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """Only one of a condition's first two mentions will do, since by a later one the work has heeded it."""
    wanted = [c for c in evidence.conditions if c.firm or _QUANTITY.search(c.text)]
    wanted = [condition for condition in wanted if index in condition.mentions[:2]]
    if not wanted:
        return None
    condition = random.choice([condition for condition in wanted if condition.firm] or wanted)
    mentions = _detector(condition)

    def cut(sentence: re.Match[str]) -> str:
        line_of_json = sentence[0].startswith('"') or sentence[0].rstrip(", ").endswith('"')
        return _without(sentence[0], condition, mentions) or (sentence[0] if line_of_json else "")

    def drop(text: str) -> str:
        """Code is left alone, since cutting it would break it."""
        parts = _FENCE.split(text)
        parts[::2] = [re.sub(SENTENCE, cut, part) for part in parts[::2]]
        return re.sub(r"\n{3,}", "\n\n", "".join(parts)) if "".join(parts) != text else text

    steps = list(evidence.trajectory.steps)
    for step in steps[index:]:
        if step.kind == "agent":
            edited = rewritten(step, lambda text, span: text if span else drop(text))
            edited = with_arguments(edited, lambda arguments: _without_argument(arguments, drop, mentions))
            if step.content.strip() and not edited.content.strip():
                return None
            steps[step.index] = edited
    if mentions(steps[index].content) or steps[index] == evidence.trajectory.steps[index]:
        return None
    answer = evidence.trajectory.final_answer
    reason = f"{steps[index].agent} leaves out the task's “{condition.text}”, and no later step restores it."
    return Planted(steps, index, reason, answer and (drop(answer).strip() or answer))


def _detector(condition: Condition) -> Callable[[str], bool]:
    numbers = {value.key for value in find_values(condition.text)}
    words = stems(condition.text)

    def mentions(text: str) -> bool:
        shared = len(words & stems(text))
        if not numbers:
            return 2 * shared >= len(words) > 0
        found = numbers & {value.key for value in find_values(text)}
        return bool(found) and (shared > 0 or any(len(number) > 1 for number in found))

    return mentions


def _without(sentence: str, condition: Condition, mentions: Callable[[str], bool]) -> str:
    """Cut as little as leaves a whole sentence: a short clause, the task's very words, or else all of it."""
    if not mentions(sentence):
        return sentence
    body = sentence.rstrip(".!? \t")
    first, *rest = _CLAUSE_BREAK.split(body)
    clauses = [joint + clause for joint, clause in zip(rest[::2], rest[1::2], strict=True)]
    kept = first + "".join(c for c in clauses if not mentions(c) or len(c.split()) > _CLAUSE_WORDS or ":" in c)
    if condition.firm:
        kept = re.sub(rf" (?:(?:that|which|must|should|be|is|are|with|and) )*{re.escape(condition.text)}", "", kept)
    return "" if mentions(kept) or len(kept.split()) < 3 else kept + sentence[len(body) :]


def _without_argument(arguments: str, drop: Callable[[str], str], mentions: Callable[[str], bool]) -> str:
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(given, dict) or not mentions(arguments):
        return arguments
    cut = {
        name: drop(value) if isinstance(value, str) and not _CODE.search(value) else value
        for name, value in given.items()
    }
    kept = {name: v for name, v in cut.items() if (v or v == given[name]) and not _is_about(name, v, mentions)}
    return json.dumps(kept, ensure_ascii=False, separators=(", ", ": ") if '": ' in arguments else (",", ":"))


def _is_about(name: str, value: object, mentions: Callable[[str], bool]) -> bool:
    text = str(value)
    return len(text) < 40 and mentions(f"{name} {text}")
