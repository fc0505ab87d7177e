"""Bytes to runs: unpack, decode, detect the format, and map it to steps."""

from attribution.readers.decoding.tables import Table
from attribution.readers.detection.claims import FORMAT_NAMES
from attribution.readers.detection.columns import FIELDS, guess_columns
from attribution.readers.files import File, in_memory, paths_under, samples_folder
from attribution.readers.intake import SAMPLES, Intake, collection_of
from attribution.readers.loading import load_agent_log, load_runs
from attribution.readers.options import ReadOptions
from attribution.readers.receipts import Receipt, status

__all__ = [
    "FIELDS",
    "FORMAT_NAMES",
    "SAMPLES",
    "File",
    "Intake",
    "ReadOptions",
    "Receipt",
    "Table",
    "collection_of",
    "guess_columns",
    "in_memory",
    "load_agent_log",
    "load_runs",
    "paths_under",
    "samples_folder",
    "status",
]
