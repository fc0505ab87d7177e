"""Sums that do not add up."""

import re
from collections.abc import Iterator

from attribution.evidence.reading import Reading
from attribution.evidence.signals.signal import Signal

_NUMBER = r"\d{1,3}(?:,\d{3}){1,5}(?:\.\d{1,12})?|\d{1,15}(?:\.\d{1,12})?"
_OPERATOR = r"[-+−*×/÷x]|\\times"
_TERM = rf"[$€£]?(?:{_NUMBER})"
_LEFT = re.compile(rf"(?<![\w.,^)]){_TERM}(?: ?(?:{_OPERATOR}) ?{_TERM}){{1,20}} ?\Z")
_RIGHT = re.compile(rf"= ?\**[$€£]?({_NUMBER})(?![\d/^!%]|[.,:]\d|[a-z\\(]| ?(?:{_OPERATOR}|[(^%·]|mod|million|R\b))")
_PART = re.compile(rf"({_OPERATOR})? ?[$€£]?({_NUMBER})")
_CONTINUES = re.compile(r"(?:[-+−*×/÷^(·%!}]|\bx|\\[a-z]+|\bof|\bmod)[ $]*\Z")


def find_wrong_sums(reading: Reading) -> Iterator[Signal]:
    """Only plain arithmetic that is written out whole is checked, such as `3 * 42 = 128`."""
    for passage in reading.work:
        prose = passage.prose
        for right in _RIGHT.finditer(prose) if "=" in prose else ():
            left = _LEFT.search(prose, max(0, right.start() - 200), right.start())
            if not left:
                continue
            before = prose[max(0, left.start() - 12) : left.start()]
            bullet = before.strip(" ").endswith("\n-") or prose[: left.start()] == "- "
            actual = work_out(left[0])
            if actual is None or (_CONTINUES.search(before) and not bullet) or _rounds_to(abs(actual), right[1]):
                continue
            detail = f"{passage.step.agent} works out {left[0].strip()} as {right[1]}, but it is {actual:,.10g}."
            key = next((value.key for value in passage.own_values if value.start == right.start(1)), None)
            yield Signal("miscalculated", passage.index, detail, passage.quote(left.start(), right.end()), key=key)
            break


def work_out(expression: str) -> float | None:
    """Numbers with operators between them, and perhaps units. None for a division by zero."""
    terms: list[float] = []
    for operator, digits in _PART.findall(expression):
        number = float(digits.replace(",", ""))
        if operator in ("", "+", "-", "−"):
            terms.append(number if operator in ("", "+") else -number)
        elif operator not in "/÷":
            terms[-1] *= number
        elif number:
            terms[-1] /= number
        else:
            return None
    return sum(terms)


def _rounds_to(actual: float, written: str) -> bool:
    stated = float(written.replace(",", ""))
    exact = actual == int(actual)
    slack = 1e-6 if exact else max(10 ** -len(written.partition(".")[2]), actual * 0.002)
    return abs(actual - stated) < slack or abs(actual * 100 - stated) < 1
