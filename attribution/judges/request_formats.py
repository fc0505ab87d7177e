"""Wording a request for a chat model or a decision model, and the shape of the reply."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from attribution.core import MODES, one_line
from attribution.judges.models import Model, count_tokens
from attribution.judges.questions import (
    NONE,
    YES_OR_NO,
    Answer,
    Choice,
    CutOff,
    ModelError,
    PickStep,
    Question,
    Unreadable,
    Write,
)
from attribution.judges.replies import labels_of, read_answer, split_reply
from attribution.judges.requests import QuestionBatch, Request
from attribution.judges.templates import Templates

# The shape of a chat model's reply: as a JSON schema for the server, and as a sketch for the prompt.


Schema = dict[str, Any]

_LONGEST_ENUM = 40  # OpenAI takes 1,000 enum values in all
_UNBOUNDED_TEXT = 2000
_PERCENT = {"type": "integer", "minimum": 1, "maximum": 100}
_EXPLANATION: dict[str, Schema] = {
    "reason": {"type": "string", "maxLength": 500, "description": "why, in one or two sentences"},
    "quote": {"type": "string", "maxLength": 200, "description": "a few words copied exactly from the step"},
    "mode": {"type": "string", "enum": list(MODES), "description": "the failure mode's code"},
}


def schema_of(question: Question, shown: Sequence[int]) -> Schema:
    """A reason comes before the choice, so that the model thinks first."""
    if isinstance(question, Write):
        whole = _json_schema(question.schema)
        return _strict(whole, whole.get("$defs", {}), shown)
    explanation = _EXPLANATION if question.explain else {}
    if isinstance(question, Choice):
        return object_of(
            explanation | {"label": {"type": "string", "enum": list(question.labels)}, "percent": _PERCENT}
        )
    step = _one_of(question.candidates)
    pick = object_of({"step": {"anyOf": [step, {"type": "null"}]} if question.or_none else step, "percent": _PERCENT})
    most = min(question.top, len(question.candidates) + question.or_none)
    return object_of(explanation | {"top": {"type": "array", "items": pick, "minItems": 1, "maxItems": most}})


def object_of(properties: dict[str, Any]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def sketch(schema: Schema) -> str:
    """`{"label": <"yes" or "no">, "percent": <1-100>}`"""
    if "anyOf" in schema:
        return f"<{' or '.join(sketch(option).strip('<>') for option in schema['anyOf'])}>"
    match schema["type"]:
        case "object":
            return "{" + ", ".join(f'"{name}": {sketch(part)}' for name, part in schema["properties"].items()) + "}"
        case "array":
            return f"[{sketch(schema['items'])}, ... {schema.get('minItems', 0)} to {schema['maxItems']} of these]"
        case "integer":
            return "<step number>" if schema.get("title") == "step" else f"<{schema['minimum']}-{schema['maximum']}>"
        case "string" if "description" not in schema and "enum" in schema:
            return "<a label>" if len(schema["enum"]) > 8 else f"<{' or '.join(map(json.dumps, schema['enum']))}>"
        case "string":
            return f'"<{schema.get("description", "text")}>"'
    return "<true or false>" if schema["type"] == "boolean" else "<null>"


def longest_reply(schema: Schema) -> int:
    """In tokens, at three characters each for text. A reply that needs more gets a second try."""
    if "anyOf" in schema:
        return max(map(longest_reply, schema["anyOf"]))
    match schema["type"]:
        case "object":
            return 4 + sum(8 + longest_reply(part) for part in schema["properties"].values())
        case "array":
            return 4 + int(schema["maxItems"]) * longest_reply(schema["items"])
        case "string" if "enum" not in schema:
            return 4 + int(schema["maxLength"]) // 3 if "maxLength" in schema else _UNBOUNDED_TEXT
    return 9 if "enum" in schema else 4


def _one_of(steps: Sequence[int]) -> Schema:
    low, high = min(steps, default=0), max(steps, default=0)
    if len(steps) <= _LONGEST_ENUM and len(steps) not in (0, high - low + 1):
        return {"type": "integer", "title": "step", "enum": list(steps)}
    return {"type": "integer", "title": "step", "minimum": low, "maximum": high}


@cache
def _json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _strict(schema: Schema, definitions: Schema, shown: Sequence[int]) -> Schema:
    """Pydantic's schema in the narrow dialect that all servers take: no references, defaults or optional keys."""
    if "$ref" in schema:
        return _strict(definitions[schema["$ref"].rpartition("/")[2]], definitions, shown)
    if schema.get("is_step"):
        return _one_of(shown)
    if "anyOf" in schema:
        options = [_strict(option, definitions, shown) for option in schema["anyOf"]]
        return _EXPLANATION["mode"] if options[0].get("enum") == list(MODES) else {"anyOf": options}
    if schema["type"] == "object":
        return object_of({name: _strict(part, definitions, shown) for name, part in schema["properties"].items()})
    plain = {key: value for key, value in schema.items() if key not in ("title", "default")}
    return plain | ({"items": _strict(schema["items"], definitions, shown)} if "items" in schema else {})


