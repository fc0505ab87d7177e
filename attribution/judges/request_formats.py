"""How questions become a request for a chat model or a decision model, and how its response becomes answers."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from attribution.core import MODES, digest, one_line
from attribution.judges.models import Model, count_tokens
from attribution.judges.questions import NONE, YES_OR_NO, Answer, Choice, ModelError, PickStep, Question, Write
from attribution.judges.replies import TruncatedReply, UnreadableReply, labels_of, read_answer, split_reply
from attribution.judges.templates import Templates

Schema = dict[str, Any]

SHRINK = 0.7
"""After the server rejects a request as too long, the next is fitted to this share of its size."""
_MAX_CLAUDE_UNIONS = 16  # Anthropic rejects a schema with more `anyOf`
_FRAME = 120  # tokens for the role markers, the outer schema and the retry note
_MAX_ENUM_VALUES = 40  # OpenAI takes 1,000 enum values in all
_UNBOUNDED_TEXT_TOKENS = 2000
_PERCENT = {"type": "integer", "minimum": 1, "maximum": 100}
_EXPLANATION: dict[str, Schema] = {
    "reason": {"type": "string", "maxLength": 500, "description": "why, in one or two sentences"},
    "quote": {"type": "string", "maxLength": 200, "description": "a few words copied exactly from the step"},
    "mode": {"type": "string", "enum": list(MODES), "description": "the failure mode's code"},
}
_MIN_REPLY_GROWTH = 4000
_MAX_REPLY_TOKENS = 32_000


@dataclass(frozen=True)
class View:
    """A state as text, with the steps whose noise was folded and those that were cut."""

    text: str
    steps: Sequence[int]
    tokens: int
    folded: frozenset[int]
    cut: frozenset[int]
    examples: int = 0
    """How many of the examples it has room for."""

    @cached_property
    def stamp(self) -> str:
        return digest(self.text)


@dataclass(frozen=True)
class QuestionBatch:
    """Questions, by name, that go into one request."""

    view: View
    questions: Mapping[str, Question]
    speakers: Sequence[str]
    context: int
    cache_marks: tuple[int, ...] = ()
    """The offsets in the view's text at which a prefix ends that other requests share."""


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    input_tokens: int
    output_tokens: int
    """The most that the reply may take."""
    cache_marks: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return self.input_tokens + self.output_tokens

    def tokens_used(self, response: Mapping[str, Any]) -> tuple[int, int]:
        """Input and output tokens as the server counted them, or our own count if it gave none."""
        usage = response.get("usage") or {}
        if prompt_tokens := usage.get("prompt_tokens") or usage.get("input_tokens"):
            return int(prompt_tokens), reply_tokens(response)
        messages = (choice.get("message") or {} for choice in response.get("choices") or ())
        written = "".join(str(message.get("content") or "") for message in messages)
        return self.input_tokens, min(count_tokens(written), self.output_tokens)


class ContextOverflow(ModelError):
    """A request that is longer than the server accepts."""


