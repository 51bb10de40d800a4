"""The files inside archives, streamed one at a time. Nothing is unpacked to disk."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

from sparring.common.errors import InputError
from sparring.data.sources import SourceFile, is_hidden, printable

LARGEST_FILE = 256 << 20
LARGEST_RATIO = 200
"""How many times its own size an archive may unpack to, beyond `FREE_BYTES`."""
FREE_BYTES = 32 << 20
DEEPEST = 4

_BLOCK = 1 << 16
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|z)$")
_PACKED = (".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".7z", ".rar")
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_UNSUPPORTED = {
    b"7z\xbc\xaf": "7z",
    b"Rar!": "RAR",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"\x1f\x9d": "compress (.Z)",
}
DAMAGE = (
    *(EOFError, OSError, ValueError, zlib.error, lzma.LZMAError),
    *(tarfile.TarError, zipfile.BadZipFile),
    RuntimeError,  # zipfile's, for a password or an unknown compression
)


class ArchiveError(InputError):
    """Its message says why a file cannot be read to its end."""


def may_hold(name: str, suffixes: tuple[str, ...]) -> bool:
    """Whether this is the name of a file with one of the suffixes, packed or not."""
    return _COMPRESSED.sub("", name.lower()).endswith(suffixes + _PACKED)


def unpack(file: SourceFile, suffixes: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """The name and content of a plain file, or of each member with one of the suffixes.

    Formats are told by content. An archive is read through once first, so that it gives all of
    its members or none: `ArchiveError` comes before any.
    """
    with file.open() as stream:

        def members() -> Iterator[tuple[str, bytes]]:
            stream.seek(0)
            return _Unpacker(file.size, suffixes).members(file.name, stream, 0)

        try:
            last, count = None, 0
            for member in members():
                last, count = member, count + 1
            if count > 1:
                yield from members()
            elif last:
                yield last
        except DAMAGE as error:
            raise ArchiveError(f"it is damaged or cannot be unpacked ({error})") from error


class _Unpacker:
    def __init__(self, size: int, suffixes: tuple[str, ...]) -> None:
        self._allowance = FREE_BYTES + LARGEST_RATIO * size
        self._suffixes = suffixes

    def members(self, name: str, stream: IO[bytes], depth: int) -> Iterator[tuple[str, bytes]]:
        if depth > DEEPEST:
            raise ArchiveError(f"it is packed more than {DEEPEST} layers deep")
        head = stream.read(tarfile.BLOCKSIZE)
        whole = io.BufferedReader(_Metered(head, stream, self._spend))
        for magic, kind in _UNSUPPORTED.items():
            if head.startswith(magic):
                raise ArchiveError(f"{kind} archives are not read: repack it as zip or tar")
        for magic, decompress in DECOMPRESSORS.items():
            if head.startswith(magic):
                yield from self.members(name, decompress(whole), depth + 1)
                return
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            # A zip's directory is at its end, and only the outermost stream can seek cheaply.
            yield from self._zip(name, io.BytesIO(_bounded(whole)) if depth else stream, depth)
        elif head[257:262] == b"ustar":
            yield from self._tar(name, whole, depth)
        else:
            yield name, _bounded(whole)

    def _zip(self, name: str, stream: IO[bytes], depth: int) -> Iterator[tuple[str, bytes]]:
        with zipfile.ZipFile(stream) as archive:
            for info in archive.infolist():
                if self._wants(info.filename):
                    if info.file_size > self._allowance:
                        self._spend(info.file_size)
                    with archive.open(info) as member:
                        yield from self.members(_joined(name, info.filename), member, depth + 1)

    def _tar(self, name: str, stream: IO[bytes], depth: int) -> Iterator[tuple[str, bytes]]:
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as archive:
            for info in archive:
                if (
                    info.isfile()
                    and self._wants(info.name)
                    and (member := archive.extractfile(info))
                ):
                    yield from self.members(_joined(name, info.name), member, depth + 1)
        while stream.read(_BLOCK):  # the compression's checksum comes last
            pass

    def _wants(self, name: str) -> bool:
        return may_hold(name, self._suffixes) and not is_hidden(name)

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise ArchiveError(
                f"it unpacks to over {LARGEST_RATIO} times its size: unpack it yourself if that "
                "is as it should be"
            )


class _Metered(io.RawIOBase):
    """A stream with its first bytes put back, which reports every byte read."""

    def __init__(self, head: bytes, rest: IO[bytes], spend: Callable[[int], None]) -> None:
        self._head, self._rest, self._spend = io.BytesIO(head), rest, spend

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), _BLOCK)
        data = self._head.read(wanted) or self._rest.read(wanted)
        self._spend(len(data))
        buffer[: len(data)] = data
        return len(data)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the archive's end; only zeros mark that."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


def _bounded(stream: IO[bytes]) -> bytes:
    blocks, size = [], 0
    while block := stream.read(_BLOCK):
        blocks.append(block)
        if (size := size + len(block)) > LARGEST_FILE:
            raise ArchiveError(f"it holds a file of over {LARGEST_FILE >> 20} MiB: split that file")
    return b"".join(blocks)


def _joined(archive: str, member: str) -> str:
    return f"{archive}/{printable(member).removeprefix('./')}"
