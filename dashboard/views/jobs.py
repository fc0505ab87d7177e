"""Launches under way. They belong to the server, so they outlive a page and a tab."""

import time

import streamlit as st

from attribution.core import count
from attribution.workspace import Job
from dashboard import components

_JOBS: list[Job] = []
"""Those that run, and those that have ended and have not been seen yet."""

_REFRESH = 5
"""Seconds between redrawing the page while a launch over many runs goes on."""


def start(job: Job) -> None:
    _JOBS[:] = [*(other for other in _JOBS if other.running), job]
    job.start()


def job_progress() -> None:
    for job in [job for job in _JOBS if not job.running and _is_brief(job)]:
        _dismiss(job)
        st.toast(_outcome(job).replace("$", r"\$"))
    running = [job for job in _JOBS if job.running]
    with st.container(key="jobs"):  # there even when empty, so that the page below keeps its place
        if _JOBS:
            st.fragment(_rows, run_every=0.6 if running else None)(running, _arrived(running), time.monotonic())


def is_busy(run_id: str) -> bool:
    return any(job.running and run_id in job.run_ids for job in _JOBS)


def _is_brief(job: Job) -> bool:
    """One run's verdicts, failed ones too, show on its page. A toast is enough then."""
    return len(job.run_ids) == 1 and not job.stopped


def _arrived(jobs: list[Job]) -> int:
    return sum(done.total() for job in jobs for done in job.done.values())


def _rows(running: list[Job], arrived: int, drawn_at: float) -> None:
    patience = 0 if all(len(job.run_ids) == 1 for job in running) else _REFRESH
    stale = _arrived(running) != arrived and time.monotonic() - drawn_at > patience
    if stale or not all(job.running for job in running):
        st.rerun()
    for job in list(_JOBS):
        key = f"job-{id(job)}"
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            if job.running:
                _progress(job, key)
            else:
                components.mount("line", {"text": _outcome(job)}, key=key)
                if st.button("Dismiss", key=f"dismiss-{key}", type="tertiary"):
                    _dismiss(job)
                    st.rerun()
        if not _is_brief(job):
            components.notice([*filter(None, [job.stopped]), *job.problems], key=f"problems-{key}")


def _progress(job: Job, key: str) -> None:
    total = len(job.run_ids)
    waiting = [name for name in job.methods if job.done[name].total() < total and not job.cancelled[name].is_set()]
    done = sum(total if name not in waiting else job.done[name].total() for name in job.methods)
    spent = f" · {job.spent.summary}" if job.spent.calls else ""
    text = f"{_arrived([job]):,} of {count(total * len(job.methods), 'verdict')}{spent}".replace("$", r"\$")
    st.progress(done / (total * len(job.methods)), text, width=400)
    for name in waiting:
        st.button(
            f"Cancel `{name}`", key=f"cancel-{name}-{key}", icon=":material/close:", on_click=job.cancelled[name].set
        )


def _outcome(job: Job) -> str:
    words = {"ok": "", "abstained": " abstained", "pending": " pending", "error": " failed"}
    counts = {status: sum(done[status] for done in job.done.values()) for status in words}
    parts = [f"{n:,}{words[status]}" for status, n in counts.items() if n and status != "ok"]
    if _arrived([job]) < len(job.run_ids) * len(job.methods):
        parts.append("the rest cancelled")
    spent = f" {job.account}" if job.spent.calls or job.spared else ""
    return f"{', '.join([count(counts['ok'], 'verdict') + ' in', *parts])}.{spent}"


def _dismiss(job: Job) -> None:
    _JOBS[:] = [other for other in _JOBS if other is not job]
