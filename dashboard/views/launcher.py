"""Choosing methods, seeing what they will cost, starting them, and following their progress."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import streamlit as st

from attribution.core import MisstepError, Usage, clean, count, digest, dollars, one_line
from attribution.judges import Deferred, Meter, destination
from attribution.methods import METHODS, get_method
from attribution.pipeline import Job, Runner, run_methods
from dashboard import components, session
from dashboard.session import interruptibly, snapshot
from dashboard.views.sidebar import current_runner, current_settings

# Launches under way. They belong to the server, so they outlive a page and a tab.


_JOBS: list[Job] = []
"""Those that run, and those that have ended and have not been seen yet."""

_REFRESH = 5
"""Seconds between redrawing the page while a launch over many runs goes on."""


def start_job(job: Job) -> None:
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
    spent = f" {job.spending_summary}" if job.spent.calls or job.avoided_runs else ""
    return f"{', '.join([count(counts['ok'], 'verdict') + ' in', *parts])}.{spent}"


def _dismiss(job: Job) -> None:
    _JOBS[:] = [other for other in _JOBS if other is not job]


# Methods with no key: the user carries each prompt to any chat, and its reply back.


@dataclass
class _Errand:
    run_id: str
    methods: list[str]
    """Those still to finish."""
    deferred: Deferred = field(default_factory=lambda: Deferred("Ask the chat again, and paste its whole reply."))
    replies: int = 0


def begin_paste(run_id: str, methods: list[str]) -> None:
    st.session_state["errand"] = _Errand(run_id, methods)


def paste_dialog() -> None:
    if "errand" in st.session_state:
        _dialog(st.session_state["errand"])


def _end() -> None:
    st.session_state.pop("errand", None)


@st.dialog("Copy the prompt, paste the reply", width="large", on_dismiss=_end)
def _dialog(errand: _Errand) -> None:
    chat = st.text_input(
        "Which chat?",
        key="chat-name",
        placeholder="Optional. It names the verdict, and keeps one chat's replies apart from another's.",
        persist_state="session",
    )
    try:
        with st.spinner("Writing the prompt…"):
            problem = _go_on(errand, f"pasted {one_line(clean(chat), 40)}".strip())
    except MisstepError as error:
        components.notice([str(error)], key="errand-failure")
        return
    if not errand.methods:
        _end()
        st.rerun()
    name, waiting = next(iter(errand.deferred.waiting)), len(errand.deferred.waiting)
    more = f" {waiting - 1:,} more follow in this round." * (waiting > 1)
    prompt, reply = st.columns(2)
    with prompt:
        st.caption(f"Prompt {errand.replies + 1}, for `{errand.methods[0]}`. Paste it into a new chat.{more}")
        st.code(errand.deferred.prompt(name), language=None, wrap_lines=True, height=325)
        components.mount("copy", {"label": "Copy the prompt", "text": errand.deferred.prompt(name)})
    with reply, st.form(f"reply-{errand.replies}", border=False):
        st.caption("The chat's reply. Replies are kept, so you can close this and go on later.")
        key = f"pasted-{errand.replies}"
        st.text_area("Reply", key=key, height=325, label_visibility="collapsed")
        st.form_submit_button("Use this reply", type="primary", on_click=_take, args=(errand, name, key))
    components.notice([problem] if problem else [], key="unusable-reply")


def _take(errand: _Errand, name: str, key: str) -> None:
    errand.deferred.paste(name, snapshot()[key])


def _go_on(errand: _Errand, model: str) -> str | None:
    """Run the methods as far as the replies reach. Returns what is wrong with the last reply, if anything."""
    # One call at a time, so that step-by-step asks for no step past the error.
    changes = {
        "model": model,
        "api_base": None,
        "model_kind": "chat",
        "max_cost": None,
        "max_calls": None,
        "concurrency": 1,
    }
    workspace, deferred = session.workspace(), errand.deferred
    runner = Runner(workspace, current_settings().model_copy(update=changes), deferred=deferred, stores_failures=False)
    runner.check(errand.methods)
    while errand.methods and workspace.current(errand.run_id):
        deferred.waiting.clear()
        [(_, [verdict])] = run_methods(Job(runner, errand.methods[:1], [errand.run_id]))
        answered = bool(deferred.replies) and verdict.status != "error"
        deferred.replies.clear()
        errand.replies += answered
        if deferred.waiting:
            return verdict.reason if verdict.status == "error" else None
        if verdict.status == "error":
            raise MisstepError(verdict.reason)
        errand.methods.pop(0)
    errand.methods.clear()
    return None


# Choosing methods, seeing what they will cost, and starting them.


_COLUMNS = 3


def launcher(run_ids: Callable[[], Sequence[str]], disabled: bool = False) -> None:
    """No run is listed, nothing is estimated and no model is set up until it is opened."""
    if st.session_state.pop("launched", False):
        st.session_state["launcher"] = False
    popover = st.popover("Run methods", key="launcher", on_change="rerun", disabled=disabled)
    if popover.open and not disabled:
        with popover, st.container(key="launcher-form", gap="xsmall", width=500):
            _form(run_ids())
    else:
        st.session_state.pop("estimates", None)
    paste_dialog()


def _estimate(job: Job) -> dict[str, Usage]:
    """Remembered while the launcher is open, so that ticking one more method estimates only that one."""
    known = st.session_state.setdefault("estimates", {})
    stamp = digest(list(job.run_ids), job.runner.settings.model_dump_json())
    if new := [name for name in job.methods if (stamp, name) not in known]:
        found = interruptibly(Job(job.runner, new, job.run_ids).estimate)
        known |= {(stamp, name): usage for name, usage in found.items()}
    return {name: known[stamp, name] for name in job.methods}


def going_to(job: Job) -> str:
    where, leaves = destination(job.runner.service.model)
    if not leaves:
        return f"The model is on this machine, at {where}."
    masked = "with credentials masked" if job.runner.settings.mask_secrets else "credentials and all"
    whose = "This log's text" if len(job.run_ids) == 1 else f"The text of {len(job.run_ids):,} logs"
    return f"{whose} goes to {where}, {masked}."


@st.fragment
def _form(run_ids: Sequence[str]) -> None:
    settings = current_settings()
    chosen = _ticks("Free", [name for name, m in METHODS.items() if not m.needs_model and name != "auto"])
    chosen += _ticks("With a model", ["auto"] * bool(settings.model) + [n for n, m in METHODS.items() if m.needs_model])
    fixes = _typed_fix(run_ids[0]) if "replay" in chosen and len(run_ids) == 1 and settings.replay else {}
    settings = settings.model_copy(update={"replay_fixes": fixes})
    asking = [name for name in chosen if get_method(name, settings).needs_model]
    job = None
    if asking and not settings.model:
        advice = "Name a model in the sidebar (» Model, at the top left)"
        advice += ", or use any chat by hand, with no key." if len(run_ids) == 1 else "."
        components.mount("line", {"text": advice}, key="no-model")
    elif chosen:
        job = _priced(current_runner(replay_fixes=fixes), run_ids, chosen)
    with st.container(horizontal=True, gap="xsmall"):
        label = "Run" if len(run_ids) == 1 else f"Run on {count(len(run_ids), 'run')}"
        started = st.button(label, key="launch", type="primary", disabled=job is None)
        by_hand = len(run_ids) == 1 and st.button("Copy prompt, paste reply", key="by-hand", disabled=not asking)
        combine = st.button("Combine verdicts", type="tertiary", help="Fuse those that are stored already, at no cost.")
    if started and job:
        start_job(job)
    elif combine:
        start_job(Job(current_runner(fuse_stored=True), ["fused"], run_ids))
    elif by_hand:
        begin_paste(run_ids[0], [name for name in chosen if name != "auto"])
    if started or combine or by_hand:
        st.session_state["launched"] = True
        st.rerun()


def _ticks(title: str, names: list[str]) -> list[str]:
    st.caption(title)
    columns = st.columns(_COLUMNS, gap="xsmall")
    return [
        name
        for place, name in enumerate(names)
        if columns[place * _COLUMNS // len(names)].checkbox(
            name, key=f"method-{name}", help=_plain(METHODS[name].summary), persist_state="session"
        )
    ]


def _typed_fix(run_id: str) -> dict[int, str]:
    """The selected step's message, if the user has corrected it."""
    run, cursor = session.workspace().run(run_id), session.state().cursor
    if run is None or cursor is None or cursor.run != run_id:
        return {}
    said = run.steps[cursor.step].text
    label = f"To test step {cursor.step} alone, correct its message. Otherwise the model repairs the top suspects."
    typed = clean(st.text_area(label, said, key=f"fix-{run_id}-{cursor.step}", persist_state="session"))
    return {cursor.step: typed} if typed.split() != said.split() else {}


def _plain(text: str) -> str:
    """A plug-in's summary is not Markdown."""
    return "".join(f"\\{character}" if character in "\\`*_[]<>$!:~" else character for character in text)


def _priced(runner: Runner, run_ids: Sequence[str], chosen: list[str]) -> Job | None:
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
    lines = [going_to(job)] if total.calls else ["These verdicts are stored already."] if estimates else []
    if estimates and not job.runner.service.budget.covers(total.calls, total.cost):
        lines.append("That may be more than the sidebar's limit. The launch stops there, and can go on later.")
    data = {
        "head": [f"At most{', about' * job.sampled}", "Calls", "Tokens", "Cost"],
        "rows": [_cells(name, usage) for name, usage in estimates.items()],
        "total": len(estimates) > 1 and _cells("Together", total.usage),
        "lines": lines,
    }
    components.mount("estimate", data)
    return job


def _cells(name: str, usage: Usage) -> list[str]:
    return [name, f"{usage.calls:,}", f"{usage.tokens:,}", dollars(usage.cost)]
