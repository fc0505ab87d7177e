"""Keeping a run's credentials out of reports. Text is masked before it is cut or marked, which would disguise them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

from attribution.core import Run, Step
from attribution.judges.masking import MASK, mask

_Model = TypeVar("_Model", bound=BaseModel)
_START = 8
_CODE_WORD = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{{{_START},}}")


class Masker:
    """A reason or a quote may hold a part of a secret, without what gives it away, so the runs' are learnt first."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._starts: set[str] = set()
        self._found = False
        for text in (text for run in runs for text in _texts(run.model_dump())):
            if (masked := mask(text)) != text:
                self._found = True
                hidden = Counter(_CODE_WORD.findall(text)) - Counter(_CODE_WORD.findall(masked))
                self._starts.update(word[:_START] for word in hidden)

    def text(self, text: str) -> str:
        return _CODE_WORD.sub(lambda word: MASK if word[0][:_START] in self._starts else word[0], mask(text))

    def model(self, model: _Model) -> _Model:
        return model.model_validate(self._value(model.model_dump()))

    def run(self, run: Run) -> Run:
        """One of the runs that were learnt from. Its id changes with its text."""
        if not self._found:
            return run
        masked = self._value(run.model_dump(exclude={"trajectory": {"steps"}}))
        masked["trajectory"]["steps"] = [self._step(step) for step in run.steps]
        return Run.model_validate(masked)

    def _step(self, step: Step) -> Step:
        masked = self.model(step)
        text, spans = "", []
        for _, piece, span in step.pieces():
            start, text = len(text), text + self.text(piece)
            if span:
                spans.append(span.model_copy(update={"start": start, "end": len(text)}))
        # The two differ if a secret lies across the edge of a span.
        return masked.model_copy(update={"spans": tuple(spans) if text == masked.text else ()})

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def may_hold_a_part(text: str) -> bool:
    """Whether masking a text depends on the runs that it tells of."""
    return bool(_CODE_WORD.search(text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value) >= _START:
        yield value
