"""How a method reads users' data. Readers do not import JAX, so ingest starts at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from sparring.data.sources import SourceFile
from sparring.recipe.schema import Recipe
from sparring.store.store import Attempt


class Reader(ABC):
    """Turns source files into a dataset in the store."""

    files_per_dataset = 2000
    """A dataset is read again when one of its files changes or goes, so this bounds that work."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def identity(self) -> str:
        """The settings that change what a file turns into. With others, files are read again."""

    @abstractmethod
    def wants(self, name: str) -> bool:
        """Whether a file found in a folder or under a prefix is of this reader's kind."""

    @abstractmethod
    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> "Ingested":
        """Writes the files' content as blobs."""


class Ingested:
    """What a reader made of some files."""

    def __init__(self) -> None:
        self.usable: dict[str, int] = {}
        """Episodes taken, by `SourceFile.name`."""
        self.steps = 0
        self.skipped: list[dict[str, str]] = []
        """`{file, reason}` for each record that could not be used."""
        self.details: dict[str, Any] = {}
        """Anything small that the method wants back from the manifest's summary."""
