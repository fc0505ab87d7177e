"""Two runs of one task side by side, and the ways to choose them."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from attribution.core import count, one_line, printable
from attribution.evidence import preview
from attribution.figures.align_two_runs import Action, ActionPair, align, describe, first_difference
from attribution.figures.blame_markers import picks_of
from attribution.figures.run_facts import OUTCOME_WORDS, experiment_name, experiment_names, short_path
from attribution.figures.step_details import compared_arguments
from attribution.figures.text_highlights import word_diff
from attribution.workspace import RunQuery, RunSummary, StoredRun, Trials
from dashboard import components, session
from dashboard.inspect_state import PreparedRun, no_such_run, prepare
from dashboard.session import Overview
from dashboard.views import widgets
from dashboard.views.widgets import open_page

_PAIRS_PER_PAGE, _MOST_CHOICES = 40, 200
_PAIRS_BEFORE_DIFFERENCE = 2
_EXCERPT_WIDTH, _SHORT_WIDTH = 700, 160


def passing_trial(run: StoredRun) -> str | None:
    """For a failed run, the key of a trial of its task that passed."""
    if run.outcome != "failed":
        return None
    trials = Trials(session.workspace().database).passing_trials(run.trajectory.task_key, run.experiment, 1)
    return next(iter(trials), None)


def open_pair(run: str, beside: str) -> None:
    open_page("compare", {"run": run, "beside": beside})


def linked_pair(left: str, right: str) -> None:
    """The two runs that the address names. Either can be exchanged for another run of its task."""
    workspace = session.workspace()
    named = workspace.list_runs(RunQuery(ids=(left, right)))
    others = workspace.other_trials(left, same_experiment=False, limit=_MOST_CHOICES)
    with widgets.toolbar(wrap=True):
        if st.button("Compare", "leave-pair", icon=":material/arrow_back:", type="tertiary"):
            st.switch_page(session.state().pages["compare"])
        if len(named) == 2 and (chosen := _choose([*named, *others], left, right)) != (left, right):
            open_pair(*chosen)
    _side_by_side(left, right)


def pair_picker(overview: Overview) -> None:
    """Any task that has two runs. It starts with one that failed beside one that passed."""
    if not (repeated := overview.repeated_tasks()):
        st.info("No task here has two runs. Open another run of a task, such as a retry or one that succeeded.")
        return
    tasks = {task.key: f"{printable(one_line(task.text, 150))} ({count(task.runs, 'run')})" for task in repeated}
    with widgets.toolbar(wrap=True):
        task = st.selectbox("Task", tasks, format_func=tasks.__getitem__, key="pair-task", label_visibility="collapsed")
        runs = overview.workspace.list_runs(RunQuery(task_key=task), limit=_MOST_CHOICES)
        left = min(runs, key=lambda run: run.outcome != "failed")
        right = min(runs, key=lambda run: (run is left, run.outcome != "succeeded", run.experiment != left.experiment))
        chosen = _choose(runs, left.id, right.id)
    _side_by_side(*chosen)


def _choose(runs: Sequence[RunSummary], *first_choices: str) -> tuple[str, ...]:
    experiments = experiment_names(run.experiment for run in runs)

    def name(run: RunSummary) -> str:
        version = experiment_name(run.experiment, experiments) if len(experiments) > 1 else ""
        place = short_path(run.source) if run.trial is None else f"trial {run.trial}"
        outcome = "" if run.outcome == "unknown" else OUTCOME_WORDS[run.outcome].capitalize()
        number = run.id[:4] + run.id[len(run.transcript) :]
        return printable(" · ".join(filter(None, [outcome, version, place, number])))

    names = {run.id: name(run) for run in sorted(runs, key=lambda run: (run.experiment or "", run.trial or 0))}
    look: dict[str, Any] = {"format_func": names.get, "label_visibility": "collapsed"}
    return tuple(
        st.selectbox(label, names, list(names).index(key), key=f"pair-{label}-{key}", **look)
        for label, key in zip(("Run", "Beside"), first_choices, strict=True)
    )


def _side_by_side(*ids: str) -> None:
    left, right = map(prepare, ids)
    if left is None or right is None:
        components.notice([no_such_run(ids[left is not None])], "no-pair")
        return
    pairs = _aligned(left, right, left.stamp, right.stamp)
    difference = first_difference(pairs)
    from_start = st.session_state.get("whole-pair") == ids
    first = 0 if from_start else max((difference or 0) - _PAIRS_BEFORE_DIFFERENCE, 0)
    caption = "Calls are paired by tool and arguments, whatever was said around them."
    with widgets.paged(len(pairs) - first, _PAIRS_PER_PAGE, caption, (ids, first)) as offset:
        shown = enumerate(pairs[first + offset : first + offset + _PAIRS_PER_PAGE], first + offset)
        data = {
            "summary": describe(pairs),
            "link": f"./compare?run={left.run.key}&beside={right.run.key}",
            "runs": [_run_heading(left), _run_heading(right)],
            "skipped": "" if offset or not first else f"Show {count(first, 'earlier row')}",
            "rows": [_row(pair) | {"first": number == difference} for number, pair in shown],
        }
        click = components.mount("pair", data, on_click_change=lambda: None).get("click")
    if click and "earlier" in click:
        st.session_state["whole-pair"] = ids
        st.rerun()
    widgets.open_clicked_run(click, RunQuery(ids=ids))


@st.cache_resource(max_entries=8, show_spinner="Aligning…")
def _aligned(_left: PreparedRun, _right: PreparedRun, *stamps: str) -> list[ActionPair]:
    return align(_left.run.trajectory, _right.run.trajectory)


def _run_heading(prepared: PreparedRun) -> dict[str, Any]:
    run, workspace = prepared.run, session.workspace()
    verdicts = dict(list(workspace.verdicts(run.key).items())[:1])  # only the most trusted
    picks = picks_of(run, verdicts, workspace.correction(run.key))
    ending = prepared.evidence.ending.summary if run.outcome == "unknown" else ""
    return {
        "id": run.key,
        "name": short_path(run.source),
        "outcome": "" if run.outcome == "unknown" else OUTCOME_WORDS[run.outcome],
        "facts": " · ".join(filter(None, [count(len(run.steps), "step"), ending])),
        "picks": [{"step": pick.step, "kind": pick.kind, "name": pick.name} for pick in picks if not pick.is_guess],
    }


def _row(pair: ActionPair) -> dict[str, Any]:
    texts = _texts(pair)

    def shown(action: Action, side: int) -> dict[str, Any]:
        call = _call(pair, action, side) if action.call else None
        return {"step": action.step.index, "agent": one_line(action.step.agent, 60), "parts": texts[side], "call": call}

    sides = [action and shown(action, side) for side, action in enumerate((pair.left, pair.right))]
    return {"sides": sides, "relation": pair.relation}


def _call(pair: ActionPair, action: Action, side: int) -> dict[str, Any]:
    assert action.call
    assert action.logged
    calls = [(one and pair.differences and one.logged) or action.logged for one in (pair.left, pair.right)]
    rows = compared_arguments(*calls)
    result = action.call.result
    return {
        "tool": one_line(action.call.tool, 80),
        "arguments": [{"name": row["name"], "value": row["values"][side], "differs": row["differs"]} for row in rows],
        "result": preview(result, _SHORT_WIDTH) if result and result is not action.step else "",
        "failed": action.call.rejected,
    }


def _texts(pair: ActionPair) -> list[list[list[str]]]:
    """Long texts are shown from just before they differ. Words are marked only where most are shared."""
    actions = [action for action in (pair.left, pair.right) if action]
    texts = [action.text if action else "" for action in (pair.left, pair.right)]
    shortest = min(map(len, texts))
    differs = next((at for at in range(shortest) if texts[0][at] != texts[1][at]), shortest)
    start = 0 if texts[0] == texts[1] or differs < _EXCERPT_WIDTH // 2 else differs - 120
    is_brief = pair.relation == "same" or all(action.step.purpose == "routing" for action in actions)
    texts = ["…" * bool(start) + one_line(text[start:], _SHORT_WIDTH if is_brief else _EXCERPT_WIDTH) for text in texts]
    changes = word_diff(*texts) if len(actions) == 2 and not actions[0].call else []
    if 3 * sum(len(text) for text, mark in changes if not mark) > max(map(len, texts)):
        return [[part for part in changes if part[1] != other_side] for other_side in ("added", "removed")]
    return [[[text, ""]] if text else [] for text in texts]
