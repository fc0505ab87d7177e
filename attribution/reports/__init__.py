"""Reports in HTML, Markdown and JUnit, and exports of corrections as labelled runs and of runs as cases."""

from attribution.reports.cases import cases
from attribution.reports.export_corrections import (
    EXPORT_FORMATS,
    ExportFormat,
    labelled_records,
    labelled_runs,
    write_export,
    write_folder,
)
from attribution.reports.fix_prompt import fix_prompt
from attribution.reports.markdown import version_markdown
from attribution.reports.output import check_target, output_file, output_folder, write_report
from attribution.reports.report import REPORT_SUFFIXES, Report, ReportFormat
