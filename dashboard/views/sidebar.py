"""The sidebar: which model to ask, and within what limits."""

from typing import Any, get_args

import streamlit as st

from attribution.core import MisstepError, Options, Settings, clean, load_settings
from attribution.judges import check_connection, warm_up
from attribution.pipeline import Runner
from dashboard import components, session
from dashboard.session import interruptibly


def sidebar() -> None:
    """It starts from the settings that the dashboard was started with."""
    start = load_settings()
    with st.sidebar, st.container(key="model-settings", gap="xsmall"):
        st.subheader("Model")
        names = "As litellm names it: `gpt-4o`, `claude-sonnet-4-5`, `ollama_chat/qwen3`."
        st.text_input("Name", start.model or "", key="setting-model", placeholder="Such as gpt-4o", help=names)
        st.text_input("Address", start.api_base or "", key="setting-api_base", placeholder="The provider's own")
        st.text_input(
            "Key",
            key="api-key",
            type="password",
            autocomplete="off",
            placeholder="From the environment",
            help="Kept in memory for this tab only. Leave it empty to use a variable such as OPENAI_API_KEY.",
        )
        tested = st.button(
            "Test the connection", width="stretch", disabled=not st.session_state["setting-model"].strip()
        )
        outcome = st.container()
        st.subheader("Limits of a launch")
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            _number("US dollars", "max_cost", start, min_value=0.0, step=0.5, placeholder="No limit")
            _number("Calls", "max_calls", start, min_value=0, step=50, placeholder="No limit")
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            _number("Calls at a time", "concurrency", start, min_value=1, max_value=256)
            _number("Context, tokens", "context_tokens", start, min_value=1024, step=1024, placeholder="As listed")
        st.toggle("Show it the expected answer", start.with_reference, key="setting-with_reference")
        st.toggle("Mask credentials in prompts and reports", start.mask_secrets, key="setting-mask_secrets")
        with st.expander("Options"):
            _options(start)
        components.mount("focus", None)  # here, as the sidebar is on every page
    if current_settings().model:
        warm_up()
    if tested:
        with outcome:
            _test()


def current_settings() -> Settings:
    form = {
        str(key).removeprefix("setting-"): v for key, v in st.session_state.items() if str(key).startswith("setting-")
    }
    form |= {name: clean(form[name]).strip() or None for name in ("model", "api_base") if name in form}
    return load_settings().model_copy(update=form)


def current_runner(**changes: object) -> Runner:
    """A new one each time, so that each launch has a budget of its own."""
    settings = current_settings().model_copy(update=changes)
    return Runner(session.workspace(), settings, key=st.session_state.get("api-key", "").strip() or None)


def _number(label: str, name: str, start: Settings, **more: Any) -> None:
    """A widget can be emptied only if it began empty, so its value comes by way of the session."""
    st.session_state.setdefault(f"setting-{name}", getattr(start, name))
    empty = None if Settings.model_fields[name].default is None else "min"
    st.number_input(label, value=empty, key=f"setting-{name}", **more)  # type: ignore[arg-type]


def _options(start: Settings) -> None:
    """Named as on the command line."""
    for name in ("model_kind", *Options.model_fields):
        field, value = Settings.model_fields[name], getattr(start, name)
        shared: dict[str, Any] = {"key": f"setting-{name}", "help": field.description}
        if isinstance(value, bool):
            st.toggle(f"`{name}`", value, **shared)
        elif isinstance(value, str):
            choices = get_args(field.annotation)
            st.selectbox(f"`{name}`", choices, choices.index(value), **shared)
        else:
            low, high = (
                type(value)(getattr(bound, end)) for bound, end in zip(field.metadata, ("ge", "le"), strict=False)
            )
            st.number_input(f"`{name}`", low, high, value, **shared)


def _test() -> None:
    try:
        with st.spinner("Asking…"):
            runner = current_runner()
            said = interruptibly(lambda: check_connection(runner.service))
        components.mount("line", {"text": said, "good": True}, key="connection")
    except MisstepError as error:
        components.notice([str(error)], key="no-connection")
