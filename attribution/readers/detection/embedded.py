"""Console output that was saved inside something else: a notebook, a field of a JSON object, or a list of lines."""

from collections.abc import Iterator
from typing import Any

from attribution.readers.fields import Record, is_one_of

_OUTPUT_KEYS = ("stdout", "stderr", "console", "log", "logs", "output", "transcript", "conversation", "history", "text")


def is_notebook(value: Any) -> bool:
    """A notebook that was cut off has lost its `nbformat`, which comes last."""
    cells = value.get("cells") if isinstance(value, dict) else None
    return isinstance(cells, list) and ("nbformat" in value or Record(cells[0] if cells else None).has("cell_type"))


def cell_outputs(notebook: Any) -> list[str]:
    """What each cell printed, for the cells that did."""
    cells = (Record(cell).items("outputs") for cell in Record(notebook).items("cells"))
    return [text for outputs in cells if (text := "".join(_output(Record(output)) for output in outputs)).strip()]


def returned_values(notebook: Any) -> list[str]:
    """The reprs of the values that cells returned."""
    outputs = (Record(output) for cell in Record(notebook).items("cells") for output in Record(cell).items("outputs"))
    return [_joined(output.at("data").items("text/plain")) for output in outputs if output.at("data").raw]


def long_texts(value: Any, depth: int = 3) -> Iterator[tuple[str, bool]]:
    """Each string of several lines in an object, and whether its key says that it is a program's output."""
    for key, item in Record(value).raw.items():
        if isinstance(item, str) and "\n" in item.strip():
            yield item, is_one_of(key, *_OUTPUT_KEYS)
        elif isinstance(item, list):
            if is_one_of(key, *_OUTPUT_KEYS, "messages", "steps", "events") and (text := _of_lines(item)):
                yield text, True
        elif depth:
            yield from long_texts(item, depth - 1)


def _of_lines(items: list[Any]) -> str | None:
    """The text that was saved line by line: as strings, or as the records of a container's or a cloud's logger."""
    lines = []
    for item in items:
        line = item if isinstance(item, str) else Record(item).get("log", "message", "text_payload")
        if not isinstance(line, str):
            return None
        lines.append(line.removesuffix("\n"))
    return "\n".join(lines) if len(lines) > 1 else None


def _output(output: Record) -> str:
    if output.text("output_type") == "error":
        return f"\n{output.text('ename')}: {output.text('evalue') or ''}\n"
    return _joined(output.items("text"))


def _joined(lines: list[Any]) -> str:
    return "".join(line for line in lines if isinstance(line, str))
