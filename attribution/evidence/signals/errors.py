"""Errors, whether they were repaired, and claims of success that ignore them."""

import re
from collections.abc import Iterator

from attribution.core import Quote, Step, one_line
from attribution.evidence.index import RunIndex, looks_only_back
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import Range, StepText, once_per_step
from attribution.evidence.words import fold_case, has_any, stems
from attribution.readers.coding_agents.harness import reports_no_match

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
_EXCEPTION_WORDS = ("Error: ", "Exception: ", "Timeout: ", "Traceback (most")
_FAILURE_WORDS = (
    *("error", "fatal", "fail", "declined", "rejected", "denied", "exit", "returncode", "return code", "invalid"),
    *("[errno", "timed out", "refused", "no such", "not found", "exceeded", 'ok"', "ok'", 'success"', "success'"),
)
"""Every match of `_FAILURE` has one of these, or an HTTP status."""
_HTTP_STATUS = re.compile(r"[45](?<!\w.)\d\d\b")
_SUCCESS = re.compile(
    r"""\b(?:success(?:ful(?:ly)?)?|succeeded|all[ ](?:\w+[ ]){0,2}pass(?:ed|ing)?|tests?[ ](?:now[ ])?pass(?:ed)?
    | all[ ](?:set|done|good|green) | went[ ](?:through|out|fine|well) | completed | finished | (?:is|are)[ ]now[ ]\w+ed
    | (?:is|are)[ ](?:now[ ])?(?:live|complete|done|in[ ]place|green|on[ ](?:its|the)[ ]way|up[ ]to[ ]date))\b
    | \A(?:done|sent)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_PAST_ACTION = re.compile(r"\b(?:sent|paid|made|set|built|ran|[a-z]{3,14}ed|(?:is|are) now)\b", re.IGNORECASE)
_NOT_YET = re.compile(
    r"\?|\b(?:if|once|when|until|whether|will|would|should|can|could|let|please|ensure|verify|check|based)\b|'ll\b"
    r"|\b(?:not|no|never|nothing)\b",
    re.IGNORECASE,
)
_AIM = re.compile(
    r"\b(?:ensur(?:es|ing)|so that|make sure|to (?:see|confirm|make|get)|(?:check|verify|confirm)ing|needs?|must)\b",
    re.I,
)
_MENDED = re.compile(r"\b(?:fixed|resolved|corrected|repaired)\b", re.IGNORECASE)
_SENTENCE = re.compile(r"\w[^.!?\n]*(?:\.(?=\w)[^.!?\n]*)*[.!?]?")
_ADMISSION = re.compile(
    r"""\b(?:error|errors|fail\w*|unable|cannot|could[ ]not|did[ ]not|was[ ]not|not[ ]found|missing|issue|problem|sorry
    | apolog\w+|unfortunately|time[d ]*out|retry\w*|try(?:ing)?[ ]again|instead|declined|denied|rejected|unavailable
    | seems|appears|fix\w*)\b|n't\b""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_ERRORS = re.compile(r"\b(?:no|without|zero|0) (?:\w+ )?(?:errors?|issues?|problems?|fail\w+)", re.IGNORECASE)
_OUTPUT_START = 400


def find_errors(run: RunIndex) -> list[Signal]:
    return [error for text in run.texts if (error := _error_in(run, text))]


@looks_only_back
def _error_in(run: RunIndex, text: StepText) -> Signal | None:
    message = _error_text(text) or text.step.error
    if message is None:
        return None
    cause = run.replies_to.get(text.index) if text.step.kind == "tool" else None
    if cause is not None and _is_empty_search(run.steps[cause], text.step):
        return None
    quotes = (Quote(step=text.index, text=message[:220]),) if message in text.content else ()
    return Signal("error", text.index, one_line(message, 160), quotes, other=cause)


def find_repairs(run: RunIndex, errors: list[Signal]) -> dict[int, int]:
    """Map each error's step to the next step at which the same tool worked."""
    failed = {error.step for error in errors}
    unrepaired: dict[str, list[int]] = {}
    repaired: dict[int, int] = {}
    for text in run.texts[errors[0].step :] if errors else ():
        step = text.step
        if step.purpose == "routing" or not (step.kind == "tool" or text.given_ranges or step.index in failed):
            continue
        tool = step.tool_calls[-1].name if step.tool_calls else step.agent
        if step.index in failed:
            unrepaired.setdefault(tool, []).append(step.index)
        elif unrepaired.get(tool):
            fixed = [error for error in unrepaired[tool][-50:] if run.branches.is_visible(error, step.index)]
            repaired.update(dict.fromkeys(fixed, run.replies_to.get(step.index, step.index)))
            unrepaired[tool] = [error for error in unrepaired[tool][-50:] if error not in repaired]
    return repaired


def find_false_successes(run: RunIndex, errors: list[Signal], repaired: dict[int, int]) -> Iterator[Signal]:
    """An agent reports success just after an error, and nobody has admitted the error or tried again."""
    for error in errors:
        later_tools: frozenset[str] = frozenset()
        for text in run.after(error.step, 4):
            if text.index >= repaired.get(error.step, len(run.steps)) or text.step.kind == "user":
                break
            if not text.is_work:
                continue
            if text.step.purpose or _speaks_of_trouble(text):
                break
            if (claim := _success_claim(run, text, error.cause, later_tools)) is not None:
                detail = f"reports success, but step {error.step} had just failed and nothing put that right."
                yield Signal("false_success", text.index, f"{text.agent} {detail}", claim + error.quotes, error.step)
                break
            later_tools |= _tool_stems(text)


def _is_empty_search(caller: Step, result: Step) -> bool:
    calls = [call for call in caller.tool_calls if call.id == result.call_id] or caller.tool_calls
    return len(calls) == 1 and reports_no_match(calls[0], result.text)


def find_success_claim(text: StepText) -> Quote | None:
    """The first sentence of a message that declares success."""
    claims = (words for words, _ in statements_of(text) if declares_success(words))
    return next((Quote(step=text.index, text=claim[:220]) for claim in claims), None)


def statements_of(text: StepText) -> Iterator[tuple[str, Range]]:
    """The sentences of a message that say that something is so. Thoughts, questions, plans and denials do not."""
    for found in _SENTENCE.finditer(text.prose, text.thought_end):
        if not _NOT_YET.search(_NO_ERRORS.sub("", found[0])) and not _AIM.search(found[0]):
            yield found[0], (found.start(), found.end() - 1)


def declares_success(words: str) -> bool:
    return bool(_SUCCESS.search(words))


@once_per_step
def admits_trouble(text: StepText) -> bool:
    """Whether a message speaks of a failure, other than as one that it has mended."""
    said = _NO_ERRORS.sub("", text.prose[text.thought_end :])
    return any(_ADMISSION.search(words) and not _MENDED.search(words) for words in _SENTENCE.findall(said))


@once_per_step
def _speaks_of_trouble(text: StepText) -> bool:
    return bool(_ADMISSION.search(_NO_ERRORS.sub("", text.prose)))


@once_per_step
def _error_text(text: StepText) -> str | None:
    step = text.step
    if step.kind in ("user", "system"):
        return None
    # A traceback in a fence is a quote.
    is_output = step.kind == "tool" or ("Traceback (most recent call last)" in step.text and "```" not in step.text)
    if is_output and has_any(step.text, _EXCEPTION_WORDS) and (named := _EXCEPTION.findall(step.text)):
        return str(named[-1]).strip()
    for start, end in text.given_ranges:
        head = text.content[start : min(end, start + _OUTPUT_START)]
        if (has_any(fold_case(head), _FAILURE_WORDS) or _HTTP_STATUS.search(head)) and (found := _FAILURE.search(head)):
            line = start + head.rfind("\n", 0, found.end() - 1) + 1
            return text.content[line:end].partition("\n")[0].strip()
    return None


@once_per_step
def _tool_stems(text: StepText) -> set[str]:
    return stems(" ".join(call.name for call in text.step.tool_calls))


@looks_only_back
def _success_claim(run: RunIndex, text: StepText, cause: int, later_tools: frozenset[str]) -> tuple[Quote, ...] | None:
    """A sentence that declares success, or says that what step `cause` attempted was done.

    `later_tools` names the tools called after the error, whose success may be the one meant.
    """
    attempt = run.texts[cause]
    attempted = _tool_stems(attempt)
    if text.given_ranges and text.step.tool_calls:  # it may be reporting its own result
        return None
    for found in _SENTENCE.finditer(text.prose, 0, 1500):
        words = stems(found[0])
        if _NOT_YET.search(_NO_ERRORS.sub("", found[0])) or (words & later_tools and not words & attempted):
            continue
        about_it = words & attempted or (attempt.step.tool_calls and len(words.intersection(attempt.own_stems)) > 1)
        if _SUCCESS.search(found[0]) or (about_it and _PAST_ACTION.search(found[0])):
            return text.quote(found.start(), found.end() - 1)
    return None
