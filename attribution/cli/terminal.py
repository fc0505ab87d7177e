"""Writing to the terminal. All output is plain text, so a log cannot inject styles or escape codes."""

import errno
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from attribution.core import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

for _stream in (sys.stdout, sys.stderr):
    if isinstance(_stream, TextIOWrapper):  # a legacy Windows code page cannot encode most logs
        _stream.reconfigure(errors="backslashreplace")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style=style)


def say(*parts: str | tuple[object, str], indent: int = 0, wraps: bool = True) -> None:
    """Print one line from plain strings and (value, style) pairs. It is wrapped only on a terminal."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    if not out.is_terminal:  # there are no styles then, and rich takes twenty times as long
        print((" " * indent + "".join(printable(str(value)) for value, _ in pairs)).expandtabs(), flush=True)
        return
    line = Text.assemble(*(text(*pair) for pair in pairs))
    if wraps and parts:  # with padding, an empty line would not be printed
        out.print(Padding(line, (0, 0, 0, indent), expand=False))
    else:
        out.print(Text(" " * indent) + line, soft_wrap=True)


def titled(title: str, value: str, indent: int) -> None:
    """Print a value after its title. On a terminal, its later lines start beneath its first."""
    if not out.is_terminal:
        say(title, value, indent=indent)
        return
    grid = Table.grid()
    grid.add_column(width=len(title))
    grid.add_column(overflow="fold")
    grid.add_row(text(title, "dim"), text(value))
    out.print(Padding(grid, (0, 0, 0, indent), expand=False))


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], left: Sequence[int] = (0,)) -> None:
    """The columns in `left` hold names, and the others figures."""
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for number, heading in enumerate(headings):
        drawn.add_column(text(heading), justify="left" if number in left else "right", overflow="fold")
    for row in rows:
        drawn.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    if not out.is_terminal:  # a file or a CI log has no edge to wrap at
        out.width = 400
    out.print(drawn)


def emit(record: object) -> None:
    print(json.dumps(record), flush=True)


def note(message: str, style: str = "dim") -> None:
    err.print(text(" ".join(message.splitlines()), style), soft_wrap=True)


@contextmanager
def full_disk_explained() -> Iterator[None]:
    """End the command with a message and status 2 if there is no room for what it prints."""
    try:
        try:
            yield
        finally:
            with suppress(BrokenPipeError, AttributeError):  # the reader has left, or there is no standard output
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        with suppress(OSError):
            advice = "Free some space, or send it to another disk."
            note(f"The output cannot be written ({error.strerror}), and is incomplete. {advice}", "red")
        for stream in (sys.stdout, sys.stderr):  # or Python would try again as it exits, and report that
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(2)


@contextmanager
def progress(title: str, prints: bool) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error. There is none for work that `prints` its results to the same terminal."""
    if not err.is_terminal or (prints and out.is_terminal):
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def stages(printing: str = "") -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage in turn. `printing` is a stage that prints its results."""
    bars: dict[str, Callable[[int, int], None]] = {}
    with ExitStack() as stack:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                stack.close()
                bars.clear()
                bars[stage] = stack.enter_context(progress(stage, prints=stage == printing))
            if total:
                bars[stage](done, total)

        yield advance
