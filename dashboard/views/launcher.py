"""Choosing methods, seeing what they will cost, starting them, and following their progress."""

import re
import time
from collections.abc import Callable, Iterator, Sequence

import streamlit as st

from attribution.core import MisstepError, Settings, Usage, clean, count, digest, dollars, load_settings
from attribution.core.settings import USUAL_EXAMPLES
from attribution.judges import Meter, destination
from attribution.methods import METHODS, get_method
from attribution.pipeline import Job, Runner
from attribution.pipeline.examples import CORRECTED
from attribution.workspace import RunQuery, Trials
from dashboard import components, session
from dashboard.session import interruptibly
from dashboard.views.paste import open_paste, paste_dialog
from dashboard.views.sidebar import current_runner, current_settings, model_offers, with_controls

_JOBS: list[Job] = []
"""Running jobs, and ended ones not yet dismissed. They belong to the server, so they outlive a page and a tab."""
_REFRESH = 5
"""Seconds between redrawing the page while a launch over many runs goes on."""
_COLUMNS = 3
_FIRST_CHOICES = ("auto", "all-at-once", "investigate")
_CORRECTIONS_FOR_EXAMPLES = 5
_UNJUDGED = {"abstained": "named no step", "error": "failed", "pending": "stopped by the limit"}


def launcher(run_ids: Callable[[], Sequence[str]], disabled: bool = False) -> None:
    """The Run methods menu. Until it is opened, no run is listed, nothing is estimated and no model is set up."""
    if st.session_state.pop("launched", False) or "launching" in st.session_state:
        st.session_state["launcher"] = False
    popover = st.popover("Run methods", key="launcher", on_change="rerun", disabled=disabled)
    if popover.open and not disabled:
        with popover, st.container(key="launcher-form", gap="xsmall", width=500):
            _form(run_ids())
    else:
        st.session_state.pop("estimates", None)


def open_launcher(run_ids: Sequence[str]) -> None:
    """Open the menu's form as a dialog, with `auto` ticked."""
    st.session_state.pop("estimates", None)
    st.session_state.update(launching=list(run_ids), ticked=["auto"])


def launcher_dialogs() -> None:
    """They are drawn after the page, so that any part of it can open one."""
    if "launching" in st.session_state:
        _dialog(st.session_state["launching"])
    else:
        paste_dialog()


def start_job(job: Job) -> None:
    _JOBS[:] = [*(other for other in _JOBS if other.running), job]
    job.start()


def job_progress() -> None:
    for job in [job for job in _JOBS if not job.running and _fits_a_toast(job)]:
        _dismiss(job)
        st.toast(_outcome(job).replace("$", r"\$"))
    running = [job for job in _JOBS if job.running]
    with st.container(key="jobs"):  # there even when empty, so that the page below does not move
        if _JOBS:
            st.fragment(_job_rows, run_every=0.6 if running else None)(running, _done_count(running), time.monotonic())


def is_busy(run_id: str) -> bool:
    return any(job.running and run_id in job.run_ids for job in _JOBS)


def destination_notice(job: Job) -> str:
    whose = "This log's text" if len(job.run_ids) == 1 else f"The text of {len(job.run_ids):,} logs"
    examples = " So do parts of other runs, as examples." * bool(job.runner.settings.examples)
    return sending_notice(job.runner, f"{whose} goes", examples)


def sending_notice(runner: Runner, what_goes: str, more: str = "") -> str:
    """What leaves this machine when the runner asks its model."""
    where, leaves = destination(runner.service.model)
    if not leaves:
        return f"The model is on this machine, at {where}."
    masked = "with credentials masked" if runner.settings.mask_secrets else "credentials and all"
    return f"{what_goes} to {where}, {masked}.{more}"


def _close_dialog() -> None:
    st.session_state.pop("launching", None)


@st.dialog("Run methods", on_dismiss=_close_dialog)
def _dialog(run_ids: Sequence[str]) -> None:
    if (ticked := st.session_state.pop("ticked", None)) is not None:
        st.session_state.update({f"method-{name}": name in ticked for name in METHODS})
    with st.container(key="launcher-form", gap="xsmall"):
        _form(run_ids)


