"""Two runs of one task, side by side."""

from typing import Any

import streamlit as st

from attribution.core import clean, count, one_line, printable
from attribution.evaluation import Pair, align
from attribution.evidence import preview
from attribution.figures.highlights import word_diff
from attribution.figures.statements import picks_of
from attribution.workspace import RunQuery
from dashboard import components, session
from dashboard.components.tables import short_name
from dashboard.inspect_state import PreparedRun, prepare
from dashboard.session import Overview
from dashboard.views.widgets import bar, follow, pager

_ROWS, _SHOWN, _LEAD_IN = 40, 700, 2


def linked_pair() -> bool:
    """Show the two runs of a link such as `compare?run=ID&beside=ID`, if that is how the page was reached."""
    if "run" not in st.query_params or "beside" not in st.query_params:
        return False
    st.button("Compare methods", icon=":material/arrow_back:", type="tertiary", on_click=st.query_params.clear)
    _side_by_side(clean(st.query_params["run"]), clean(st.query_params["beside"]))
    return True


def choose_pair(seen: Overview) -> None:
    if not seen.tasks():
        st.info("No task here has two runs. Open another run of a task, such as a retry or one that succeeded.")
        return
    tasks = {task.key: f"{printable(one_line(task.text, 150))} ({count(task.runs, 'run')})" for task in seen.tasks()}
    with bar():
        task = st.selectbox("Task", tasks, format_func=tasks.__getitem__, key="pair-task")
        runs = seen.workspace.list_runs(RunQuery(task_key=task), limit=200)
        names = {run.id: f"{short_name(run.source)} · {run.id[:4]}" for run in runs}
        left = st.selectbox("Run", names, format_func=names.__getitem__, width=290)
        right = st.selectbox("Beside", [run for run in names if run != left], format_func=names.__getitem__, width=290)
    _side_by_side(left, right)


def _side_by_side(*ids: str) -> None:
    left, right = map(prepare, ids)
    if left is None or right is None:
        absent = one_line(ids[left is not None], 40)
        components.notice(
            [f"This workspace has no run with the id {absent}. Open its log on the Runs page."], "no-pair"
        )
        return
    pairs = _aligned(left, right, left.stamp, right.stamp)
    parting = next((number for number, pair in enumerate(pairs) if not pair.same), None)
    first = max((len(pairs) if parting is None else parting) - _LEAD_IN, 0)
    drawing = st.container()
    start = first + pager(len(pairs) - first, _ROWS, "Steps are paired by speaker and wording.", ids)
    data = {
        "summary": _summary(None if parting is None else pairs[parting], parting or 0),
        "link": f"./compare?run={left.run.id}&beside={right.run.id}",
        "runs": [_heading(left), _heading(right)],
        "skipped": first if start == first else 0,
        "rows": [
            {"sides": _sides(left, right, pair), "same": pair.same, "parting": number == parting}
            for number, pair in enumerate(pairs[start : start + _ROWS], start)
        ],
    }
    with drawing:
        follow(components.mount("pair", data, on_pick_change=lambda: None).get("pick"), RunQuery(ids=ids))


@st.cache_resource(max_entries=8, show_spinner="Aligning…")
def _aligned(_left: PreparedRun, _right: PreparedRun, *stamps: str) -> list[Pair]:
    return align(_left.run.trajectory, _right.run.trajectory)


def _summary(parting: Pair | None, shared: int) -> str:
    if parting is None:
        return "The two runs take the same steps."
    return (
        f"The runs part after {count(shared, 'step')} in common."
        if shared
        else "The runs differ from their first step."
    )


def _heading(prepared: PreparedRun) -> dict[str, Any]:
    run, workspace = prepared.run, session.workspace()
    picks = picks_of(run, workspace.verdicts(run.id), workspace.correction(run.id))
    facts = [count(len(run.steps), "step"), run.outcome * (run.outcome != "unknown"), prepared.evidence.ending.summary]
    return {
        "id": run.id,
        "name": short_name(run.source),
        "facts": " · ".join(filter(None, facts)),
        "picks": [{"step": pick.step, "kind": pick.kind, "name": pick.name} for pick in picks],
    }


def _sides(left: PreparedRun, right: PreparedRun, pair: Pair) -> list[dict[str, Any] | None]:
    """Long steps are shown from just before they differ. Words are marked only where most are shared."""
    steps = [
        None if index is None else prepared.run.steps[index]
        for prepared, index in ((left, pair.left), (right, pair.right))
    ]
    texts = [preview(step, 100_000) if step else "" for step in steps]
    differs = next(
        (at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), min(map(len, texts))
    )
    start = 0 if pair.same or differs < _SHOWN // 2 else differs - 120
    width = 160 if pair.same or all(step.purpose == "routing" for step in steps if step) else _SHOWN
    texts = ["…" * bool(start) + one_line(text[start:], width) for text in texts]
    parts = [[[text, ""]] for text in texts]
    if all(steps) and not pair.same:
        changes = word_diff(*texts)
        if 3 * sum(len(text) for text, mark in changes if not mark) > max(map(len, texts)):
            parts = [[part for part in changes if part[1] != foreign] for foreign in ("added", "removed")]
    return [
        {"step": step.index, "agent": one_line(step.agent, 60), "parts": shown} if step else None
        for step, shown in zip(steps, parts, strict=True)
    ]
