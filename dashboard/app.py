"""The page frame and the routes."""

import streamlit as st

from attribution.core import MisstepError
from dashboard import components, session
from dashboard.actions import outbox
from dashboard.views.causes import causes_page, has_many_runs, patterns_page
from dashboard.views.compare import compare_page
from dashboard.views.inspect import inspect_page
from dashboard.views.launcher import job_progress, launcher_dialogs
from dashboard.views.listening import listening
from dashboard.views.review import review_page
from dashboard.views.runs import runs_page
from dashboard.views.sidebar import sidebar

st.set_page_config("Misstep", components.FOLDER / "icon.svg", layout="wide", initial_sidebar_state="collapsed")
st.logo(components.FOLDER / "logo.svg")
st.html(components.style_sheet())

pages = {
    "runs": st.Page(runs_page, title="Runs", url_path="runs"),
    "causes": st.Page(causes_page, title="Causes", url_path="causes"),
    "inspect": st.Page(inspect_page, title="Inspect", default=True),
    "compare": st.Page(compare_page, title="Compare", url_path="compare"),
    "review": st.Page(review_page, title="Review", url_path="review"),
    "patterns": st.Page(patterns_page, title="Causes", url_path="patterns", visibility="hidden"),
}
is_new_tab, session.state().pages = not session.state().pages, pages
session.state().timers = st.container(key="timers")
try:
    outbox()
    sidebar()
    job_progress()
    page = st.navigation(list(pages.values()), position="top")
    if not listening(page is pages["inspect"]):
        # Inspect keeps the bare address, as links to runs begin with it.
        is_bare = is_new_tab and page is pages["inspect"] and not st.query_params
        if is_bare and not session.is_blind() and has_many_runs():
            st.switch_page(pages["causes"])
        page.run()
    launcher_dialogs()
except MisstepError as error:
    components.notice([str(error)], key="failure")
