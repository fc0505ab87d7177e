"""Two small feeds to the page's script, so that the large components' data never changes with the selection."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from attribution.evidence import Hit
from dashboard.components import mount
from dashboard.inspect_state import InspectState
from dashboard.session import State, snapshot


def cursor(page: InspectState, state: State, on_message: Callable[[dict[str, Any]], None]) -> None:
    """Send the selection to the browser, and receive its clicks and key presses."""
    data = {
        "cursor": asdict(page.cursor),
        "acknowledged": state.acknowledged,
        "saves": state.saves,
        "until": page.until,
        "length": len(page.run.steps),
        "blamed": page.picks[0].step if page.picks else None,
    }
    mount("cursor", data, on_message_change=lambda: on_message(snapshot()["cursor"]["message"]))


def marks(page: InspectState) -> None:
    """Send what is marked on the transcript: picks, the trail of the traced value, and a condition's mentions."""
    steps, conditions = page.run.steps, page.evidence.conditions
    hits = [hit for hit in page.prepared.hits(page.query) if hit.step <= page.last]
    chosen = conditions[page.cursor.condition] if page.cursor.condition is not None else None
    data = {
        "run": page.prepared.stamp,
        "query": page.query,
        "hits": [[hit.step, hit.count, page.cursor.find and _excerpt(steps[hit.step].content, hit)] for hit in hits],
        "picks": [{"step": pick.step, "kind": pick.kind, "name": pick.name} for pick in page.picks],
        "condition": chosen
        and {"mentions": [step for step in chosen.mentions if step <= page.last], "dropped": chosen.dropped_at},
    }
    mount("marks", data)


def _excerpt(text: str, hit: Hit) -> list[str]:
    before = text[: hit.start] if hit.start <= 20 else "…" + text[hit.start - 20 : hit.start].split(" ", 1)[-1]
    return [before, text[hit.start : hit.end][:80], text[hit.end : hit.end + 70]]
