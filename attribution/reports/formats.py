"""The formats of a report."""

from typing import IO, Literal

from attribution.reports.contents import Report
from attribution.reports.junit import junit
from attribution.reports.markdown import markdown

ReportFormat = Literal["html", "markdown", "junit"]

REPORT_SUFFIXES: dict[ReportFormat, str] = {"html": ".html", "markdown": ".md", "junit": ".xml"}


def write_report(report: Report, format: ReportFormat, file: IO[bytes]) -> None:
    from attribution.reports.html import html  # its figures load plotly, and every command imports this module

    for piece in {"html": html, "markdown": markdown, "junit": junit}[format](report):
        file.write(piece.encode())
