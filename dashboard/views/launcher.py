"""Choosing methods, seeing what they will cost, and starting them."""

from collections.abc import Callable, Sequence

import streamlit as st

from attribution.core import MisstepError, Usage, clean, count, digest, dollars
from attribution.judges import Meter, destination
from attribution.methods import METHODS, get_method
from attribution.workspace import Job, Runner
from dashboard import components, session
from dashboard.views import jobs, paste
from dashboard.views.sidebar import current_runner, current_settings
from dashboard.waiting import interruptibly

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
    paste.dialog()


def _estimate(job: Job) -> dict[str, Usage]:
    """Remembered while the launcher is open, so that ticking one more method estimates only that one."""
    known = st.session_state.setdefault("estimates", {})
    stamp = digest(list(job.run_ids), job.runner.settings.model_dump_json())
    if new := [name for name in job.methods if (stamp, name) not in known]:
        found = interruptibly(Job(job.runner, job.run_ids, new).estimate)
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
        jobs.start(job)
    elif combine:
        jobs.start(Job(current_runner(fuse_stored=True), run_ids, ["fused"]))
    elif by_hand:
        paste.begin(run_ids[0], [name for name in chosen if name != "auto"])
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
            job = interruptibly(lambda: Job(runner, run_ids, chosen))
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
