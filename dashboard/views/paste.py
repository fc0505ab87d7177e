"""Running methods with no key: the user copies each prompt into any chat, and pastes its reply back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import streamlit as st

from attribution.core import MisstepError, Verdict, clean, one_line
from attribution.judges.batch_and_paste import Deferred
from attribution.judges.judge import RenewedAnswers
from attribution.pipeline import Job, Runner, run_methods
from dashboard import components, session
from dashboard.views.sidebar import current_settings, with_controls

# One call at a time, so that step-by-step asks for no step past the error. The sidebar's model has no part in it.
_ANY_CHAT = {"model_kind": "chat", "concurrency": 1} | dict.fromkeys(
    ("api_base", "max_cost", "max_calls", "reply_tokens", "reasoning_effort")
)


@dataclass
class _Paste:
    run_ids: list[str]
    methods: list[str]
    is_open: bool = True
    model: str = ""
    done: int = 0
    """How many of the runs have all their verdicts from that model."""
    replies: dict[str, str] = field(default_factory=dict)
    """By prompt, so that they still count when the chat is given another name."""
    has_stored_replies: bool = False
    renewed: RenewedAnswers | None = None
    """Set when the user asks again, in spite of stored replies."""
    deferred: Deferred = field(default_factory=lambda: Deferred("Ask the chat again, and paste its whole reply."))


def open_paste(run_ids: Sequence[str], methods: Sequence[str]) -> None:
    """One that was closed before its end goes on where it was."""
    paste, new = st.session_state.get("paste"), _Paste(list(run_ids), list(methods))
    if paste and (paste.run_ids, paste.methods) == (new.run_ids, new.methods):
        paste.is_open, paste.done = True, 0
    else:
        st.session_state["paste"] = new


def paste_dialog() -> None:
    if (paste := st.session_state.get("paste")) and paste.is_open:
        _dialog(paste)


def _close() -> None:
    if paste := st.session_state.get("paste"):
        paste.is_open = False


@st.dialog("Copy the prompt, paste the reply", width="large", on_dismiss=_close)
def _dialog(paste: _Paste) -> None:
    hint = "Optional. It names the verdict."
    chat = st.text_input("Which chat?", key="chat-name", placeholder=hint, persist_state="session")
    if (model := f"pasted {one_line(clean(chat), 40)}".strip()) != paste.model:
        paste.model, paste.done = model, 0
    try:
        with st.spinner("Writing the prompt…"):
            unfinished = _advance(paste)
    except MisstepError as error:
        components.notice([with_controls(str(error))], key="paste-failure")
        return
    if session.is_blind() and current_settings().examples:
        st.caption("In blind mode a prompt holds no examples.")
    if unfinished:
        _prompt_and_reply(paste, unfinished)
    elif paste.replies or not paste.has_stored_replies or not _offer_to_ask_again(paste):
        del st.session_state["paste"]
        st.rerun()


def _prompt_and_reply(paste: _Paste, unfinished: Verdict) -> None:
    waiting, number = paste.deferred.waiting, len(paste.replies)
    prompt, key = paste.deferred.prompt(next(iter(waiting))), f"pasted-{number}"
    which = f" on run {paste.done + 1:,} of {len(paste.run_ids):,}" * (len(paste.run_ids) > 1)
    more = f" {len(waiting) - 1:,} more follow in this round." * (len(waiting) > 1)

    def use_reply() -> None:
        paste.replies[prompt] = session.snapshot()[key]

    for_prompt, for_reply = st.columns(2)
    with for_prompt:
        st.caption(f"Prompt {number + 1}, for `{unfinished.method}`{which}. Paste it into a new chat.{more}")
        st.code(prompt, language=None, wrap_lines=True, height=325)
        components.mount("copy", {"label": "Copy the prompt", "text": prompt})
    with for_reply, st.form(f"reply-{number}", border=False):
        st.caption("The chat's reply. Replies are kept, so you can close this and go on later.")
        st.text_area("Reply", key=key, height=325, label_visibility="collapsed")
        st.form_submit_button("Use this reply", type="primary", on_click=use_reply)
    components.notice([unfinished.reason] if unfinished.status == "error" else [], key="unusable-reply")


def _offer_to_ask_again(paste: _Paste) -> bool:
    """Returns whether the dialog stays open."""

    def ask_again() -> None:
        paste.renewed, paste.done = RenewedAnswers(session.workspace().answers), 0

    st.write(
        "You have pasted this chat's replies before, and the verdicts are made from them. "
        "Ask again to replace them, or name another chat above to have both."
    )
    with st.container(horizontal=True, gap="xsmall"):
        st.button("Ask again", type="primary", on_click=ask_again)
        return not st.button("Keep them")


def _advance(paste: _Paste) -> Verdict | None:
    """Run the methods until one needs another reply, and return its verdict, which says if the last was unusable."""
    workspace, settings = session.workspace(), current_settings().model_copy(update={"model": paste.model, **_ANY_CHAT})
    if session.is_blind():  # the prompt is shown, and examples would give other runs' labels away
        settings = settings.model_copy(update={"examples": 0})
    runner = Runner(workspace, settings, deferred=paste.deferred, stores_failures=False, renewed=paste.renewed)
    runner.check(paste.methods)
    for run_id in paste.run_ids[paste.done :]:
        for name in paste.methods if workspace.resolve_id(run_id) else ():
            verdict = _run_with_replies(paste, Job(runner, [name], [run_id]))
            if paste.deferred.waiting:
                return verdict
            if verdict.status == "error":
                raise MisstepError(verdict.reason)
            paste.has_stored_replies |= bool(verdict.usage.calls)
        paste.done += 1
    return None


def _run_with_replies(paste: _Paste, job: Job) -> Verdict:
    """Run a method again and again, for as long as it asks what the user has answered. Unusable replies are dropped."""
    deferred = paste.deferred
    deferred.replies.clear()
    while True:
        deferred.waiting.clear()
        [(_, [verdict])] = run_methods(job)
        answered = {name: prompt for name in deferred.waiting if (prompt := deferred.prompt(name)) in paste.replies}
        if unusable := answered.keys() & deferred.replies.keys():
            for name in unusable:
                paste.replies.pop(answered[name], None)
        if unusable or not answered:
            return verdict
        for name, prompt in answered.items():
            deferred.paste(name, paste.replies[prompt])
