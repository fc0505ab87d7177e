"""One HTML file that opens offline. It has no script, and its policy lets it load nothing."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from attribution.core import Step, count, one_line, printable
from attribution.evidence import Evidence
from attribution.figures import overlay, picks_of
from attribution.reports.contents import Chapter, Report
from attribution.reports.drawings import graph_drawing, timeline_drawing
from attribution.workspace import FACET_TITLES

if TYPE_CHECKING:
    from jinja2 import Template

_MOST_CHAPTERS = 500
_LONGEST_STEP = 100_000


def html(report: Report) -> Iterator[str]:
    rows = {chapter.id: _row(chapter, number) for number, chapter in enumerate(report.chapters())}
    yield from _template().generate(
        report=report,
        rows=rows,
        chapters=map(_spread, islice(report.chapters(), _MOST_CHAPTERS)),
        most_chapters=_MOST_CHAPTERS,
        titles=FACET_TITLES,
        now=datetime.now(UTC),
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=PackageLoader("attribution.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    environment.filters |= {"one_line": one_line, "counted": count}
    return environment.get_template("report.html")


def _row(chapter: Chapter, number: int) -> dict[str, Any]:
    return {
        "id": chapter.id,
        "linked": number < _MOST_CHAPTERS,
        "name": chapter.name,
        "task": one_line(chapter.run.task, 140),
        "outcome": chapter.outcome,
        "tone": chapter.blame.kind if chapter.blame else "",
        "by": chapter.byline,
    }


def _spread(chapter: Chapter) -> dict[str, Any]:
    """All that is drawn for one run."""
    run, evidence = chapter.run, Evidence(chapter.run.trajectory)
    picks = picks_of(run, chapter.verdicts, chapter.correction)
    blamed = chapter.blame.step if chapter.blame else None
    inferred = next((verdict.graph for verdict in chapter.verdicts.values() if verdict.graph), None)
    quotes = [quote for verdict in chapter.verdicts.values() for quote in verdict.quotes]
    return {
        "chapter": chapter,
        "evidence": evidence,
        "picks": picks,
        "blamed": blamed,
        "timeline": timeline_drawing(evidence, picks),
        "graph": None if blamed is None else graph_drawing(evidence, overlay(evidence.graph, inferred), blamed),
        "passages": [list(_passages(step, [q.text for q in quotes if q.step == step.index])) for step in run.steps],
    }


def _passages(step: Step, quotes: list[str]) -> Iterator[dict[str, Any]]:
    """A step's text in stretches. Each is cut into parts, of which every second one is a quote."""
    stretches: list[tuple[str, str, str]] = [
        (text, span.kind if span else "", span.label if span else "") for _, text, span in step.pieces()
    ]
    if step.purpose == "routing" and len(step.text) > 200 and not quotes:
        stretches = [(step.text, "noise", "bookkeeping")]
    stretches += [(str(call), "call", "") for call in step.tool_calls]
    stretches += [(step.error, "error", "")] if step.error and step.error not in step.text else []
    for text, kind, label in stretches:
        if len(text) > _LONGEST_STEP:
            text = f"{text[:_LONGEST_STEP]}\n[{len(text) - _LONGEST_STEP:,} more characters are in the log]"
        parts, position = [], 0
        for start, end in sorted((at, at + len(quote)) for quote in quotes if (at := text.find(quote)) >= 0):
            if end > position:
                parts += [text[position:start], text[max(start, position) : end]]
                position = end
        if text.strip():
            yield {"kind": kind, "label": label, "parts": [*parts, text[position:]]}
