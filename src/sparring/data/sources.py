"""Users' data as a list of files, whether it lies in a folder or a bucket."""

import hashlib
import os
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from urllib.parse import unquote

from sparring.common import pulse
from sparring.common.errors import InputError
from sparring.recipe.schema import Recipe
from sparring.store.objects import MissingError, ObjectInfo, Objects
from sparring.store.objects.uris import is_bucket, open_objects

_COARSEST_TICK = 2
"""In seconds, of any file system's times."""


class SourceFile(ABC):
    name: str
    """Where a person finds the file: a path or a URI."""
    stamp: str | None = None
    """If set, it changes whenever the content does, and costs no download."""
    executable = False
    arrived = 0
    """For a reader of logs: a number that is higher for the files that a later run saw first."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """The content, seekable."""

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @cached_property
    def size(self) -> int:
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)

    @cached_property
    def fingerprint(self) -> str:
        """The content's SHA-256."""
        digest = hashlib.sha256()
        left = self.size  # A log may grow while it is read.
        with self.open() as stream:
            while block := stream.read(min(left, 1 << 20)):
                left -= len(block)
                digest.update(block)
                pulse.beat()
        return digest.hexdigest()

    def traces(self) -> dict[str, Any]:
        """What `lineage` and `forget` need, if the name and the fingerprint do not tell it.

        That is the file's `path`, a hash of its `content` alone, or the `span` that is read.
        """
        return {}


