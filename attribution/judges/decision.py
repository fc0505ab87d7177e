"""Questions for a decision model, such as Jev, which answers with probabilities and writes no text."""

import json
import math
from collections.abc import Mapping
from typing import Any

from attribution.core import one_line
from attribution.judges.catalogue import count_tokens
from attribution.judges.errors import ModelError, Unreadable
from attribution.judges.questions import NONE, YES_OR_NO, Answer, Choice, PickStep, Question
from attribution.judges.replies import labels_of
from attribution.judges.templates import Templates
from attribution.judges.wire import Pack, Request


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

    def request(self, pack: Pack, problem: Unreadable | None = None) -> Request:
        body = {
            "state": f"{self._system}\n\n{pack.view.text}",
            "questions": {name: _typed(question) for name, question in pack.questions.items()},
        }
        return Request(body, self.overhead + pack.view.tokens + sum(map(self.size, pack.questions.values())), 0)

    def read(self, response: Mapping[str, Any], pack: Pack) -> dict[str, Answer | Unreadable]:
        answers = response.get("answers") or {}
        return {name: _answer(name, answers.get(name), question) for name, question in pack.questions.items()}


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


def _answer(name: str, answer: Mapping[str, Any] | None, question: Question) -> Answer | Unreadable:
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
