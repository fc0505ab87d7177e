"""Choosing methods, seeing what they will cost, starting them, and following their progress."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import streamlit as st

from attribution.core import MisstepError, Usage, clean, count, digest, dollars, one_line
from attribution.judges import Deferred, Meter, destination
from attribution.methods import METHODS, get_method
from attribution.pipeline import Job, Runner, run_methods
from dashboard import components, session
from dashboard.session import interruptibly, snapshot
from dashboard.views.sidebar import current_runner, current_settings

_JOBS: list[Job] = []
"""Running jobs, and ended ones not yet dismissed. They belong to the server, so they outlive a page and a tab."""
_REFRESH = 5
"""Seconds between redrawing the page while a launch over many runs goes on."""
_COLUMNS = 3


@dataclass
class _PasteSession:
    """Methods run with no key: the user copies each prompt into any chat, and pastes its reply back."""

    run_id: str
    methods: list[str]
    """Those that have not finished."""
    deferred: Deferred = field(default_factory=lambda: Deferred("Ask the chat again, and paste its whole reply."))
    replies: int = 0


def launcher(run_ids: Callable[[], Sequence[str]], disabled: bool = False) -> None:
    """The Run methods menu. Until it is opened, no run is listed, nothing is estimated and no model is set up."""
    if st.session_state.pop("launched", False):
        st.session_state["launcher"] = False
    popover = st.popover("Run methods", key="launcher", on_change="rerun", disabled=disabled)
    if popover.open and not disabled:
        with popover, st.container(key="launcher-form", gap="xsmall", width=500):
            _form(run_ids())
    else:
        st.session_state.pop("estimates", None)
    if "pasting" in st.session_state:
        _paste_dialog(st.session_state["pasting"])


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


def start_paste(run_id: str, methods: list[str]) -> None:
    st.session_state["pasting"] = _PasteSession(run_id, methods)


def destination_notice(job: Job) -> str:
    where, leaves = destination(job.runner.service.model)
    if not leaves:
        return f"The model is on this machine, at {where}."
    masked = "with credentials masked" if job.runner.settings.mask_secrets else "credentials and all"
    whose = "This log's text" if len(job.run_ids) == 1 else f"The text of {len(job.run_ids):,} logs"
    return f"{whose} goes to {where}, {masked}."


@st.fragment
def _form(run_ids: Sequence[str]) -> None:
    settings = current_settings()
    free = [name for name, method in METHODS.items() if not method.needs_model and name != "auto"]
    paid = ["auto"] * bool(settings.model) + [name for name, method in METHODS.items() if method.needs_model]
    chosen = [*_method_checkboxes("Free", free), *_method_checkboxes("With a model", paid)]
    fixes = _typed_fix(run_ids[0]) if "replay" in chosen and len(run_ids) == 1 and settings.replay else {}
    settings = settings.model_copy(update={"replay_fixes": fixes})
    with_model = [name for name in chosen if get_method(name, settings).needs_model]
    job = None
    if with_model and not settings.model:
        advice = "Name a model in the sidebar (» Model, at the top left)"
        advice += ", or use any chat by hand, with no key." if len(run_ids) == 1 else "."
        components.mount("status_line", {"text": advice}, key="no-model")
    elif chosen:
        job = _estimated_job(current_runner(replay_fixes=fixes), run_ids, chosen)
    with st.container(horizontal=True, gap="xsmall"):
        label = "Run" if len(run_ids) == 1 else f"Run on {count(len(run_ids), 'run')}"
        started = st.button(label, key="launch", type="primary", disabled=job is None)
        by_hand = len(run_ids) == 1 and st.button("Copy prompt, paste reply", key="by-hand", disabled=not with_model)
        combine = st.button("Combine verdicts", type="tertiary", help="Fuse those that are stored already, at no cost.")
    if started and job:
        start_job(job)
    elif combine:
        start_job(Job(current_runner(fuse_stored=True), ["fused"], run_ids))
    elif by_hand:
        start_paste(run_ids[0], [name for name in chosen if name != "auto"])
    if started or combine or by_hand:
        st.session_state["launched"] = True
        st.rerun()


def _method_checkboxes(title: str, names: list[str]) -> Iterator[str]:
    """Yields the names that are checked."""
    st.caption(title)
    columns = st.columns(_COLUMNS, gap="xsmall")
    for position, name in enumerate(names):
        column = columns[position * _COLUMNS // len(names)]
        hint = re.sub(r"[\\`*_\[\]<>$!:~]", r"\\\g<0>", METHODS[name].summary)  # a plug-in's summary is not Markdown
        if column.checkbox(name, key=f"method-{name}", help=hint, persist_state="session"):
            yield name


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
        components.notice([str(error)], key="cannot-launch")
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
    """A single run's verdicts, failed ones too, show on its page, so its job needs no row of its own."""
    return len(job.run_ids) == 1 and not job.stopped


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
        if not _fits_a_toast(job):
            components.notice([*filter(None, [job.stopped]), *job.problems], key=f"problems-{key}")