class LocalFile(SourceFile):
    def __init__(self, path: Path) -> None:
        self.name = printable(str(path))
        self.path = path
        self.executable = os.access(path, os.X_OK)

    def open(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except OSError as error:
            raise _unreadable(error) from error

    def stamp_by_times(self) -> None:
        """As Git does. A file that has just changed could change again within one clock tick."""
        with self.open() as stream:
            found = os.fstat(stream.fileno())
        self.size = found.st_size
        if time.time() - found.st_ctime > _COARSEST_TICK:
            self.stamp = f"{self.name} {self.size} {found.st_mtime_ns} {found.st_ctime_ns}"


class BucketFile(SourceFile):
    def __init__(self, objects: Objects, info: ObjectInfo, scratch: Path | None) -> None:
        self.name = objects.location(info.key)
        self.stamp = f"{self.name} {info.size} {info.version}"
        self.size = info.size
        self._objects, self._key = objects, info.key
        self._copy = scratch / uuid.uuid4().hex if scratch else None

    def open(self) -> BinaryIO:
        if self._copy:
            return self._download(self._copy)
        with tempfile.TemporaryDirectory() as folder:
            return self._download(Path(folder, "object"))

    def _download(self, path: Path) -> BinaryIO:
        if not path.exists():
            try:
                self._objects.download(self._key, path)
            except MissingError as error:
                raise InputError(f"{self.name} went away while it was read. Try again.") from error
            pulse.beat()
        return path.open("rb")


def list_source(
    source: str,
    wants: Callable[[str], bool],
    *,
    scratch: Path | None = None,
    exclude: str | None = None,
    skips: Callable[[str], bool] | None = None,
) -> list[SourceFile]:
    """The file that `source` names, or the wanted files anywhere under it, sorted by name.

    The folder or prefix `exclude` is left out. So are hidden files, and a folder that a second
    link leads to, unless `skips` is given: then only the files and folders whose names it takes
    are. With `scratch`, an object is downloaded there once, rather than each time it is opened.
    """
    check_source(source)
    once, skips = skips is None, skips or is_hidden
    if is_bucket(source):
        objects, key = _split(source)
        files: list[SourceFile] = [
            BucketFile(objects, info, scratch)
            for info in _objects_under(objects, key)
            if info.key == key
            or (not any(map(skips, info.key[len(key) :].split("/"))) and wants(info.key))
        ]
        inside = f"{exclude.rstrip('/')}/" if exclude else None
        return [file for file in files if not (inside and file.name.startswith(inside))]
    root = _path(source)
    if not root.is_dir():
        return [LocalFile(root)]
    closed = {Path(exclude).resolve()} - {root.resolve()} if exclude else set()
    return [LocalFile(path) for path in sorted(_walk(root, wants, skips, closed, once=once))]


def path_below(source: str, file: SourceFile) -> str:
    """Where one of a source's files lies in it. Empty if the source is that file."""
    root = source.rstrip("/") if is_bucket(source) else printable(str(_path(source)))
    return file.name.removeprefix(root).lstrip("/")


def find_file(folder: str, name: str) -> SourceFile | None:
    """One file of a folder or prefix, if it is there."""
    if is_bucket(folder):
        objects, key = _split(f"{folder}/{name}")
        info = next(iter(objects.list(key)), None)
        return BucketFile(objects, info, None) if info and info.key == key else None
    path = _path(folder) / name
    return LocalFile(path) if os.path.isfile(path) else None  # noqa: PTH113 - it never raises


def check_source(source: str) -> None:
    """Raises `InputError` unless something is there. Reads no data."""
    if is_bucket(source):
        if next(_objects_under(*_split(source)), None) is None:
            raise InputError(f"There is no object at or under {source}. Check the URI.")
        return
    if "://" in source and not source.startswith("file:///"):
        raise InputError(
            f"{source} cannot be read: data comes from a path, gs:// or s3://. Download it first."
        )
    path = _path(source)
    try:
        found = bool(source) and (path.is_dir() or path.is_file())
    except OSError as error:
        raise _unreadable(error) from error
    if not found:
        hint = "Name its folder: patterns are not expanded." if "*" in source else "Check the path."
        where = "" if path.is_absolute() else f" in {printable(str(Path.cwd()))}"
        raise InputError(f"There is no file or folder {printable(source)!r}{where}. {hint}")


def require_apart(recipe: Recipe) -> None:
    """Refuses held-out data among the sources. It goes by their names, and reads nothing."""

    def place(source: str) -> PurePath:
        return PurePath(source) if is_bucket(source) else Path(os.path.realpath(_path(source)))

    for held, source in product(recipe.evaluate.held_out_sources, recipe.data.sources):
        if place(held).is_relative_to(place(source)) or place(source).is_relative_to(place(held)):
            raise InputError(
                f"evaluate.data has {held}, and data.sources has {source}, so held-out files would "
                "be trained on. Keep them in a place of their own, outside every source."
            )


def is_hidden(relative: str) -> bool:
    """Dot files, and the resource forks that macOS puts into archives."""
    parts = [part for part in relative.split("/") if part not in (".", "..")]
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


def printable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which JSON and terminals refuse."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _path(source: str) -> Path:
    if source.startswith("file:///"):
        return Path(unquote(source.removeprefix("file://")))
    return Path(os.path.expanduser(source))  # noqa: PTH111 - Path's raises on a name like `~x.sgf`


def _split(uri: str) -> tuple[Objects, str]:
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    return open_objects(f"{scheme}://{bucket}"), key.strip("/")


def _objects_under(objects: Objects, key: str) -> Iterator[ObjectInfo]:
    for info in objects.list(key):
        inside = not key or info.key == key or info.key.startswith(f"{key}/")
        if inside and not info.key.endswith("/"):
            yield info


def _walk(
    root: Path,
    wants: Callable[[str], bool],
    skips: Callable[[str], bool],
    closed: set[Path],
    *,
    once: bool,
) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise _unreadable(error) from error

    real: dict[Path, Path] = {}
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        real[folder] = folder.resolve()
        is_loop = real[folder] in (real.get(above) for above in folder.parents)
        if is_loop or real[folder] in closed:
            folders.clear()
            continue
        if once:
            closed.add(real[folder])
        folders[:] = sorted(child for child in folders if not skips(child))
        for path in (folder / file for file in files if not skips(file) and wants(file)):
            # A pipe would block for ever. A broken link is kept, to be named when it is opened.
            if path.is_file() or not path.exists():
                yield path


def _unreadable(error: OSError) -> InputError:
    return InputError(
        f"{printable(str(error.filename))} cannot be read: {error.strerror}. "
        "Mend it, or move it out of the data."
    )
