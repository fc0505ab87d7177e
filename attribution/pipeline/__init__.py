"""Importing logs, running methods and scoring: what the commands, the Python API and the dashboard all call."""

from attribution.pipeline.compare_versions import GivenVersion, Version, compare_versions, open_versions
from attribution.pipeline.evaluate import Comparison, evaluate
from attribution.pipeline.find_causes import CauseRecords, cause_records, find_causes, job_for_causes
from attribution.pipeline.import_logs import import_logs
from attribution.pipeline.make_verdict import Runner
from attribution.pipeline.name_causes import CauseNaming
from attribution.pipeline.named_logs import NamedLogs
from attribution.pipeline.run_methods import Job, run_methods
from attribution.pipeline.watch_folders import FolderWatcher
from attribution.pipeline.workers import Workers, WorkersError