class ChatFormat:
    """For a chat model: the log first and the questions last, answered in JSON."""

    litellm_function = "acompletion"
    max_questions = 20
    max_labels = 1_000_000

    def __init__(self, model: Model, templates: Templates) -> None:
        self._model, self._templates = model, templates
        self._modes = MODES | {name: meaning or name for name, meaning in templates.categories.items()}
        self._system = templates.render("system")
        self.stamp = templates.stamp("system", "questions") + (model.reasoning_effort or "")
        """Part of each cache key: it changes when the same question would be asked differently."""
        self._empty_size = count_tokens(self._render({}, {}))
        reserved = model.reply_tokens or model.reasoning_tokens
        self.overhead = count_tokens(self._system) + self._empty_size + _FRAME + reserved
        """The tokens that a request takes whatever it asks."""

    def size(self, question: Question) -> int:
        """The tokens that a question and its answer add to a request."""
        schema = self._schema(question, ())
        tokens = count_tokens(self._render({"q10": question}, {"q10": schema})) - self._empty_size
        return tokens + _schema_tokens(schema) + _max_reply_tokens(schema) + 12

    def request(self, batch: QuestionBatch, problem: UnreadableReply | None = None) -> Request:
        """`problem` is what was wrong with the previous reply, if this is a second try."""
        schemas = {name: self._schema(question, batch.view.steps) for name, question in batch.questions.items()}
        whole, text = _object_of(schemas), self._render(batch.questions, schemas)
        if problem:
            text += "\n" + self._templates.render("retry", problem=one_line(str(problem), 140))
        tokens = batch.view.tokens + count_tokens(self._system) + count_tokens(text) + _schema_tokens(whole) + 30
        limit = _max_reply_tokens(whole) + self._model.reasoning_tokens
        limit = min(limit, self._model.info.get("max_output_tokens") or limit)
        prompt = f"{batch.view.text}\n\n{text}"
        json_schema = {"name": "answers", "strict": True, "schema": whole}
        body: dict[str, Any] = {
            "messages": [{"role": "system", "content": self._system}, {"role": "user", "content": prompt}],
            "response_format": {"type": "json_schema", "json_schema": json_schema},
            "max_tokens": limit,
        }
        if not self._takes_schema(batch, whole, is_retry=problem is not None):
            del body["response_format"]
        if self._model.reasoning_effort:
            body["reasoning_effort"] = self._model.reasoning_effort
        if not self._model.reasoning_tokens:
            body["temperature"] = 0
        return Request(body, tokens, limit, batch.cache_marks)

    def read(self, response: Mapping[str, Any], batch: QuestionBatch) -> dict[str, Answer | UnreadableReply]:
        choice = (response.get("choices") or [{}])[0]
        message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
        refusal = message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal")
        if refusal or finish_reason in ("content_filter", "refusal"):
            words = f" ({one_line(str(refusal), 120)!r})" if refusal else ""
            raise ModelError(f"The model refused to judge this log{words}. Try another model.")
        text = message.get("content")
        try:
            if not isinstance(text, str) or not text.strip():
                raise UnreadableReply("is empty")
            if finish_reason == "length" and not text.rstrip("`\n ").endswith("}"):
                raise UnreadableReply("is unfinished")
            parts = split_reply(text, batch.questions)
        except UnreadableReply as error:
            return dict.fromkeys(batch.questions, _truncated(response, text) if finish_reason == "length" else error)
        return {name: _chat_answer(name, parts, batch, self._templates.categories) for name in batch.questions}

    def _schema(self, question: Question, shown: Sequence[int]) -> Schema:
        schema = schema_of(question, shown)
        if self._modes == MODES:
            return schema
        return dict(json.loads(json.dumps(schema).replace(json.dumps(list(MODES)), json.dumps(list(self._modes)))))

    def _takes_schema(self, batch: QuestionBatch, schema: Schema, is_retry: bool) -> bool:
        """The prompt also gives the answer's form, and the reply is checked, so a request can do without a schema."""
        if self._model.is_claude and json.dumps(schema).count('"anyOf":') > _MAX_CLAUDE_UNIONS:
            return False
        return is_retry or not batch.cache_marks  # a schema is part of a cached prefix, and varies with the questions

    def _render(self, questions: Mapping[str, Question], schemas: Mapping[str, Schema]) -> str:
        """The questions as text. Labels and answer forms that several questions share are written once."""
        forms: dict[str, list[str]] = defaultdict(list)
        first_with: dict[str, str] = {}
        asked = []
        for name, question in questions.items():
            forms[_form(schemas[name])].append(name)
            labels = question.labels if isinstance(question, Choice) else {}
            first = first_with.setdefault(json.dumps(labels), name) if any(labels.values()) else name
            variables = {
                "name": name,
                "text": question.text,
                "candidates": isinstance(question, PickStep) and _ranges(question.candidates),
                "or_none": isinstance(question, PickStep) and question.or_none,
                "labels": labels if first == name else {},
                "labels_as_in": first != name and first,
            }
            asked.append(variables)
        modes = self._modes if any('"mode"' in form for form in forms) else {}
        return self._templates.render("questions", questions=asked, forms=forms, modes=modes)


class DecisionFormat:
    """For a decision model, such as Jev, which answers with probabilities and writes no text."""

    litellm_function = "asystemone"
    max_questions = 50
    max_labels = 254  # and one more for "none"

    def __init__(self, templates: Templates) -> None:
        self._system = templates.render("system")
        self.stamp = "decision" + templates.stamp("system")
        self.overhead = count_tokens(self._system) + 40

    def size(self, question: Question) -> int:
        return count_tokens(json.dumps(_decision_question(question))) + 6

    def request(self, batch: QuestionBatch, problem: UnreadableReply | None = None) -> Request:
        body = {
            "state": f"{self._system}\n\n{batch.view.text}",
            "questions": {name: _decision_question(question) for name, question in batch.questions.items()},
        }
        return Request(body, self.overhead + batch.view.tokens + sum(map(self.size, batch.questions.values())), 0)

    def read(self, response: Mapping[str, Any], batch: QuestionBatch) -> dict[str, Answer | UnreadableReply]:
        answers = response.get("answers") or {}
        return {name: _decision_answer(name, answers.get(name), question) for name, question in batch.questions.items()}


