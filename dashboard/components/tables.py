"""Tables of figures and of runs, whose cells can be clicked."""

from collections.abc import Sequence
from typing import Any

from attribution.core import one_line
from attribution.evaluation import tables
from attribution.figures.run_facts import run_name, short_path
from dashboard.components import mount

TableData = dict[str, Any]
"""`title`, `headings`, `rows`, `note` and CSS `classes`. See scripts/tables.js for what a cell can have."""


def show_tables(data: Sequence[TableData], key: str) -> Any:
    """Returns the `click` value of the cell or row that was just clicked, if any."""
    return mount("tables", data, key, on_click_change=lambda: None).get("click")


def score_table(table: tables.Table, classes: str = "") -> TableData:
    """With the class `wide`, a share that has an interval is also drawn on a scale."""

    def cell(score: tables.Cell) -> dict[str, Any]:
        scale = {"share": score.share, "interval": score.interval} if score.interval and classes == "wide" else {}
        return {"text": score.text, "aside": score.aside, "click": score.behind} | scale

    rows = [{"cells": list(map(cell, row.cells)), "dim": row.baseline} for row in table.rows]
    texts = {"title": table.title, "headings": table.headings, "note": table.note}
    return texts | {"rows": rows, "classes": f"scores {classes}"}


def run_cell(run_id: str, source: str, task: str = "") -> dict[str, Any]:
    name, path = run_name(source, task), short_path(source)
    under = one_line(task, 200) if name == path else path
    return {"text": name, "under": under, "title": source, "click": {"run": run_id}, "link": True}


def step_cell(run_id: str, agent: str | None, step: int | None, tone: str = "", sign: str = "") -> dict[str, Any]:
    """A click opens the run at that step."""
    click = {"run": run_id} | ({} if step is None else {"step": step})
    text = "no step" if step is None else f"step {step}"
    return {"text": f"{text} {sign}".strip(), "under": one_line(agent or "", 40), "tone": tone, "click": click}
