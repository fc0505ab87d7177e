"""The Inspect page: who broke the run, where and why. One component draws it, from the feeds that are sent here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import streamlit as st

from attribution.core import MisstepError, digest
from attribution.integrations.platforms import trace_link
from attribution.methods import next_check
from attribution.pipeline import Job
from attribution.workspace import RunQuery
from dashboard import components, inspect_state, session
from dashboard.components import inspect_panes as panes
from dashboard.components.verdicts import form_data, verdicts_data
from dashboard.inspect_state import InspectState
from dashboard.views import listening, widgets
from dashboard.views.launcher import destination_notice, is_busy, launcher, start_job
from dashboard.views.open_form import OUTCOMES_CONTROL, with_reading_controls
from dashboard.views.paste import open_paste
from dashboard.views.side_by_side import open_pair, passing_trial
from dashboard.views.sidebar import current_runner, current_settings, with_controls

_MOST_PROBLEMS = 3
_REFRESH = 2
"""Seconds between looks at whether the open run has grown."""


class Link(NamedTuple):
    """A link in the header, or the button of the next action."""

    name: str
    hint: str
    press: Callable[[], object] | None = None
    """What a plain click does. Without it, `address` opens in a new tab."""
    address: str | None = None


def inspect_page() -> None:
    state = session.state()
    page, problems = inspect_state.current_state()
    if page is None:
        components.notice(problems or ["No run is open yet."], key="no-run")
        st.page_link(state.pages["runs"], label="Open a log or the samples", icon=":material/folder_open:")
        return
    run, links = page.run, _header_links(page)
    _act_on_press(state, links)
    if state.query.only == "waiting":
        state.under_review = run.key
    with widgets.toolbar(key="page-tools"):
        widgets.blind_toggle()
        variants = [page.chosen] if page.verdict and page.cursor.chosen else None
        widgets.report_menu(RunQuery(ids=(run.key,)), disabled=page.blind, variants=variants)
        launcher(lambda: [run.key])
    components.mount("inspect", None)

    position = session.overview_of(state.query).position(run.key)
    form = form_data(run, page.verdicts, page.correction, page.verdict, blind=page.blind)
    warnings = [*_import_problems(state, run.key), *run.warnings]
    about_run = {
        "title": panes.title_data(page, position)
        | {"links": [[link.name, link.hint, link.address, bool(link.press)] for link in links]},
        "header": panes.header_data(page, session.workspace().symptom(run.key)),
        "problems": [*problems, *(with_reading_controls(text, on_another_page=True) for text in warnings)],
        "verdicts": verdicts_data(page, with_controls),
        "form": form | {"draft": page.cursor.opened_as, "next": position.next_unreviewed},
        "outline": panes.transcript_outline(page.prepared),
    }
    selection = {"cursor": asdict(page.cursor), "lastMove": state.last_move, "step": panes.step_data(page)}
    feed = partial(components.feed, page.prepared.stamp)
    with st.container(key="feeds"):
        feed("run", about_run)
        feed("selection", selection)
        feed("rows", panes.transcript_rows(page))
        feed("overview", panes.overview_data(page))
        # The page can be read by now. The rest goes through the whole run, or sets up a model, when first asked for.
        feed("marks", panes.transcript_marks(page))
        feed("conditions", panes.conditions_data(page))
        feed("edges", panes.edges_data(page))
        action = _next_action(page)
        feed("action", action and {"name": action.name, "hint": action.hint})
    if run.outcome == "unknown" and not listening.STATUS:  # the line about traces has its own timer
        with state.timers:
            _rerun_on_growth(run.key, session.workspace().resolve_id(run.key))
    if _act_on_press(state, [action] if action else []):
        st.rerun()
    state.pressed = None


@st.fragment(run_every=_REFRESH)
def _rerun_on_growth(key: str, drawn: tuple[str, str] | None) -> None:
    if drawn and listening.current_key(key) != key:
        inspect_state.forget(*drawn)
        st.rerun()


def _header_links(page: InspectState) -> list[Link]:
    """In blind mode, add none that tells of a verdict."""
    run, links = page.run, []
    if not session.is_blind() and (title := _cause_title(run.key)):
        open_cause = partial(st.switch_page, session.state().pages["causes"], query_params={"of": run.key})
        links.append(Link("Its cause", f"{title}. See all its runs.", open_cause, f"causes?of={run.key}"))
    if not page.blind and (passed := passing_trial(run)):
        hint = "Another trial of this task passed. See the first action in which they differ."
        address = f"compare?run={run.key}&beside={passed}"
        links.append(Link("Beside a passing trial", hint, partial(open_pair, run.key, passed), address))
    if source := trace_link(run):
        platform, address = source
        links.append(Link(f"Open in {platform}", "See this trace where it was pulled from.", address=address))
    return links


def _cause_title(key: str) -> str | None:
    return next(iter(session.overview_of(RunQuery(ids=(key,))).cause_titles().values()), None)


def _act_on_press(state: session.State, links: list[Link]) -> bool:
    for link in links:
        if link.name == state.pressed and link.press:
            state.pressed = None
            link.press()
            return True
    return False


def _import_problems(state: session.State, key: str) -> list[str]:
    """Those of the files that were just opened, on the first of their runs."""
    problems = state.imported.problems if key == state.imported.first else []
    more = ["The Runs page lists the other files that could not be read."] * (len(problems) > _MOST_PROBLEMS)
    return [*problems[:_MOST_PROBLEMS], *more]


def _next_action(page: InspectState) -> Link | None:
    """If no cause was found, or the leading verdict is in doubt, the one thing that would help most."""
    settings, run = current_settings(), page.run
    leading = next((verdict for verdict in page.verdicts.values() if verdict.step is not None), None)
    found = leading is not None and not leading.is_guess
    settled = leading is not None and found and (leading.confidence or 0) >= settings.cascade_threshold
    if settled or page.blind or page.correction or run.outcome == "succeeded" or is_busy(run.key):
        return None
    tried = {verdict.method for verdict in page.verdicts.values() if verdict.status in ("ok", "abstained")}
    doubt = "The verdict is uncertain. " * found
    if settings.model:
        return _model_check(page, tried, f"{doubt}A model can read the whole log.")
    known_to_fail = run.outcome == "failed" or run.label or run.reference or page.evidence.ending.kind != "finished"
    if not found and not known_to_fail:
        hint = f"Nothing says that this run failed. Give your test results under “{OUTCOMES_CONTROL}”."
        return Link("Add outcomes", hint, partial(st.switch_page, session.state().pages["runs"]))
    if tried & {"all-at-once", "fused"}:
        return None
    hint = f"{doubt}To ask a model without an API key, paste the prompt into a chatbot."
    return Link("Copy prompt", hint, partial(open_paste, [run.key], ["fused"]))


def _model_check(page: InspectState, tried: set[str], lead: str) -> Link | None:
    settings, runner = current_settings(), current_runner()
    with suppress(MisstepError):  # the launcher reports what is wrong with the settings
        can_repair = session.interruptibly(lambda: not runner.service.model.is_decision_model)
        if name := next_check(settings, tried, can_repair=can_repair):
            job = Job(runner, [name], [page.run.key])
            price = _price(job, digest(page.prepared.stamp, name, settings.model_dump_json(), sorted(tried)))
            return Link(f"Run {name}", f"{lead} {price}", partial(start_job, job))
    return None


@st.cache_data(max_entries=64, show_spinner=False)
def _price(_job: Job, stamp: str) -> str:
    [usage] = session.interruptibly(_job.estimate).values()
    return f"It takes at most {usage.summary}. {destination_notice(_job)}"