@st.fragment
def _form(offered: Sequence[str]) -> None:
    chosen = _chosen_methods(offered)
    settings = current_settings()
    fixes = _typed_fix(offered[0]) if "replay" in chosen and len(offered) == 1 and settings.replay else {}
    settings = settings.model_copy(update={"replay_fixes": fixes})
    with_model = [name for name in chosen if name == "auto" or get_method(name, settings).needs_model]
    run_ids, job = _without_succeeded(offered), None
    _offer_examples(settings)
    if with_model and not settings.model:
        advice = "Name a model in the sidebar (», at the top left), or choose one here."
        components.mount("status_line", {"text": f"{advice} With no key, copy the prompt into any chat."}, "no-model")
        model_offers("launcher")
    elif chosen and run_ids:
        job = _estimated_job(current_runner(replay_fixes=fixes), run_ids, chosen)
    with st.container(horizontal=True, gap="xsmall"):
        label = "Run" if len(offered) == 1 else f"Run on {count(len(run_ids), 'run')}"
        started = st.button(label, key="launch", type="primary", disabled=job is None)
        by_hand = st.button("Copy prompt, paste reply", key="by-hand", disabled=not (with_model and run_ids))
        hint = "Make one verdict of those that each run has already. No model is asked."
        combine = st.button("Combine verdicts", type="tertiary", help=hint, disabled=not run_ids)
    if started and job:
        start_job(job)
    elif combine:
        start_job(Job(current_runner(fuse_stored=True), ["fused"], run_ids))
    elif by_hand:
        open_paste(run_ids, chosen)
    if started or combine or by_hand:
        _close_dialog()
        st.session_state["launched"] = True
        st.rerun()


def _chosen_methods(run_ids: Sequence[str]) -> list[str]:
    free = [name for name, method in METHODS.items() if not method.needs_model and name != "auto"]
    more = [name for name, method in METHODS.items() if method.needs_model and name not in _FIRST_CHOICES]
    unusable = {} if _has_grader(run_ids) else {"checks": "It needs a run with checks, or a trial that passed."}
    return [
        *_method_checkboxes("With no model, at no cost", sorted(free, key=lambda name: name != "checks"), unusable),
        *_method_checkboxes("With a model. auto makes one call, or investigates a very long log", _FIRST_CHOICES),
        *_method_checkboxes("Other methods with a model", more),
    ]


