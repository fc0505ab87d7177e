"""Errors, whether they were put right, and claims of success that ignore them."""

import re
from collections.abc import Iterator

from attribution.core import Quote, one_line
from attribution.evidence.index import RunIndex, StepText
from attribution.evidence.signals import Signal
from attribution.evidence.text import stems

# A line that names an exception counts anywhere. The looser wordings count only where a tool's output begins.
_EXCEPTION = re.compile(r"^[\w.]{1,80}(?:Error|Exception|Timeout)\b: .*|^Traceback \(most.*", re.MULTILINE)
_FAILURE = re.compile(
    r"""^\W{0,4}(?:(?!(?:no|0|zero|without|and|of|standard|absolute|squared)[ ])\w{1,20}:?[ ]){0,2}
        (?:error|fatal|failed|failure)\b(?![ ]?(?:rate|count|bars?|margin|handling|s\b))
        (?!["']?[ ]?[:=][ ]?(?:null|none|false|0\b|""|\[\]))
    | ["']error(?:_?(?:code|message))?["'][ ]?:[ ]?(?![ ]|null|none|false|0\b|""|\[\])
    | ["'](?:status|result)["'][ ]?:[ ]?["'](?:error|fail|declined|rejected|denied)
    | ["'](?:ok|success)["'][ ]?:[ ]?false
    | \b(?:exit[ ]?code|exit[ ]status|return[ ]?code|exited[ ]with(?:[ ]code)?)\W{1,3}[1-9]
    | \b(?:http|status(?:[ _]code)?)\W{1,3}[45]\d\d\b
    | \b[45]\d\d:?[ ](?:bad|unauth|forbidden|not[ ]found|conflict|unproc|too[ ]many|internal|service|gateway|client)
    | \A\W{0,4}invalid[ ]\S{1,40}[ ](?:parameter|argument|option|value)\b | \Ainvalid[ ](?:param|argument|input|request)
    | \b[1-9]\d*[ ](?:tests?[ ])?failed\b | \[errno[ ]\d
    | \b(?:timed[ ]out|permission[ ]denied|access[ ]denied|connection[ ]refused|no[ ]such[ ](?:file|table|column)
        |command[ ]not[ ]found|rate[ ]limit[ ]exceeded|quota[ ]exceeded)\b""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_SUCCESS = re.compile(
    r"""\b(?:success(?:ful(?:ly)?)?|succeeded|all[ ](?:\w+[ ]){0,2}pass(?:ed|ing)?|tests?[ ](?:now[ ])?pass(?:ed)?
    | all[ ](?:set|done|good|green) | went[ ](?:through|out|fine|well) | completed | finished | (?:is|are)[ ]now[ ]\w+ed
    | (?:is|are)[ ](?:now[ ])?(?:live|complete|done|in[ ]place|green|on[ ](?:its|the)[ ]way|up[ ]to[ ]date))\b
    | \A(?:done|sent)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DEED = re.compile(r"\b(?:sent|paid|made|set|built|ran|[a-z]{3,14}ed|(?:is|are) now)\b", re.IGNORECASE)
_NOT_YET = re.compile(
    r"\?|\b(?:if|once|when|until|whether|will|would|should|can|could|let|please|ensure|verify|check|based)\b|'ll\b"
    r"|\b(?:not|no|never|nothing)\b",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"\w(?:[^.!?\n]|\.(?=\w))*[.!?]?")
_ADMISSION = re.compile(
    r"""\b(?:error|errors|fail\w*|unable|cannot|could[ ]not|did[ ]not|was[ ]not|not[ ]found|missing|issue|problem|sorry
    | apolog\w+|unfortunately|time[d ]*out|retry\w*|try(?:ing)?[ ]again|instead|declined|denied|rejected|unavailable
    | seems|appears|fix\w*)\b|n't\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DENIAL = re.compile(r"\b(?:no|without|zero|0) (?:\w+ )?(?:errors?|issues?|problems?|fail\w+)", re.IGNORECASE)
_HEAD = 400


def find_errors(reading: RunIndex) -> Iterator[Signal]:
    for passage in reading.passages:
        text = _error_text(passage) or passage.step.error
        if text is None:
            continue
        quotes = (Quote(step=passage.index, text=text[:220]),) if text in passage.content else ()
        cause = reading.asked.get(passage.index) if passage.step.kind == "tool" else None
        yield Signal("error", passage.index, one_line(text, 160), quotes, other=cause)


def find_repairs(reading: RunIndex, errors: list[Signal]) -> dict[int, int]:
    """Map each error's step to the next step at which the same tool worked."""
    failed = {error.step for error in errors}
    waiting: dict[str, list[int]] = {}
    repaired: dict[int, int] = {}
    for passage in reading.passages:
        step = passage.step
        if step.purpose == "routing" or not (step.kind == "tool" or passage.given_parts or step.index in failed):
            continue
        tool = step.tool_calls[-1].name if step.tool_calls else step.agent
        if step.index in failed:
            waiting.setdefault(tool, []).append(step.index)
        elif tool in waiting:
            mended = [error for error in waiting[tool][-50:] if reading.branches.reaches(error, step.index)]
            repaired.update(dict.fromkeys(mended, reading.asked.get(step.index, step.index)))
            waiting[tool] = [error for error in waiting[tool][-50:] if error not in repaired]
    return repaired


def find_false_successes(reading: RunIndex, errors: list[Signal], repaired: dict[int, int]) -> Iterator[Signal]:
    """An agent reports success just after an error, and nobody has owned up to it or tried again."""
    for error in errors:
        attempt = reading.passages[error.cause]
        since: set[str] = set()
        for passage in reading.after(error.step, 4):
            if passage.index >= repaired.get(error.step, len(reading.steps)) or passage.step.kind == "user":
                break
            if not passage.is_work:
                continue
            if passage.step.purpose or _ADMISSION.search(_DENIAL.sub("", passage.prose)):
                break
            if claim := _claim(passage, attempt, since):
                detail = f"reports success, but step {error.step} had just failed and nothing put that right."
                quotes = passage.quote(claim.start(), claim.end() - 1) + error.quotes
                yield Signal("false_success", passage.index, f"{passage.step.agent} {detail}", quotes, error.step)
                break
            since |= _tools(passage)


def _tools(passage: StepText) -> set[str]:
    return stems(" ".join(call.name for call in passage.step.tool_calls))


def _claim(passage: StepText, attempt: StepText, since: set[str]) -> re.Match[str] | None:
    """A sentence that declares success, or speaks of the very thing attempted as done.

    `since` names the tools called after the error, whose success may be the one meant.
    """
    attempted = _tools(attempt)
    if passage.given_parts and passage.step.tool_calls:  # it has a result of its own to speak of
        return None
    for found in _SENTENCE.finditer(passage.prose, 0, 1500):
        said = stems(found[0])
        if _NOT_YET.search(_DENIAL.sub("", found[0])) or (said & since and not said & attempted):
            continue
        about_it = said & attempted or (attempt.step.tool_calls and len(said & attempt.own_stems) > 1)
        if _SUCCESS.search(found[0]) or (about_it and _DEED.search(found[0])):
            return found
    return None


def _error_text(passage: StepText) -> str | None:
    step = passage.step
    if step.kind in ("user", "system"):
        return None
    crashed = "Traceback (most recent call last)" in step.text
    if step.kind == "tool" or crashed:
        quoted = step.kind == "agent" and "```" in step.text
        named = [found[0] for found in _EXCEPTION.finditer(step.text)] if not quoted else []
        if named:
            return named[-1].strip()
    for _, text in passage.given_parts:
        if found := _FAILURE.search(text, 0, _HEAD):
            start = text.rfind("\n", 0, found.end() - 1) + 1
            return text[start:].partition("\n")[0].strip()
    return None
