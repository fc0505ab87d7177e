"""Bytes to text."""

import json
import re

from attribution.core import LogError, NotALogError

_FENCE = re.compile(r"\s*+```\w*+[ \r]*+\n(?=\s*+\S)")
_CONTROL = re.compile("[\x01-\x07\x0e-\x1a\x1c-\x1f\x7f]")


def decode(data: bytes, source: str) -> str:
    """Read bytes as UTF-8, UTF-16 or UTF-32, or failing those as Windows-1252."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "replace")
    if encoding == "utf-8" and (broken := text[:-1].count("\ufffd")):  # the last character may be cut in two
        sound = len(text) - len(text.encode("ascii", "ignore")) - broken
        if sound < broken and "\ufffd".encode() not in data:
            text = data.decode("cp1252", "replace")
    text = text.rstrip("\x00")  # a crash can leave the end of a file unwritten
    head = text[:4096]
    odd = head.count("\x00") * 10 + len(_CONTROL.findall(head)) + head[:-1].count("\ufffd")
    if (odd > 10 and odd * 20 > len(head)) or (not text and b"\x00" in data):
        raise NotALogError(source, "is a binary file, not a log. See docs/inputs.md for what can be read.")
    if not text.strip():
        raise LogError(source, "is empty. Check that the run wrote its log.")
    return _unfenced(text.lstrip("\ufeff"))


def _unfenced(text: str) -> str:
    """Text that was copied from a chat or an issue comes in a Markdown code block."""
    fence = _FENCE.match(text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
