"""Cutting a stream of work into parcels."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")

_MOST_ITEMS = 64
_MOST_BYTES = 1 << 20


class Spread(Protocol):
    """Does tasks, perhaps in other processes, and yields their results in order."""

    def __call__(self, tasks: Iterable[Callable[[], Item]], /) -> Iterator[Item]: ...


def parcels(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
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
