"""How a method reads users' data. Readers do not import JAX, so ingest starts at once."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparring.common.errors import InputError
from sparring.data.sources import SourceFile, list_source
from sparring.recipe.schema import Recipe
from sparring.store.data_files import Passage
from sparring.store.store import Attempt

_REASONS_SHOWN = 5


@dataclass
class Ingested:
    """What a reader made of some files."""

    usable: dict[str, int] = field(default_factory=dict)
    """Episodes taken, by `SourceFile.name`."""
    steps: int = 0
    """How many steps those episodes have."""
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """`{file, reason}` for each record that could not be used. `file` is the `SourceFile.name`,
    followed by `/MEMBER` inside an archive."""
    unlisted: int = 0
    """How many more records were left out than `skipped` and `refused` have entries."""
    refused: list[dict[str, str]] = field(default_factory=list)
    """`{file, reason}` for each file that is left out whole, of which the run warns."""
    traces: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By fingerprint, each log's `rows`, `passage` and `unordered`, as `DataFile` has them."""
    details: dict[str, Any] = field(default_factory=dict)
    """Anything small that the method wants back from the manifest's summary."""


class ForgottenRows(NamedTuple):
    """The ways in which the rows of forgotten files are known again."""

    passages: Collection[Passage] = ()
    unordered: Collection[str] = ()
    names: Sequence[np.ndarray] = ()
    """For each `forget`, as `store.named_rows` compares them."""


class Reader(ABC):
    """Turns source files into a dataset in the store. `Recipe.reader` names a subclass."""

    files_per_dataset = 2000
    """A dataset is read again when one of its files changes or goes, so this bounds that work."""
    looks_for = "files of its kind"
    """What `wants` accepts, for the error about a folder that has none."""
    reads_logs = False
    """Whether `ingest` is given `Piece`s, so that of a file which has grown it reads only the new
    lines. A source of logs may also have nothing usable, as long as another has."""
    needs_whole_logs = False
    """Whether a line means something only after those before it, so that a log is not divided."""
    forgotten = ForgottenRows()
    """The rows that `ingest` must leave out of any log."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @cached_property
    def spaces(self) -> dict[str, Any] | None:
        """The spaces that logged rows must fit, as `data.tables.layout.Layout` takes them."""
        return None

    @abstractmethod
    def identity(self) -> str:
        """The settings that change what a file turns into. With others, files are read again."""

    @abstractmethod
    def wants(self, name: str) -> bool:
        """Whether a file found in a folder or under a prefix is of this reader's kind."""

    def settled(self, exclude: str) -> Recipe:
        """The recipe with the settings that follow from the data. Plans freeze this one."""
        return self.recipe

    def find(self, scratch: Path, exclude: str) -> dict[str, list[SourceFile]]:
        """The files of each source. The arguments are for `list_source`."""
        return {
            source: list_source(source, self.wants, scratch=scratch, exclude=exclude)
            for source in self.recipe.data.sources
        }

    def require_enough(self, summaries: Sequence[dict[str, Any]]) -> None:  # noqa: B027
        """May refuse the datasets as a whole, by their summaries, before any is marked ingested."""

    def marks(self, file: SourceFile) -> np.ndarray:
        """A hash of each of the file's rows, by which copies are found. Only a log has any."""
        return np.zeros(0, np.uint64)

    @abstractmethod
    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        """Writes the files' content as blobs, under any names but `files.json` and `skipped.json`.

        If it raises, nothing that this run read is marked ingested.
        """


def nothing_usable(source: str, looks_for: str, skipped: Sequence[dict[str, str]]) -> InputError:
    """The error for a source that gave no episode."""
    if not skipped:
        return InputError(f"{source} holds nothing usable: it has no {looks_for}. Check the path.")
    lines = [f"  {entry['file']}: {entry['reason']}" for entry in skipped[:_REASONS_SHOWN]]
    if (more := len(skipped) - len(lines)) > 0:
        lines.append(f"  and {more:,} more")
    return InputError("\n".join([f"{source} holds nothing usable. Skipped:", *lines]))
