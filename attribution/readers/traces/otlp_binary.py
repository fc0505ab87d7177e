"""OTLP in its binary form: one protobuf message, or the stream of them that the Collector's file exporter writes."""

import json
import re
from contextlib import suppress
from typing import Any

from attribution.core import LogError, Settings
from attribution.readers.archives import UnpackLimits, decompress
from attribution.readers.input_files import check_nesting, check_size

_BATCH = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]")
"""The field of a message that holds a batch, its length, and the batch's first field."""
_SPAN_IDS = re.compile(rb"\n\x10.{16}\x12\x08", re.DOTALL)
_LOG_IDS = re.compile(rb"\x4a\x10.{16}\x52\x08", re.DOTALL)
"""A trace's id and a span's, as they stand in a span and in a log record. Protobuf has no other mark of a type."""
_ZSTD = b"\x28\xb5\x2f\xfd"
_PREFIX = 4
"""The Collector puts its length before each message, in this many bytes."""
_DAMAGED = "is a damaged or cut-off OTLP protobuf file. Export or copy it again, in binary mode."


def read_otlp(data: bytes, source: str, settings: Settings, warnings: list[str]) -> list[Any] | None:
    """The messages in OTLP's JSON form, or None if the data is something else. Damage is added to `warnings`."""
    is_stream = data[:1] < b"\x08" and (_BATCH.match(data, _PREFIX) or data.startswith(_ZSTD, _PREFIX))
    if not is_stream and not _BATCH.match(data):
        return None
    if not (data.startswith(_ZSTD, _PREFIX) or _SPAN_IDS.search(data) or _LOG_IDS.search(data)):
        return None
    from google.protobuf.message import DecodeError

    limits, messages = UnpackLimits(source, settings), _split(data) if is_stream else [data]
    for message in messages:  # all are measured first, as parsing takes long and many times the memory
        with suppress(LogError):  # damage is reported below
            decompress(message, source, limits)
        check_size(limits.size, source, settings, unpacked=True)
    values, damaged = [], []
    for number, message in enumerate(messages, 1):
        try:
            values += _parse(decompress(message, source, UnpackLimits(source, settings))[0])
        except (DecodeError, ValueError, RecursionError):
            damaged.append(number)
    if not values:
        raise LogError(source, _DAMAGED)
    if damaged:
        warnings.append(f"Spans are missing: batch {damaged[0]:,} of the file is damaged or cut off, and was left out.")
    check_nesting(values, source, settings)
    return values


def _split(data: bytes) -> list[bytes]:
    """A message that is cut off is given as empty, since part of one may parse as if it were whole."""
    messages, end = [], 0
    while end < len(data):
        start = end + _PREFIX
        end = start + int.from_bytes(data[end:start])
        if end > start or end > len(data):
            messages.append(data[start:end] if end <= len(data) else b"")
    return messages


def _parse(message: bytes) -> list[Any]:
    """Nothing for metrics, or for logs that belong to no span. An export request has the same bytes as these types."""
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    if not _BATCH.match(message):
        return [json.loads(message)]  # the Collector frames JSON in the same way when it compresses it
    if _SPAN_IDS.search(message):
        return [MessageToDict(TracesData.FromString(message))]
    return [MessageToDict(LogsData.FromString(message))] if _LOG_IDS.search(message) else []