RequestFormat = ChatFormat | DecisionFormat


def reply_tokens(response: Mapping[str, Any]) -> int:
    """As the server counted them, or 0."""
    usage = response.get("usage") or {}
    return int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)


def schema_of(question: Question, shown: Sequence[int]) -> Schema:
    """The JSON schema of a chat model's answer. The reason comes before the choice, so that the model thinks first."""
    if isinstance(question, Write):
        whole = _json_schema(question.schema)
        return _strict(whole, whole.get("$defs", {}), shown)
    explanation = _EXPLANATION if question.explain else {}
    if isinstance(question, Choice):
        label = {"type": "string", "enum": list(question.labels)}
        return _object_of(explanation | {"label": label, "percent": _PERCENT})
    step = _step_schema(question.candidates)
    pick = _object_of({"step": {"anyOf": [step, {"type": "null"}]} if question.or_none else step, "percent": _PERCENT})
    max_items = min(question.top, len(question.candidates) + question.or_none)
    return _object_of(explanation | {"top": {"type": "array", "items": pick, "minItems": 1, "maxItems": max_items}})


def _object_of(properties: dict[str, Any]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _form(schema: Schema) -> str:
    """A schema as the prompt shows it, such as `{"label": <"yes" or "no">, "percent": <1-100>}`."""
    if "anyOf" in schema:
        return f"<{' or '.join(_form(option).strip('<>') for option in schema['anyOf'])}>"
    match schema["type"]:
        case "object":
            return "{" + ", ".join(f'"{name}": {_form(part)}' for name, part in schema["properties"].items()) + "}"
        case "array":
            return f"[{_form(schema['items'])}, ... {schema.get('minItems', 0)} to {schema['maxItems']} of these]"
        case "integer":
            return "<step number>" if schema.get("title") == "step" else f"<{schema['minimum']}-{schema['maximum']}>"
        case "string" if "description" not in schema and "enum" in schema:
            return "<a label>" if len(schema["enum"]) > 8 else f"<{' or '.join(map(json.dumps, schema['enum']))}>"
        case "string":
            return f'"<{schema.get("description", "text")}>"'
    return "<true or false>" if schema["type"] == "boolean" else "<null>"


def _max_reply_tokens(schema: Schema) -> int:
    """The most tokens that a reply should need, at three characters a token. A longer one gets a second try."""
    if "anyOf" in schema:
        return max(map(_max_reply_tokens, schema["anyOf"]))
    match schema["type"]:
        case "object":
            return 4 + sum(8 + _max_reply_tokens(part) for part in schema["properties"].values())
        case "array":
            return 4 + int(schema["maxItems"]) * _max_reply_tokens(schema["items"])
        case "string" if "enum" not in schema:
            return 4 + int(schema["maxLength"]) // 3 if "maxLength" in schema else _UNBOUNDED_TEXT_TOKENS
    return 9 if "enum" in schema else 4


def _step_schema(steps: Sequence[int]) -> Schema:
    low, high = min(steps, default=0), max(steps, default=0)
    if len(steps) <= _MAX_ENUM_VALUES and len(steps) not in (0, high - low + 1):
        return {"type": "integer", "title": "step", "enum": list(steps)}
    return {"type": "integer", "title": "step", "minimum": low, "maximum": high}


@cache
def _json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _strict(schema: Schema, definitions: Schema, shown: Sequence[int]) -> Schema:
    """Reduce pydantic's schema to what all servers accept: no references, defaults or optional keys."""
    if "$ref" in schema:
        return _strict(definitions[schema["$ref"].rpartition("/")[2]], definitions, shown)
    if schema.get("is_step"):
        return _step_schema(shown)
    if "anyOf" in schema:
        options = [_strict(option, definitions, shown) for option in schema["anyOf"]]
        return _EXPLANATION["mode"] if options[0].get("enum") == list(MODES) else {"anyOf": options}
    if schema["type"] == "object":
        return _object_of({name: _strict(part, definitions, shown) for name, part in schema["properties"].items()})
    plain = {key: value for key, value in schema.items() if key not in ("title", "default")}
    return plain | ({"items": _strict(schema["items"], definitions, shown)} if "items" in schema else {})


def _truncated(response: Mapping[str, Any], text: object) -> TruncatedReply:
    """Reasoning took the room if the answer had not begun, or if most of the tokens are not in its text."""
    written, used = text if isinstance(text, str) else "", reply_tokens(response)
    problem = TruncatedReply("is cut off at its limit of tokens")
    problem.while_reasoning = not written.lstrip("`json \n").startswith("{") or used > 2 * count_tokens(written)
    return problem


def _chat_answer(
    name: str, parts: Mapping[str, Any], batch: QuestionBatch, categories: Collection[str]
) -> Answer | UnreadableReply:
    if name not in parts:
        return UnreadableReply(f"leaves question {name} unanswered")
    try:
        return read_answer(parts[name], batch.questions[name], batch.view.steps, batch.speakers, categories)
    except UnreadableReply as error:
        return error


def _ranges(steps: Sequence[int]) -> str:
    """Step numbers in short, such as `0 to 4, 7`."""
    spans = ([step for _, step in group] for _, group in groupby(enumerate(steps), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _schema_tokens(schema: Schema) -> int:
    return count_tokens(json.dumps(schema, separators=(",", ":")))


def _decision_question(question: Question) -> dict[str, Any]:
    if isinstance(question, PickStep):
        criteria = {label: "no step" if label == NONE else None for label in labels_of(question)}
        return {"type": "choice", "instructions": f"{question.text} The labels are step numbers.", "criteria": criteria}
    if not isinstance(question, Choice):
        raise ModelError("This method needs written answers, which a decision model does not give. Use a chat model.")
    if question.labels == YES_OR_NO:
        return {"type": "noul", "instructions": question.text}
    criteria = {label: meaning or None for label, meaning in question.labels.items()}
    return {"type": "choice", "instructions": question.text, "criteria": criteria}


def _decision_answer(name: str, answer: Mapping[str, Any] | None, question: Question) -> Answer | UnreadableReply:
    if not answer:
        return UnreadableReply(f"leaves question {name} unanswered")
    labels = _decision_question(question).get("criteria", YES_OR_NO)
    yes = answer.get("noul")
    probabilities = (answer.get("probabilities") or {}) if yes is None else {"no": 1 - yes, "yes": yes}
    if not all(math.isfinite(p) and p >= 0 for p in probabilities.values()) or not any(probabilities.values()):
        return UnreadableReply("gives no usable probabilities")
    ranked = sorted(probabilities, key=lambda label: -probabilities[label])
    if ranked[0] not in labels:
        noun = "step" if isinstance(question, PickStep) else "label"
        return UnreadableReply(f"names {noun} {one_line(ranked[0], 40)}, which is not among those that it could pick")
    total = sum(probabilities[label] for label in ranked if label in labels)
    return Answer(probabilities={label: round(probabilities[label] / total, 6) for label in ranked if label in labels})


class ReplyLimit:
    """How many tokens a reply may take. A model that reasons first gets more, once it has shown the need."""

    def __init__(self, model: Model, capacity: Callable[[], int], too_few: int) -> None:
        """`capacity` gives the tokens that the server takes for a request and its reply, as far as is known."""
        self._model, self._capacity = model, capacity
        self.too_few = too_few
        """The highest limit at which the model was cut off while reasoning, or 0."""

    def apply(self, request: Request, cut_at: int = 0, may_refit: bool = False) -> Request:
        """The request with its limit set. `cut_at` is the limit at which a reply to this very request was cut off.

        With `may_refit`, raises `ContextOverflow` if a long log leaves the model too little room to reason.
        """
        model, too_few = self._model, max(self.too_few, cut_at)
        if model.is_decision_model or not (model.reply_tokens or too_few):
            return request
        most = model.info.get("max_output_tokens")
        if model.reply_tokens:
            limit = min(model.reply_tokens, most or model.reply_tokens)
        else:
            wanted = min(
                request.output_tokens + 2 * too_few + _MIN_REPLY_GROWTH, _MAX_REPLY_TOKENS, most or _MAX_REPLY_TOKENS
            )
            room = self._capacity() - request.input_tokens
            limit = max(request.output_tokens, min(wanted, room))
            if may_refit and limit <= self.too_few < wanted and request.input_tokens > room:
                raise ContextOverflow("the model needs more room to reason")
        return replace(request, body=request.body | {"max_tokens": limit}, output_tokens=limit)
