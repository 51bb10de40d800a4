"""A text file that has grown is read in pieces, so that only its new lines cost anything."""

import hashlib
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, Any, BinaryIO, NamedTuple

from sparring.common import pulse
from sparring.data.sources import SourceFile
from sparring.store.data_files import Mark, Span

_BLOCK = 1 << 20


class Cut(NamedTuple):
    """The end of a piece."""

    end: int
    digest: str
    """The SHA-256 of the file up to there."""
    lines: int
    """Those before the piece."""
    waits: bool = False
    """The piece is a line that is still being written."""


Cuts = list[Cut]


class Piece(SourceFile):
    """The bytes from `start` to `size`. It opens as the whole file, where its header is."""

    def __init__(self, whole: SourceFile, before: Cut | None, cut: Cut) -> None:
        self.whole, self.name = whole, whole.name
        self.start: int = before[0] if before else 0
        self.size, digest, self.lines_before, _ = cut
        own = hashlib.sha256(f"{before[1]} {digest}".encode()).hexdigest() if before else digest
        self.fingerprint = own
        self.span: Span = (before[0], before[1]) if before else None, (self.size, digest)

    def traces(self) -> dict[str, Any]:
        return {"span": self.span}

    @classmethod
    def of(cls, file: SourceFile) -> "Piece":
        return file if isinstance(file, Piece) else cls(file, None, Cut(file.size, "", 0))

    def open(self) -> BinaryIO:
        return self.whole.open()

    def within(self, stream: IO[bytes], start: int) -> IO[bytes]:
        """The lines that begin at `start` or later, without what has been added since the cut."""
        stream.seek(max(start - 1, 0))
        bounded = io.BufferedReader(_Bounded(stream, self.size))
        if start:
            bounded.readline()
        return bounded


class _Bounded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream, self._end = stream, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._end - self._stream.tell()))
        buffer[: len(data)] = data
        return len(data)


def cut(
    files: Sequence[SourceFile], earlier: dict[str, Cuts], forgotten: set[Mark], *, anew: bool
) -> dict[str, Cuts]:
    """Each file's cuts by its name, to give as `earlier` next time.

    Whatever its name, a file that begins with `forgotten` lines is cut around them. Files that have
    not changed are searched for those only `anew`.
    """
    finest = {} if anew else _finest(earlier.values())
    cuts = {
        file.name: finest.get(file.fingerprint)
        or _extended(file, earlier.get(file.name, []), forgotten)
        for file in files
    }
    # A log that is rotated between two runs has both grown and got another name.
    if moved := [each for own in vanished(earlier, cuts).values() for each in own]:
        for file in files:
            if file.fingerprint not in finest and len(cuts[file.name]) == 1:
                cuts[file.name] = _extended(file, moved, forgotten)
    finest = _finest([*earlier.values(), *cuts.values()])
    return {file.name: finest[file.fingerprint] for file in files}


def vanished(earlier: dict[str, Cuts], cuts: dict[str, Cuts]) -> dict[str, Cuts]:
    """The earlier files whose first lines no file begins with now."""
    held = {each.digest for own in cuts.values() for each in own}
    return {name: own for name, own in earlier.items() if own[0].digest not in held}


def pieces_of(file: SourceFile, cuts: Cuts, only: Collection[Mark] | None) -> list[Piece]:
    """`only` are the places where the file may be divided; by default it is at every cut."""
    cuts, pieces = [each for each in cuts if not each.waits], list[Piece]()
    before, first = None, 0
    for number, each in enumerate(cuts):
        if only is None or each[:2] in only or each is cuts[-1]:
            pieces.append(Piece(file, before, each._replace(lines=cuts[first].lines)))
            before, first = each, number + 1
    return pieces


def covered(pieces: list[Piece], spans: Collection[Span]) -> list[Piece]:
    """Those of one file's pieces that lie within any of the spans."""
    places = {mark: n for n, mark in enumerate([None, *(piece.span[1] for piece in pieces)])}
    inside = [(places[start], places[end]) for start, end in spans if {start, end} <= places.keys()]
    return [piece for first, last in inside for piece in pieces[first:last]]


def _finest(files: Iterable[Cuts]) -> dict[str, Cuts]:
    """A copy or a renamed file must fall into the same pieces, or its rows would count twice."""
    return {own[-1].digest: own for own in sorted(files, key=len)}


def _extended(file: SourceFile, earlier: Cuts, forgotten: set[Mark]) -> Cuts:
    """Spreadsheets may leave the last line without an end, so it waits only in a file that grew."""
    known = forgotten.union((each.end, each.digest) for each in earlier)
    cuts, before, last, grows = Cuts(), 0, file.size, False
    if ends := {end for end, _ in known if 0 < end < file.size}:
        last = _last_line(file)
        places = list(_places(file, sorted((ends | {last}) - {0, file.size})))
        # Some writers end a line only when they begin the next, and theirs are always whole.
        grows = any(mark in known and not is_unended for mark, _, _, is_unended in places)
        for mark, lines, is_ended, is_unended in places:
            is_cut = (is_ended or is_unended) if mark in known else grows and mark[0] == last
            if is_cut or mark in forgotten:
                cuts.append(Cut(*mark, before))
                before = lines + (not is_ended)
    waits = grows and any(each.end == last for each in cuts[-1:])
    return [*cuts, Cut(file.size, file.fingerprint, before, waits)]


def _last_line(file: SourceFile) -> int:
    """The place after the last line end, or 0 if none is near."""
    with file.open() as stream:
        start = stream.seek(max(file.size - _BLOCK, 0))
        found = stream.read(file.size - start).rfind(b"\n")
    return start + found + 1 if found >= 0 else 0


def _places(file: SourceFile, ends: list[int]) -> Iterator[tuple[Mark, int, bool, bool]]:
    """At each end: its mark, the line ends before it, and whether it is after one or before one."""
    digest, lines, block = hashlib.sha256(), 0, b""
    with file.open() as stream:
        for end in ends:
            while stream.tell() < end and (block := stream.read(min(_BLOCK, end - stream.tell()))):
                if b"\0" in block:  # It is compressed, binary, or in UTF-16.
                    return
                digest.update(block)
                lines += block.count(b"\n")
                pulse.beat()
            is_ended, after = block.endswith(b"\n"), stream.read(1)
            stream.seek(end)
            if lines:
                yield (end, digest.hexdigest()), lines, is_ended, not is_ended and after in b"\r\n"
