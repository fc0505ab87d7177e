"""Bytes to runs: unpack, decode, detect the format, and map it to steps."""

from attribution.readers.columns import FIELDS, guess_columns
from attribution.readers.format_table import FORMAT_NAMES
from attribution.readers.growing_logs import GrowingLog, GrowingLogs
from attribution.readers.input_files import (
    File,
    FileRecord,
    ReadOptions,
    file_status,
    in_memory,
    paths_under,
    samples_folder,
)
from attribution.readers.load import SAMPLES, FindRecords, FoundRun, ImportResult, Logs, load_agent_log, load_runs
from attribution.readers.read_inputs import NO_LOGS, Log
from attribution.readers.tables import Table
