"""The sidebar: which model to ask, and within what limits."""

import re
from typing import Any, get_args

import streamlit as st

from attribution.core import MisstepError, Options, Settings, clean, load_settings
from attribution.core.settings import USUAL_EXAMPLES
from attribution.judges import (
    EXAMPLE_MODELS,
    ollama_models,
    providers_with_keys,
    warm_up,
    without_invisible,
)
from attribution.judges.judge import check_connection
from attribution.pipeline import Runner
from dashboard import components, session

_CHANGED: dict[str, Any] = {}
"""What the user has set in the sidebar. The server keeps it, so that it outlives a reload."""
_TITLES = {
    "model": "Name",
    "api_base": "Address",
    "max_cost": "US dollars",
    "max_calls": "Calls",
    "concurrency": "Calls at a time",
    "context_tokens": "Context, tokens",
    "with_reference": "Show it the grader's checks and the expected answer",
    "mask_secrets": "Mask credentials in prompts and reports",
    "model_kind": "Kind of model",
    "reply_tokens": "Longest reply, tokens",
    "reasoning_effort": "Reasoning effort",
    "timeout": "Seconds to wait for a reply",
    "all_steps": "step-by-step: judge users' and tools' steps too",
    "ascon_hints": "all-at-once: give the model ascon's scores",
    "ascon_graph": "ascon: whose graph it reads",
    "blade_threshold": "blade: least probability of a link between steps",
    "blade_sources": "blade: earlier steps checked for each step",
    "blade_audit": "blade: which earlier steps it checks",
    "blade_graph": "blade: what its last question is shown",
    "cascade_threshold": "cascade: confidence at which it stops",
    "cascade_filter": "cascade: which runs go to the model",
    "investigate_rounds": "investigate: most calls for a run",
    "replay_suspects": "replay: steps to try",
    "replay_trials": "replay: tries for each step",
}
_HINTS = {
    "model": f"Such as `{'`, `'.join(EXAMPLE_MODELS)}`. Any name that the litellm library knows will do.",
    "model_kind": "A chat model writes text. A decision model gives only probabilities. `auto` goes by the name.",
    "context_tokens": "How much the model can read and write in one call. Longer logs are shortened to fit.",
    "with_reference": "The model is told what the grader found wrong. Compare marks the verdicts that saw it.",
    "blade_graph": "All of the graph that blade built, or only a part, to test what each part adds.",
}
_FLAG = re.compile(r"--([a-z]+(?:-[a-z]+)*)|-o ([a-z_]+)=\w+")


def sidebar() -> None:
    """The widgets begin at the settings that the dashboard was started with, or as the user last left them."""
    initial = load_settings()
    if model := st.session_state.pop("offered-model", None):  # a key or address that was typed is for another model
        _CHANGED.update(model=model, api_base="", has_key=False)
        st.session_state.update({"setting-model": model, "setting-api_base": "", "api-key": ""})
    for name in (*_TITLES, *Options.model_fields):
        value = _CHANGED.get(name, getattr(initial, name))
        st.session_state.setdefault(f"setting-{name}", value or "" if name in ("model", "api_base") else value)
    with st.sidebar, st.container(key="model-settings", gap="xsmall"):
        st.subheader("Model")
        has_model = bool(current_settings().model)
        with st.container(gap="xsmall"):
            if not has_model:
                model_offers("sidebar")
        st.text_input(placeholder=f"Such as {EXAMPLE_MODELS[0]}", **_field("model"))
        st.text_input(placeholder="The provider's own", **_field("api_base"))
        _key_input()
        tested = st.button("Test the connection", width="stretch", disabled=not has_model)
        outcome = st.container()
        st.subheader("Limits of a launch")
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            _number_input("max_cost", min_value=0.0, step=0.5, placeholder="No limit")
            _number_input("max_calls", min_value=0, step=50, placeholder="No limit")
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            _number_input("concurrency", min_value=1, max_value=256)
            _number_input("context_tokens", min_value=1024, step=1024, placeholder="As listed")
        st.toggle(**_field("with_reference"))
        st.toggle(**_field("mask_secrets"))
        with st.expander("More about the model"):
            _model_options()
        with st.expander("Options of the methods"):
            _method_options()
        components.mount("focus", None)  # here, as the sidebar is on every page
    if has_model:
        warm_up()
    if tested:
        with outcome:
            _test_connection()


