"""The few operations that Sparring needs from a folder or a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sparring.common.errors import StoreError


class MissingError(StoreError):
    """There is no object under this key."""


class PreconditionError(StoreError):
    """A conditional write lost: the key exists, or has changed since it was read."""


class TransientError(StoreError):
    """A failure that may pass: the call is worth repeating."""


@dataclass(frozen=True)
class ObjectInfo:
    key: str
    size: int
    version: str
    """Changes whenever the object is written."""
    modified: float
    """Seconds since the epoch."""


class Objects(ABC):
    """Keys are relative paths with `/`. A write is whole or absent, whenever the writer dies."""

    uri: str

    @abstractmethod
    def read(self, key: str) -> tuple[bytes, str]:
        """The object and its version. Raises `MissingError`."""

    def read_into(self, key: str, file: IO[bytes]) -> None:
        """Copies an object of any size into an empty file. A second try empties the file again."""
        file.write(self.read(key)[0])

    def download(self, key: str, path: Path) -> None:
        """Copies an object of any size to a path. Raises `MissingError`."""
        try:
            with path.open("wb") as file:
                self.read_into(key, file)
        except StoreError:
            path.unlink(missing_ok=True)
            raise
        except OSError as error:
            raise StoreError(f"Cannot copy {self.location(key)} to {path}: {error}.") from error

    @abstractmethod
    def create(self, key: str, data: bytes) -> None:
        """Writes a new object. Raises `PreconditionError` if the key exists."""

    @abstractmethod
    def replace(self, key: str, data: bytes, version: str) -> None:
        """Overwrites the version that was read. Raises `PreconditionError` if it is gone."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Writes an object, whatever is there."""

    def upload(self, key: str, file: IO[bytes], size: int) -> None:
        """Like `put`, for about `size` bytes. A try reads the file once, from its start."""
        self.put(key, file.read())

    @abstractmethod
    def delete(self, key: str) -> None:
        """Removes an object, if it exists."""

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[ObjectInfo]:
        """Every object whose key starts with `prefix`, in the order of the keys."""

    @abstractmethod
    def folders(self, prefix: str = "") -> Iterator[str]:
        """The sorted names one level below `prefix`, which is empty or ends in `/`."""

    def unfinished(self, prefix: str = "") -> Iterator[ObjectInfo]:
        """Pieces of writes that are running or were killed. Only `delete` takes their keys."""
        return iter(())

    def location(self, key: str) -> str:
        """Where a person finds the object."""
        return f"{self.uri.rstrip('/')}/{key}"


def check_key(key: str) -> str:
    """Refuses a key that would lead out of the store, or that backends would read differently."""
    if "\0" in key or {"", ".", ".."} & set(key.split("/")):
        raise StoreError(f"{key!r} is not the key of an object inside the store.")
    return key
