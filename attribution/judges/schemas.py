"""The shape of a chat model's reply: as a JSON schema for the server, and as a sketch for the prompt."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel

from attribution.core import MODES
from attribution.judges.questions import Choice, Question, Write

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
