"""Saying which column of a table holds what, with a preview of the steps that result."""

from collections.abc import Mapping

import streamlit as st

from attribution.core import MisstepError, Run, clean, count, one_line
from attribution.readers import FIELDS, Table, guess_columns, load_runs

_TITLES = {
    "agent": "Speaker",
    "text": "Message",
    "run": "Run id",
    "step": "Step number",
    "tool": "Tool call",
    "arguments": "Tool arguments",
    "result": "Tool result",
    "input": "Model input",
    "steps": "List of steps",
}
_ACROSS = 7
_SHOWN = 6


def column_mapping(table: Table, given: Mapping[str, str], key: str, expanded: bool) -> dict[str, str] | None:
    """Returns the mapping when the user asks to open the table with it."""
    guessed, headings = guess_columns(table, given), table.columns
    with st.expander("Map the columns", expanded=expanded, icon=":material/view_column:", key=key):
        chosen = {}
        for position, name in enumerate(FIELDS):
            if position % _ACROSS == 0:
                places = st.columns(_ACROSS, gap="xsmall")
            chosen[name] = places[position % _ACROSS].selectbox(
                _TITLES.get(name, name.capitalize()),
                ["", *headings],
                index=headings.index(guessed[name]) + 1 if name in guessed else 0,
                format_func=lambda heading: clean(heading) or "–",
                key=f"{key}-{name}",
            )
        runs = _preview(table, chosen)
        if runs:
            _show_steps(runs)
        else:
            st.caption("Pick the speaker and the message, or the column that holds each run's list of steps.")
            rows = [{clean(name): _cell(row.get(name)) for name in headings} for row in table.rows[:_SHOWN]]
            st.dataframe(rows, hide_index=True)
        return chosen if st.button("Open with these columns", type="primary", disabled=not runs) else None


def _preview(table: Table, columns: dict[str, str]) -> list[Run]:
    if not (columns["steps"] or (columns["text"] and (columns["agent"] or columns["role"]))):
        return []
    try:
        return list(load_runs(table.rows, columns=columns))
    except MisstepError:
        return []


def _show_steps(runs: list[Run]) -> None:
    first = runs[0]
    st.caption(
        f"Preview: the first rows make {count(len(runs), 'run')}. The first has {count(len(first.steps), 'step')}."
    )
    if first.task:
        st.text(f"Task: {one_line(first.task, 160)}")
    rows = [{"Step": s.index, "Agent": s.agent, "Text": _cell(s.content)} for s in first.steps[:_SHOWN]]
    widths = {"Step": 60, "Agent": 160, "Text": 760}
    st.dataframe(rows, hide_index=True, column_config={name: {"width": width} for name, width in widths.items()})


def _cell(value: object) -> str:
    return "" if value is None else clean(one_line(str(value), 200))
