"""Streamlit ends a pass for a newer click whenever the session state is touched. These choose when that may happen."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import streamlit as st

_Result = TypeVar("_Result")


def snapshot() -> dict[str, Any]:
    """The session state, read without being interrupted. A callback stores what the user gave before it reads more."""
    return st.session_state.to_dict()


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Wait for `work`, which may not call Streamlit. A click ends the wait, and the result is then dropped."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([outcome], timeout=0.05).done:
        st.session_state.get("state")
    return outcome.result()
