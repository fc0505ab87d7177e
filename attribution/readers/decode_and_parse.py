"""Bytes to text, and text to JSON values, also when it is JSON Lines, a Python repr, edited by hand or cut off."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from io import BytesIO
from typing import Any

from pydantic_core import from_json

from attribution.core import LogError, NotALogError, Settings, count, listing, one_line
from attribution.readers.input_files import check_nesting, nesting_error

JSON_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda name: None)  # line breaks are allowed in strings
CUT_OFF = "The file is cut off in line {:,}. What comes before the cut was read."
_FENCE = re.compile(r"\s*+```\w*+[ \r]*+\n(?=\s*+\S)")
_CONTROL = re.compile("[\x01-\x07\x0e-\x1a\x1c-\x1f\x7f]")
_VALUE_START = re.compile(r"[^\s\ufeff,\x1e]")
_JSON_START = re.compile(r"""\s*+(\{\s*+(["'}]|/[/*]|\Z)|\[\s*+([\[{"'\]]|/[/*]|\Z|[-\d.\s,]++\]\s*+\Z))""")
_OBJECTS_START = re.compile(rb'\s*+(\[\s*+)?\{\s*+"')
_OTHER_START = re.compile(r"""\s*+(\[?\s*+[A-Z]\w*+\(\s*+\w++=|"\s*+[\[{]|/[/*])""")
"""The start of an object's repr, of JSON inside a string, or of a comment."""
_STRING = r"""\"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|'(?:[^'\\]++|\\.)*+(?:'|\\?\Z)"""
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_OBJECT_REPR = re.compile(rf"({_STRING})|<([\w.]++: )?([^<>\n]{{1,200}})>", re.DOTALL)
_BRACKET = re.compile(rf"{_STRING}|([\[\]{{}}()])", re.DOTALL)
_BRACKET_LINE = re.compile(r"^([\[\]{}])\r?$", re.MULTILINE)
_NOT_STRICT = re.compile(r"['/\]})(<\\]|,\s*+[\]}]|[\w.]++[\s,:)(\]}']")
"""Where strict JSON fails on one of these, the text may be a repr, or have comments or trailing commas."""
_BETWEEN_VALUES = re.compile(r"(?:[-=*]{3,}|event: [\w.-]+|data: \[DONE\])\s*")
"""A printed rule, or the framing of server-sent events."""
_MAX_REPR_LENGTH = 200_000
_CLOSER = {"[": "]", "{": "}", "(": ")"}
_CONSTANTS = {"true": True, "false": False, "null": None, "nan": None, "NaN": None}


class AfterGap(dict[Any, Any]):
    """A record of JSON Lines that follows lines which could not be read."""

    def __init__(self, record: dict[Any, Any], lines: dict[int, str], has_label: bool = False) -> None:
        super().__init__(record)
        self.lines = lines
        """The start of each such line, by its number."""
        self.has_label = has_label
        """A labels file is given, whose steps count those lines too."""


def keep_gap(original: Any, converted: dict[Any, Any]) -> dict[Any, Any]:
    return AfterGap(converted, original.lines, original.has_label) if isinstance(original, AfterGap) else converted


@dataclass
class Parsed:
    value: Any
    """The file's one JSON value, or the list of its values when it has several."""
    warnings: list[str] = field(default_factory=list)
    error: LogError | None = None
    """The error to raise if the part that could be read turns out to hold no run."""
    records: int | None = None
    """How many whole lines, or items of its outer list, the file has. None if it is cut off inside an item."""


def decode(data: bytes, source: str) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `LogError` for a binary or an empty file."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "replace")
    # Charset detectors take UTF-8 with one bad byte for Windows-1252, which garbles all its other accents.
    if encoding == "utf-8" and (invalid := text.count("\ufffd", 0, -1)):  # the last character may be cut in two
        valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
        if valid < invalid and "\ufffd".encode() not in data:
            text = data.decode("cp1252", "replace")
    text = text.rstrip("\x00")  # a crash can leave the end of a file unwritten
    if _is_binary(text) or (not text and b"\x00" in data):
        raise NotALogError(source, "is a binary file, not a log. See docs/inputs.md for what can be read.")
    if not text or text.isspace():
        raise LogError(source, "is empty. Check that the run wrote its log.")
    text = text.lstrip("\ufeff")
    fence = _FENCE.match(text)  # text that was copied from a chat or an issue comes in a Markdown code block
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def parse_strict(data: bytes, source: str, settings: Settings) -> Parsed | None:
    """What `decode` and `parse` give for faultless JSON or JSON Lines in UTF-8. Anything else gives None.

    This makes no copy as text, which takes up to four times the file's size, and records share their keys.
    """
    if not _OBJECTS_START.match(data) or _is_binary(data[: 1 << 14].decode(errors="replace")):
        return None
    try:
        values = [from_json(data, allow_inf_nan=False)]
    except ValueError:
        if not (values := strict_lines(data) or []):
            return None
    check_nesting(_one_or_list(values), source, settings)
    return Parsed(_one_or_list(values), records=_count_records(values))


def strict_lines(data: bytes) -> list[Any] | None:
    """The value of each line, unless one of them is not JSON."""
    try:
        return [from_json(line, allow_inf_nan=False) for line in BytesIO(data) if not line.isspace()]
    except ValueError:
        return None


def parse(text: str, source: str, settings: Settings) -> Parsed | None:
    """Read text that starts like JSON or a repr; other text gives None."""
    try:
        if _JSON_START.match(text):
            parsed = _parse_values(text, source)
        elif _OTHER_START.match(text) and (value := nested(_parse_lenient(text))) and not isinstance(value, str):
            parsed = Parsed(value)
        else:
            return None
    except RecursionError:
        raise nesting_error(source, settings) from None
    check_nesting(parsed.value, source, settings)
    return parsed


def parse_lines(text: str, source: str, settings: Settings) -> Parsed | None:
    """Read JSON values that start mid-line, have a logger's prefix, or are mixed with a program's other output."""
    with suppress(RecursionError):
        if parsed := _parse_each_line(text) if _is_json_lines(text) else _parse_blocks(text):
            check_nesting(parsed.value, source, settings)
            return parsed
    return None


def nested_items(value: Any) -> Any:
    """As `nested`, also for a list whose items are each an object in a string, as `datasets` saves a Json column."""
    value = nested(value)
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        items = [nested(item) for item in value]
        return items if all(isinstance(item, dict) for item in items) else value
    return value


def nested(value: Any) -> Any:
    """The list or object that a string holds as JSON or as a repr. Anything else is returned as it is."""
    if isinstance(value, str) and _JSON_START.match(value) and value.rstrip().endswith(("]", "}")):
        with suppress(RecursionError):
            return value if (inner := _parse_lenient(value)) is None else inner
    return value


def decoded(value: Any) -> Any:
    """Parse JSON that a tracer stored in a string, however many times over, or a Python repr. Other text stays."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return nested(value) if "'" in value[:20] and len(value) <= _MAX_REPR_LENGTH else value
    return value


def _is_binary(text: str) -> bool:
    head = text[:4096]
    unprintable = head.count("\x00") * 10 + len(_CONTROL.findall(head)) + head[:-1].count("\ufffd")
    return unprintable > 10 and unprintable * 20 > len(head)


def _parse_values(text: str, source: str) -> Parsed:
    values: list[Any] = []
    position = 0
    while found := _VALUE_START.search(text, position):
        try:
            value, position = JSON_DECODER.raw_decode(text, found.start())
        except ValueError as error:
            return _parse_damaged(text, found.start(), values, LogError(source, _describe_error(error, text)))
        values.append(value)
    return Parsed(_one_or_list(values), records=_count_records(values))


def _parse_damaged(text: str, start: int, values: list[Any], error: LogError) -> Parsed:
    """Continue from `start`, where strict JSON ended after `values`."""
    rest = text[start:]
    if _is_json_lines(text) or (values and parse_line(text.lstrip().partition("\n")[0]) is not None):
        lines = _parse_each_line(text)
        return replace(lines, error=error if lines.warnings else None)
    if (value := _parse_lenient(rest)) is not None:
        return Parsed(_one_or_list([*values, value]))
    kept, closers = _close_brackets(rest)
    if (value := _parse_lenient(kept + closers)) is not None:
        items = value if closers == "]" else [*value.values()][-1] if closers == "]}" else []
        records = _count_records(items) if closers == "]" or len(items) > 1 else None
        return Parsed(_one_or_list([*values, value]), [CUT_OFF.format(_last_line(text))], error, records)
    if not values:
        raise error
    if (blocks := _parse_blocks(text)) and isinstance(blocks.value, list) and len(blocks.value) > len(values):
        return Parsed(blocks.value, blocks.warnings, error)
    line = text.count("\n", 0, start) + 1
    warning = f"From line {line:,} on, the file is cut off or not JSON, and was left out."
    return Parsed(_one_or_list(values), [warning], error, _count_records(values))


def _count_records(values: list[Any]) -> int | None:
    """A lone record can be a whole run only if it has a list of steps in it."""
    parts = values[0].values() if len(values) == 1 and isinstance(values[0], dict) else values
    return len(values) if len(values) > 1 or any(isinstance(part, list) and len(part) > 1 for part in parts) else None


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _is_json_lines(text: str) -> bool:
    head = text.lstrip().split("\n", 60)[:60]
    lines = [line for line in head if line.strip() and not _BETWEEN_VALUES.fullmatch(line)]
    if len(lines) < 2 or lines[0].strip() in ("[", "{"):
        return False
    return sum(not line[0].isspace() and parse_line(line) is not None for line in lines) * 2 >= len(lines)


def parse_line(line: str) -> Any:
    """The list or object on a line, after any logger's prefix. None if it has none."""
    line = line.strip().lstrip("\ufeff")
    if not line.endswith(("}", "]")):
        return None
    if not _JSON_START.match(line):
        line = line[line.index("{") :] if "{" in line else ""
    return _parse_lenient(line)


def line_values(lines: Iterable[str], notes: list[str]) -> Iterator[Any]:
    """The value on each line that has one. At the end, warnings about the other lines are added to `notes`."""
    broken, last = [], 0
    gap: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        if line.strip() and not _BETWEEN_VALUES.fullmatch(line):
            last = number
            if (value := parse_line(line)) is None:
                broken.append(number)
                gap[number] = line[:500]
            else:
                yield AfterGap(value, gap) if gap and isinstance(value, dict) else value
                gap = {}
    if "{" in gap.get(last, ""):
        notes.append(CUT_OFF.format(broken.pop()))
    if broken:
        notes.append(f"Lines that are not valid JSON were left out: {listing(broken)}.")


def _parse_each_line(text: str) -> Parsed:
    notes: list[str] = []
    values = list(line_values(text.split("\n"), notes))
    return Parsed(_one_or_list(values), notes, records=_count_records(values))


def _parse_blocks(text: str) -> Parsed | None:
    """Indented values whose outer brackets have lines to themselves, if they make up most of the text."""
    values, size, start, lines = [], 0, None, _last_line(text)
    for bracket in _BRACKET_LINE.finditer(text):
        if bracket[1] in "[{":
            start = bracket.start()
        elif start is not None:
            block, start = text[start : bracket.end()], None
            if (value := _parse_lenient(block)) is not None:
                values.append(value)
                size, lines = size + len(block), lines - block.count("\n") - 1
    if size * 2 < len(text):
        return None
    return Parsed(_one_or_list(values), [f"Text between the JSON values was left out: {count(lines, 'line')}."])


def _last_line(text: str) -> int:
    return text.rstrip().count("\n") + 1


def _close_brackets(text: str) -> tuple[str, str]:
    """Unfinished text up to the last whole item of a list, and what closes the brackets that are open there."""
    stack: list[str] = []
    end, closers = 0, ""
    for token in _BRACKET.finditer(text):
        if token[1] in _CLOSER:
            stack.append(_CLOSER[token[1]])
            if len(stack) > 1000:
                raise RecursionError
        elif token[1]:
            if not stack or stack.pop() != token[1] or not stack:
                return "", ""
            if stack[-1] == "]":
                end, closers = token.end(), "".join(reversed(stack))
        elif token.end() == len(text) and set(stack) == {"}"} and (last := text.rfind("\\n", token.start())) > 0:
            end, closers = last, token[0][0] + "}" * len(stack)  # console text in a field keeps its whole lines
    return text[:end], closers


def _parse_lenient(text: str) -> Any:
    """JSON, JSON with comments and trailing commas, or a Python repr. None if it is none of them."""
    try:
        return JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        # Python's parser takes many times the memory, so it is not tried on JSON that is only cut off or broken.
        if not _NOT_STRICT.match(text, error.pos):
            return None
    except ValueError:
        return None
    with suppress(ValueError):
        return JSON_DECODER.decode(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
    # Replace `<Role.USER: 'user'>` with its value, and `<Client object at 0x7f>` with a string.
    text = _OBJECT_REPR.sub(lambda found: found[1] or (found[3] if found[2] else repr(found[3])), text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval").body
        return _literal(tree) if isinstance(tree, ast.Dict | ast.List | ast.Call) else None
    except (ValueError, SyntaxError, MemoryError) as error:
        if "too many nested" in str(error) or isinstance(error, MemoryError):  # how the parser says "too deep"
            raise RecursionError from None
        return None


def _literal(node: ast.expr | None) -> Any:
    """Convert a repr without running it: a call becomes an object of its keyword arguments, with its name as `type`."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict():
            return {str(_literal(key)): _literal(item) for key, item in zip(node.keys, node.values, strict=True)}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            arguments = [_literal(argument) for argument in node.args]
            if name == "datetime":
                with suppress(TypeError, OverflowError):
                    return datetime(*arguments).isoformat() + ("Z" if "utc" in ast.unparse(node).casefold() else "")
            if arguments and (name == "array" or not node.keywords):  # UUID('...'), defaultdict(list, {...})
                return arguments[-1]
            return {"type": name} | {str(keyword.arg): _literal(keyword.value) for keyword in node.keywords}
        case ast.Name(id=word) if word in _CONSTANTS:
            return _CONSTANTS[word]
        case ast.Attribute() | ast.Constant():
            return ast.unparse(node)
    raise ValueError("not a literal")


def _describe_error(error: ValueError, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"holds a value that cannot be read ({one_line(str(error), 80)})."
    rest = text[error.pos :].strip()
    if error.msg.startswith("Unterminated string") or (len(rest) < 7 and not rest.endswith(("}", "]"))):
        return f"is cut off in line {_last_line(text):,}, before any whole step. Export or copy the whole log again."
    return f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). Repair that place."
