"""Writing a file or folder whole or not at all: under a temporary name, which is renamed once it is complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield the path at which to make the file or folder. If the block raises, nothing is left of it."""
    place = target.resolve()
    temporary = place.with_name(f".misstep-{secrets.token_hex(6)}.part")
    try:
        yield temporary
        temporary.replace(place)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def atomic_write(target: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file gets `mode`, less the umask, and a replaced one keeps its own. A pipe or device is written to."""
    if target.exists() and not target.is_file():  # a folder is refused by `open`
        with target.open("wb") as file:
            yield file
        return
    with atomic_path(target) as temporary, open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
        if target.exists():
            shutil.copymode(target, temporary)
        yield file
        file.flush()
        os.fsync(file.fileno())
