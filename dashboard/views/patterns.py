"""The Patterns page: what keeps going wrong?"""

from typing import Any

import streamlit as st

from attribution.core import count, one_line, printable
from attribution.evaluation import ReasonGroup
from attribution.workspace import FACET_TITLES, Facet, Patterns, Share, Whose
from dashboard import components
from dashboard.components.tables import Sheet, sheets
from dashboard.session import MOST_WORDINGS, overview
from dashboard.views.widgets import bar, filters, may_show_verdicts, report_menu, runs_behind

_FEW, _MANY = 8, 100
_WHOSE: dict[tuple[Whose, str | None], str] = {
    ("best", None): "Corrections, else leading verdicts",
    ("correction", None): "Corrections only",
    ("label", None): "Labels only",
}
_NO_MODES = "None yet. Methods that use a model suggest one, and a correction can record one."


def patterns_page() -> None:
    if not may_show_verdicts():
        return
    with bar():
        seen = overview(filters())
        choices = dict(_WHOSE)
        for name in seen.survey.variants:
            choices["verdict", name] = printable(f"Verdicts of {name}")
        whose, variant = st.selectbox(
            "Whose blame",
            choices,
            format_func=choices.__getitem__,
            key="whose",
            label_visibility="collapsed",
            width=270,
            persist_state="session",
        )
        report_menu(seen.query, disabled=not seen.survey.total)
    patterns = seen.patterns(whose, variant)
    if not seen.survey.total or patterns.total < 2:
        st.info(_too_few(seen.survey.total, patterns.total, whose))
        return
    colours = " Green is what a person decided." * any(share.corrected for share in patterns.shares["agent"])
    blamed = f"{patterns.total:,} of {count(seen.survey.total, 'run')} have a blame."
    components.mount(
        "headline", {"text": f"{blamed} {patterns.checks.summary}", "aside": f"Click a line for its runs.{colours}"}
    )
    drawing = st.container()
    themes, more = seen.themes(whose, variant)
    longest = max(len(themes), *map(len, patterns.shares.values()))
    most = _MANY if longest > _FEW and st.toggle("Longer lists", key="longer") else _FEW
    tone = "label" if whose == "label" else "verdict"
    drawn = [_facet(patterns, facet, most, tone) for facet in ("agent", "handoff", "signal", "position", "mode")]
    with drawing:
        pick = sheets([*drawn[:2], _themes(themes[:most], more, patterns, tone), *drawn[2:]], "patterns")
    if pick and "facet" in pick:
        what = f"{FACET_TITLES[pick['facet']]}: {pick['name']}"
        runs_behind(what, {"": patterns.runs_behind(pick["facet"], pick["value"])}, seen.survey.variants)
    elif pick:
        found = [run for theme in themes if theme.example == pick["example"] for run in theme.runs]
        runs_behind(f"Reasons like: {pick['example']}", {"": found}, seen.survey.variants)


def _too_few(runs: int, blamed: int, whose: Whose) -> str:
    if not runs:
        return "No run matches these filters."
    if runs == 1:
        return "A pattern takes more than one run. Open a folder of logs on the Runs page."
    advice = {"label": "Open logs that have labels.", "correction": "Correct some runs on the Review page."}
    found = "only one is" if blamed else "none is"
    return (
        f"A pattern takes several blamed runs, and {found} blamed here. {advice.get(whose, 'Run a method on Compare.')}"
    )


def _facet(patterns: Patterns, facet: Facet, most: int, tone: str) -> Sheet:
    shares = patterns.shares[facet]
    top = max((share.runs for share in shares), default=1)

    def row(share: Share) -> dict[str, Any]:
        pick = {"facet": facet, "value": share.value, "name": share.name} if share.runs else None
        cells: list[dict[str, Any]] = [
            {"text": one_line(share.name, 90), "title": one_line(share.name, 300), "pick": pick},
            {"bar": [[share.corrected / top, "correction"], [(share.runs - share.corrected) / top, tone]]},
            *_counted(share.runs, patterns),
        ]
        rate = {"text": share.rate, "title": f"{count(share.runs, 'blame')} in {count(share.steps, 'step')}"}
        return {"cells": cells + [rate] * (facet == "agent"), "pick": pick}

    rest = shares[most:]
    note = f"And {len(rest):,} more, with {count(sum(share.runs for share in rest), 'run')}." * bool(rest)
    if facet == "mode":
        note = f"A method's failure mode is only a suggestion. {note}" if shares else _NO_MODES
    return {
        "title": "" if shares else FACET_TITLES[facet],
        "headings": [FACET_TITLES[facet], "", "Runs", "Share", *["Per 100 steps"] * (facet == "agent")],
        "rows": list(map(row, shares[:most])),
        "note": note if shares or facet == "mode" else "None of these blames names a step.",
        "look": "tally",
    }


def _themes(themes: list[ReasonGroup], more: bool, patterns: Patterns, tone: str) -> Sheet:
    rows = []
    for theme in themes:
        pick, runs = {"example": theme.example}, len(theme.runs)
        cells = [{"text": theme.example, "pick": pick}, {"bar": [[runs / len(themes[0].runs), tone]]}]
        rows.append({"cells": cells + _counted(runs, patterns), "pick": pick})
    note = "Grouped by wording, with names and values left out." if rows else "No two reasons are alike."
    note += f" Only the {MOST_WORDINGS:,} commonest wordings are counted here; a report counts all." * more
    return {
        "title": "" if rows else "Recurring reasons",
        "headings": ["Recurring reasons, by example", "", "Runs", "Share"],
        "rows": rows,
        "note": note,
        "look": "tally themes wide",
    }


def _counted(runs: int, patterns: Patterns) -> list[dict[str, Any]]:
    return [{"text": f"{runs:,}"}, {"text": f"{runs / patterns.total:.0%}", "tone": "dim"}]
