"""Helpers for heavy work: chunks for worker processes, background threads, and pausing garbage collection."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Protocol, TypeVar

Item = TypeVar("Item")

_MOST_ITEMS = 64
_MOST_BYTES = 1 << 20


class TaskMapper(Protocol):
    """Runs tasks, perhaps in other processes, and yields their results in order."""

    def __call__(self, tasks: Iterable[Callable[[], Item]], /) -> Iterator[Item]: ...


def chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group items. The first groups are small, so that results come at once and a few items keep all workers busy."""
    chunk: list[Item] = []
    size, most = 0, 1
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) >= most or size >= _MOST_BYTES:
            yield chunk
            chunk, size, most = [], 0, min(most + 1, _MOST_ITEMS)
    if chunk:
        yield chunk


def in_background(work: Callable[[], Item]) -> Future[Item]:
    """Start `work` in a daemon thread. A pool's thread would keep the process from exiting."""
    future: Future[Item] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def gc_paused() -> Iterator[None]:
    """A large log makes millions of objects that stay, and the garbage collector would go over them again and again."""
    collecting = gc.isenabled()
    if collecting:  # if not, another thread has paused it, and may just have ended its pause
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
