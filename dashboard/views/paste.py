"""Methods with no key: the user carries each prompt to any chat, and its reply back."""

from dataclasses import dataclass, field

import streamlit as st

from attribution.core import MisstepError, clean, one_line
from attribution.judges import Deferred
from attribution.workspace import Runner
from dashboard import components, session
from dashboard.views.sidebar import current_settings
from dashboard.waiting import snapshot


@dataclass
class _Errand:
    run_id: str
    methods: list[str]
    """Those still to finish."""
    deferred: Deferred = field(default_factory=lambda: Deferred("Ask the chat again, and paste its whole reply."))
    replies: int = 0


def begin(run_id: str, methods: list[str]) -> None:
    st.session_state["errand"] = _Errand(run_id, methods)


def dialog() -> None:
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
    runner = Runner(workspace, current_settings().model_copy(update=changes), deferred=deferred, keeps_failures=False)
    runner.check(errand.methods)
    run = workspace.run(errand.run_id)
    while run and errand.methods:
        deferred.waiting.clear()
        verdict = runner.attribute(run, errand.methods[0])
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
