"""What is handed to others: reports in HTML, Markdown and JUnit, and corrections as labelled runs."""

from attribution.reports.contents import Report
from attribution.reports.exports import EXPORT_FORMATS, ExportFormat, labelled_runs, write_export, write_folder
from attribution.reports.formats import REPORT_SUFFIXES, ReportFormat, write_report
from attribution.reports.output import check_target, whole_file, whole_folder

__all__ = [
    "EXPORT_FORMATS",
    "REPORT_SUFFIXES",
    "ExportFormat",
    "Report",
    "ReportFormat",
    "check_target",
    "labelled_runs",
    "whole_file",
    "whole_folder",
    "write_export",
    "write_folder",
    "write_report",
]