def _method_checkboxes(title: str, names: Sequence[str], unusable: dict[str, str] | None = None) -> Iterator[str]:
    """Yields the names that are checked. `unusable` says why some cannot be."""
    st.caption(title)
    columns = st.columns(_COLUMNS, gap="xsmall")
    for position, name in enumerate(names):
        column, why_not = columns[position * _COLUMNS // len(names)], (unusable or {}).get(name, "")
        hint = re.sub(r"[\\`*_\[\]<>$!:~]", r"\\\g<0>", METHODS[name].summary)  # a plug-in's summary is not Markdown
        hint, key = f"{hint} {why_not}".strip(), f"method-{name}"
        if column.checkbox(name, key=key, help=hint, disabled=bool(why_not), persist_state="session") and not why_not:
            yield name


def _has_grader(run_ids: Sequence[str]) -> bool:
    """Whether `checks` may have something to go by on any of these runs."""
    workspace = session.workspace()
    if len(run_ids) == 1:
        run = workspace.run(run_ids[0])
        return run is not None and Runner(workspace).gradings.explains(run)
    most_failed = workspace.list_runs(RunQuery(ids=tuple(run_ids), sort="failed_checks", descending=True), limit=1)
    return any(run.failed_checks for run in most_failed) or bool(Trials(workspace.database).failed_trials(run_ids))


def _without_succeeded(run_ids: Sequence[str]) -> Sequence[str]:
    """Unless the user asks for them. One that has a label or a correction is kept, so that it can be scored."""
    workspace, ids = session.workspace(), tuple(run_ids)
    passed = set(workspace.ids(RunQuery(ids=ids, outcome="succeeded")))
    passed -= set(workspace.ids(RunQuery(ids=ids, outcome="succeeded", only="judged"))) if passed else set()
    label = f"Also judge {count(len(passed), 'run')} that passed" if ids[1:] else "This run passed. Judge it anyway"
    hint = "A method blames a step even where nothing went wrong."
    if not passed or st.checkbox(label, session.state().opened.include_succeeded, key="also-succeeded", help=hint):
        return run_ids
    return [run_id for run_id in run_ids if run_id not in passed]


def _offer_examples(settings: Settings) -> None:
    corrections, initial = session.workspace().count_runs(CORRECTED), load_settings().examples
    if corrections < _CORRECTIONS_FOR_EXAMPLES and not initial and not settings.examples:
        return
    label = "Show the model similar corrected runs, as examples"
    hint = "Corrected or labelled runs of the same system, never of the same task. Compare shows whether they help."
    st.checkbox(label, bool(initial), key="use-examples", help=hint, persist_state="session")
    most = count(initial or USUAL_EXAMPLES, "other run")
    st.caption(f"This sends other runs' text: the task, the blamed step and the reason of up to {most} with each log.")


def _typed_fix(run_id: str) -> dict[int, str]:
    """The selected step's message, if the user has corrected it."""
    run, cursor = session.workspace().run(run_id), session.state().cursor
    if run is None or cursor is None or cursor.run != run_id:
        return {}
    original = run.steps[cursor.step].text
    label = f"To test step {cursor.step} alone, correct its message. Otherwise the model repairs the top suspects."
    typed = clean(st.text_area(label, original, key=f"fix-{run_id}-{cursor.step}", persist_state="session"))
    return {cursor.step: typed} if typed.split() != original.split() else {}


def _estimated_job(runner: Runner, run_ids: Sequence[str], chosen: list[str]) -> Job | None:
    """Show the estimate, and return the job; or show why there can be none."""
    try:
        with st.spinner("Estimating…"):
            job = interruptibly(lambda: Job(runner, chosen, run_ids))
            estimates = {name: usage for name, usage in _estimate(job).items() if job.runner.uses_model(name)}
    except MisstepError as error:
        components.notice([with_controls(str(error))], key="cannot-launch")
        return None
    total = Meter()
    for usage in estimates.values():
        total.count(usage)
    lines = [destination_notice(job)] if total.calls else ["These verdicts are stored already."] if estimates else []
    if estimates and not job.runner.service.budget.covers(total.calls, total.cost):
        lines.append("That may be more than the sidebar's limit. The launch stops there, and can go on later.")
    data = {
        "head": [f"At most{', about' * job.sampled}", "Calls", "Tokens", "Cost"],
        "rows": [_estimate_row(name, usage) for name, usage in estimates.items()],
        "total": len(estimates) > 1 and _estimate_row("Together", total.usage),
        "lines": lines,
    }
    components.mount("estimate", data)
    return job


def _estimate(job: Job) -> dict[str, Usage]:
    """Remembered while the launcher is open, so that checking one more method estimates only that one."""
    known = st.session_state.setdefault("estimates", {})
    stamp = digest(list(job.run_ids), job.runner.settings.model_dump_json())
    if new := [name for name in job.methods if (stamp, name) not in known]:
        found = interruptibly(Job(job.runner, new, job.run_ids).estimate)
        known |= {(stamp, name): usage for name, usage in found.items()}
    return {name: known[stamp, name] for name in job.methods}


def _estimate_row(name: str, usage: Usage) -> list[str]:
    return [name, f"{usage.calls:,}", f"{usage.tokens:,}", dollars(usage.cost)]


def _fits_a_toast(job: Job) -> bool:
    """A single run's verdicts show on its page, so its job needs a row of its own only to say what went wrong."""
    return len(job.run_ids) == 1 and not job.stopped and not job.problems


def _done_count(jobs: list[Job]) -> int:
    return sum(done.total() for job in jobs for done in job.done.values())


def _job_rows(running: list[Job], drawn_count: int, drawn_at: float) -> None:
    delay = 0 if all(len(job.run_ids) == 1 for job in running) else _REFRESH
    stale = _done_count(running) != drawn_count and time.monotonic() - drawn_at > delay
    if stale or not all(job.running for job in running):
        st.rerun()
    for job in list(_JOBS):
        key = f"job-{id(job)}"
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            if job.running:
                _progress(job, key)
            else:
                components.mount("status_line", {"text": _outcome(job)}, key=key)
                if st.button("Dismiss", key=f"dismiss-{key}", type="tertiary"):
                    _dismiss(job)
                    st.rerun()
        problems = [*filter(None, [job.stopped]), *job.problems]
        components.notice(list(map(with_controls, problems)), key=f"problems-{key}")


def _progress(job: Job, key: str) -> None:
    total = len(job.run_ids)
    waiting = [name for name in job.methods if job.done[name].total() < total and not job.cancelled[name].is_set()]
    done = sum(total if name not in waiting else job.done[name].total() for name in job.methods)
    spent = f" · {job.spent.summary}" if job.spent.calls else ""
    text = f"{_tally(job)}{spent}".replace("$", r"\$")
    st.progress(done / (total * len(job.methods)), text, width=400)
    for name in waiting:
        cancel = job.cancelled[name].set
        st.button(f"Cancel `{name}`", key=f"cancel-{name}-{key}", icon=":material/close:", on_click=cancel)


def _tally(job: Job) -> str:
    """Only a verdict that names a step counts as one."""
    counts = {status: sum(done[status] for done in job.done.values()) for status in ("ok", *_UNJUDGED)}
    made = f"{counts['ok']:,} of {count(len(job.run_ids) * len(job.methods), 'verdict')} made"
    made += f" ({job.guesses:,} with no cause found)" * (job.guesses > 0 and not session.is_blind())
    return ", ".join([made, *(f"{counts[status]:,} {words}" for status, words in _UNJUDGED.items() if counts[status])])


def _outcome(job: Job) -> str:
    is_cut_short = _done_count([job]) < len(job.run_ids) * len(job.methods)
    rest = "" if not is_cut_short else ", the rest not run" if job.stopped else ", the rest cancelled"
    spent = f" {job.spending_summary}" if job.spent.calls or job.avoided_runs else ""
    return f"{_tally(job)}{rest}.{spent}"


def _dismiss(job: Job) -> None:
    _JOBS[:] = [other for other in _JOBS if other is not job]
