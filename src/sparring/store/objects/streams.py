"""Hashing an object while it is copied, so that the hash is that of the bytes that were moved."""

import hashlib
import io
from typing import IO, Any

from sparring.common import pulse

BLOCK_BYTES = 1 << 20
SMALL_BYTES = 8 << 20
"""An object up to this size is held in memory whole."""


class Hashing(io.BytesIO):
    """Hashes what is read from `file` or written to it. Without a file, writes are only hashed."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self.seek(0)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def tell(self) -> int:
        return self._count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset, whence) != (0, io.SEEK_SET):
            raise io.UnsupportedOperation("A hashed copy can only start again.")
        if self._file:
            self._file.seek(0)
        self._digest, self._count = hashlib.sha256(), 0
        return 0

    def truncate(self, size: int | None = None) -> int:
        return self._file.truncate(size) if self._file else 0

    def read(self, size: int | None = -1) -> bytes:
        assert self._file
        self._add(data := self._file.read(-1 if size is None else size))
        return data

    def write(self, data: Any) -> int:
        if self._file:
            self._file.write(data)
        self._add(data)
        return len(data)

    def _add(self, data: bytes) -> None:
        self._digest.update(data)
        self._count += len(data)
        pulse.beat()
