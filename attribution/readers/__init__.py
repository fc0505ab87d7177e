"""Bytes to runs: unpack, decode, detect the format, and map it to steps."""

from attribution.readers.decoding.tables import Table
from attribution.readers.detection.claims import FORMAT_NAMES
from attribution.readers.detection.columns import FIELDS, guess_columns
from attribution.readers.files import File, in_memory, samples_folder
from attribution.readers.intake import SAMPLES, Intake, collection_of
from attribution.readers.loading import load_agent_log, load_runs
from attribution.readers.options import ReadOptions

__all__ = [
    "FIELDS",
    "FORMAT_NAMES",
    "SAMPLES",
    "File",
    "Intake",
    "ReadOptions",
    "Table",
    "collection_of",
    "guess_columns",
    "in_memory",
    "load_agent_log",
    "load_runs",
    "samples_folder",
]
