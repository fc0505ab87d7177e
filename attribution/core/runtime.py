"""Helpers for heavy work: chunks for worker processes, background threads, and pausing garbage collection."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

# Cutting a stream of work into parcels.


Item = TypeVar("Item")

_MOST_ITEMS = 64
_MOST_BYTES = 1 << 20


class TaskMapper(Protocol):
    """Does tasks, perhaps in other processes, and yields their results in order."""

    def __call__(self, tasks: Iterable[Callable[[], Item]], /) -> Iterator[Item]: ...


def chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """They start small, so that the first results come at once and a few items still keep several workers busy."""
    parcel: list[Item] = []
    size, most = 0, 1
    for item in items:
        parcel.append(item)
        size += size_of(item)
        if len(parcel) >= most or size >= _MOST_BYTES:
            yield parcel
            parcel, size, most = [], 0, min(most + 1, _MOST_ITEMS)
    if parcel:
        yield parcel


# Pausing the garbage collector.


@contextmanager
def gc_paused() -> Iterator[None]:
    """A large log makes millions of objects that stay, and the garbage collector would go over them again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
