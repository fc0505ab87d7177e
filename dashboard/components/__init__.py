"""The parts of the pages that show text from logs. Each is a script that builds its elements from data, never HTML.

Streamlit's own text elements read Markdown, which would alter evidence and fetch images.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from attribution.figures.story_layout import story_style

FOLDER = Path(__file__).parent


def mount(name: str, data: Any, key: str | None = None, **callbacks: Callable[[], None]) -> Mapping[str, Any]:
    """Call `show` in `scripts/<name>.js` with the data. The browser caches large data while it stays the same."""
    component = st.components.v2.component(f"misstep_{name}", js=_script(name), isolate_styles=False)
    # Streamlit imports pandas, which takes half a second, to inspect any data but a list or bytes.
    return component(data=data if isinstance(data, bytes) else [data], key=key or name, **callbacks)  # type: ignore[arg-type]


def feed(stamp: str, name: str, value: Any) -> None:
    """Hand a value to the Inspect component, apart from its other data, so that each is resent only when it changes."""
    mount("feed", json.dumps({"name": name, "stamp": stamp, "value": value}).encode(), key=f"feed-{name}")


def notice(lines: list[str], key: str) -> None:
    if lines:
        mount("notice", lines, key)


@cache
def style_sheet() -> str:
    sheets = [story_style(), *(path.read_text("utf-8") for path in sorted(FOLDER.glob("styles/*.css")))]
    return f"<style>{''.join(sheets)}</style>"


@cache
def _script(name: str) -> str:
    """After shared.js, and the scripts that it names in lines such as `// include: story`."""

    def read(part: str) -> str:
        return (FOLDER / "scripts" / f"{part}.js").read_text("utf-8")

    included = " ".join(re.findall(r"^// include: (.+)", read(name), re.MULTILINE)).split()
    return "\n".join([*map(read, ["shared", *included, name]), "export default withData(show);"])
