"""Having workers read files ahead."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from attribution.core import Settings, Spread, parcels
from attribution.readers.files import File
from attribution.readers.items import Apart, Input, Item
from attribution.readers.options import ReadOptions
from attribution.readers.reader import Reader
from attribution.readers.receipts import status

_MOST_SENT = 64 << 20
"""The runs of a larger file would all have to come back from a worker at once, so it is read here."""


def read_each(reader: Reader, inputs: Sequence[Input], spread: Spread | None) -> Iterator[Iterator[Item]]:
    """The items of each input in turn. Workers read ahead the ordinary files, if they see them too."""
    sent = dict(_sendable(reader, inputs)) if spread else {}
    options = replace(reader.options, labels=None)
    shares = parcels(sent.values(), lambda pair: pair[1][0])
    tasks = (partial(_read_apart, share, reader.settings.for_workers(), options) for share in shares)
    results = chain.from_iterable(spread(tasks) if spread else ())
    for number, found in enumerate(inputs):
        apart = next(results) if number in sent else None
        yield reader.take_over(apart) if apart else reader.read(found)


def _sendable(reader: Reader, inputs: Sequence[Input]) -> Iterator[tuple[int, tuple[File, tuple[int, ...]]]]:
    for number, file in enumerate(inputs):
        if isinstance(file, File) and file.path and reader.stands_alone(file) and not file.named_like_an_archive:
            size_and_date = (status(file.path) or ())[:2]
            if size_and_date and size_and_date[0] <= _MOST_SENT:
                yield number, (file, size_and_date)


def _read_apart(
    files: Iterable[tuple[File, tuple[int, ...]]], settings: Settings, options: ReadOptions
) -> list[Apart | None]:
    """In a worker. None stands for a file that it does not see with the size and date given, or that has many runs."""
    read: list[Apart | None] = []
    for file, size_and_date in files:
        reader = Reader(settings, options)
        is_the_same = (status(file.path or "") or ())[:2] == size_and_date
        read.append(reader.read_apart(file) if is_the_same and not reader.contents.streams(file) else None)
    return read
