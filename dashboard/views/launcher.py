"""Running methods on the open run."""

import streamlit as st

from attribution.methods import METHODS
from attribution.workspace import Runner
from dashboard import session
from dashboard.case import Case, Scene


def launcher(scene: Scene) -> None:
    with st.popover("Run methods"):
        chosen = []
        for name, method in METHODS.items():
            if st.checkbox(name, value=name == "auto", key=f"method-{name}"):
                chosen.append(name)
            st.caption(method.summary)
        st.button("Run", type="primary", disabled=not chosen, on_click=_run, args=(scene.case, chosen))


def _run(case: Case, names: list[str]) -> None:
    runner = Runner(session.workspace())
    for name in names:
        runner.attribute(case.run, name, case.evidence)
    st.toast("The verdicts are in.")