def _progress(job: Job, key: str) -> None:
    total = len(job.run_ids)
    waiting = [name for name in job.methods if job.done[name].total() < total and not job.cancelled[name].is_set()]
    done = sum(total if name not in waiting else job.done[name].total() for name in job.methods)
    spent = f" · {job.spent.summary}" if job.spent.calls else ""
    text = f"{_done_count([job]):,} of {count(total * len(job.methods), 'verdict')}{spent}".replace("$", r"\$")
    st.progress(done / (total * len(job.methods)), text, width=400)
    for name in waiting:
        cancel = job.cancelled[name].set
        st.button(f"Cancel `{name}`", key=f"cancel-{name}-{key}", icon=":material/close:", on_click=cancel)


def _outcome(job: Job) -> str:
    words = {"ok": "", "abstained": " abstained", "pending": " pending", "error": " failed"}
    counts = {status: sum(done[status] for done in job.done.values()) for status in words}
    parts = [f"{n:,}{words[status]}" for status, n in counts.items() if n and status != "ok"]
    if _done_count([job]) < len(job.run_ids) * len(job.methods):
        parts.append("the rest cancelled")
    spent = f" {job.spending_summary}" if job.spent.calls or job.avoided_runs else ""
    return f"{', '.join([count(counts['ok'], 'verdict') + ' in', *parts])}.{spent}"


def _dismiss(job: Job) -> None:
    _JOBS[:] = [other for other in _JOBS if other is not job]


def _end_paste() -> None:
    st.session_state.pop("pasting", None)


@st.dialog("Copy the prompt, paste the reply", width="large", on_dismiss=_end_paste)
def _paste_dialog(paste: _PasteSession) -> None:
    hint = "Optional. It names the verdict, and keeps one chat's replies apart from another's."
    chat = st.text_input("Which chat?", key="chat-name", placeholder=hint, persist_state="session")
    try:
        with st.spinner("Writing the prompt…"):
            problem = _advance(paste, f"pasted {one_line(clean(chat), 40)}".strip())
    except MisstepError as error:
        components.notice([str(error)], key="paste-failure")
        return
    if not paste.methods:
        _end_paste()
        st.rerun()
    deferred = paste.deferred
    name, waiting = next(iter(deferred.waiting)), len(deferred.waiting)
    more = f" {waiting - 1:,} more follow in this round." * (waiting > 1)
    prompt, reply = st.columns(2)
    with prompt:
        st.caption(f"Prompt {paste.replies + 1}, for `{paste.methods[0]}`. Paste it into a new chat.{more}")
        st.code(deferred.prompt(name), language=None, wrap_lines=True, height=325)
        components.mount("copy", {"label": "Copy the prompt", "text": deferred.prompt(name)})
    with reply, st.form(f"reply-{paste.replies}", border=False):
        st.caption("The chat's reply. Replies are kept, so you can close this and go on later.")
        key = f"pasted-{paste.replies}"
        st.text_area("Reply", key=key, height=325, label_visibility="collapsed")
        st.form_submit_button("Use this reply", type="primary", on_click=lambda: deferred.paste(name, snapshot()[key]))
    components.notice([problem] if problem else [], key="unusable-reply")


def _advance(paste: _PasteSession, model: str) -> str | None:
    """Run the methods until one needs another reply. Returns what is wrong with the last reply, if anything."""
    # One call at a time, so that step-by-step asks for no step past the error.
    limits = {"max_cost": None, "max_calls": None, "concurrency": 1}
    changes = {"model": model, "api_base": None, "model_kind": "chat"} | limits
    workspace, deferred = session.workspace(), paste.deferred
    runner = Runner(workspace, current_settings().model_copy(update=changes), deferred=deferred, stores_failures=False)
    runner.check(paste.methods)
    while paste.methods and workspace.resolve_id(paste.run_id):
        deferred.waiting.clear()
        [(_, [verdict])] = run_methods(Job(runner, paste.methods[:1], [paste.run_id]))
        answered = bool(deferred.replies) and verdict.status != "error"
        deferred.replies.clear()
        paste.replies += answered
        if deferred.waiting:
            return verdict.reason if verdict.status == "error" else None
        if verdict.status == "error":
            raise MisstepError(verdict.reason)
        paste.methods.pop(0)
    paste.methods.clear()
    return None
