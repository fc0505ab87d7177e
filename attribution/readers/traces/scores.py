"""The scores that evaluators and people gave a trace, as its checks and its outcome.

Only a pass-or-fail score about the whole run decides the outcome, and all such scores must pass. A name with a value
above 1 anywhere in the file is a rating, so a rating of 1 reads as a pass if the file has no higher one. Scores must be
in the same file as their trace.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from attribution.core import Check
from attribution.readers.builder import RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record, as_flag, as_number, as_text

PUSHED = PUSHED_VERDICT, PUSHED_CORRECTION = "misstep_verdict", "misstep_correction"
"""The names under which `misstep push` writes. They are never read as checks, or a method would see a correction."""
IS_RATING = "misstep_is_rating"
"""`misstep pull` saves each trace alone, and adds this key to a score that is a rating in the project as a whole."""

_CORRECTNESS = re.compile(
    r"(?:is|task|goal|final|answer|response|output|overall|factual|qa|tests?){0,3}"
    r"(?:correct(?:ness)?|success(?:ful)?|succeeded|pass(?:ed)?|passfail|exactmatch|equalsexpected|accura(?:te|cy)"
    r"|(?:re)?solved|taskcomplet(?:ed|ion))(?:score|check|judge|eval|evaluator)?"
)
"""The names of scores that say whether the task was done, in lower case and without separators."""
_GOOD_QUALITY = re.compile(r"(?:is)?(?:safe|relevan|grounded|faithful|helpful|concise|fluen|coheren|guidelines)")
_SIDE_ISSUE = re.compile(r"toxic|halluc|harm|bias|pii|latency|cost|length|tone|style|format|retriev|sentiment")
_VERDICTS = dict.fromkeys(("pass", "passed", "correct", "success", "succeeded"), True)
_VERDICTS |= dict.fromkeys(("fail", "failed", "incorrect", "failure", "wrong"), False)


@dataclass(eq=False)
class Score:
    name: str
    number: float | None = None
    label: str | None = None
    explanation: str | None = None
    error: str | None = None
    """Why the evaluator gave no result."""
    of_trace: bool = False
    """It was given to the whole trace, and not to the span that holds it."""
    is_rating: bool = False
    """The file has scores of this name outside 0 to 1, so 1 need not be the best."""

    @property
    def _key(self) -> str:
        return re.sub(r"[\W_]", "", self.name).casefold()

    @property
    def on_correctness(self) -> bool:
        return bool(_CORRECTNESS.fullmatch(self._key))

    @property
    def on_side_issue(self) -> bool:
        return bool(_GOOD_QUALITY.match(self._key) or _SIDE_ISSUE.search(self._key))

    @property
    def passed(self) -> bool | None:
        """Yes, no, 1 and 0 mean something only under a name that tells which way is good."""
        word = (self.label or "").casefold()
        if self.error:
            return None
        if word in _VERDICTS:
            return _VERDICTS[word]
        if self.on_correctness and not self.is_rating:
            return as_flag(word or self.number)
        return as_flag(word) if _GOOD_QUALITY.match(self._key) and word.isalpha() else None


def make_score(name: str | None, *values: Any, explanation: str | None = None, error: str | None = None) -> Score:
    """From a platform's number and label, in any order. Either may be missing, or be a boolean."""
    numbers = (number for number in map(as_number, values) if number is not None)
    labels = (as_text(value).strip() for value in values if isinstance(value, bool) or as_number(value) is None)
    return Score(name or "score", next(numbers, None), next(filter(None, labels), None), explanation, error)


def read_scores(value: Any, name: str | None = None) -> list[Score]:
    """From records with a score, a label and an explanation, or from what the evaluator called `name` returned."""
    if (value := decoded(value)) is None:
        return []
    scores = []
    for item in value if isinstance(value, list) else Record(value).items("results") or [value]:
        record = Record(item if isinstance(item, dict) else {"score": item})
        result = Record(record.raw | record.at("result").raw)
        values = (result.get("score", "output"), result.get("label", "string_value"), result.get("value"))
        explanation = result.text("explanation", "comment", "reasoning", "reason")
        error = (explanation or "no reason is given") if record.at("extra").get("error") else record.text("error")
        if error or explanation or any(part is not None for part in values):
            scores.append(make_score(record.name("key", "name") or name, *values, explanation=explanation, error=error))
            scores[-1].is_rating = record.has(IS_RATING)
    return scores


def mark_ratings(scores: list[Score]) -> None:
    rated = {score.name for score in scores if score.number is not None and not 0 <= score.number <= 1}
    for score in scores:
        score.is_rating |= score.name in rated


def grade(run: RunBuilder, of_run: Iterable[Score], of_parts: Iterable[Score]) -> None:
    """Make a check of each score. Scores of correctness decide the outcome, or else any that say pass or fail."""
    whole, parts = _distinct(of_run), _distinct(of_parts)
    deciding = [score for score in whole if score.on_correctness]
    if all(score.passed is None and not score.error for score in deciding):
        deciding += [score for score in whole if not score.on_side_issue and (score.error or score.passed is not None)]
    run.checks += [_check(score, score in deciding) for score in whole] + [_check(score, False) for score in parts]
    results = [score for score in deciding if score.passed is not None]
    broken = next((score for score in deciding if score.error), None)
    if broken and all(score.passed for score in results):
        run.grader_broke(f"{broken.name}: {broken.error}")
    elif results:
        numbers = (float(bool(score.passed)) if score.number is None else score.number for score in results)
        run.grade(all(score.passed for score in results), fmean(numbers))
    elif partial := [score.number for score in deciding if score.number is not None and not score.is_rating]:
        run.score = fmean(partial)


def _distinct(scores: Iterable[Score]) -> list[Score]:
    """An export may have one result both as a score and as the output of the evaluator's span."""
    found: dict[tuple[Any, ...], Score] = {}
    for score in (score for score in scores if score.name not in PUSHED):
        value = score.label if score.number is None else score.number
        found.setdefault((score.name, None if score.error else value, score.error or score.explanation), score)
    explained = {key[:2] for key in found if key[2]}
    return [score for key, score in found.items() if key[2] or key[:2] not in explained]


def _check(score: Score, decides: bool) -> Check:
    message = score.explanation
    if score.error:
        message = f"The evaluator failed: {score.error}"
    elif score.passed is None:
        value = score.label or (None if score.number is None else f"{score.number:g}")
        message = ": ".join(filter(None, [value, message])) or None
    return Check(name=score.name, passed=score.passed, message=message, decisive=decides and score.passed is not None)
