"""Data for the user's own trainer or scorer: every file, as it is."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from sparring.common.errors import InputError
from sparring.data.lfs import refuse_pointer
from sparring.data.reader import Ingested, Reader
from sparring.data.sources import SourceFile, list_source, path_below
from sparring.methods.external.left_out import LARGEST_CREDENTIAL, is_no_data
from sparring.store.credential_files import CredentialFiles
from sparring.store.folders import FILES, listing_sha256, write_run_bits
from sparring.store.store import Attempt


class _Placed(SourceFile):
    """The program sees a file's name, so a copy or a new name makes it another file."""

    def __init__(self, file: SourceFile, place: str, *, is_named: bool) -> None:
        self._file, self.name = file, place
        self.is_named = is_named
        """Whether a source names this very file, so that it is wanted whatever it holds."""
        # A file that was skipped is read again once it is named.
        self._identity = place + " (named)" * (is_named and file.size <= LARGEST_CREDENTIAL)
        self.executable = file.executable
        self._identity += " (executable)" * file.executable
        self.stamp = file.stamp and f"{file.stamp} {self._identity}"

    def open(self) -> BinaryIO:
        return self._file.open()

    @cached_property
    def fingerprint(self) -> str:
        return listing_sha256([(self._identity, self._file.fingerprint)])

    def traces(self) -> dict[str, Any]:
        """Empty files, such as markers, are no copies of each other."""
        content = {"content": self._file.fingerprint} if self._file.size else {}
        return {"path": self._file.name} | content


class FileReader(Reader):
    looks_for = "files"
    key = "data.sources"

    @property
    def sources(self) -> list[str]:
        return self.recipe.data.sources

    def identity(self) -> str:
        return "files"

    def wants(self, name: str) -> bool:
        return True

    def find(self, scratch: Path, exclude: str) -> dict[str, list[SourceFile]]:
        """One folder's content lies at the top. Of several sources, each keeps its own name."""
        listed = {
            source: list_source(
                source, self.wants, scratch=scratch, exclude=exclude, skips=is_no_data
            )
            for source in self.sources
        }
        tops: dict[str, str] = {}
        placed: dict[str, list[SourceFile]] = {}
        for source, files in listed.items():
            top = PurePosixPath(source).name
            if tops.setdefault(top, source) != source:
                raise InputError(
                    f"{self.key}: {tops[top]} and {source} would both be $SPARRING_DATA/{top}. "
                    "Rename one, or name a folder that holds both."
                )
            placed[source] = []
            for file in files:
                below = path_below(source, file)
                place = below if below and len(listed) == 1 else str(PurePosixPath(top, below))
                placed[source].append(_Placed(file, place, is_named=not below))
        return placed

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        found, credentials = Ingested(), CredentialFiles(Path())
        programs = []
        for file in files:
            refuse_pointer(file)
            is_named = isinstance(file, _Placed) and file.is_named
            suspect = not is_named and file.size <= LARGEST_CREDENTIAL
            if suspect and (reason := credentials.stored_reason(file.name, file.read())):
                advice = "If it is data, name it as a source of its own"
                found.skipped.append({"file": file.name, "reason": f"{reason}. {advice}"})
                continue
            with file.open() as stream:
                out.write_from(FILES + file.name, stream)
            found.usable[file.name] = 1
            if file.executable:
                programs.append(file.name)
        write_run_bits(out, programs)
        return found


class HeldOutReader(FileReader):
    key = "evaluate.data"

    @property
    def sources(self) -> list[str]:
        return self.recipe.evaluate.held_out_sources

    def identity(self) -> str:
        return "held-out files"
