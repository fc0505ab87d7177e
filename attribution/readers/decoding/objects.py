"""Python objects to JSON values: data frames, arrays, and the message classes of frameworks."""

import dataclasses
import math
import os
from collections.abc import Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from attribution.core import Settings
from attribution.readers.limits import too_deep


def as_json(value: Any, source: str, settings: Settings) -> Any:
    """Missing values become None and arrays lists. An object that does not tell its `type` gets its class's name."""

    def convert(value: Any, depth: int) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if depth > settings.max_nesting:
            raise too_deep(source, settings)
        value = _opened(value)
        if isinstance(value, Mapping):
            return {str(key): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | Set):
            return [convert(item, depth + 1) for item in value]
        return None if isinstance(value, float) and math.isnan(value) else value

    try:
        return convert(value, 0)
    except RecursionError:
        raise too_deep(source, settings) from None


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "column_names")


def frame_rows(frame: Any) -> list[Any]:
    """The rows of a pandas or Polars frame, an Arrow table or a Hugging Face data set."""
    for method in ("to_pylist", "to_dicts"):
        if hasattr(type(frame), method):
            return list(getattr(frame, method)())
    if not hasattr(frame, "index"):
        return list(frame)
    indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return list((frame.reset_index(indexed) if indexed else frame).to_dict("records"))


def _opened(value: Any) -> Any:
    """One level of an object, as a built-in type."""
    if isinstance(value, Enum):
        return _opened(value.value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return str(value) if type(value).__name__ == "datetime64" else value.tolist()
    if value is None or isinstance(value, str | int | float | Mapping | list | tuple | Set):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode() if value.isascii() and b"\x00" not in value else f"[{len(value):,} bytes]"
    if isinstance(value, UUID | Decimal | os.PathLike | BaseException | type) or callable(value):
        return str(value)
    if is_frame(value):
        return frame_rows(value)
    fields = _fields(value)
    return str(value) if fields is None else {"type": type(value).__name__} | fields


def _fields(value: Any) -> dict[str, Any] | None:
    if hasattr(type(value), "model_dump"):
        return dict(value)  # not model_dump, which would flatten the objects inside and lose their classes
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    for method in ("to_dict", "dict"):
        if callable(getattr(value, method, None)) and isinstance(fields := getattr(value, method)(), dict):
            return fields
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return public or None
