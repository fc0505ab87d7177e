"""Fault injection: planting a known fault at a known step of a run, with no model. New text comes from the run."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from attribution.core import Fault, Label, Run, Span, Step, Trajectory, digest
from attribution.evidence import Condition, Evidence
from attribution.evidence.index import RunIndex
from attribution.evidence.signals.suspect_values import calculate
from attribution.evidence.values import Value, as_written, find_values, value_keys
from attribution.evidence.words import FENCED_CODE, find_names, stems

_MAX_TRIES = 60
_SENTENCE = r"[^\s](?:[^.!?\n]|[.!?](?=\S))*[.!?]?[ \t]*"
_CLAUSE_BREAK = re.compile(r"((?:[,;] (?:and |but )?| (?:and|but) ))")
_QUANTITY = re.compile(r"(?:^| )[$€£]?\d[\d.,]* [a-z]")
_CODE = re.compile(r"\w\(|\n")
_CLAUSE_WORDS = 9

_CAUSES = (
    "request timed out after {seconds} seconds",
    "read timed out (timeout={seconds})",
    "HTTP {status} from the upstream service",
    "status {status}, retry after {seconds}s",
    "connection refused",
    "connection reset by peer",
    "rate limit exceeded, try again in {seconds} seconds",
    "permission denied",
    "quota exceeded",
    "the service is unavailable",
)
_EXCEPTIONS = ("RuntimeError", "OSError", "ConnectionError")

_AMOUNT = r"[$€£]?\d[\d,]{0,20}(?:\.\d{1,10})?"
_UNIT = r"(?: ?[a-wyz]{1,8})?"
_SIGN = r" ?[-+*x×/] ?"
_SUM = re.compile(rf"(?<![\w.,])((?:{_AMOUNT}{_UNIT}{_SIGN}){{1,9}}{_AMOUNT}{_UNIT}) ?= ?({_AMOUNT})")

_Swaps = dict[str, str]
"""The wrong value's key for each right one's."""


class _Planted(NamedTuple):
    """A run's steps with a fault in them. Each step still has the index of the step that it was made from."""

    steps: Sequence[Step]
    step: int
    """The position of the faulty step."""
    reason: str
    final_answer: str | None


def plant(run: Run, evidence: Evidence, fault: str, seed: int) -> Run | None:
    """The run with one fault more, at a step drawn by the seed; None if the fault fits nowhere.

    If the run has a labelled fault of its own, the new one goes before it where it can, and both count as acceptable.
    """
    function, mode = FAULTS[fault]
    random = Random(digest(seed, run.id, fault))
    own = run.label.step if run.label else None
    candidates = random.sample([text.index for text in evidence.run_index.work], len(evidence.run_index.work))
    candidates.sort(key=lambda index: own is not None and index >= own)
    contents = [step.content for step in run.steps]
    tried = (function(evidence, index, random) for index in candidates[:_MAX_TRIES])
    planted = next((made for made in tried if made and [step.content for step in made.steps] != contents), None)
    if planted is None:
        return None
    agent = planted.steps[planted.step].agent
    kept = next((position for position, step in enumerate(planted.steps) if step.index == own), planted.step)
    label = Label(
        agent=agent,
        step=planted.step,
        other_steps=() if kept == planted.step else (kept,),
        faults=(Fault(agent=agent, mode=mode),),
        reason=planted.reason,
        origin="injected",
    )
    trajectory = Trajectory(
        task=run.task,
        steps=tuple(_renumbered(planted.steps, run.steps)),
        descriptions=run.trajectory.descriptions,
        final_answer=planted.final_answer,
        task_id=run.trajectory.task_id or (None if run.task else run.id),
    )
    reference = run.reference or (run.trajectory.final_answer if run.outcome == "succeeded" else None)
    made = {"trajectory": trajectory, "label": label, "outcome": "failed", "reference": reference, "symptom": None}
    return run.model_copy(update=made)


