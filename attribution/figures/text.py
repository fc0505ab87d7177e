"""Text from logs in a plotly figure."""

import html

from attribution.core import printable


def plain(text: str) -> str:
    """Plotly reads some HTML, live links included, and LaTeX between dollar signs."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")
