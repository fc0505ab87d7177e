"""Compressed files and archives. They are read in memory, and nothing is ever written out."""

import bz2
import gzip
import lzma
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

from attribution.core import LogError, NotALogError, Settings, one_line
from attribution.readers.input_files import File, Opener, bytes_left, check_size, explain_errors

_ZSTD_IN_ZIP = 93
_MAX_DEPTH = 6
_PART = 256 << 10
_MOST_UNCOUNTED = 32 << 20
"""What unpacks to more is first only counted, so that refusing it takes little memory."""


@dataclass
class Archive:
    members: dict[str, Opener]
    error: LogError | None = None
    """The error that ended the list of members early."""


@dataclass
class UnpackLimits:
    """Enforces the limits on the size and depth that one file unpacks to, nested archives included."""

    source: str
    settings: Settings
    size: int = 0

    def add(self, size: int) -> None:
        self.size += size
        check_size(self.size, self.source, self.settings, unpacked=True)

    def check_depth(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise LogError(self.source, f"holds archives more than {_MAX_DEPTH} deep. Unpack it first.")


def read_unpacked(file: File, settings: Settings) -> tuple[bytes, list[str]]:
    return decompress(file.read(settings), file.source, UnpackLimits(file.source, settings))


def unpacked_size(file: File, settings: Settings) -> int:
    """Without holding the file. Zero for one that is damaged or over the limit, which reading it will report."""
    with suppress(LogError), file.opened() as stream:
        check_size(bytes_left(stream), file.source, settings)
        return sum(map(len, unpacked_parts(stream, file.source, UnpackLimits(file.source, settings), [])))
    return 0


def decompress(data: bytes, source: str, limits: UnpackLimits) -> tuple[bytes, list[str]]:
    """Undo gzip, xz, bzip2 and zstd, and return the contents with warnings. Other data is returned as it is."""
    warnings: list[str] = []
    layers = 0
    while _decompressor(BytesIO(data)):
        layers += 1
        limits.check_depth(layers)
        contents, before = BytesIO(), limits.size
        for part in unpacked_parts(BytesIO(data), source, limits, warnings):
            if limits.size - before <= _MOST_UNCOUNTED:
                contents.write(part)
        if limits.size - before > _MOST_UNCOUNTED:
            contents = BytesIO()
            contents.writelines(unpacked_parts(BytesIO(data), source, UnpackLimits(source, limits.settings), []))
        data = contents.getvalue()
    return data, warnings


def unpacked_parts(stream: IO[bytes], source: str, limits: UnpackLimits, warnings: list[str]) -> Iterator[bytes]:
    """A file's bytes in parts, with one layer of compression undone if it has any."""
    if not (unpacked := _decompressor(stream)):
        yield from iter(partial(stream.read, _PART), b"")
        return
    before = limits.size
    with explain_errors(source, _describe_damage, Exception):
        try:
            while part := unpacked.read1(_PART):
                limits.add(len(part))
                yield part
        except EOFError:
            if limits.size == before:
                raise
            warnings.append("The compressed file is cut off. What comes before the cut was read.")


def open_archive(data: bytes, source: str, limits: UnpackLimits) -> Archive | None:
    """List a zip or tar archive. Other data gives None."""
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Archive(_zip_members(data, source, limits))
    return _tar(data, source) if data[257:262] == b"ustar" and b"\x00" in data[:265] else None


def _decompressor(stream: IO[bytes]) -> Any:
    magic = stream.read(10)
    stream.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(stream)
    if magic.startswith(b"\xfd7zXZ\x00"):
        return lzma.open(stream)
    if magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
        return bz2.open(stream)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    return None


def _zip_members(data: bytes, source: str, limits: UnpackLimits) -> dict[str, Opener]:
    with explain_errors(source, _describe_damage, Exception):
        archive = ZipFile(BytesIO(data))
    entries = [entry for entry in archive.infolist() if entry.filename and not entry.is_dir()]
    if "[Content_Types].xml" in archive.namelist():
        raise NotALogError(source, "is an Office document, not a log. Save a spreadsheet as CSV to read it.")
    if any(entry.flag_bits & 1 for entry in entries):
        raise LogError(source, "is protected by a password. Unpack it first.")
    limits.add(sum(entry.file_size for entry in entries))
    return {entry.filename: partial(_unzip, archive, entry, data, source) for entry in entries}


def _unzip(archive: ZipFile, entry: ZipInfo, data: bytes, source: str) -> IO[bytes]:
    """Unpack no more than the entry declares, as only that was counted against the size limit."""
    with explain_errors(f"{source}/{entry.filename}", _describe_damage, Exception):
        if entry.compress_type != _ZSTD_IN_ZIP:
            with archive.open(entry) as stream:
                return BytesIO(stream.read(entry.file_size + 1))
        name_length, extra_length = struct.unpack_from("<HH", data, entry.header_offset + 26)
        start = entry.header_offset + 30 + name_length + extra_length
        return BytesIO(_decompressor(BytesIO(data[start : start + entry.compress_size])).read(entry.file_size))


def _tar(data: bytes, source: str) -> Archive:
    import tarfile

    with explain_errors(source, _describe_damage, Exception):
        archive = tarfile.open(fileobj=BytesIO(data), mode="r:")  # noqa: SIM115 (it holds no file)
    members: dict[str, Opener] = {}
    view = memoryview(data)  # a member is copied only when it is opened
    try:
        with explain_errors(source, _describe_damage, Exception):
            for entry in archive:
                if entry.isfile() and not entry.issparse():
                    members[entry.name] = partial(BytesIO, view[entry.offset_data : entry.offset_data + entry.size])
    except LogError as error:
        return Archive(members, error)
    return Archive(members)


def _describe_damage(error: Exception) -> str:
    """The error can be of any kind: each compression library has its own for damaged data."""
    cause = one_line(str(error), 80) or type(error).__name__
    return f"is a damaged or cut-off archive ({cause}). Pack or copy it again."
