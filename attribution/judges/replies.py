"""Reading what a chat model wrote. Lenient about the wrapping, strict about the meaning: nothing is guessed."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from attribution.core import clean, one_line, same_agent
from attribution.judges.questions import NONE, Answer, Choice, Mode, PickStep, Question, Unreadable, Write

_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\xad]")
_THINKING = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_OBJECT = re.compile(r'\{\s*"')
_FIELD = re.compile(
    r"(?:^|(?<=[.,;]\s))[ \t*#>-]*(step|agent|answer|label|reason)(?: name| number| for mistake)?\**\s*:[\s*]*",
    re.IGNORECASE | re.MULTILINE,
)
_DECODER = json.JSONDecoder(strict=False)
_MODE: TypeAdapter[str | None] = TypeAdapter(Mode)


def split_reply(text: str, names: Collection[str]) -> dict[str, Any]:
    """Each question's part of a reply. The answer to a lone question may come bare, or as `Step: 4` in prose."""
    text = _THINKING.sub("", _INVISIBLE.sub("", clean(text))).strip()
    objects = _json_objects(text)
    named = [{name: found[name] for name in names if name in found} for found in objects]
    parts = [part for part in named if part]
    if not parts and len(names) == 1:
        parts = [dict.fromkeys(names, value) for value in objects or _prose(text)]
    if not parts:
        raise Unreadable(f"does not hold the JSON that was asked for: {one_line(text, 80)!r}")
    merged = {name: value for part in parts for name, value in part.items()}
    if any(merged[name] != value for part in parts for name, value in part.items()):
        raise Unreadable("gives two different answers to one question")
    return merged


def read_answer(value: Any, question: Question, shown: Sequence[int], speakers: Sequence[str]) -> Answer:
    if isinstance(question, Write):
        return _written(value, question, shown)
    fields = {key.casefold(): item for key, item in value.items()} if isinstance(value, dict) else {"answer": value}
    agent = fields.get("agent")
    if agent and not any(same_agent(str(agent), speaker) for speaker in speakers):
        raise Unreadable(f"names the agent {one_line(str(agent), 60)!r}, who is not in this run")
    stated = _choice(fields, question) if isinstance(question, Choice) else _picks(fields, question)
    labels = list(question.labels) if isinstance(question, Choice) else labels_of(question)
    return Answer(
        probabilities=_spread(stated, labels),
        weighed=None not in stated.values(),
        reason=_text(fields.get("reason")),
        quote=_text(fields.get("quote")),
        mode=_MODE.validate_python(fields.get("mode")),
    )


def labels_of(question: PickStep) -> list[str]:
    steps = [str(step) for step in question.candidates]
    return [*steps, NONE] if question.or_none else steps


def _json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost objects. If one is broken, the objects inside it are fragments and do not count."""
    objects: list[dict[str, Any]] = []
    position = 0
    while start := _OBJECT.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            if objects:
                break
            raise Unreadable(f"holds broken or unfinished JSON: {one_line(text[start.start() :], 80)!r}") from None
        objects.append(json.loads(clean(json.dumps(value, ensure_ascii=False)).replace("\\u0000", "\\ufffd")))
    return objects


def _prose(text: str) -> list[Any]:
    if re.fullmatch(r"[\w-]+\.?", text):
        return [text.rstrip(".")]
    marks = list(_FIELD.finditer(text))
    fields: dict[str, str] = {}
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
        name, value = mark[1].casefold(), text[mark.end() : end].strip()
        if name != "reason":
            value = re.split(r"\.\s|\n", value)[0].strip("*.,; \r")
        if fields.setdefault(name, value) != value and name != "reason":
            raise Unreadable(f"gives more than one {name}")
    return [fields] if fields.keys() - {"reason"} else []


def _picks(fields: dict[str, Any], question: PickStep) -> dict[str, float | None]:
    """An unknown runner-up is dropped. An unknown first choice is an error."""
    top = fields["top"] if isinstance(fields.get("top"), list) else [fields]
    stated: dict[str, float | None] = {}
    for pick in top:
        pick = pick if isinstance(pick, dict) else {"step": pick}
        if not pick.keys() & {"step", "answer"}:
            raise Unreadable("names no step")
        stated.setdefault(_step(pick.get("step", pick.get("answer"))), _chance(pick))
    if not stated:
        raise Unreadable("names no step")
    if None in stated.values():
        stated = {next(iter(stated)): None}
    best, labels = max(stated, key=lambda label: stated[label] or 0), set(labels_of(question))
    if best not in labels:
        named = "no step" if best == NONE else f"step {best}, which is not among the steps that it could pick"
        raise Unreadable(f"names {named}")
    return {label: chance for label, chance in stated.items() if label in labels}


def _step(value: Any) -> str:
    text = NONE if value is None else str(value).strip().casefold()
    if text in (NONE, "null"):
        return NONE
    if found := re.fullmatch(r"(?:step )?(-?\d{1,9})(?:\.0)?", text):
        return str(int(found[1]))
    raise Unreadable(f"gives {one_line(text, 40)!r} where one step number should be")


def _choice(fields: dict[str, Any], question: Choice) -> dict[str, float | None]:
    said = fields.get("label", fields.get("answer"))
    said = ("yes" if said else "no") if isinstance(said, bool) else str(said).strip()
    label = next((label for label in question.labels if label.casefold() == said.casefold()), None)
    if label is None:
        raise Unreadable(f"gives {one_line(said, 40)!r} where one of {', '.join(question.labels)} should be")
    chance = _chance(fields)
    # The label is the answer, however unsure the model says it is.
    return {label: None if chance is None else max(chance, 1 / len(question.labels) + 0.01)}


def _chance(fields: Mapping[str, Any]) -> float | None:
    name = next((name for name in ("percent", "probability", "confidence") if fields.get(name) is not None), None)
    if name is None:
        return None
    try:
        number = float(str(fields[name]).rstrip("%"))
    except ValueError:
        return None
    if not math.isfinite(number) or not 0 <= number <= 100:
        raise Unreadable(f"gives {number:g} as a {name}")
    is_fraction = number < 1 or (number == 1 and name != "percent")
    return max(number if is_fraction else number / 100, 0.001)


def _spread(stated: Mapping[str, float | None], labels: Sequence[str]) -> dict[str, float]:
    """Share what is left among the labels that were not named, but keep each below those that were."""
    named = {label: 1.0 if chance is None else chance for label, chance in stated.items()}
    rest = [label for label in labels if label not in named]
    each = min(max(0.0, 1 - sum(named.values())) / len(rest), min(named.values()) * 0.98) if rest else 0
    total = sum(named.values()) + each * len(rest)
    chances = dict(sorted(named.items(), key=lambda item: -item[1])) | dict.fromkeys(rest if each > 1e-9 else (), each)
    return {label: round(chance / total, 6) for label, chance in chances.items()}


def _written(value: Any, question: Write, shown: Sequence[int]) -> Answer:
    try:
        written = question.schema.model_validate(value, context={"steps": set(shown)})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "its top"
        cause = problem["msg"].removeprefix("Value error, ").lower()
        raise Unreadable(f"does not have the form that was asked for (at {where}: {cause})") from None
    return Answer(written=written.model_dump(mode="json"))


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""
