"""Two small feeds to the page's script, so that the large components' data never changes with the selection."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from attribution.evidence import Hit
from dashboard.components import mount
from dashboard.inspect_state import InspectState
from dashboard.session import snapshot


def cursor(scene: InspectState, heard: int, on_message: Callable[[dict[str, Any]], None]) -> None:
    """Send the selection down, and take clicks and key presses back."""
    data = {
        "cursor": asdict(scene.cursor),
        "heard": heard,
        "until": scene.until,
        "length": len(scene.run.steps),
        "blamed": scene.picks[0].step if scene.picks else None,
    }
    mount("cursor", data, on_message_change=lambda: on_message(snapshot()["cursor"]["message"]))


def marks(scene: InspectState) -> None:
    """Send what is marked on the transcript: picks, the trail of the traced value, and a condition's mentions."""
    steps, conditions = scene.run.steps, scene.evidence.conditions
    hits = [hit for hit in scene.prepared.hits(scene.query) if hit.step <= scene.last]
    chosen = conditions[scene.cursor.condition] if scene.cursor.condition is not None else None
    data = {
        "run": scene.prepared.stamp,
        "query": scene.query,
        "hits": [[hit.step, hit.count, scene.cursor.find and _excerpt(steps[hit.step].content, hit)] for hit in hits],
        "picks": [{"step": pick.step, "kind": pick.kind, "name": pick.name} for pick in scene.picks],
        "condition": chosen
        and {"mentions": [step for step in chosen.mentions if step <= scene.last], "dropped": chosen.dropped_at},
    }
    mount("marks", data)


def _excerpt(text: str, hit: Hit) -> list[str]:
    before = text[: hit.start] if hit.start <= 20 else "…" + text[hit.start - 20 : hit.start].split(" ", 1)[-1]
    return [before, text[hit.start : hit.end][:80], text[hit.end : hit.end + 70]]
