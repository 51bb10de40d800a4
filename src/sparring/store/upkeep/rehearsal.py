"""A view of a store whose writes stay in memory, so that a dry run is the real procedure."""

from collections.abc import Iterator
from typing import IO

from sparring.store.objects import MissingError, ObjectInfo, Objects, PreconditionError
from sparring.store.store import DAMAGED


class Rehearsal(Objects):
    def __init__(self, real: Objects) -> None:
        self._real, self.uri = real, real.uri
        self._written: dict[str, bytes | None] = {}

    def read(self, key: str) -> tuple[bytes, str]:
        if key not in self._written:
            return self._real.read(key)
        if (data := self._written[key]) is None:
            raise MissingError(f"{self.location(key)} does not exist.")
        return data, ""

    def read_into(self, key: str, file: IO[bytes]) -> None:
        if key in self._written:
            super().read_into(key, file)
        else:
            self._real.read_into(key, file)

    def upload(self, key: str, file: IO[bytes], size: int) -> None:
        # Nothing reads what is set aside, and it may be of any size.
        self.put(key, b"" if key.startswith(DAMAGED) else file.read())

    def create(self, key: str, data: bytes) -> None:
        if any(info.key == key for info in self.list(key)):
            raise PreconditionError(f"{self.location(key)} exists already.")
        self.put(key, data)

    def replace(self, key: str, data: bytes, version: str) -> None:
        self.put(key, data)

    def put(self, key: str, data: bytes) -> None:
        self._written[key] = data

    def delete(self, key: str) -> None:
        self._written[key] = None

    def list(self, prefix: str = "") -> Iterator[ObjectInfo]:
        found = [info for info in self._real.list(prefix) if info.key not in self._written]
        found += [
            ObjectInfo(key, len(data), "", 0)
            for key, data in self._written.items()
            if data is not None and key.startswith(prefix)
        ]
        return iter(sorted(found, key=lambda info: info.key))

    def folders(self, prefix: str = "") -> Iterator[str]:
        return self._real.folders(prefix)
