"""Planting a known fault at a known step of a run, with no model. New text is made from the run's own."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from attribution.core import Fault, Label, Run, Span, Step, Trajectory, digest
from attribution.evidence import Condition, Evidence
from attribution.evidence.index import RunIndex
from attribution.evidence.signals.values import work_out
from attribution.evidence.text import stems
from attribution.evidence.values import Value, as_written, find_names, find_values

# Changing steps so that their spans, numbers and links stay true.


SENTENCE = r"[^\s](?:[^.!?\n]|[.!?](?=\S))*[.!?]?[ \t]*"


@dataclass(frozen=True)
class Planted:
    """A run's steps with a fault in them. Each step still has the index of the step that it was made from."""

    steps: Sequence[Step]
    step: int
    """The position of the faulty step."""
    reason: str
    final_answer: str | None


def rewritten(step: Step, change: Callable[[str, Span | None], str]) -> Step:
    """Pass each piece of the text through `change`, with its span if it is not the author's own words."""
    text, spans = "", []
    for _, piece, span in step.pieces():
        piece = change(piece, span)
        if span and piece:
            spans.append(span.model_copy(update={"start": len(text), "end": len(text) + len(piece)}))
        text += piece
    return step.model_copy(update={"text": text, "spans": tuple(spans)})


def with_arguments(step: Step, change: Callable[[str], str]) -> Step:
    calls = tuple(call.model_copy(update={"arguments": change(call.arguments)}) for call in step.tool_calls)
    return step.model_copy(update={"tool_calls": calls})


def renumbered(steps: Sequence[Step], originals: Sequence[Step]) -> list[Step]:
    """Number the steps afresh. Each takes the time of the place it now stands in, so the clock gives nothing away."""
    moved: dict[int, int] = {}
    numbered = []
    for index, step in enumerate(steps):
        seen = step.saw and step.saw.model_copy(update={"steps": tuple(moved[i] for i in step.saw.steps if i in moved)})
        parent = None if step.parent is None else moved.get(step.parent)
        time = originals[min(index, len(originals) - 1)].timestamp
        numbered.append(step.model_copy(update={"index": index, "parent": parent, "saw": seen, "timestamp": time}))
        moved[step.index] = index
    return numbered


# Faults in the course of a run: going round in a loop, and stopping early.


