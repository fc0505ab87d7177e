"""`misstep diff`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import typer

from attribution import reports
from attribution.cli import terminal
from attribution.cli.options import FormatOptions, InputOptions, WorkOptions, switch
from attribution.cli.read_and_run import CommandLogs
from attribution.cli.report_export import checked_target, writing
from attribution.core import UsageError, one_line
from attribution.evaluation.tables import Table
from attribution.evaluation.versions import Gate, VersionDiff
from attribution.figures import version_tables
from attribution.pipeline import GivenVersion, Runner, compare_versions, open_versions
from attribution.readers import Log, ReadOptions
from attribution.workspace import Workspace

_MOST_ROWS = 15
_TONES = {"Broken": "red", "Fixed": "green", "Flaky": "yellow"}
_OUTCOMES_ADVICE = "Say which runs passed with --outcomes: one table for both versions, or one for each."


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="Give the older version's path or experiment.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Give the newer version's path or experiment.")],
    formats: FormatOptions,
    work: WorkOptions,
    outcomes: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Say which runs passed, with one table for both versions or one for each."),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="broken|new-cause|worse", help="Exit with status 3 in this case. Repeat it for several."),
    ] = None,
    as_json: Annotated[bool, switch("--json", help="Print one JSON object.")] = False,
    format: Annotated[Literal["markdown"] | None, typer.Option(help="Print a report for a pull request.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write that report to this file.")] = None,
) -> None:
    """Compare two versions task by task, to see what broke, what was fixed, and why."""
    if unknown := [gate for gate in fail_on or () if gate not in get_args(Gate)]:
        raise UsageError(f"--fail-on takes broken, new-cause or worse, and not {unknown[0]!r}.")
    gates, tables, workspace = cast(list[Gate], fail_on or []), outcomes or [], Workspace()
    plain = InputOptions(**asdict(formats))
    target = checked_target(out, [before, after, *tables], plain, workspace)
    prints_report = bool(format or out) and not target
    if as_json and prints_report:
        raise UsageError("--json and the Markdown report cannot both be printed. Send the report to a file with --out.")
    runner, opened = Runner(workspace, workers=work.start()), list[CommandLogs]()

    def make_logs(logs: list[Log], options: ReadOptions) -> CommandLogs:
        opened.append(CommandLogs(list(map(str, logs)), plain, include_succeeded=None))
        opened[-1].options = options
        return opened[-1]

    given = [GivenVersion(name, [name]) for name in (before, after)]
    versions = open_versions(runner, given, plain.read_options(), tables, make_logs)
    found = compare_versions(workspace, versions[0], versions[1], _OUTCOMES_ADVICE)
    if target or prints_report:
        with writing(target) as file:
            file.write(reports.version_markdown(found, runner.settings, gates).encode())
    if as_json:
        terminal.emit(found.result().model_dump(mode="json"))
    elif not prints_report:
        _print(found)
    for note in found.notes:
        terminal.note(note, "yellow")
    if failure := found.failure(gates):
        terminal.note(f"Failed: {failure}.", "red")
    raise typer.Exit(3 if failure else 1 if any(logs.result.problems for logs in opened) else 0)


def _print(found: VersionDiff) -> None:
    terminal.say((" → ".join(found.names), "dim"))
    terminal.say((version_tables.headline(found), "bold"), ". ", version_tables.interval_summary(found))
    counts = [
        (f"{tasks:,} {title.lower()}", _TONES.get(title, "") if tasks else "dim")
        for title, tasks in version_tables.task_counts(found).items()
    ]
    terminal.say("Tasks: ", *[part for one in counts for part in (", ", one)][1:], ".")
    notes = set[str]()
    for change, tasks in found.tasks.items():
        if tasks and change != "both_pass":
            table = version_tables.task_table(found, change, tasks[:_MOST_ROWS])
            _print_table(replace(table, note="") if table.note in notes else table, len(tasks), left=[0, 3])
            notes.add(table.note)
    _print_table(causes := version_tables.cause_table(found), len(causes.rows), left=[0, 1])
    _print_table(runs := version_tables.run_table(found), len(runs.rows), left=[0])


def _shortened(name: str) -> str:
    """Long task ids often differ only near their ends."""
    name = one_line(name, 10_000)
    return name if len(name) <= 90 else f"{name[:30]}…{name[-59:]}"


def _print_table(table: Table, total: int, left: Sequence[int]) -> None:
    if not total:
        return
    terminal.say()
    terminal.say((table.title, f"bold {_TONES.get(table.title, '')}"))
    rows = [
        [_shortened(first.text), *(f"{cell.text} ({cell.aside})" if cell.aside else cell.text for cell in others)]
        for first, *others in (row.cells for row in table.rows[:_MOST_ROWS])
    ]
    terminal.table(table.headings, rows, left)
    more = f"And {total - len(rows):,} more; --json lists them all. " * (total > len(rows))
    if more or table.note:
        terminal.say(((more + table.note).strip(), "dim"))