# Questions for a chat model: the log first and the questions last, answered in JSON.


_ROOM_TO_THINK = 4000
_FRAME = 120  # the roles' markers, the outer schema, and the line that asks again


class Chat:
    function = "acompletion"
    writes = True
    most_questions = 20
    most_labels = 1_000_000

    def __init__(self, model: Model, templates: Templates) -> None:
        self._model, self._templates = model, templates
        self._system = templates.render("system")
        self.stamp = templates.stamp("system", "questions")
        self.overhead = count_tokens(self._system) + count_tokens(self._asking({}, {})) + _FRAME + model.thinking

    def size(self, question: Question) -> int:
        schema = schema_of(question, ())
        asking = count_tokens(self._asking({"q10": question}, {"q10": schema})) - count_tokens(self._asking({}, {}))
        return asking + count_tokens(_compact(schema)) + longest_reply(schema) + 12

    def request(self, pack: QuestionBatch, problem: Unreadable | None = None) -> Request:
        schemas = {name: schema_of(question, pack.view.steps) for name, question in pack.questions.items()}
        whole, asking = object_of(schemas), self._asking(pack.questions, schemas)
        if problem:
            asking += "\n" + self._templates.render("retry", problem=one_line(str(problem), 140))
        taken = pack.view.tokens + sum(map(count_tokens, (self._system, asking, _compact(whole)))) + 30
        reply = longest_reply(whole) + self._model.thinking
        if isinstance(problem, CutOff):
            reply = max(reply, min(2 * reply + _ROOM_TO_THINK, pack.context - taken))
        reply = min(reply, self._model.facts.get("max_output_tokens") or reply)
        body = {
            "messages": [
                {"role": "system", "content": self._system},
                {"role": "user", "content": f"{pack.view.text}\n\n{asking}"},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answers", "strict": True, "schema": whole},
            },
            "max_tokens": reply,
        }
        return Request(body | ({} if self._model.thinking else {"temperature": 0}), taken, reply)

    def read(self, response: Mapping[str, Any], pack: QuestionBatch) -> dict[str, Answer | Unreadable]:
        choice = (response.get("choices") or [{}])[0]
        message, ending = choice.get("message") or {}, choice.get("finish_reason")
        refusal = message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal")
        if refusal or ending in ("content_filter", "refusal"):
            words = f" ({one_line(str(refusal), 120)!r})" if refusal else ""
            raise ModelError(f"The model refused to judge this log{words}. Try another model.")
        text = message.get("content")
        try:
            if not isinstance(text, str) or not text.strip():
                raise Unreadable("is empty")
            if ending == "length" and not text.rstrip("`\n ").endswith("}"):
                raise Unreadable("is unfinished")
            parts = split_reply(text, pack.questions)
        except Unreadable as error:
            return dict.fromkeys(
                pack.questions, CutOff("is cut off at its limit of tokens") if ending == "length" else error
            )
        return {name: _chat_answer(name, parts, pack) for name in pack.questions}

    def _asking(self, questions: Mapping[str, Question], schemas: Mapping[str, Schema]) -> str:
        """Labels and forms that several questions share are spelt out once."""
        forms: dict[str, list[str]] = defaultdict(list)
        first_with: dict[str, str] = {}
        asked = []
        for name, question in questions.items():
            forms[sketch(schemas[name])].append(name)
            labels = question.labels if isinstance(question, Choice) else {}
            first = first_with.setdefault(json.dumps(labels), name) if any(labels.values()) else name
            asked.append(
                {
                    "name": name,
                    "text": question.text,
                    "candidates": isinstance(question, PickStep) and _ranges(question.candidates),
                    "or_none": isinstance(question, PickStep) and question.or_none,
                    "labels": labels if first == name else {},
                    "labels_as_in": first != name and first,
                }
            )
        modes = MODES if any('"mode"' in form for form in forms) else {}
        return self._templates.render("questions", questions=asked, forms=forms, modes=modes)