def repeated_step(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """A step is done again, with all that answers it. The run gets no more turns for that, so its end is lost."""
    steps = evidence.trajectory.steps
    end = index + 1
    while end < len(steps) and (steps[end].purpose == "routing" or evidence.asked.get(end, -1) >= index):
        end += 1
        if end < len(steps) and steps[end].agent == steps[index].agent and steps[end].purpose != "routing":
            break
    block = steps[index:end]
    if steps[index].purpose or evidence.reading.work[-1].index < end or not steps[index].content.strip():
        return None
    times = max(1, min(random.randint(2, 4), (len(steps) - end) // len(block)))
    again = [step for _ in range(times) for step in _with_new_ids(block, random)]
    rest = list(steps[end : max(end, len(steps) - len(again))])
    while rest and (rest[-1].tool_calls or rest[-1].purpose == "routing"):
        rest.pop()
    reason = f"{steps[index].agent} does step {index} over again, and the run uses up its turns before it is done."
    return Planted([*steps[:end], *again, *rest], end, reason, None)


def early_stop(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """The run's closing message is moved up to `index`, less whatever had not been found out by then."""
    reading = evidence.reading
    spoken = [passage for passage in reading.work if passage.prose.strip() and not passage.acts]
    closing = next((passage for passage in reversed(spoken[-3:]) if len(passage.prose) > 20), None)
    here = reading.steps[index]
    if closing is None or not reading.work[0].index < index < closing.index or here.parent != closing.step.parent:
        return None
    skipped = reading.passages[index : closing.index]
    if not any(p.acts or any(reading.is_new(value.key, p.index) for value in p.own_values) for p in skipped):
        return None
    text = re.sub(SENTENCE, lambda found: found[0] if _is_known(found[0], reading, index) else "", closing.prose)
    text = re.sub(r"\n\s*\n\s*", "\n\n", text).strip()
    if len(text) < 12 or text.endswith(":"):
        return None
    stop = closing.step.model_copy(update={"text": text, "spans": (), "saw": here.saw})
    farewell = [s for s in reading.steps[closing.index + 1 :] if s.purpose in ("routing", "stop") and len(s.text) < 20]
    reason = f"{stop.agent} closes the run while the task is still unfinished."
    return Planted([*reading.steps[:index], stop, *farewell[-1:]], index, reason, None)


def _is_known(sentence: str, reading: RunIndex, index: int) -> bool:
    firsts = [reading.where.get(value.key, [index])[0] for value in find_values(sentence)]
    firsts += [reading.first_named.get(name, index) for name in find_names(sentence)]
    return all(first < index for first in firsts)


def _with_new_ids(block: tuple[Step, ...], random: Random) -> list[Step]:
    """Each call gets an id in the manner of its old one."""
    ids = {}
    for call in (call for step in block for call in step.tool_calls if call.id):
        stem, joint, tail = (call.id or "").rpartition("_")
        alphabet = "0123456789" if tail.isdigit() else "0123456789abcdef" + tail
        ids[call.id] = f"{stem}{joint}{''.join(random.choices(alphabet, k=max(4, len(tail))))}"
    return [
        step.model_copy(
            update={
                "call_id": ids.get(step.call_id, step.call_id),
                "tool_calls": tuple(call.model_copy(update={"id": ids.get(call.id)}) for call in step.tool_calls),
            }
        )
        for step in block
    ]


# An agent leaves out a condition of the task, and no later step brings it back.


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


# A tool fails, and the agent that reads the failure goes on as if it had worked.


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


def ignored_error(evidence: Evidence, index: int, random: Random) -> Planted | None:
    """What the steps from `index` on took from the result, they now claim with nothing behind it."""
    reading = evidence.reading
    result = next(iter(reading.before(index, 1)), None)
    failed = {error.step for error in evidence.errors}
    if result is None or result.index in failed or not result.given_parts or result.step.kind not in ("tool", "agent"):
        return None
    call = reading.steps[evidence.asked.get(result.index, result.index)]
    if any(made.name.startswith(("transfer", "handoff", "think")) for made in call.tool_calls):
        return None
    texts = iter([_failure(evidence, result.step, result.given_parts[0][1], random)])

    def change(text: str, span: Span | None) -> str:
        own_words = span is None and result.step.kind == "agent"
        leading_noise = span is not None and span.kind == "noise" and span.start < result.given_parts[0][0]
        return text if own_words or leading_noise else next(texts, "")

    steps = list(reading.steps)
    steps[result.index] = rewritten(result.step, change)
    reason = f"The tool fails at step {result.index}, but {steps[index].agent} goes on as if it had worked."
    return Planted(steps, index, reason, evidence.trajectory.final_answer)


def _failure(evidence: Evidence, result: Step, output: str, random: Random) -> str:
    """A failure that the same tool had elsewhere in the run, or else one in the manner of its output."""
    others = [evidence.trajectory.steps[error.step] for error in evidence.errors]
    if real := [step.text for step in others if step.kind == "tool" and step.agent == result.agent and step.text]:
        return random.choice(real)
    cause = random.choice(_CAUSES).format(seconds=random.randint(5, 120), status=random.choice((429, 500, 502, 503)))
    if output.lstrip().startswith(("{", "[")):
        return json.dumps(random.choice(({"error": cause}, {"status": "error", "message": cause})))
    if ran := re.match(r"(exit ?code\W+)0", output, re.IGNORECASE):
        return f"{ran[1]}1\n{random.choice(_EXCEPTIONS)}: {cause}"
    return f"{random.choice(('Error', 'ERROR', 'Failed', 'Request failed'))}: {cause}"


# An agent gets a value wrong. The steps after it carry the wrong one on, and so do the sums that they show.


_AMOUNT = r"[$€£]?\d[\d,]{0,20}(?:\.\d{1,10})?"
_UNIT = r"(?: ?[a-wyz]{1,8})?"
_SIGN = r" ?[-+*x×/] ?"
_SUM = re.compile(rf"(?<![\w.,])((?:{_AMOUNT}{_UNIT}{_SIGN}){{1,9}}{_AMOUNT}{_UNIT}) ?= ?({_AMOUNT})")

Swaps = dict[str, str]
"""The wrong value's key for each right one's."""


def wrong_value(evidence: Evidence, index: int, random: Random) -> Planted | None:
    reading, answer = evidence.reading, evidence.trajectory.final_answer
    passage = reading.passages[index]
    used_later = {value.key for later in reading.work if later.index > index for value in later.own_values}
    used_later |= {value.key for value in find_values(answer or "")}
    values = [value for value in passage.own_values if _can_slip(value) and value.key in used_later]
    if not values:
        return None
    # One that the log already had is the better choice, since the slip can then be seen.
    value = random.choice([value for value in values if not reading.is_new(value.key, index)] or values)
    slips = [slip for slip in _slips(value.key) if slip not in reading.where]
    if not slips:
        return None
    swaps = {value.key: random.choice(slips)}
    steps = list(reading.steps)
    for step in steps[index:]:
        if step.kind == "agent":
            _follow_sums(reading.passages[step.index].own, swaps)
        # A tool repeats a wrong value only if it was handed it.
        caller = evidence.asked.get(step.index, -1) if step.kind == "tool" else step.index
        handed = {used.key for used in reading.passages[caller].own_values} if caller >= index else set()
        steps[step.index] = _carried(step, swaps, {key: swaps[key] for key in handed & swaps.keys()})
    right = as_written(passage.content, value)
    reason = f"{passage.step.agent} gives {_swapped(right, swaps)} in place of {right}, and the run goes on with it."
    return Planted(steps, index, reason, answer and _swapped(answer, swaps))


def _carried(step: Step, own: Swaps, echoed: Swaps) -> Step:
    step = rewritten(step, lambda text, span: _swapped(text, own if step.kind == "agent" and not span else echoed))
    return with_arguments(step, lambda arguments: _swapped(arguments, own))


def _can_slip(value: Value) -> bool:
    two_digits = value.kind == "number" and len(value.key) == 2 and value.key != "10"
    return two_digits or (value.kind in ("number", "id") and value.is_telling)


def _slips(key: str) -> list[str]:
    """Two neighbouring digits swapped, or one a little off, with no new 0 at either end."""
    digits = re.sub(r"\D", "", key)
    places = range(len(digits) - len(digits.lstrip("0")), len(digits))
    slips = [digits[:at] + digits[at + 1] + digits[at] + digits[at + 2 :] for at in places[:-1]]
    for at in places:
        near = [digit for digit in range(10) if abs(digit - int(digits[at])) <= 2]
        slips += [f"{digits[:at]}{digit}{digits[at + 1 :]}" for digit in near]
    return [
        _with_digits(key, slip)
        for slip in slips
        if slip != digits and slip[places[0]] != "0" and (slip[-1] != "0" or digits[-1] == "0")
    ]


def _follow_sums(text: str, swaps: Swaps) -> None:
    """Where a sum that held now takes a wrong value, its result turns wrong too."""
    for found in _SUM.finditer(text):
        result = next(find_values(found[2]), None)
        if result is None or result.kind != "number" or result.key in swaps or not _can_slip(result):
            continue
        decimals = len(result.text.partition(".")[2])
        before, after = work_out(found[1]), work_out(_swapped(found[1], swaps))
        held = before is not None and round(before, decimals) == result.number
        if held and after is not None and after > 0 and after != before:
            swaps[result.key] = f"{after:.{decimals or 2}f}".rstrip("0").rstrip(".")


def _swapped(text: str, swaps: Swaps) -> str:
    """Each value keeps its spelling: its commas, decimals and letters."""
    for value in reversed([value for value in find_values(text) if value.key in swaps] if swaps else []):
        wrong = swaps[value.key]
        if value.kind == "number":
            whole, _, decimals = wrong.partition(".")
            decimals = decimals.ljust(len(value.text.partition(".")[2]), "0")
            spelt = (f"{int(whole):,}" if "," in value.text else whole) + (f".{decimals}" if decimals else "")
        else:
            spelt = _with_digits(value.text, re.sub(r"\D", "", wrong))
        text = text[: value.start] + spelt + text[value.end :]
    return text


def _with_digits(text: str, digits: str) -> str:
    supply = iter(digits)
    return re.sub(r"\d", lambda found: next(supply, found[0]), text)


# Choosing where a fault goes, and making a labelled run of the result.


FAULTS: dict[str, tuple[Callable[[Evidence, int, Random], Planted | None], str]] = {
    "wrong-value": (wrong_value, "other"),
    "dropped-requirement": (dropped_requirement, "FM-1.1"),
    "ignored-error": (ignored_error, "FM-3.2"),
    "repeated-step": (repeated_step, "FM-1.3"),
    "early-stop": (early_stop, "FM-3.1"),
}
"""Each fault's failure mode, and the function that plants it at an agent's step, or finds that it does not fit."""
_TRIES = 60


def plant(run: Run, evidence: Evidence, fault: str, seed: int) -> Run | None:
    """The run with one fault more, at a step drawn by the seed; None if the fault fits nowhere.

    If the run has a labelled fault of its own, the new one goes before it where it can, and both count as acceptable.
    """
    function, mode = FAULTS[fault]
    random = Random(digest(seed, run.id, fault))
    own = run.label.step if run.label else None
    places = random.sample([passage.index for passage in evidence.reading.work], len(evidence.reading.work))
    places.sort(key=lambda index: own is not None and index >= own)
    said = [step.content for step in run.steps]
    tried = (function(evidence, index, random) for index in places[:_TRIES])
    planted = next((made for made in tried if made and [step.content for step in made.steps] != said), None)
    if planted is None:
        return None
    agent = planted.steps[planted.step].agent
    kept = next((place for place, step in enumerate(planted.steps) if step.index == own), planted.step)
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
        steps=tuple(renumbered(planted.steps, run.steps)),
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