def as_log(run: Run) -> dict[str, object]:
    """The run in Misstep's plain format."""
    log = {
        "misstep": 1,
        "task": run.task,
        "task_id": run.trajectory.task_id,
        "system": run.system,
        "agents": run.trajectory.descriptions,
        "steps": [
            {"agent": step.agent, "kind": step.kind, "text": step.text}
            | step.model_dump(mode="json", exclude_defaults=True, exclude={"index"})
            for step in run.steps
        ],
        "final_answer": run.trajectory.final_answer,
        "expected_answer": run.reference,
        "outcome": run.outcome,
        "label": run.label and run.label.model_dump(mode="json", exclude_defaults=True),
    }
    return {name: value for name, value in log.items() if value}


def _wrong_value(evidence: Evidence, index: int, random: Random) -> _Planted | None:
    """An agent mistypes a value. The later steps use the wrong one, also in the sums that they write out."""
    run, answer = evidence.run_index, evidence.trajectory.final_answer
    text = run.texts[index]
    used_later = {key for later in run.work if later.index > index for key in later.keys.own}
    used_later |= value_keys(answer or "")
    values = [value for value in text.own_values if _can_mistype(value) and value.key in used_later]
    if not values:
        return None
    # Prefer a value that an earlier step has, since the mistake can then be seen in the log.
    value = random.choice([value for value in values if not run.is_new(value.key, index)] or values)
    typos = [typo for typo in _typos(value.key) if not run.occurrences[typo]]
    if not typos:
        return None
    swaps = {value.key: random.choice(typos)}
    steps = list(run.steps)
    for step in steps[index:]:
        if step.kind == "agent":
            _follow_sums(run.texts[step.index].own, swaps)
        # A tool repeats a wrong value only if it was called with it.
        caller = run.replies_to.get(step.index, -1) if step.kind == "tool" else step.index
        passed = set(run.texts[caller].keys.own) if caller >= index else set()
        steps[step.index] = _with_swaps(step, swaps, {key: swaps[key] for key in passed & swaps.keys()})
    right = as_written(text.content, value)
    reason = f"{text.agent} gives {_swapped(right, swaps)} in place of {right}, and the run goes on with it."
    return _Planted(steps, index, reason, answer and _swapped(answer, swaps))


def _with_swaps(step: Step, own: _Swaps, echoed: _Swaps) -> Step:
    step = _rewritten(step, lambda text, span: _swapped(text, own if step.kind == "agent" and not span else echoed))
    return _with_arguments(step, lambda arguments: _swapped(arguments, own))


def _can_mistype(value: Value) -> bool:
    two_digits = value.kind == "number" and len(value.key) == 2 and value.key != "10"
    return two_digits or (value.kind in ("number", "id") and value.is_distinctive)


def _typos(key: str) -> list[str]:
    """Two neighbouring digits swapped, or one a little off, with no new 0 at either end."""
    digits = re.sub(r"\D", "", key)
    places = range(len(digits) - len(digits.lstrip("0")), len(digits))
    typos = [digits[:at] + digits[at + 1] + digits[at] + digits[at + 2 :] for at in places[:-1]]
    for at in places:
        near = [digit for digit in range(10) if abs(digit - int(digits[at])) <= 2]
        typos += [f"{digits[:at]}{digit}{digits[at + 1 :]}" for digit in near]
    typos = [typo for typo in typos if typo != digits and typo[places[0]] != "0"]
    return [_with_digits(key, typo) for typo in typos if typo[-1] != "0" or digits[-1] == "0"]


def _follow_sums(text: str, swaps: _Swaps) -> None:
    """Add to `swaps` the new result of each correct sum in the text that has a swapped operand."""
    for found in _SUM.finditer(text):
        result = next(find_values(found[2]), None)
        if result is None or result.kind != "number" or result.key in swaps or not _can_mistype(result):
            continue
        decimals = len(result.text.partition(".")[2])
        before, after = calculate(found[1]), calculate(_swapped(found[1], swaps))
        was_correct = before is not None and round(before, decimals) == result.number
        if was_correct and after is not None and after > 0 and after != before:
            swaps[result.key] = f"{after:.{decimals or 2}f}".rstrip("0").rstrip(".")


