"""Where a model's answers are kept."""

from collections.abc import Collection, Mapping
from typing import Protocol


class AnswerCache(Protocol):
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Those of the keys that it holds, with their values."""

    def put(self, answers: Mapping[str, str], /) -> None: ...


class MemoryCache:
    """For use without a workspace."""

    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return {key: self._answers[key] for key in keys if key in self._answers}

    def put(self, answers: Mapping[str, str]) -> None:
        self._answers.update(answers)
