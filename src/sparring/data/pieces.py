"""A text file that has grown is read in pieces, so that only its new lines cost anything."""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any, BinaryIO

from sparring.common import pulse
from sparring.data.sources import SourceFile
from sparring.store.data_files import Mark, Span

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
        self.span: Span = (before[0], before[1]) if before else None, (self.size, digest)

    def traces(self) -> dict[str, Any]:
        return {"span": self.span}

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
    files: Sequence[SourceFile], earlier: dict[str, Cuts], forgotten: Collection[Span] = ()
) -> tuple[dict[str, list[Piece]], dict[str, Cuts]]:
    """The pieces of each file by its name, and the cuts to give as `earlier` next time.

    Whatever its name, a file that begins with `forgotten` lines is cut around them.
    """
    marks = {mark for span in forgotten for mark in span if mark}
    cuts = {file.name: _extended(file, earlier.get(file.name, []), marks) for file in files}
    # A copy or a renamed file must fall into the same pieces, or its rows would count twice.
    finest = {each[-1][1]: each for each in sorted([*earlier.values(), *cuts.values()], key=len)}
    cuts = {file.name: finest[file.fingerprint] for file in files}
    pieces = {
        file.name: [Piece(file, *pair) for pair in zip([None, *own], own, strict=False)]
        for file in files
        for own in [cuts[file.name]]
    }
    return pieces, cuts


def covered(pieces: list[Piece], spans: Collection[Span]) -> list[Piece]:
    """Those of one file's pieces that lie within any of the spans."""
    places = {mark: n for n, mark in enumerate([None, *(piece.span[1] for piece in pieces)])}
    inside = [(places[start], places[end]) for start, end in spans if {start, end} <= places.keys()]
    return [piece for first, last in inside for piece in pieces[first:last]]


def _extended(file: SourceFile, earlier: Cuts, marks: set[Mark]) -> Cuts:
    if earlier and earlier[-1][1] == file.fingerprint:
        return earlier
    cuts, before = [], 0
    if wanted := sorted(marks.union((end, digest) for end, digest, _ in earlier)):
        for end, digest, lines in _unchanged(file, wanted):
            cuts.append([end, digest, before])
            before = lines
    return [*cuts, [file.size, file.fingerprint, before]]


def _unchanged(file: SourceFile, marks: list[Mark]) -> Iterator[tuple[int, str, int]]:
    """The marks up to which the file still has the same whole lines, each with their number."""
    digest, lines, block = hashlib.sha256(), 0, b""
    with file.open() as stream:
        for end, expected in (mark for mark in marks if mark[0] < file.size):
            while stream.tell() < end and (block := stream.read(min(1 << 20, end - stream.tell()))):
                if b"\0" in block:  # It is compressed, binary, or in UTF-16.
                    return
                digest.update(block)
                lines += block.count(b"\n")
                pulse.beat()
            if digest.hexdigest() == expected and block.endswith(b"\n"):
                yield end, expected, lines
