"""Reports for CI: Markdown, short enough for an issue, and JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from attribution.core import count, one_line, printable
from attribution.reports.report import Report, RunSection, Statement
from attribution.workspace import FACET_TITLES

# Markdown, short enough for an issue or a CI summary.


_LISTED, _TOLD, _COMMONEST = 200, 20, 8
# A forge makes links, mentions and emoji of these even when they are escaped, but not in a code span.
_LIVE = re.compile(r"((?:(?:\w+://|www\.)[\w./?=&%#:~+@-]*|[\w.+-]*@\w[\w./-]*|#\d+|\bGH-\d+|:[a-z+][\w+-]*:)+)", re.I)
_MARKUP = re.compile(r"[\\`*\[\]|~$#!{}]|(?<![^\W_])_|_(?![^\W_])")


def markdown(report: Report) -> Iterator[str]:
    yield f"<!-- Made by Misstep -->\n# Misstep report\n\n{report.summary}\n"
    rows: list[list[str]] = []
    told: list[str] = []
    for chapter in islice(report.chapters(), _LISTED):
        rows.append([chapter.name, one_line(chapter.run.task, 70), chapter.outcome, chapter.byline])
        if (chapter.byline or report.runs == 1) and len(told) <= _TOLD:
            told.append("".join(_chapter(chapter)))
    if report.has_patterns:
        yield from _patterns(report)
    if report.board:
        yield f"\n## Methods\n\n{text(report.board.basis.summary)} {text(report.board.conclusion)}\n"
        for table in report.score_tables:
            cells = [[f"{c.text} ({c.aside})" if c.aside else c.text for c in row.cells] for row in table.rows]
            yield f"\n### {text(table.title)}\n{_table(table.headings, cells)}"
            if table.note:
                yield f"\n{table.note}\n"
    if report.runs > 1:
        yield f"\n## Runs\n{_table(['Run', 'Task', 'Blame', 'By'], rows)}"
    if report.runs > _LISTED:
        yield f"\nThese are the first {_LISTED} of {report.runs:,} runs. The HTML report lists them all.\n"
    yield from told[:_TOLD]
    if len(told) > _TOLD:
        yield f"\nReasons are given for the first {_TOLD} runs. The HTML report has more.\n"


def text(value: str, width: int = 1500) -> str:
    """One line that reads as it was written. It must not open a line, where it could start a list."""
    parts = _LIVE.split(printable(one_line(value, width)))
    return "".join(f"`{part}`" if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(part: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", part).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([text(cell, 240) for cell in row] for row in rows)]
    return "\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _patterns(report: Report) -> Iterator[str]:
    patterns = report.patterns
    yield "\n## Patterns\n"
    for facet, shares in patterns.shares.items():
        common, rest = shares[:_COMMONEST], shares[_COMMONEST:]
        rows = [[share.name, f"{share.runs:,}", f"{share.runs / patterns.total:.0%}", share.rate] for share in common]
        if rest:
            rows.append([f"{len(rest):,} more", f"{sum(share.runs for share in rest):,}", "", ""])
        if rows and facet == "agent":
            yield _table([FACET_TITLES[facet], "Runs", "Share", "Per 100 steps"], rows)
        elif rows:
            yield _table([FACET_TITLES[facet], "Runs", "Share"], (row[:3] for row in rows))
    if themes := report.themes(_COMMONEST):
        yield _table(["Recurring reason, by example", "Runs"], ([t.example, f"{len(t.runs):,}"] for t in themes))


def _chapter(chapter: RunSection) -> Iterator[str]:
    run = chapter.run
    yield f"\n## {text(chapter.name)}\n\n"
    yield f"**Task:** {text(run.task, 500) or '(none)'} ({count(len(run.steps), 'step')}, id `{chapter.id}`)\n\n"
    if chapter.passed or not chapter.lead:
        yield f"{chapter.outcome}.\n\n"
    for statement in chapter.statements:
        yield from _statement(statement, statement is chapter.lead)


def _statement(statement: Statement, in_full: bool) -> Iterator[str]:
    reason = text(statement.reason, 900 if in_full else 250)
    yield f"- **{text(statement.title)}** ({text(statement.byline)}) {reason}\n"
    verdict = statement.verdict
    if not in_full:
        return
    if statement.modes:
        yield f"  - {'Suggested failure' if verdict else 'Failure'} mode: {text(', '.join(statement.modes))}\n"
    for quote in verdict.quotes[:3] if verdict else ():
        yield f"  - Step {quote.step}: “{text(quote.text, 240)}”\n"
    if verdict and verdict.fix:
        yield f"  - Suggested fix: {text(verdict.fix, 500)}\n"


# JUnit XML: a test for each run, which fails if a step is blamed.


def junit(report: Report) -> Iterator[str]:
    tests = [_test(chapter) for chapter in report.chapters()]
    results = Counter(child.tag for test in tests for child in test)
    totals = {
        "tests": len(tests),
        "failures": results["failure"],
        "errors": results["error"],
        "skipped": results["skipped"],
    }
    attributes = {"name": "misstep"} | {name: str(number) for name, number in totals.items()}
    root = Element("testsuites", attributes)
    SubElement(root, "testsuite", attributes).extend(tests)
    indent(root)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _test(chapter: RunSection) -> Element:
    run, lead = chapter.run, chapter.lead
    seconds = sum(verdict.usage.seconds for verdict in chapter.verdicts.values())
    names = {"name": f"{chapter.name} [{chapter.id}]", "classname": run.system, "file": run.source}
    test = Element("testcase", {key: _legal(value) for key, value in names.items()}, time=f"{seconds:.3f}")
    if chapter.passed:
        return test
    broke = lead and lead.verdict and lead.verdict.status == "error"
    message = chapter.outcome + (f": {one_line(lead.reason, 300)}" if lead and lead.reason else "")
    result = SubElement(test, "failure" if chapter.blame else "error" if broke else "skipped", message=_legal(message))
    if chapter.blame:
        result.set("type", _legal(chapter.blame.name))
    result.text = _legal("\n\n".join([f"Task: {one_line(run.task, 500)}", *map(_told, chapter.statements)]))
    return test


def _told(statement: Statement) -> str:
    aside = f" ({statement.aside})" if statement.aside else ""
    lines = [f"{statement.name}: {statement.title}{aside}", statement.reason]
    quotes = statement.verdict.quotes if statement.verdict else ()
    return "\n".join(filter(None, [*lines, *(f"step {q.step}: “{one_line(q.text, 300)}”" for q in quotes)]))


def _legal(text: str) -> str:
    """XML has no way to hold control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
