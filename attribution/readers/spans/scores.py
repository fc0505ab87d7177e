"""The outcome of a run, from the scores that its platform keeps. A trace that ends without an error may be wrong."""

from collections.abc import Iterable
from typing import Any

from attribution.readers.drafting.draft import Draft
from attribution.readers.fields import as_flag, as_text
from attribution.readers.spans.agents import name_key

_CORRECTNESS = {"correct", "correctness", "iscorrect", "success", "tasksuccess", "passed", "pass", "exactmatch"}
_WORDS = {"pass": True, "correct": True, "fail": False, "incorrect": False}


def apply_scores(draft: Draft, scores: Iterable[tuple[str | None, Any]]) -> None:
    """Only a plain yes or no on correctness counts. Scores never reach the steps."""
    values = [value for name, value in scores if name and name_key(name) in _CORRECTNESS]
    grades = [_WORDS.get(as_text(value).casefold(), as_flag(value)) for value in values]
    if False in grades:
        draft.outcome = "failed"
    elif grades and all(grades) and draft.outcome == "unknown":
        draft.outcome = "succeeded"
