"""A text file that has grown is read in pieces, so that only its new lines cost anything."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any, BinaryIO

from sparring.common import pulse
from sparring.data.sources import SourceFile

Cuts = list[list[Any]]
"""For each piece: where it ends, the SHA-256 of the file up to there, and the lines before it."""


class Piece(SourceFile):
    """The bytes from `start` to `size`. It opens as the whole file, where its header is."""

    def __init__(self, whole: SourceFile, before: list[Any] | None, cut: list[Any]) -> None:
        self.whole, self.name = whole, whole.name
        self.start: int = before[0] if before else 0
        self.size, digest, self.lines_before = cut
        own = hashlib.sha256(f"{before[1]} {digest}".encode()).hexdigest() if before else digest
        self.fingerprint = own

    @classmethod
    def of(cls, file: SourceFile) -> "Piece":
        return file if isinstance(file, Piece) else cls(file, None, [file.size, "", 0])

    def open(self) -> BinaryIO:
        return self.whole.open()

    def within(self, stream: IO[bytes], start: int) -> IO[bytes]:
        """The stream from `start`, without what a writer has added since the piece was cut."""
        stream.seek(start)
        return io.BufferedReader(_Bounded(stream, self.size))


class _Bounded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream, self._end = stream, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._end - self._stream.tell()))
        buffer[: len(data)] = data
        return len(data)


def divide(
    files: Sequence[SourceFile], earlier: dict[str, Cuts]
) -> tuple[dict[str, list[Piece]], dict[str, Cuts]]:
    """The pieces of each file by its name, and the cuts to give as `earlier` next time."""
    cuts = {file.name: _extended(file, earlier.get(file.name, [])) for file in files}
    # A copy or a renamed file must fall into the same pieces, or its rows would count twice.
    finest = {each[-1][1]: each for each in sorted([*earlier.values(), *cuts.values()], key=len)}
    cuts = {file.name: finest[file.fingerprint] for file in files}
    pieces = {
        file.name: [Piece(file, *pair) for pair in zip([None, *own], own, strict=False)]
        for file in files
        for own in [cuts[file.name]]
    }
    return pieces, cuts


def _extended(file: SourceFile, earlier: Cuts) -> Cuts:
    if earlier and earlier[-1][1] == file.fingerprint:
        return earlier
    lines = [0, *(_unchanged(file, earlier) if earlier else ())]
    return [*earlier[: len(lines) - 1], [file.size, file.fingerprint, lines[-1]]]


def _unchanged(file: SourceFile, earlier: Cuts) -> Iterator[int]:
    """The lines up to each cut, for as long as the file still starts with those whole lines."""
    digest, lines, block = hashlib.sha256(), 0, b""
    with file.open() as stream:
        for end, expected, _ in earlier:
            while stream.tell() < end and (block := stream.read(min(1 << 20, end - stream.tell()))):
                if b"\0" in block:  # It is compressed, binary, or in UTF-16.
                    return
                digest.update(block)
                lines += block.count(b"\n")
                pulse.beat()
            if end >= file.size or digest.hexdigest() != expected or not block.endswith(b"\n"):
                return
            yield lines
