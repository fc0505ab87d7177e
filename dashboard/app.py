"""The page frame and the routes."""

from pathlib import Path

import streamlit as st

from attribution.core import MisstepError
from dashboard import components, session
from dashboard.views.compare import compare_page
from dashboard.views.inspect import inspect_page
from dashboard.views.launcher import job_progress
from dashboard.views.patterns import patterns_page
from dashboard.views.review import review_page
from dashboard.views.runs import runs_page
from dashboard.views.sidebar import sidebar

_ASSETS = Path(components.__file__).parent

st.set_page_config(
    page_title="Misstep", page_icon=_ASSETS / "icon.svg", layout="wide", initial_sidebar_state="collapsed"
)
st.logo(_ASSETS / "logo.svg")
components.styles()

pages = {
    "runs": st.Page(runs_page, title="Runs", url_path="runs"),
    "inspect": st.Page(inspect_page, title="Inspect", default=True),
    "compare": st.Page(compare_page, title="Compare", url_path="compare"),
    "review": st.Page(review_page, title="Review", url_path="review"),
    "patterns": st.Page(patterns_page, title="Patterns", url_path="patterns"),
}
session.state().pages = pages
try:
    sidebar()
    job_progress()
    st.navigation(list(pages.values()), position="top").run()
except MisstepError as error:
    components.notice([str(error)], key="failure")
