"""Runs by methods: the grid on Compare, and the dialog that shows the runs behind any figure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from attribution.core import count
from attribution.evaluation import STATUS_WORDS, Against, Blame, Case, is_right
from attribution.workspace import RunQuery
from dashboard import components, session
from dashboard.components.sheets import sheets, step_cell, summary_cell
from dashboard.views.filters import pager

_SET_ASIDE = {"unsure": "unsure", "not_agent": "not an agent"}


def grid(query: RunQuery, total: int, variants: Sequence[str], against: Against, key: str, size: int = 25) -> None:
    """A page of runs, those on which the methods disagree most first."""
    workspace, query = session.workspace(), replace(query, sort="disagreement", descending=True)
    table = st.container()
    offset = pager(total, size, f"{count(total, 'run')}, disagreements first", (key, query))
    runs = workspace.list_runs(query, offset, size)
    cases = {case.id: case for case in workspace.survey(RunQuery(ids=tuple(run.id for run in runs))).cases()}
    truths = [kind for kind in ("label", "correction") if any(getattr(case, kind) for case in cases.values())]
    rows = []
    for run in (run for run in runs if run.id in cases):
        case = cases[run.id]
        agreement = (
            {"text": f"split {run.picks} ways", "tone": "signal"} if run.picks > 1 else {"text": "agree", "tone": "dim"}
        )
        cells = [summary_cell(run), *[agreement if run.verdicts > 1 else {"text": ""}] * (len(variants) > 1)]
        cells += [_truth_cell(case, getattr(case, kind), kind) for kind in truths]
        cells += [_verdict_cell(case, case.verdicts.get(variant), against) for variant in variants]
        rows.append({"cells": cells, "pick": {"run": run.id}})
    headings = ["Run", *["Methods"] * (len(variants) > 1), *map(str.capitalize, truths), *variants]
    with table:
        follow(sheets([{"headings": headings, "rows": rows, "look": "wide runs"}], key), query)


def follow(pick: Mapping[str, Any] | None, query: RunQuery) -> None:
    """Open a run that was clicked. On Inspect, the next run is then the next of this list."""
    if pick and "run" in pick:
        state = session.state()
        state.query, state.address = query, {}
        st.switch_page(state.pages["inspect"], query_params={key: str(value) for key, value in pick.items()})


@st.dialog("The runs behind this figure", width="large")
def runs_behind(
    what: str, groups: Mapping[str, Sequence[str]], variants: Sequence[str], against: Against = "both"
) -> None:
    """`groups` holds ids under a word of ours, such as right or wrong."""
    components.mount("headline", {"text": what}, key="behind-what")
    filled = {word: ids for word, ids in groups.items() if ids}
    if not filled:
        st.info("No run counts here.")
        return
    word = next(iter(filled))
    if word:
        labels = {word: f"{word.capitalize()} ({len(ids):,})" for word, ids in filled.items()}
        chosen = st.segmented_control(
            "Which runs",
            labels,
            format_func=labels.__getitem__,
            default=word,
            required=True,
            label_visibility="collapsed",
        )
        word = chosen or word
    grid(RunQuery(ids=tuple(filled[word])), len(filled[word]), variants, against, "behind", size=10)
    if st.button(
        "Narrow the pages to these runs", help="Then you can run methods on them, review them or report them."
    ):
        session.state().chosen = tuple(filled[word])
        st.rerun()


def _truth_cell(case: Case, truth: Blame | None, tone: str) -> dict[str, Any]:
    if truth is None or truth.status != "ok":
        return {"text": _SET_ASIDE[truth.status] if truth else "", "tone": tone}
    agents = truth.agent or ", ".join(dict.fromkeys(agent for agent, _ in truth.faults))
    return step_cell(case.id, agents, truth.step, tone)


def _verdict_cell(case: Case, said: Blame | None, against: Against) -> dict[str, Any]:
    if said is None or said.status != "ok":
        return {"text": STATUS_WORDS[said.status if said else "missing"], "tone": "dim"}
    truth = case.truth(against)
    tone, sign = ("", "") if truth is None else ("", "✓") if is_right(truth, said) else ("verdict", "✗")
    sure = {} if said.confidence is None else {"title": f"{said.confidence:.0%} sure"}
    return step_cell(case.id, said.agent, said.step, tone, sign) | sure
