"""A report, and a comparison of two versions, as Markdown that fits a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from attribution.core import Settings, count, one_line, printable
from attribution.evaluation.tables import Table
from attribution.evaluation.versions import Gate, VersionDiff
from attribution.figures import cause_facts
from attribution.figures.blame_markers import Statement
from attribution.figures.run_facts import failed_check_lines
from attribution.judges.masking import mask
from attribution.reports.report import CauseList, Report, RunRow, RunSection, VersionSection
from attribution.workspace import FACET_TITLES

MOST_BYTES = 60_000
"""GitHub takes 65,536 characters in a comment. The rest is left for whatever a workflow adds."""
_MOST_FOR_ROWS = 35_000
_MOST_ROWS, _MOST_SECTIONS, _MOST_PATTERNS, _MOST_CHECKS, _MOST_EXPLAINED = 200, 20, 8, 3, 5
_MOST_UNFOLDED = 10
"""With more runs, their table and their reasons are folded."""
_SIGNATURE = "<!-- Made by Misstep -->\n"
_CUT = "\n_The rest is left out, so that this fits a comment. The HTML report has it._\n"
# GitHub and GitLab make links, mentions and emoji of these even when they are escaped, but not in a code span.
# A test's id, such as `a.py::b`, would otherwise be cut in two as an emoji.
_LINKS = re.compile(
    r"((?:(?:\w+://|www\.)[\w./?=&%#:~+@-]*|[\w.+-]*@\w[\w./-]*"
    r"|[\w./-]*#\d+|\bGH-\d+|[\w./-]+(?:::\w+)+|:[a-z+][\w+-]*:)+)",
    re.I,
)
_MARKUP = re.compile(r"[\\`*\[\]|~$#!{}]|(?<![^\W_])_|_(?![^\W_])")


def markdown(report: Report) -> Iterator[str]:
    """What comes last is the first to be left out."""
    return _within_limit(_report_parts(report))


def version_markdown(diff: VersionDiff, settings: Settings, gates: Sequence[Gate] = ()) -> str:
    """What got worse is in view, and the other tasks are folded. With `gates`, it says whether they passed."""
    versions = VersionSection(diff, mask if settings.mask_secrets else str)
    return "".join(_within_limit([_SIGNATURE, *_versions(versions, gates)]))


def escape(value: str, width: int = 1500) -> str:
    """One line of Markdown that shows the text literally. Never start a line with it, as it could begin a list."""
    parts = _LINKS.split(printable(one_line(value, width)))
    return "".join(f"`{part}`" if number % 2 else _escape_markup(part) for number, part in enumerate(parts))


def _escape_markup(part: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", part).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _within_limit(parts: Iterable[str]) -> Iterator[str]:
    """Each part is a whole block, so the text can end after any. Later parts are never worked out."""
    room = MOST_BYTES - len(_CUT)
    for part in parts:
        room -= len(part.encode())
        if room < 0:
            yield _CUT
            return
        yield part


def _report_parts(report: Report) -> Iterator[str]:
    yield f"{_SIGNATURE}# Misstep report\n\n"
    if versions := report.versions:
        yield f"**{versions.headline}**, from {' to '.join(map(escape, versions.names))}. Of all runs together:\n\n"
    yield from (f"{escape(line)}\n\n" if versions else f"**{escape(line)}**\n\n" for line in report.headline)
    yield f"{report.summary}\n"
    for causes in report.cause_lists:
        yield from _causes(causes)
    if versions:
        yield from _versions(versions)
    if report.ungraded:
        yield "".join(_ungraded(report.ungraded))
    if report.patterns.total > 1:
        yield "".join(_patterns(report))
    if report.board:
        yield f"\n## Methods\n\n{escape(report.board.basis.summary)} {escape(report.board.conclusion)}\n"
        yield from (f"\n### {escape(table.title)}\n{_figures(table)}" for table in report.score_tables)
    rows, folds = report.rows(_MOST_ROWS), report.runs > _MOST_UNFOLDED
    if report.runs > 1:
        table = _runs(report, rows)
        yield f"\n## Runs\n{_folded('Each run, the failed ones first', table) if folds else table}"
    keys = report.most_telling(rows) if report.runs > 1 else [row.id for row in rows]
    for section in report.sections(keys[:_MOST_SECTIONS]):
        text, title = "".join(_section(section)), f"{section.name}: {section.conclusion}"
        yield _folded(title, text) if folds else f"\n## {escape(section.name)}\n{text}"
    if keys[_MOST_SECTIONS:]:
        yield f"\nReasons are given for {_MOST_SECTIONS} runs. The HTML report has more.\n"


def _folded(title: str, text: str) -> str:
    """The title is HTML, where only a code element keeps GitHub from making mentions and links."""
    title = printable(one_line(title, 200)).replace("&", "&amp;").replace("<", "&lt;")
    title = _LINKS.sub(r"<code>\1</code>", title)
    return f"\n<details><summary>{title}</summary>\n{text}\n</details>\n"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([escape(cell, 240) for cell in row] for row in rows)]
    return "\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _figures(table: Table) -> str:
    rows = ([f"{cell.text} ({cell.aside})" if cell.aside else cell.text for cell in row.cells] for row in table.rows)
    return _table(table.headings, rows) + (f"\nNote: {escape(table.note)}\n" if table.note else "")


def _runs(report: Report, rows: Sequence[RunRow]) -> str:
    task = ["Task"] * any(row.task and not row.cells["Task id"] for row in rows)
    headings = report.headings(rows)
    cells = (
        [
            row.name,
            *[one_line(row.task, 70)] * len(task),
            *map(row.cells.__getitem__, headings),
            row.conclusion,
            row.byline,
        ]
        for row in rows
    )
    table = _table(["Run", *task, *headings, "Blame", "By"], cells)
    table = table.encode()[:_MOST_FOR_ROWS].rpartition(b"\n")[0].decode() + "\n"
    shown = table.count("\n") - 3
    more = f"\nThese are the first {shown} of {report.runs:,} runs. The HTML report lists them all.\n"
    return table + more * (shown < report.runs)


def _versions(versions: VersionSection, gates: Sequence[Gate] = ()) -> Iterator[str]:
    before, after = map(escape, versions.names)
    yield f"\n## {versions.headline}\n\nFrom {before} to {after}: {versions.interval}\n"
    if gates:
        failure = versions.diff.failure(gates)
        yield f"\n**The check failed:** {failure}.\n" if failure else f"\nThe check passed ({', '.join(gates)}).\n"
    yield from (f"\n> **Note:** {escape(note)}\n" for note in versions.notes)
    yield _table(list(versions.counts), [[f"{tasks:,}" for tasks in versions.counts.values()]])
    if broken := versions.tasks.get("broken"):
        yield f"\n### Broken tasks\n{_figures(broken)}"
    yield from (f"\n### {table.title}\n{_figures(table)}" for table in (versions.causes, versions.usage) if table.rows)
    for table in (table for table in versions.tasks.values() if table is not broken):
        yield _folded(f"{table.title} tasks ({versions.counts[table.title]:,})", _figures(table))


def _ungraded(found: cause_facts.UngradedRuns) -> Iterator[str]:
    yield f"\n## Runs with no outcome\n\n{found.summary}\n\n"
    for run in found.runs:
        yield f"- **{escape(run.source)}** {escape('. '.join(lead.text for lead in run.leads), 400)}.\n"
    yield f"\n{cause_facts.LOOK_FIRST_ORDER if found.runs else cause_facts.NOTHING_STANDS_OUT}\n"
    yield f"\n**What would tell more:** {cause_facts.OUTCOMES_WOULD_TELL} {cause_facts.MODEL_WOULD_TELL}\n"


def _causes(causes: CauseList) -> Iterator[str]:
    yield f"\n## {causes.title}\n\n{escape(causes.lead)}\n"
    since = [escape(causes.since, 80)] if causes.since else []
    rows = []
    for section in causes.sections:
        cause, change = section.cause, [section.change] * len(since)
        status = cause.status_words + ", suspect" * (cause.basis == "rule")
        rows.append([cause.title, f"{cause.runs:,}", f"{cause.tasks:,}", *change, status])
    rows += [[title, f"{len(keys):,}", *[""] * (len(since) + 2)] for title, keys in causes.rest.items()]
    yield _table(["Cause", "Runs", "Tasks", *since, "Status"], rows)
    for section in causes.to_fix[:_MOST_EXPLAINED]:
        cause = section.cause
        yield f"\n### {escape(cause.title)}\n\n**Evidence:** {escape(section.evidence)} Its id is `{cause.id}`.\n\n"
        for example in section.examples:
            step = "" if example.step is None else f", step {example.step}"
            yield f"- **{escape(example.source)}{step}** {escape(example.reason or '', 400)}\n"
        yield f"\n**Suggested change{escape(f', by {cause.fix_by}') if cause.fix_by else ''}:** {escape(cause.fix)}\n"


def _patterns(report: Report) -> Iterator[str]:
    patterns = report.patterns
    yield f"\n## Where the blame falls\n\nEach run counts once, by {escape(report.counted_by)}.\n"
    for facet, shares in patterns.shares.items():
        common, rest = shares[:_MOST_PATTERNS], shares[_MOST_PATTERNS:]
        rows = [[share.name, f"{share.runs:,}", f"{share.runs / patterns.total:.0%}", share.rate] for share in common]
        if rest:
            rows.append([f"{len(rest):,} more", f"{sum(share.runs for share in rest):,}", "", ""])
        headings = [FACET_TITLES[facet], "Runs", "Share", *["Per 100 steps"] * (facet == "agent")]
        if rows:
            yield _table(headings, (row[: len(headings)] for row in rows))


def _section(section: RunSection) -> Iterator[str]:
    run = section.run
    yield f"\n**Task:** {escape(run.task, 500) or '(none)'} ({count(len(run.steps), 'step')}, id `{section.id}`)\n\n"
    if section.facts:
        yield " · ".join(f"**{title}:** {escape(fact, 300)}" for title, fact in section.facts.items()) + "\n\n"
    if lines := failed_check_lines(run, _MOST_CHECKS):
        yield "**Failed checks:**\n\n" + "".join(f"- ✗ {escape(line, 300)}\n" for line in lines) + "\n**Blame:**\n\n"
    if section.succeeded or not section.leading:
        yield f"{section.conclusion}.\n\n"
    for statement in section.statements:
        yield from _statement(statement, statement is section.leading)


def _statement(statement: Statement, in_full: bool) -> Iterator[str]:
    reason = escape(statement.reason, 900 if in_full else 250)
    yield f"- **{escape(statement.title)}** ({escape(statement.byline)}) {reason}\n"
    verdict = statement.verdict
    if not in_full:
        return
    if statement.modes:
        yield f"  - {'Suggested failure' if verdict else 'Failure'} mode: {escape(', '.join(statement.modes))}\n"
    for quote in verdict.quotes[:3] if verdict else ():
        yield f"  - Step {quote.step}: “{escape(quote.text, 240)}”\n"
    if verdict and verdict.fix:
        yield f"  - Suggested fix: {escape(verdict.fix, 500)}\n"
