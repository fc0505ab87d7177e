"""Numbers, dates and other values in a text, their units, and searching a run for one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from attribution.core import Trajectory
from attribution.evidence.words import fold_case

ValueKind = Literal["number", "date", "time", "id", "day", "url"]

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|"
_MONTH += r"Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
_MERIDIEM = r"[ ]?[AaPp]\.?[Mm]\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# It begins with the character before the value, because a search skips quickly to a class of characters.
# `kind_of` has to agree with it.
_VALUE = re.compile(
    rf"""[^A-Za-z0-9](?=[a-z]{{0,12}}+[\dA-Z_:])(
      \d{{1,40}}+(?![-\w:,.]|[ ][ADFJMNOPSaop])  # a plain number, the commonest value
    | https?://[^\s)\]>"']*[^\s)\]>"'.,;]
    | \d\d\d\d-\d\d-\d\d | {_DAY}[ ](?:of[ ])?{_MONTH} | {_MONTH}\.?[ ]{_DAY}(?![\d:]|,\d{{3}})  # a date
    | \d\d?(?::\d\d(?::\d\d)?(?:\.\d{{3}})?(?:{_MERIDIEM})? | {_MERIDIEM})  # a time
    | (?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day
    | (?:[A-Z]{{1,12}}+-?|[a-z]{{1,12}}+_?|[A-Z][a-z]{{1,11}}+)  # an id
      \d[A-Za-z\d]{{0,40}}(?:-[A-Z\d]{{1,20}}\b){{0,6}}
    | \d{{1,3}}(?:,\d{{3}}){{1,6}}(?!\d)(?:\.\d{{1,20}})? | \d{{1,40}}(?:\.\d{{1,20}})?  # any other number
    )""",
    re.VERBOSE | re.ASCII,
)
_NAMED_DATE = re.compile(
    rf"(?P<date>{_MONTH}\.?\s+{_DAY}|{_DAY}\s+(?:of\s+)?{_MONTH})(?:\.?,?\s+(?P<year>\d{{4}}))?",
    re.IGNORECASE | re.ASCII,
)
_STAMP = re.compile(r"T(?<=\d{4}-\d\d-\d\dT)(?=\d)")
_ESCAPE = re.compile(r"\\(?:u[\da-fA-F]{4}|[nt](?=\d))")
_UNIT = re.compile(r"[ -]?(%|°?[A-Za-z]{1,16})")
_AMOUNT = re.compile(r"[$€£]?(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?")
_COMMON_NUMBER = re.compile(r"(19|20)\d\d|10+|0\.[15]")
_DIGITS = re.compile(r"\d+")
_CURRENCIES = {"$": "usd", "€": "eur", "£": "gbp", "¥": "jpy"}

# Each inner list has the spellings of one unit. The units of a family measure the same quantity.
_UNIT_FAMILIES = [
    [["usd", "dollar"], ["eur", "euro"], ["gbp"], ["jpy", "yen"], ["cent"]],
    [["kg", "kilo", "kilogram"], ["g", "gram"], ["mg", "milligram"], ["mcg"], ["lb", "pound"], ["oz", "ounce"]],
    [["km", "kilometre", "kilometer"], ["mi", "mile"], ["m", "metre", "meter"], ["ft", "feet", "foot"], ["cm"], ["mm"]],
    [["ms"], ["sec", "second"], ["min", "minute"], ["h", "hr", "hour"], ["day"], ["week"], ["month"], ["year"]],
    [["ml", "millilitre", "milliliter"], ["l", "litre", "liter"], ["gal", "gallon"], ["tsp", "teaspoon"], ["tbsp"]],
    [["kb"], ["mb"], ["gb"], ["tb"]],
    [["°c", "celsius"], ["°f", "fahrenheit"]],
    [["thousand"], ["million"], ["billion"]],
    [["%", "percent"]],
]
_UNITS = {word + end: unit[0] for family in _UNIT_FAMILIES for unit in family for word in unit for end in ("s", "")}
UNIT_FAMILY = {unit[0]: number for number, family in enumerate(_UNIT_FAMILIES) for unit in family}


class Value(NamedTuple):
    """A number, date, time, identifier, weekday or URL in a text. All spellings of a value have the same `key`."""

    key: str
    kind: ValueKind
    text: str
    start: int
    end: int

    @property
    def number(self) -> float:
        return float(self.key)

    @property
    def is_distinctive(self) -> bool:
        """Whether it is unlikely to occur by chance, unlike a small count, a year or a variable such as `x1`."""
        if self.kind == "number":
            return len(self.key) > 2 and not _COMMON_NUMBER.fullmatch(self.key)
        return self.kind != "id" or sum(map(str.isdigit, self.key)) > 2


@dataclass(frozen=True)
class Hit:
    step: int
    count: int
    start: int
    end: int
    """Where in the step's content the first match lies."""


def find_values(text: str) -> Iterator[Value]:
    return (value_at(text, found.start(), found.end() - 1) for found in _VALUE.finditer(_searchable(text)))


def value_at(text: str, start: int, end: int) -> Value:
    written = text[start:end]
    return Value(key_of(written), kind_of(written), written, start, end)


def value_keys(text: str) -> set[str]:
    return set(map(key_of, _VALUE.findall(_searchable(text))))


def split_at_values(text: str) -> list[str]:
    """What lies between the values, and each value's text, in turn. It is far quicker than `find_values`.

    A value starts after the length of the first gap, or one character more than that of any later gap.
    """
    return _VALUE.split(_searchable(text))


def kind_of(written: str) -> ValueKind:
    """The kind of a value, from its text."""
    if written.isdigit():
        return "number"
    if written[0] > "9":
        return "url" if ":" in written else "date" if " " in written else "day" if written.isalpha() else "id"
    if ":" in written or written[-1] in "mM":
        return "time"
    return "date" if " " in written or "-" in written else "number"


def key_of(written: str) -> str:
    if written.isdigit():
        return written.lstrip("0") or "0"
    kind = kind_of(written)
    if kind == "number":
        digits = written.replace(",", "")
        return (digits.rstrip("0").rstrip(".") if "." in digits else digits.lstrip("0")) or "0"
    if kind == "date":
        return _date_key(written)
    if kind == "time":
        hour, minute, *_ = [*map(int, _DIGITS.findall(written)), 0]
        half = written.lower().replace(".", "")[-2:]
        return f"{hour % 12 + 12 * (half == 'pm') if half in ('am', 'pm') else hour}:{minute:02}"
    return written if kind == "url" else written.upper().replace("-", "").replace("_", "")


def unit_of(text: str, value: Value) -> str | None:
    """The unit that a number is given in, if it is a common one."""
    return _CURRENCIES.get(text[value.start - 1 : value.start]) or _UNITS.get(word_after(text, value).lower())


def word_after(text: str, value: Value) -> str:
    found = _UNIT.match(text, value.end)
    return found[1] if found else ""


def as_written(text: str, value: Value) -> str:
    """A value with its currency sign or unit: `$186`, `12 kg`."""
    if text[value.start - 1 : value.start] in _CURRENCIES:
        return text[value.start - 1 : value.end]
    unit = _UNIT.match(text, value.end) if value.kind == "number" and unit_of(text, value) else None
    return text[value.start : unit.end() if unit else value.end]


def pattern_for(query: str) -> re.Pattern[str] | None:
    """Text matches in any case and across line breaks. A number matches whole, in any spelling: 1200, $1,200.00."""
    query = query.strip()
    if not query:
        return None
    if amount := _AMOUNT.fullmatch(query):
        digits = amount[1].replace(",", "")
        groups = [digits[max(0, end - 3) : end] for end in range(len(digits), 0, -3)]
        decimals = (amount[2] or "").rstrip("0")
        fraction = rf"\.{decimals}0*" if decimals else r"(?:\.0+)?"
        whole = ",?".join(reversed(groups))
        # Looking back only after the first digit lets the search skip to that digit.
        return re.compile(rf"{whole[0]}(?<!\d.)(?<!\d[.,].){whole[1:]}{fraction}(?!\d|\.\d|,\d{{3}})")
    words = r"\s+".join(map(re.escape, query.split()))
    return re.compile((r"(?<!\d)" if query[0].isdigit() else "") + words, re.IGNORECASE)


def may_match(query: str, text: str) -> bool:
    """A quick test that is true wherever `pattern_for(query)` matches."""
    if amount := _AMOUNT.fullmatch(query.strip()):
        return amount[1].replace(",", "")[-3:] in text
    return not query.isascii() or max(query.lower().split(), key=len) in fold_case(text)


def search_pattern(query: str) -> re.Pattern[str] | None:
    """For a person's search: as `pattern_for`, and a date matches in any spelling that has no other year.

    Rankers and prompts depend on what `pattern_for` matches, so that stays as it is.
    """
    date = _read_date(query.strip())
    if date is None:
        return pattern_for(query)
    year, month, day = date
    named_month = rf"(?={_MONTHS[month - 1]}){_MONTH}"
    named_day = rf"0?{day}(?:st|nd|rd|th)?"
    in_digits, any_year = rf"0?{month}", year or r"\d{4}"
    then_year = rf"(?:\.?,?\s+{year}|(?!\.?,?\s+(?:19|20)\d\d\b))" if year else ""
    spellings = [
        rf"{any_year}[-/.]{in_digits}[-/.]0?{day}",
        rf"{named_month}\.?\s+(?:the\s+)?{named_day}(?![a-z]|[:.]\d|,\d{{3}}\b){then_year}",
        rf"(?<!\d[:.,]){named_day}(?:\s+of\s+|\s+|-)(?!(?-i:may)\s+[a-z]){named_month}{then_year}",
        rf"0?{day}\.{in_digits}\.{any_year}",
    ]
    if day > 12 or day == month:  # 5/6/2024 could be in May or in June
        spellings += [rf"{in_digits}[-/]0?{day}[-/]{any_year}", rf"0?{day}[-/]{in_digits}[-/]{any_year}"]
    return re.compile(rf"(?:(?<![a-z\d])|(?<=\\[nt]))(?:{'|'.join(spellings)})(?!\d)", re.IGNORECASE)


def trace(trajectory: Trajectory, query: str) -> list[Hit]:
    """Every step that contains the query, in order. Folded text is searched too."""
    pattern = search_pattern(query)
    if pattern is None:
        return []
    matches = {step.index: [found.span() for found in pattern.finditer(step.content)] for step in trajectory.steps}
    return [Hit(step, len(spans), *spans[0]) for step, spans in matches.items() if spans]


def _read_date(text: str) -> tuple[str, int, int] | None:
    """The year (empty if there is none), the month and the day, if the text is a date that reads in only one way."""
    if named := _NAMED_DATE.fullmatch(text):
        year, (month, day) = named["year"] or "", map(int, _date_key(named["date"]).split("/"))
    elif year_first := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        year, month, day = year_first[1], int(year_first[2]), int(year_first[3])
    elif year_last := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", text):
        year, month, day = year_last[4], int(year_last[3]), int(year_last[1])
        if year_last[2] != ".":
            month, day = sorted((month, day))
            if month != day <= 12:
                return None
    else:
        return None
    return (year, month, day) if 1 <= month <= 12 and 1 <= day <= 31 else None


@lru_cache(maxsize=1024)
def _date_key(text: str) -> str:
    if "-" in text:
        return f"{int(text[5:7])}/{int(text[8:])}"
    month = next(number for number, name in enumerate(_MONTHS, 1) if name in text.lower())
    return f"{month}/{int(_DIGITS.findall(text)[-1])}"


def _searchable(text: str) -> str:
    """The text after a space. JSON escapes and the T of a timestamp are blanked, as they would be read as ids."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: " " * len(found[0]), text)
    return " " + (_STAMP.sub(" ", text) if "T" in text else text)
