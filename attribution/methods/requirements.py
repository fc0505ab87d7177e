"""A task cut into its requirements, word for word, by BLADE's rules."""

import re

_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\(?\d{1,3}[.)])[ \t]+", re.MULTILINE)
_MARKER = re.compile(
    r"(?:\A|(?<=[.!?]\s)|(?<=\n))(?:first|second|third|next|then|additionally|furthermore|moreover|also|finally|lastly)\b",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[a-z]\.[a-z]\.)\s+(?=[^a-z])|\n\s*\n")


def find_requirements(task: str) -> list[str]:
    """The first of these that occurs twice decides: list items, words such as "then", semicolons. Else, sentences."""
    if len(_ITEM.findall(task)) >= 2:
        pieces = _ITEM.split(task)
    elif len(starts := [found.start() for found in _MARKER.finditer(task)]) >= 2:
        pieces = [task[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], len(task)], strict=True)]
    elif task.count(";") >= 2:
        pieces = task.split(";")
    else:
        pieces = _SENTENCE.split(task)
    return [piece.strip() for piece in pieces if piece.strip()]