def model_offers(place: str) -> None:
    """A button for each provider whose key is set, and for Ollama's models once the user asks for them."""
    offers = {
        f"Use {provider.name}": (provider.model, f"`{provider.model}`, with the key in `{provider.key_variable}`")
        for provider in providers_with_keys()
    }
    chosen = None
    with st.container(horizontal=True, gap="xsmall"):
        for label, (model, hint) in offers.items():
            if st.button(label, key=f"offer-{place}-{model}", help=f"{hint}. Nothing is sent until you run a method."):
                chosen = model
        searched = st.button("Find Ollama's models", key=f"ollama-{place}", help="Asks the Ollama on this machine.")
    if searched:
        try:
            st.session_state["ollama-models"] = list(map(clean, session.interruptibly(ollama_models)))
        except MisstepError as error:
            st.session_state.pop("ollama-models", None)
            components.notice([str(error)], key=f"no-ollama-{place}")
    if models := st.session_state.get("ollama-models"):
        hint = "Choose a model"  # a select box shows the names as plain text
        chosen = st.selectbox("Ollama's models", models, None, placeholder=hint, key=f"ollama-model-{place}") or chosen
    if chosen:
        st.session_state["offered-model"] = chosen
        st.rerun()


def current_settings() -> Settings:
    initial, values = load_settings(), {str(key): value for key, value in st.session_state.items()}
    form = {key.removeprefix("setting-"): value for key, value in values.items() if key.startswith("setting-")}
    form |= {name: without_invisible(clean(form[name])) or None for name in ("model", "api_base") if name in form}
    if "use-examples" in values:  # the launcher's checkbox
        form["examples"] = (initial.examples or USUAL_EXAMPLES) * values["use-examples"]
    return initial.model_copy(update=form)


def current_runner(**changes: object) -> Runner:
    """A new one each time, so that each launch has a budget of its own."""
    settings = current_settings().model_copy(update=changes)
    return Runner(session.workspace(), settings, key=st.session_state.get("api-key") or None)


def with_controls(text: str) -> str:
    """A message in which each flag that has a control in the sidebar is called by that control's name."""

    def control(found: re.Match[str]) -> str:
        title = _TITLES.get((found[1] or found[2]).replace("-", "_"))
        return f"“{title}” in the sidebar" if title else found[0]

    return _FLAG.sub(control, text.replace("with --model, or in the dashboard's sidebar", "in the sidebar"))


def _field(name: str) -> dict[str, Any]:
    """The arguments of a setting's widget. Its value is in the session state."""
    key = f"setting-{name}"
    return {
        "label": _TITLES.get(name, f"`{name}`"),
        "key": key,
        "help": _HINTS.get(name) or Settings.model_fields[name].description,
        "on_change": lambda: _CHANGED.update({name: session.snapshot()[key]}),
    }


def _key_input() -> None:
    """The key is the one value that the server does not keep."""
    typed = st.text_input(
        "Key",
        key="api-key",
        type="password",
        autocomplete="off",
        placeholder="From the environment",
        help="Kept in memory for this tab only. Leave it empty to use a variable such as OPENAI_API_KEY.",
        on_change=lambda: _CHANGED.update(has_key=bool(session.snapshot()["api-key"])),
    )
    if _CHANGED.get("has_key") and not typed:
        st.caption("A key is not kept when the page is reloaded. Enter it again.")


def _number_input(name: str, **more: Any) -> None:
    """A widget can be emptied only if it began empty."""
    empty = None if Settings.model_fields[name].default is None else "min"
    st.number_input(value=empty, **_field(name), **more)  # type: ignore[arg-type]


def _model_options() -> None:
    fields = Settings.model_fields
    st.selectbox(options=get_args(fields["model_kind"].annotation), **_field("model_kind"))
    efforts = get_args(get_args(fields["reasoning_effort"].annotation)[0])
    st.selectbox(options=efforts, index=None, placeholder="The provider's own", **_field("reasoning_effort"))
    _number_input("reply_tokens", min_value=1, step=1000, placeholder="As needed")
    _number_input("timeout", min_value=0.001, step=30.0, format="%g")


def _method_options() -> None:
    for name, field in Options.model_fields.items():
        if isinstance(field.default, bool):
            st.toggle(**_field(name))
        elif isinstance(field.default, str):
            st.selectbox(options=get_args(field.annotation), **_field(name))
        else:
            number, (at_least, at_most) = type(field.default), field.metadata[:2]
            _number_input(name, min_value=number(at_least.ge), max_value=number(at_most.le))


def _test_connection() -> None:
    try:
        with st.spinner("Asking…"):
            runner = current_runner()
            reply = session.interruptibly(lambda: check_connection(runner.service))
        components.mount("status_line", {"text": reply, "good": True}, key="connection")
    except MisstepError as error:
        components.notice([with_controls(str(error))], key="no-connection")
