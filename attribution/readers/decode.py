"""Bytes to text, and text to JSON values."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from attribution.core import LogError, Settings, listing, one_line

_DECODER = json.JSONDecoder(strict=False)  # let line breaks stand unescaped inside strings
_VALUE_START = re.compile(r"[^\s\ufeff]")
_JSON_START = re.compile(r'\s*(\{\s*("|\}|\Z)|\[\s*([\[{"\]]|\Z|-?[\d.]+\s*[,\]]))')
_LEGACY_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


@dataclass
class Parsed:
    value: Any
    """The file's one JSON value, or the list of its values when it has several."""
    warnings: list[str] = field(default_factory=list)


def decode(data: bytes, source: str) -> str:
    """Read bytes as text in whichever encoding they were saved."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        cut_in_a_character = error.start >= len(data) - 3 and error.reason.startswith(("unexpected end", "truncated"))
        text = data.decode(encoding, "ignore") if cut_in_a_character else _decode_legacy(data)
    if (
        data
        and (not text.strip("\x00") or "\x00" in text[:4096].rstrip("\x00"))
        and data.strip(b"\xef\xbb\xbf\xff\xfe")
    ):
        raise LogError(source, "is a binary file, not a log. Give a JSON or JSON Lines file.")
    if not text.strip():
        raise LogError(source, "is empty. Check that the run wrote its log.")
    return text.rstrip("\x00")


def _decode_legacy(data: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=_LEGACY_ENCODINGS).best()
    return str(best) if best else ""


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def parse_json(text: str, source: str, settings: Settings) -> Parsed:
    """Read one JSON value, or several in a row. Of JSON Lines, the lines that are whole are kept."""
    values: list[Any] = []
    broken: list[int] = []
    position = 0
    while found := _VALUE_START.search(text, position):
        start = found.start()
        try:
            value, position = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(source, settings) from None
        except ValueError as error:
            if not values:
                raise LogError(source, _describe(error, text)) from None
            broken.append(start)
            position = text.find("\n", start) + 1 or len(text)
            if len(broken) > len(values) + 3:  # not JSON Lines with a few bad lines, but something else
                raise LogError(source, _describe(error, text)) from None
        else:
            values.append(value)
    check_nesting(values, source, settings)
    warnings = _broken_lines(text, broken) if broken else []
    return Parsed(values[0] if len(values) == 1 else values, warnings)


def check_nesting(values: list[Any], source: str, settings: Settings) -> None:
    level = [value for value in values if isinstance(value, dict | list)]
    for _ in range(settings.max_nesting):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise _too_deep(source, settings)


def _too_deep(source: str, settings: Settings) -> LogError:
    limit = settings.max_nesting
    return LogError(source, f"is nested more than {limit} levels deep. Raise MISSTEP_MAX_NESTING to read it.")


def _describe(error: ValueError, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"holds a value that cannot be read ({one_line(str(error), 80)})."
    rest = text[error.pos :].strip()
    if error.msg.startswith("Unterminated string") or (len(rest) < 7 and not rest.endswith(("}", "]"))):
        lines = text.rstrip().count("\n") + 1
        return f"is cut off: its JSON stops unfinished at line {lines}. Export or copy the whole log again."
    return f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). Repair that place."


def _broken_lines(text: str, starts: list[int]) -> list[str]:
    lines, line, position = [], 1, 0
    for start in starts:
        line += text.count("\n", position, start)
        position = start
        lines.append(line)
    warnings = []
    if "\n" not in text[starts[-1] :].rstrip():
        warnings.append(f"The file is cut off in line {lines.pop()}. What comes before it was read.")
    if lines:
        warnings.append(f"Lines that are not valid JSON were left out: {listing(lines)}. Later steps moved up.")
    return warnings