def _swapped(text: str, swaps: _Swaps) -> str:
    """Each value keeps its spelling: its commas, decimals and letters."""
    for value in reversed([value for value in find_values(text) if value.key in swaps] if swaps else []):
        wrong = swaps[value.key]
        if value.kind == "number":
            whole, _, decimals = wrong.partition(".")
            decimals = decimals.ljust(len(value.text.partition(".")[2]), "0")
            written = (f"{int(whole):,}" if "," in value.text else whole) + (f".{decimals}" if decimals else "")
        else:
            written = _with_digits(value.text, re.sub(r"\D", "", wrong))
        text = text[: value.start] + written + text[value.end :]
    return text


def _with_digits(text: str, digits: str) -> str:
    supply = iter(digits)
    return re.sub(r"\d", lambda found: next(supply, found[0]), text)


def _dropped_requirement(evidence: Evidence, index: int, random: Random) -> _Planted | None:
    """An agent leaves out a condition of the task, and so do all later steps.

    It has to be one of the condition's first two mentions, since by a later one the work has already met it.
    """
    mentioned = [condition for condition in evidence.conditions if index in condition.mentions[:2]]
    wanted = [condition for condition in mentioned if condition.firm or _QUANTITY.search(condition.text)]
    if not wanted:
        return None
    condition = random.choice([condition for condition in wanted if condition.firm] or wanted)
    mentions = partial(_mentions, condition)

    def cut(sentence: re.Match[str]) -> str:
        line_of_json = sentence[0].startswith('"') or sentence[0].rstrip(", ").endswith('"')
        return _without(sentence[0], condition, mentions) or (sentence[0] if line_of_json else "")

    def drop(text: str) -> str:
        """Code is left alone, since cutting it would break it."""
        parts = FENCED_CODE.split(text)
        parts[::2] = [re.sub(_SENTENCE, cut, part) for part in parts[::2]]
        return re.sub(r"\n{3,}", "\n\n", "".join(parts)) if "".join(parts) != text else text

    steps = list(evidence.trajectory.steps)
    for step in steps[index:]:
        if step.kind == "agent":
            edited = _rewritten(step, lambda text, span: text if span else drop(text))
            edited = _with_arguments(edited, lambda arguments: _without_argument(arguments, drop, mentions))
            if step.content.strip() and not edited.content.strip():
                return None
            steps[step.index] = edited
    if mentions(steps[index].content) or steps[index] == evidence.trajectory.steps[index]:
        return None
    answer = evidence.trajectory.final_answer
    reason = f"{steps[index].agent} leaves out the task's “{condition.text}”, and no later step restores it."
    return _Planted(steps, index, reason, answer and (drop(answer).strip() or answer))


def _mentions(condition: Condition, text: str) -> bool:
    numbers, words = value_keys(condition.text), stems(condition.text)
    shared = len(words & stems(text))
    if not numbers:
        return 2 * shared >= len(words) > 0
    found = numbers & value_keys(text)
    return bool(found) and (shared > 0 or any(len(number) > 1 for number in found))


def _without(sentence: str, condition: Condition, mentions: Callable[[str], bool]) -> str:
    """Cut as little as leaves a whole sentence: a short clause, the condition's exact words, or else all of it."""
    if not mentions(sentence):
        return sentence
    body = sentence.rstrip(".!? \t")
    first, *rest = _CLAUSE_BREAK.split(body)
    clauses = [joint + clause for joint, clause in zip(rest[::2], rest[1::2], strict=True)]
    short = {clause for clause in clauses if len(clause.split()) <= _CLAUSE_WORDS and ":" not in clause}
    kept = first + "".join(clause for clause in clauses if clause not in short or not mentions(clause))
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
    kept = {name: value for name, value in cut.items() if value or value == given[name]}
    kept = {name: value for name, value in kept.items() if len(str(value)) >= 40 or not mentions(f"{name} {value}")}
    return json.dumps(kept, ensure_ascii=False, separators=(", ", ": ") if '": ' in arguments else (",", ":"))


