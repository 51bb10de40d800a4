"""`data.sources` for the user's own trainer: every file, as it is."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sparring.data.reader import Ingested, Reader
from sparring.data.sources import SourceFile, path_below
from sparring.errors import InputError
from sparring.store.folders import FILES, listing_sha256
from sparring.store.store import Attempt


class _Placed(SourceFile):
    """The program sees a file's name, so a copy or a new name makes it another file."""

    def __init__(self, file: SourceFile, place: str) -> None:
        self._file, self.name = file, place
        self.stamp = file.stamp and f"{file.stamp} {place}"

    def open(self) -> BinaryIO:
        return self._file.open()

    @cached_property
    def fingerprint(self) -> str:
        return listing_sha256([(self.name, self._file.fingerprint)])


class FileReader(Reader):
    looks_for = "files"

    def identity(self) -> str:
        return "files"

    def wants(self, name: str) -> bool:
        return True

    def find(self, scratch: Path, exclude: str) -> dict[str, list[SourceFile]]:
        """One folder's content lies at the top. Of several sources, each keeps its own name."""
        listed = super().find(scratch, exclude)
        tops: dict[str, str] = {}
        placed: dict[str, list[SourceFile]] = {}
        for source, files in listed.items():
            top = PurePosixPath(source).name
            if tops.setdefault(top, source) != source:
                raise InputError(
                    f"data.sources: {tops[top]} and {source} would both be $SPARRING_DATA/{top}. "
                    "Rename one, or name a folder that holds both."
                )
            placed[source] = []
            for file in files:
                below = path_below(source, file)
                place = below if below and len(listed) == 1 else str(PurePosixPath(top, below))
                placed[source].append(_Placed(file, place))
        return placed

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        found = Ingested()
        for file in files:
            with file.open() as stream:
                out.write_from(FILES + file.name, stream)
            found.usable[file.name] = 1
        return found
