"""Where `report` and `export` write, and in which format."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, TypeVar

import typer

from attribution.reports import whole_file

Format = TypeVar("Format")

Out = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="Where to write. The default is standard output.")
]


def target_of(out: Path | None) -> Path | None:
    return None if out is None or str(out) == "-" else out.expanduser()


def format_of(target: Path | None, suffixes: Mapping[Format, str], default: Format) -> Format:
    return next((name for name, suffix in suffixes.items() if target and target.suffix.lower() == suffix), default)


@contextmanager
def writing(target: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, too, gets all or nothing."""
    with whole_file(target) if target else tempfile.TemporaryFile() as file:
        yield file
        if not target:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
