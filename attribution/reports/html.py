"""One HTML file that is small enough to mail. It has no script, and its policy lets it load nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from attribution.core import Step, count, one_line, printable
from attribution.evidence import Evidence
from attribution.figures import cause_facts
from attribution.figures.blame_markers import Pick, picks_of
from attribution.figures.lanes_and_style import step_tooltip, timeline_layout
from attribution.figures.step_details import StepDetails, answer_patch
from attribution.figures.story_layout import story_drawing, story_style
from attribution.figures.text_highlights import Passage, find_quotes
from attribution.reports.report import Report, RunRow, RunSection
from attribution.workspace import FACET_TITLES

MOST_BYTES = 5_000_000
_MOST_FOR_LISTS = 3_000_000
_MOST_LISTED, _MOST_ROWS, _MOST_ARTICLES = 100_000, 2_000, 100
"""How many runs are listed at all, how many of those in the table, and how many have a part of their own."""
_LINKS_BYTES = 100_000
"""For what the top of the page gains once there are articles to link to."""
_SMALLEST_ARTICLE, _ORDINARY_ARTICLE, _ARTICLE_FRAME = 20_000, 400_000, 8_000
"""In bytes: what is kept for each article to come, what a whole run may take of the rest, and all but its steps."""
_LONGEST_TEXT = 4_000
"""In an excerpt, a longer step, task or reason is cut."""
# Sizes in the figures, in pixels. The template draws them as SVG, so no script is needed.
_LABEL_WIDTH, _PLOT_WIDTH, _ROW_HEIGHT, _TOP = 170, 880, 20, 30
_NARROWEST_STEP = 7


def _cut(text: str, most: int | None) -> str:
    return text if most is None or len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


_TEMPLATES = Environment(
    loader=PackageLoader("attribution.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
)
_TEMPLATES.filters |= {"one_line": one_line, "counted": count, "cut": _cut}


class _Article(NamedTuple):
    """One run's part of the page."""

    html: Markup
    steps: Collection[int]
    """Those that it shows."""
    is_whole: bool


