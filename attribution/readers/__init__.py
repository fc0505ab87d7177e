"""Bytes to runs: decode, detect the format, and map it to steps."""

from attribution.readers.files import Skipped, read_bytes, read_found, read_paths, samples_folder
from attribution.readers.intake import SAMPLES, Intake, collection_of

__all__ = ["SAMPLES", "Intake", "Skipped", "collection_of", "read_bytes", "read_found", "read_paths", "samples_folder"]