def _chat_answer(name: str, parts: Mapping[str, Any], pack: QuestionBatch) -> Answer | Unreadable:
    if name not in parts:
        return Unreadable(f"leaves question {name} unanswered")
    try:
        return read_answer(parts[name], pack.questions[name], pack.view.steps, pack.speakers)
    except Unreadable as error:
        return error


def _ranges(steps: Sequence[int]) -> str:
    """`0 to 4, 7`"""
    stretches = ([step for _, step in group] for _, group in groupby(enumerate(steps), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{each[0]} to {each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches)


def _compact(schema: Schema) -> str:
    return json.dumps(schema, separators=(",", ":"))


# Questions for a decision model, such as Jev, which answers with probabilities and writes no text.


class Decision:
    function = "asystemone"
    writes = False
    most_questions = 50
    most_labels = 254  # and one more for "none"

    def __init__(self, templates: Templates) -> None:
        self._system = templates.render("system")
        self.stamp = "decision" + templates.stamp("system")
        self.overhead = count_tokens(self._system) + 40

    def size(self, question: Question) -> int:
        return count_tokens(json.dumps(_typed(question))) + 6

    def request(self, pack: QuestionBatch, problem: Unreadable | None = None) -> Request:
        body = {
            "state": f"{self._system}\n\n{pack.view.text}",
            "questions": {name: _typed(question) for name, question in pack.questions.items()},
        }
        return Request(body, self.overhead + pack.view.tokens + sum(map(self.size, pack.questions.values())), 0)

    def read(self, response: Mapping[str, Any], pack: QuestionBatch) -> dict[str, Answer | Unreadable]:
        answers = response.get("answers") or {}
        return {name: _decision_answer(name, answers.get(name), question) for name, question in pack.questions.items()}


def _typed(question: Question) -> dict[str, Any]:
    if isinstance(question, PickStep):
        criteria = {label: "no step" if label == NONE else None for label in labels_of(question)}
        return {"type": "choice", "instructions": f"{question.text} The labels are step numbers.", "criteria": criteria}
    if not isinstance(question, Choice):
        raise ModelError("This method needs written answers, which a decision model does not give. Use a chat model.")
    if question.labels == YES_OR_NO:
        return {"type": "noul", "instructions": question.text}
    criteria = {label: meaning or None for label, meaning in question.labels.items()}
    return {"type": "choice", "instructions": question.text, "criteria": criteria}


def _decision_answer(name: str, answer: Mapping[str, Any] | None, question: Question) -> Answer | Unreadable:
    if not answer:
        return Unreadable(f"leaves question {name} unanswered")
    labels = _typed(question).get("criteria", YES_OR_NO)
    yes = answer.get("noul")
    chances = (answer.get("probabilities") or {}) if yes is None else {"no": 1 - yes, "yes": yes}
    if not all(math.isfinite(chance) and chance >= 0 for chance in chances.values()) or not any(chances.values()):
        return Unreadable("gives no usable probabilities")
    ranked = sorted(chances, key=lambda label: -chances[label])
    if ranked[0] not in labels:
        noun = "step" if isinstance(question, PickStep) else "label"
        return Unreadable(f"names {noun} {one_line(ranked[0], 40)}, which is not among those that it could pick")
    total = sum(chances[label] for label in ranked if label in labels)
    return Answer(probabilities={label: round(chances[label] / total, 6) for label in ranked if label in labels})