def html(report: Report) -> Iterator[str]:
    """The causes and the list of runs come first, and the runs' own parts share the room that those leave."""
    rows, in_table = report.rows(_MOST_LISTED), _MOST_ROWS
    while (taken := _size(_page(report, rows, in_table, {}))) > _MOST_FOR_LISTS and rows:
        rows, in_table = rows[: len(rows) * 3 // 4], in_table // 2
    keys = report.most_telling(rows) + [row.id for row in rows if report.runs <= _MOST_ARTICLES]
    articles = _articles(report, list(dict.fromkeys(keys))[:_MOST_ARTICLES], MOST_BYTES - _LINKS_BYTES - taken)
    yield _page(report, rows, in_table, articles)


def _size(text: str) -> int:
    return len(text.encode())


def _page(report: Report, rows: Sequence[RunRow], in_table: int, articles: dict[str, _Article]) -> str:
    """Runs that are past the table are listed by id, under their outcome and verdict."""
    table = {row.id: row for number, row in enumerate(rows) if number < in_table or row.id in articles}
    others = defaultdict(list)
    for row in rows:
        if row.id not in table:
            others[". ".join(filter(None, [row.cells["Outcome"].capitalize(), row.conclusion]))].append(row.id)
    return _TEMPLATES.get_template("report.html").render(
        report=report,
        rows=table,
        others=others,
        unlisted=report.runs - len(rows),
        headings=report.headings(list(table.values())),
        articles=articles,
        excerpts=sum(not article.is_whole for article in articles.values()),
        megabytes=MOST_BYTES // 1_000_000,
        story_style=Markup(story_style()),
        titles=FACET_TITLES,
        wording=cause_facts,
        now=datetime.now(UTC),
    )


def _articles(report: Report, keys: Sequence[str], room: int) -> dict[str, _Article]:
    """Each run is whole if that leaves room for the others. If not, it shows the steps around its blame."""
    keys, articles = keys[: room // _SMALLEST_ARTICLE], {}
    for done, section in enumerate(report.sections(keys)):
        to_come = len(keys) - done - 1
        share, spare = room // (to_come + 1), room - to_come * _SMALLEST_ARTICLE
        for_whole, writer = min(max(share, _ORDINARY_ARTICLE), spare), _ArticleWriter(report, section)
        article = writer.whole() if sum(map(_usual_bytes, section.run.steps)) <= for_whole else None
        if not article or _size(article.html) > for_whole:
            article = writer.excerpt(min(share, _ORDINARY_ARTICLE) - _ARTICLE_FRAME)
        if (size := _size(article.html)) <= room:
            articles[section.id], room = article, room - size
    return articles


def _usual_bytes(step: Step, longest: int = 120_000) -> int:
    """A call is shown twice: as a table, and as it was logged."""
    return 500 + min(len(step.text) + sum(2 * len(call.arguments) for call in step.tool_calls), longest)


class _ArticleWriter:
    def __init__(self, report: Report, section: RunSection) -> None:
        self._section, self._run, self._is_alone = section, section.run, report.runs == 1
        self._evidence, self._details = report.evidence(section), StepDetails(section.run, searchable=False)
        self._picks = picks_of(section.run, section.verdicts, section.correction)
        self._quotes = [quote for verdict in section.verdicts.values() for quote in verdict.quotes]
        self._story = None if section.succeeded else _story(section, self._evidence)

    def whole(self) -> _Article:
        return self._article(range(len(self._run.steps)), longest=None)

    def excerpt(self, room: int) -> _Article:
        """The steps that the verdicts and the story cite, then those nearest to them, in about `room` bytes."""
        steps, blame = self._run.steps, self._section.blame
        cited = [blame and blame.step, *(one.step for one in self._picks), *(one.step for one in self._quotes)]
        cited += [part["step"] for part in (self._story["parts"] if self._story else ()) if part["part"] == "node"]
        centres = [step for step in dict.fromkeys([*cited, len(steps) - 1]) if step is not None]
        nearby = (centre + way * distance for distance in range(len(steps)) for centre in centres for way in (-1, 1))
        shown: set[int] = set()
        for index in nearby:
            if index in range(len(steps)) and index not in shown:
                room -= _usual_bytes(steps[index], _LONGEST_TEXT)
                if room < 0 and shown:
                    break
                shown.add(index)
        return self._article(sorted(shown), _LONGEST_TEXT)

    def _article(self, shown: Sequence[int], longest: int | None) -> _Article:
        section, evidence, blame = self._section, self._evidence, self._section.blame
        answer = evidence.answer.text if evidence.answer else ""
        text = _TEMPLATES.get_template("run.html").render(
            section=section,
            evidence=evidence,
            is_alone=self._is_alone,
            picks=self._picks,
            blamed=blame.step if blame and not blame.is_guess else None,
            story=self._story,
            timeline=None if longest else _timeline_drawing(evidence, self._picks),
            patch=answer_patch(answer) if len(answer) <= (longest or len(answer)) else None,
            steps={index: self._step(self._run.steps[index], longest) for index in shown},
            longest=longest,
        )
        return _Article(Markup(text), shown, is_whole=longest is None)

    def _step(self, step: Step, longest: int | None) -> dict[str, Any]:
        """Long bookkeeping is folded unless it is quoted, and a step that is too long is cut around its quote."""
        content = step.content
        marks = find_quotes(content, (quote.text for quote in self._quotes if quote.step == step.index))
        folded = {"folded": step.purpose == "routing" and len(step.text) > 200 and not marks}
        if longest is None or len(content) <= longest:
            return self._details.of(step.index, marks) | folded
        return {"facts": {}, "blocks": [{"kind": "output", "parts": Passage(content, marks).parts(longest)}]} | folded


def _story(section: RunSection, evidence: Evidence) -> dict[str, Any]:
    """Of the verdict or correction that the report counts. If it counts labels, of the one that leads."""
    told = next((each for each in (section.leading, *section.statements) if each and each.kind != "label"), None)
    subject = told.verdict or section.correction if told else None
    return story_drawing(section.run, evidence, subject, told.name if told else "")


def _timeline_drawing(evidence: Evidence, picks: Sequence[Pick]) -> dict[str, Any]:
    """Steps from left to right in agent lanes, and beneath them a lane for each pick."""
    steps = evidence.trajectory.steps
    rows, points = timeline_layout(evidence, picks, range(len(steps)))
    rows[len(rows) - len(picks) :] = [(pick.name, "guess" if pick.is_guess else pick.kind) for pick in picks]
    gap = min(max(_PLOT_WIDTH / len(steps), _NARROWEST_STEP), 60)

    def x(step: int) -> float:
        return round(_LABEL_WIDTH + gap * (step + 0.5), 1)

    def y(row: float) -> float:
        return _TOP + _ROW_HEIGHT * row

    dots = []
    for step, row, kind in points:
        tone, title = kind if kind in ("routing", "plain") else "signal", step_tooltip(evidence, step, 100)
        dots.append({"step": step.index, "x": x(step.index), "y": y(row), "tone": tone, "title": title})
    every = next(stride for stride in (1, 2, 5, 10) if stride * gap >= 32)
    return {
        "left": _LABEL_WIDTH,
        "width": x(len(steps)),
        "height": y(len(rows)) - _ROW_HEIGHT // 3,
        "radius": min(4.5, gap / 2.2),
        "lanes": [{"name": one_line(name, 26), "tone": tone, "y": y(row)} for row, (name, tone) in enumerate(rows)],
        "ticks": [{"step": step, "x": x(step)} for step in range(0, len(steps), every)],
        "dots": dots,
        "picks": [{"pick": p, "x": x(p.step), "y": y(row)} for row, p in enumerate(picks, len(rows) - len(picks))],
    }
