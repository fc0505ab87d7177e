"""Tables of figures and of runs, whose cells can be clicked."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from attribution.core import one_line, printable
from attribution.evaluation import tables
from attribution.workspace import RunSummary
from dashboard.components import mount

Sheet = dict[str, Any]
"""`title`, `headings`, `rows`, `note` and `look`. See scripts/sheets.js for what a cell can have."""


def sheets(drawn: Sequence[Sheet], key: str) -> Any:
    """Returns the `pick` of the cell that was just clicked, if one was."""
    return mount("sheets", drawn, key, on_pick_change=lambda: None).get("pick")


def score_sheet(table: tables.Table, look: str = "") -> Sheet:
    """In the `wide` look, a share that has an interval is also drawn on a scale."""

    def cell(made: tables.Cell) -> dict[str, Any]:
        scale = {"share": made.share, "interval": made.interval} if made.interval and look == "wide" else {}
        return {"text": made.text, "aside": made.aside, "pick": made.behind} | scale

    rows = [{"cells": list(map(cell, row.cells)), "dim": row.baseline} for row in table.rows]
    return {
        "title": table.title,
        "headings": table.headings,
        "rows": rows,
        "note": table.note,
        "look": f"scores {look}",
    }


def short_name(path: str) -> str:
    """A file with its folder."""
    return printable("/".join(PurePath(path).parts[-2:]))


def run_cell(run_id: str, source: str, under: str = "") -> dict[str, Any]:
    return {"text": short_name(source), "under": under, "title": source, "pick": {"run": run_id}, "link": True}


def summary_cell(run: RunSummary) -> dict[str, Any]:
    return run_cell(run.id, run.source, one_line(run.task, 200))


def step_cell(run_id: str, agent: str | None, step: int | None, tone: str = "", sign: str = "") -> dict[str, Any]:
    """It opens the run at that step."""
    pick = {"run": run_id} | ({} if step is None else {"step": step})
    text = "no step" if step is None else f"step {step}"
    return {"text": f"{text} {sign}".strip(), "under": one_line(agent or "", 40), "tone": tone, "pick": pick}
