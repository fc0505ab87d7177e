"""Reports and exports as downloads. A file is made only when its button is pressed."""

from functools import partial
from io import BytesIO

import streamlit as st

from attribution import reports
from attribution.core import Settings
from attribution.workspace import RunQuery, Workspace
from dashboard import session
from dashboard.views.sidebar import current_settings

_REPORTS: dict[reports.ReportFormat, str] = {
    "html": "HTML, with transcripts; opens offline",
    "markdown": "Markdown, for an issue",
    "junit": "JUnit XML, for CI",
}
_EXPORTS: dict[reports.ExportFormat, str] = {
    "jsonl": "JSON Lines",
    "csv": "CSV",
    "parquet": "Parquet",
    "who-and-when": "Who&When JSON",
}


def report_menu(query: RunQuery, disabled: bool = False) -> None:
    settings = current_settings()
    with st.popover("Report", key="report", disabled=disabled):
        for format, label in _REPORTS.items():
            make = partial(_report, session.workspace(), query, settings, format)
            _button(label, make, f"misstep-report{reports.REPORT_SUFFIXES[format]}", f"report-{format}")


def export_menu(query: RunQuery, disabled: bool) -> None:
    with st.popover("Export corrections", key="export", disabled=disabled):
        for format, label in _EXPORTS.items():
            make = partial(_export, session.workspace(), query, format)
            _button(label, make, f"misstep-corrections{reports.EXPORT_FORMATS[format]}", f"export-{format}")
        st.caption("An export holds the runs' whole text, credentials included.")


def _button(label: str, make: "partial[bytes]", name: str, key: str) -> None:
    st.download_button(label, make, name, key=key, on_click="ignore", type="tertiary", icon=":material/download:")


def _report(workspace: Workspace, query: RunQuery, settings: Settings, format: reports.ReportFormat) -> bytes:
    file = BytesIO()
    reports.write_report(reports.Report(workspace, query, settings=settings), format, file)
    return file.getvalue()


def _export(workspace: Workspace, query: RunQuery, format: reports.ExportFormat) -> bytes:
    file = BytesIO()
    reports.write_export(reports.labelled_runs(workspace, query), format, file)
    return file.getvalue()