def _ignored_error(evidence: Evidence, index: int, random: Random) -> _Planted | None:
    """The tool result before `index` becomes a failure, and the later steps go on as if the call had worked."""
    run = evidence.run_index
    result = next(iter(run.before(index, 1)), None)
    failed = {error.step for error in evidence.errors}
    if result is None or result.index in failed or not result.given_parts or result.step.kind not in ("tool", "agent"):
        return None
    call = run.steps[run.replies_to.get(result.index, result.index)]
    if any(tool_call.name.startswith(("transfer", "handoff", "think")) for tool_call in call.tool_calls):
        return None
    texts = iter([_failure(evidence, result.step, result.given_parts[0][1], random)])

    def change(text: str, span: Span | None) -> str:
        own_words = span is None and result.step.kind == "agent"
        leading_noise = span is not None and span.kind == "noise" and span.start < result.given_parts[0][0]
        return text if own_words or leading_noise else next(texts, "")

    steps = list(run.steps)
    steps[result.index] = _rewritten(result.step, change)
    reason = f"The tool fails at step {result.index}, but {steps[index].agent} goes on as if it had worked."
    return _Planted(steps, index, reason, evidence.trajectory.final_answer)


def _failure(evidence: Evidence, result: Step, output: str, random: Random) -> str:
    """A failure that the same tool had elsewhere in the run, or else a made-up one in the format of its output."""
    others = [evidence.trajectory.steps[error.step] for error in evidence.errors]
    if real := [step.text for step in others if step.kind == "tool" and step.agent == result.agent and step.text]:
        return random.choice(real)
    cause = random.choice(_CAUSES).format(seconds=random.randint(5, 120), status=random.choice((429, 500, 502, 503)))
    if output.lstrip().startswith(("{", "[")):
        return json.dumps(random.choice(({"error": cause}, {"status": "error", "message": cause})))
    if ran := re.match(r"(exit ?code\W+)0", output, re.IGNORECASE):
        return f"{ran[1]}1\n{random.choice(_EXCEPTIONS)}: {cause}"
    return f"{random.choice(('Error', 'ERROR', 'Failed', 'Request failed'))}: {cause}"


