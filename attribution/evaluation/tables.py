"""A scoreboard as tables of words, the same in the terminal, on the Compare page and in reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from attribution.core import dollars
from attribution.evaluation.cases import DEPTH
from attribution.evaluation.results import (
    F1,
    INJECTED,
    STATUS_WORDS,
    Accuracy,
    BaselineScore,
    ClassScores,
    Interval,
    Score,
    Scoreboard,
    Standing,
    length_in_words,
)

_NOTHING = "–"


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    """Said more quietly, as an interval is."""
    share: float | None = None
    interval: Interval | None = None
    behind: dict[str, Any] | None = None
    """The arguments with which `Evaluation.runs_behind` gives its runs."""


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    """The first names the row."""
    baseline: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[Row] = field(default_factory=list)
    note: str = ""


def overall(board: Scoreboard) -> Table:
    def cells(score: Score) -> list[Cell]:
        missed = [f"{n:,} {STATUS_WORDS[status]}" for status, n in score.statuses.items() if n and status != "ok"]
        name = score.variant
        return [
            _share(score.within[2], name, "within 2"),
            _share(score.top[3], name, "top 3"),
            Cell(f"{score.coverage:.0%}", ", ".join(missed), behind={"name": name, "measure": "status"}),
            Cell(cost_per_run(score), _time_per_run(score), behind={"name": name, "measure": "status"}),
        ]

    headings = ["Method", "Agent", "Step", "Within 2", "Top 3", "Answered", "Per run"]
    rows = [Row([_name(score), *_accuracy(score, score), *cells(score)]) for score in board.scores]
    rows += [Row([_name(guess), *_accuracy(guess, guess), *[Cell("")] * 4], True) for guess in board.baselines]
    return Table(
        "Scoreboard", headings, rows, "Exact matches, with 95% intervals. A run left unanswered counts as wrong."
    )


def by_source(board: Scoreboard) -> list[Table]:
    """A table for each source, and one for their average. With one source there is nothing to add."""
    everyone: list[Standing] = [*board.scores, *board.baselines]
    sources = everyone[0].by_source if everyone else {}
    if len(sources) < 2:
        return []
    tables = [_split(source, [(one, one.by_source[source]) for one in everyone], source=source) for source in sources]
    if len(sources.keys() - {INJECTED}) > 1:
        tables.append(_split("Macro average of the sources", [(one, one.macro) for one in everyone if one.macro]))
    return tables


def by_length(board: Scoreboard) -> list[Table]:
    everyone: list[Standing] = [*board.scores, *board.baselines]
    lengths = everyone[0].by_length if everyone else {}
    return [
        _split(length_in_words(length), [(one, one.by_length[length]) for one in everyone], length=length)
        for length in lengths
    ]


def by_reference(board: Scoreboard) -> list[Table]:
    parts = {
        use: [(s, s.by_reference[use]) for s in board.scores if use in s.by_reference] for use in ("without", "with")
    }
    return [_split(f"{use.title()} the expected answer", rows, reference=use) for use, rows in parts.items() if rows]


def differences(board: Scoreboard) -> Table:
    table = Table(
        "Paired differences",
        ["Method", "Minus", "Agent", "Step"],
        note="In points, on the same runs. Where an interval takes in 0, the difference may be noise.",
    )
    for place, score in enumerate(board.scores):
        for other in [*(rival.variant for rival in board.scores[place + 1 :]), *(b.method for b in board.baselines)]:
            gap = score.differences[other]
            cells = [
                Cell(_NOTHING)
                if points is None
                else Cell(
                    _points(points),
                    " to ".join(map(_points, interval or ())),
                    behind={"name": score.variant, "measure": measure, "rival": other},
                )
                for measure, points, interval in (
                    ("agent", gap.agent, gap.agent_interval),
                    ("step", gap.step, gap.step_interval),
                )
            ]
            table.rows.append(Row([Cell(score.variant), Cell(other), *cells]))
    return table


def details(board: Scoreboard) -> list[Table]:
    """The remaining measures. A table that would be empty is left out."""
    depths = range(1, DEPTH + 1)
    sets = ["Runs"] + [f"{average} {figure}" for average in ("Micro", "Macro") for figure in ("P", "R", "F1")]
    tables = [
        _each(
            board,
            Table(
                "Near misses",
                ["Lenient", *(f"Within {k}" for k in depths)],
                note="Lenient also takes the other steps that a label or correction accepts.",
            ),
            lambda s: [
                _share(s.lenient_step_accuracy, s.variant, "lenient"),
                *(_share(s.within[k], s.variant, f"within {k}") for k in depths),
            ],
        ),
        _each(
            board,
            Table("Ranking", [*(f"Top {k}" for k in depths), "MRR@3"]),
            lambda s: [*(_share(s.top[k], s.variant, f"top {k}") for k in depths), _decimal(s.mrr, s, "top 3")],
        ),
        _each(
            board,
            Table("Answers", [*map(str.capitalize, STATUS_WORDS.values()), "Agent if answered", "Step if answered"]),
            _answers,
        ),
        _each(
            board,
            Table(
                "Confidence",
                ["AUROC", "Brier", "ECE", "Reading"],
                note="AUROC is how often a right verdict is surer than a wrong one; 0.5 is chance.",
            ),
            _confidence,
        ),
        _each(board, Table("Agents at fault", sets), lambda s: _classes(s.agents, s, "agent")),
        _each(board, Table("Failure modes", sets), lambda s: _classes(s.modes, s, "mode")),
        _each(
            board,
            Table("Usage in all", ["Calls", "Tokens", "Cost", "Seconds"], note="Cached answers count as if paid."),
            _usage,
        ),
    ]
    return [table for table in tables if any(cell.text != _NOTHING for row in table.rows for cell in row.cells[1:])]


def cost_per_run(score: Score) -> str:
    return _dollars(None if score.usage.cost is None else score.usage.per_run(score.usage.cost))


def _each(board: Scoreboard, table: Table, cells: Callable[[Score], list[Cell]]) -> Table:
    rows = [Row([_name(score), *cells(score)]) for score in board.scores]
    return Table(table.title, ["Method", *table.headings], rows, table.note)


def _split(title: str, parts: list[tuple[Any, Accuracy]], **within: str) -> Table:
    rows = [
        Row(
            [_name(one, within.get("source")), Cell(f"{part.runs:,}"), *_accuracy(one, part, **within)],
            isinstance(one, BaselineScore),
        )
        for one, part in parts
    ]
    return Table(title, ["Method", "Runs", "Agent", "Step"], rows)


def _name(one: Standing, source: str | None = None) -> Cell:
    if isinstance(one, BaselineScore):
        return Cell(one.method, one.guesses[source] if source else one.guess)
    return Cell(one.name)


def _accuracy(one: Standing, part: Accuracy, **within: str) -> list[Cell]:
    return [
        _share(part.agent_accuracy, one.name, "agent", part.agent_interval, **within),
        _share(part.step_accuracy, one.name, "step", part.step_interval, **within),
    ]


def _share(share: float | None, name: str, measure: str, interval: Interval | None = None, **within: str) -> Cell:
    if share is None:
        return Cell(_NOTHING)
    span = "–".join(f"{100 * end:.0f}" for end in interval or ())
    return Cell(f"{share:.1%}", span, share, interval, {"name": name, "measure": measure, **within})


def _decimal(value: float | None, score: Score, measure: str) -> Cell:
    return Cell(_NOTHING) if value is None else Cell(f"{value:.2f}", behind={"name": score.variant, "measure": measure})


def _answers(score: Score) -> list[Cell]:
    behind = {"name": score.variant, "measure": "status"}
    counts = [Cell(f"{n:,}", behind=behind | {"status": status} if n else None) for status, n in score.statuses.items()]
    return [*counts, *_accuracy(score, score.answered, status="ok")]


def _confidence(score: Score) -> list[Cell]:
    if (found := score.calibration) is None:
        return [Cell(_NOTHING)] * 4
    return [*(_decimal(value, score, "step") for value in (found.auroc, found.brier, found.ece)), Cell(found.reading)]


def _classes(scores: ClassScores | None, score: Score, measure: str) -> list[Cell]:
    if scores is None:
        return [Cell(_NOTHING)] * 7
    figures = [getattr(f1, name) for f1 in (scores.micro, scores.macro) for name in F1.model_fields]
    return [Cell(f"{scores.runs:,}"), *(_decimal(figure, score, measure) for figure in figures)]


def _usage(score: Score) -> list[Cell]:
    usage, behind = score.usage, {"name": score.variant, "measure": "status"}
    texts = [f"{usage.calls:,}", f"{usage.tokens:,}", _dollars(usage.cost), f"{usage.seconds:,.1f}"]
    return [Cell(text, behind=behind) for text in texts]


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}".replace("-", "−")


def _dollars(cost: float | None) -> str:
    return "free" if cost == 0 else dollars(cost)


def _time_per_run(score: Score) -> str:
    seconds = score.usage.per_run(score.usage.seconds)
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms" if seconds >= 0.001 else "<1 ms"
