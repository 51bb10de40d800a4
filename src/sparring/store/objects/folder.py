"""Objects as files in a folder, with the atomic and conditional writes that a bucket has."""

import errno
import fcntl
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sparring.common.errors import StoreError
from sparring.store.objects.base import (
    MissingError,
    ObjectInfo,
    Objects,
    PreconditionError,
    check_key,
)
from sparring.store.objects.streams import BLOCK_BYTES

_UNFINISHED = ".sparring-unfinished-"
_FULL = "Free some space (`sparring prune LINE` can help), then run the command again."
_DENIED = "Give this user access, or choose another folder with --store."
_NOT_A_FOLDER = "A file stands where a folder is needed: move it, or choose another --store."
_FIXES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
    errno.EROFS: _DENIED,
    errno.ENOTDIR: _NOT_A_FOLDER,
    errno.EEXIST: _NOT_A_FOLDER,
}


class Folder(Objects):
    """A write goes to a hidden file, which is renamed under a lock on its directory.

    The kernel drops the lock with the process, so a killed writer never blocks the next one.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self.uri = str(root)

    def read(self, key: str) -> tuple[bytes, str]:
        with self._reading(key) as path, path.open("rb") as file:
            return file.read(), _version(os.fstat(file.fileno()))

    def read_into(self, key: str, file: IO[bytes]) -> None:
        for block in self._blocks(key):
            file.write(block)

    def create(self, key: str, data: bytes) -> None:
        with self._writing(key, [data]) as current:
            if current is not None:
                raise PreconditionError(f"{self.location(key)} exists already.")

    def replace(self, key: str, data: bytes, version: str) -> None:
        with self._writing(key, [data]) as current:
            if current != version:
                raise PreconditionError(f"{self.location(key)} has changed since it was read.")

    def put(self, key: str, data: bytes) -> None:
        with self._writing(key, [data]):
            pass

    def upload(self, key: str, file: IO[bytes], size: int) -> None:
        with self._writing(key, iter(lambda: file.read(BLOCK_BYTES), b"")):
            pass

    def delete(self, key: str) -> None:
        path = self._root / check_key(key)
        with self._explained("delete", key), suppress(FileNotFoundError), _locked(path.parent):
            path.unlink()
        self._remove_empty_folders(key)

    def list(self, prefix: str = "") -> Iterator[ObjectInfo]:
        return (info for info in self._walk(prefix) if _UNFINISHED not in info.key)

    def unfinished(self, prefix: str = "") -> Iterator[ObjectInfo]:
        return (info for info in self._walk(prefix) if _UNFINISHED in info.key)

    def folders(self, prefix: str = "") -> Iterator[str]:
        names = sorted(entry.name for entry in self._entries(prefix) if entry.is_dir())
        return (name for name in names if any(self.list(f"{prefix}{name}/")))

    def _walk(self, prefix: str) -> Iterator[ObjectInfo]:
        folder, slash, start = prefix.rpartition("/")
        for entry in self._entries(folder + slash):
            key = folder + slash + entry.name
            if not entry.name.startswith(start):
                continue
            if entry.is_dir():
                yield from self._walk(key + "/")
                continue
            with self._explained("read", key):
                try:
                    status = entry.stat()
                except FileNotFoundError:
                    continue  # Deleted since the folder was read.
            yield ObjectInfo(key, status.st_size, _version(status), status.st_mtime)

    def _entries(self, folder: str) -> tuple[os.DirEntry[str], ...]:
        with self._explained("list", folder):
            try:
                with os.scandir(self._root / folder) as found:
                    return tuple(sorted(found, key=lambda entry: entry.name + "/" * entry.is_dir()))
            except FileNotFoundError:
                return ()
            except NotADirectoryError:
                if self._root.is_dir():
                    return ()
                raise

    def _blocks(self, key: str) -> Iterator[bytes]:
        with self._reading(key) as path, path.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    @contextmanager
    def _reading(self, key: str) -> Iterator[Path]:
        with self._explained("read", key):
            try:
                yield self._root / check_key(key)
            except (FileNotFoundError, IsADirectoryError):
                raise MissingError(f"{self.location(key)} does not exist.") from None

    @contextmanager
    def _writing(self, key: str, blocks: Iterable[bytes]) -> Iterator[str | None]:
        """Yields the present version under the lock, and writes unless the body raises."""
        path = self._root / check_key(key)
        unfinished = path.with_name(_UNFINISHED + uuid.uuid4().hex)
        with self._explained("write", key):
            try:
                _write_durably(unfinished, blocks)
                with _locked(path.parent) as directory:
                    before = path.stat() if path.exists() else None
                    yield _version(before) if before else None
                    _stamp(unfinished, after=before.st_mtime_ns if before else 0)
                    unfinished.replace(path)
                    os.fsync(directory)
            except BaseException:
                unfinished.unlink(missing_ok=True)
                self._remove_empty_folders(key)
                raise

    def _remove_empty_folders(self, key: str) -> None:
        with suppress(OSError):  # The first folder that still holds something ends the climb.
            for folder in Path(key).parents[:-1]:
                (self._root / folder).rmdir()

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Check the disk, then run the command again.")
            cause = error.strerror or error
            raise StoreError(f"Cannot {verb} {self.location(key)}: {cause}. {fix}") from error


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}-{status.st_size}"


def _stamp(path: Path, after: int) -> None:
    """Dates a file later than the one it replaces, however coarse or wrong the clock is."""
    for step in (10**power for power in range(11)):
        moment = max(time.time_ns(), after + step)
        os.utime(path, ns=(moment, moment))
        if path.stat().st_mtime_ns > after:
            return
    raise OSError(errno.ENOTSUP, "the file system does not keep modification times")


def _write_durably(path: Path, blocks: Iterable[bytes]) -> None:
    for tries_left in reversed(range(100)):
        try:
            _make_folder(path.parent)
            with path.open("xb") as file:
                for block in blocks:
                    file.write(block)
                file.flush()
                os.fsync(file.fileno())
        except FileNotFoundError:
            # Another process removed the folder, which was empty a moment ago.
            if not tries_left:
                raise
        else:
            return


def _make_folder(path: Path) -> None:
    if path.is_dir():
        return
    _make_folder(path.parent)
    with suppress(FileExistsError):
        path.mkdir()
    with _opened(path.parent) as parent:
        os.fsync(parent)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield descriptor
        finally:
            # Closing is not enough if another thread forked while the lock was held.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
