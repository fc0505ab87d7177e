"""Questions for a chat model: the log first and the questions last, answered in JSON."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from attribution.core import MODES, one_line
from attribution.judges.catalogue import Model, count_tokens
from attribution.judges.errors import CutOff, ModelError, Unreadable
from attribution.judges.questions import Answer, Choice, PickStep, Question
from attribution.judges.replies import read_answer, split_reply
from attribution.judges.schemas import Schema, longest_reply, object_of, schema_of, sketch
from attribution.judges.templates import Templates
from attribution.judges.wire import Pack, Request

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

    def request(self, pack: Pack, problem: Unreadable | None = None) -> Request:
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

    def read(self, response: Mapping[str, Any], pack: Pack) -> dict[str, Answer | Unreadable]:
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
        return {name: _answer(name, parts, pack) for name in pack.questions}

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


def _answer(name: str, parts: Mapping[str, Any], pack: Pack) -> Answer | Unreadable:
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