def _repeated_step(evidence: Evidence, index: int, random: Random) -> _Planted | None:
    """A step and its replies are repeated. The run gets no more turns for that, so it loses its last steps."""
    run, steps = evidence.run_index, evidence.trajectory.steps
    end = index + 1
    while end < len(steps) and (steps[end].purpose == "routing" or run.replies_to.get(end, -1) >= index):
        end += 1
        if end < len(steps) and steps[end].agent == steps[index].agent and steps[end].purpose != "routing":
            break
    block = steps[index:end]
    if steps[index].purpose or run.work[-1].index < end or not steps[index].content.strip():
        return None
    times = max(1, min(random.randint(2, 4), (len(steps) - end) // len(block)))
    again = [step for _ in range(times) for step in _with_new_ids(block, random)]
    rest = list(steps[end : max(end, len(steps) - len(again))])
    while rest and (rest[-1].tool_calls or rest[-1].purpose == "routing"):
        rest.pop()
    reason = f"{steps[index].agent} does step {index} over again, and the run uses up its turns before it is done."
    return _Planted([*steps[:end], *again, *rest], end, reason, None)


def _with_new_ids(block: tuple[Step, ...], random: Random) -> list[Step]:
    """Each call gets a new id in the format of its old one."""
    ids = {}
    for call in (call for step in block for call in step.tool_calls if call.id):
        stem, joint, tail = (call.id or "").rpartition("_")
        alphabet = "0123456789" if tail.isdigit() else "0123456789abcdef" + tail
        ids[call.id] = f"{stem}{joint}{''.join(random.choices(alphabet, k=max(4, len(tail))))}"
    copies = []
    for step in block:
        calls = tuple(call.model_copy(update={"id": ids.get(call.id)}) for call in step.tool_calls)
        copies.append(step.model_copy(update={"call_id": ids.get(step.call_id, step.call_id), "tool_calls": calls}))
    return copies


def _early_stop(evidence: Evidence, index: int, random: Random) -> _Planted | None:
    """The run's closing message is moved up to `index`, without the sentences that name anything found later."""
    run = evidence.run_index
    messages = [text for text in run.work if text.prose.strip() and not text.acts]
    closing = next((text for text in reversed(messages[-3:]) if len(text.prose) > 20), None)
    here = run.steps[index]
    if closing is None or not run.work[0].index < index < closing.index or here.parent != closing.step.parent:
        return None
    skipped = run.texts[index : closing.index]
    if not any(text.acts or any(run.is_new(key, text.index) for key in text.keys.own) for text in skipped):
        return None
    message = re.sub(_SENTENCE, lambda found: found[0] if _is_known(found[0], run, index) else "", closing.prose)
    message = re.sub(r"\n\s*\n\s*", "\n\n", message).strip()
    if len(message) < 12 or message.endswith(":"):
        return None
    stop = closing.step.model_copy(update={"text": message, "spans": (), "saw": here.saw})
    ending = [s for s in run.steps[closing.index + 1 :] if s.purpose in ("routing", "stop") and len(s.text) < 20]
    reason = f"{stop.agent} closes the run while the task is still unfinished."
    return _Planted([*run.steps[:index], stop, *ending[-1:]], index, reason, None)


def _is_known(sentence: str, run: RunIndex, index: int) -> bool:
    firsts = [min(run.occurrences[value.key], default=index) for value in find_values(sentence)]
    firsts += [run.first_mention.get(name, index) for name in find_names(sentence)]
    return all(first < index for first in firsts)


def _rewritten(step: Step, change: Callable[[str, Span | None], str]) -> Step:
    """Pass each piece of the text through `change`, with its span if it is not the author's own words."""
    text, spans = "", []
    for _, piece, span in step.pieces():
        piece = change(piece, span)
        if span and piece:
            spans.append(span.model_copy(update={"start": len(text), "end": len(text) + len(piece)}))
        text += piece
    return step.model_copy(update={"text": text, "spans": tuple(spans)})


def _with_arguments(step: Step, change: Callable[[str], str]) -> Step:
    calls = tuple(call.model_copy(update={"arguments": change(call.arguments)}) for call in step.tool_calls)
    return step.model_copy(update={"tool_calls": calls})


def _renumbered(steps: Sequence[Step], originals: Sequence[Step]) -> list[Step]:
    """Number the steps again. Each gets the times of its new position, so that they do not reveal the fault."""
    moved: dict[int, int] = {}
    numbered = []
    for index, step in enumerate(steps):
        seen = step.saw and step.saw.model_copy(update={"steps": tuple(moved[i] for i in step.saw.steps if i in moved)})
        parent = None if step.parent is None else moved.get(step.parent)
        replaced = originals[min(index, len(originals) - 1)]
        times = {"timestamp": replaced.timestamp, "end": replaced.end}
        numbered.append(step.model_copy(update={"index": index, "parent": parent, "saw": seen, **times}))
        moved[step.index] = index
    return numbered


FAULTS: dict[str, tuple[Callable[[Evidence, int, Random], _Planted | None], str]] = {
    "wrong-value": (_wrong_value, "other"),
    "dropped-requirement": (_dropped_requirement, "FM-1.1"),
    "ignored-error": (_ignored_error, "FM-3.2"),
    "repeated-step": (_repeated_step, "FM-1.3"),
    "early-stop": (_early_stop, "FM-3.1"),
}
"""For each fault, the function that plants it at an agent's step (None if it does not fit), and its failure mode."""
