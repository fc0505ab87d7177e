"""Under a verdict that is in doubt: the next check, with its price."""

import streamlit as st

from attribution.core import MisstepError, digest
from attribution.workspace import Job, Runner
from dashboard import components
from dashboard.scene import Scene
from dashboard.views import jobs, paste
from dashboard.views.launcher import going_to
from dashboard.views.sidebar import current_runner, current_settings
from dashboard.waiting import interruptibly


def offer(scene: Scene) -> None:
    settings, run_id = current_settings(), scene.run.id
    leading = next(iter(scene.verdicts.values()), None)
    if leading is None or (leading.confidence or 0) >= settings.cascade_threshold or jobs.is_busy(run_id):
        return
    tried = {verdict.method for verdict in scene.verdicts.values() if verdict.status in ("ok", "abstained")}
    if not settings.model:
        if not tried & {"all-at-once", "fused"} and _offered(
            "In doubt. Any chat can check it, with no key.", "Copy prompt"
        ):
            paste.begin(run_id, ["fused"])
            st.rerun()
        return
    runner = current_runner()
    try:
        if name := interruptibly(lambda: _next_check(runner, tried)):
            job = Job(runner, [run_id], [name])
            price = _price(job, digest(scene.prepared.stamp, name, settings.model_dump_json(), sorted(tried)))
            if _offered(f"In doubt. {price}", f"Run {name}"):
                jobs.start(job)
                st.rerun()
    except MisstepError:  # the launcher tells what is wrong with the settings
        return


def _next_check(runner: Runner, tried: set[str]) -> str | None:
    """The same ladder as `cascade` climbs."""
    ladder = ["fused"] * ("all-at-once" not in tried)
    if not runner.service.model.decides:
        ladder.append("replay" if runner.settings.replay else "counterfactual")
    return next((name for name in ladder if name not in tried), None)


@st.cache_data(max_entries=64, show_spinner=False)
def _price(_job: Job, stamp: str) -> str:
    [usage] = interruptibly(_job.estimate).values()
    return f"The next check takes at most {usage.summary}. {going_to(_job)}"


def _offered(text: str, label: str) -> bool:
    with st.container(key="offer", horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        components.mount("line", {"text": text}, key="offer-text")
        return st.button(label, key="take-offer")
