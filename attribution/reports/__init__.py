"""Reports in HTML, Markdown and JUnit, and exports of corrections as labelled runs."""

from attribution.reports.exports import EXPORT_FORMATS, ExportFormat, labelled_runs, write_export, write_folder
from attribution.reports.output import (
    REPORT_SUFFIXES,
    ReportFormat,
    check_target,
    whole_file,
    whole_folder,
    write_report,
)
from attribution.reports.report import Report
