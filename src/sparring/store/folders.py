"""Folders of the user's own files as a manifest's blobs. Sparring never opens the files."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sparring.common.errors import CorruptError, InputError
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

FILES = "files/"
"""What the names of such blobs start with."""
LAYOUT = "layout.json"
"""The blob that holds what a folder has besides its files' content: an `_Entry` by name."""

_NEWEST_KEPT_APART = 50
_LONGEST_TICK_MILLISECONDS = 20


class _Entry(NamedTuple):
    modified: int | None
    """Nanoseconds since the epoch. A data file has none."""
    is_folder: bool
    executable: bool
    link: str | None
    """If it is a link that stays inside the folder: the name that it gives, or `.` for the top."""


def entries(root: Path, skips: Callable[[Path], bool] = lambda path: False) -> Iterator[Path]:
    """The files and folders under a folder, in order. A link back above is not followed."""

    def below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if skips(path):
                continue
            if path.is_dir():
                if (real := path.resolve()) not in above:
                    yield path
                    yield from below(path, above | {real})
                elif path.is_symlink() and real.is_relative_to(root.resolve()):
                    yield path
            elif re.search("[\ud800-\udfff]", str(path.relative_to(root))):
                raise InputError(f"{os.fsencode(path)!r} has no name in plain UTF-8. Rename it.")
            elif path.is_file():
                yield path
            elif not path.exists():
                raise InputError(f"{path} is a link to nothing. Mend or remove it.")

    return below(root, frozenset({root.resolve()}))


def walk(root: Path, skips: Callable[[Path], bool] = lambda path: False) -> Iterator[Path]:
    """The files among the `entries`."""
    return (path for path in entries(root, skips) if not path.is_dir())


def listing_sha256(lines: Iterable[tuple[str, str]]) -> str:
    """The hash of what `sha256sum` prints for these (name, hash), sorted by name."""
    return sha256("".join(f"{digest}  {name}\n" for name, digest in sorted(lines)).encode())


def write_folder(out: Attempt, root: Path, paths: Iterable[Path]) -> str:
    """Stores these `entries` of `root`, and returns the hash of the files' names and content."""
    layout, digests, real_root = {}, {}, root.resolve()
    named = {path.relative_to(root).as_posix(): path for path in paths}
    for name, path in named.items():
        if re.search(r"[\x00-\x1f\x7f-\x9f]", name):
            raise InputError(f"{str(path)!r} has a control character in its name. Rename it.")
        status = path.stat()
        targets = _targets(path, real_root) if path.is_symlink() else ()
        link = next((each for each in targets if each in named or each == "."), None)
        layout[name] = _Entry(status.st_mtime_ns, path.is_dir(), bool(status.st_mode & 0o100), link)
        if not path.is_dir():
            with path.open("rb") as file:
                digests[name] = out.write_from(FILES + name, file).sha256
    out.write(LAYOUT, json.dumps(layout).encode())
    return listing_sha256(digests.items())


def _targets(link: Path, real_root: Path) -> Iterator[str]:
    """The names in the folder for what a link leads to, the closest to its own text first."""
    given, end = link.parent.resolve() / link.readlink(), link.resolve()
    for each in (given, given.parent.resolve() / given.name, end):
        path = Path(os.path.normpath(each))
        if (
            end.is_relative_to(real_root)
            and path.is_relative_to(real_root)
            and path.resolve() == end
        ):
            yield path.relative_to(real_root).as_posix()


def write_run_bits(out: Attempt, names: Iterable[str]) -> None:
    """For files that are stored one by one: those that `unpack` makes executable."""
    if layout := {name: _Entry(None, False, True, None) for name in names}:
        out.write(LAYOUT, json.dumps(layout).encode())


def files_of(manifest: Manifest) -> list[str]:
    """Their relative names. A built-in method's checkpoint has none."""
    names = [name.removeprefix(FILES) for name in manifest.blobs if name.startswith(FILES)]
    _require_inside(manifest, names)
    return names


def unpack(store: Store, manifest: Manifest, folder: Path, *, links: bool = False) -> Path:
    """Writes the folder as it was stored. Without `links`, a link becomes a copy of its target."""
    layout = _layout(store, manifest)
    known = {".", *layout}
    linked = {name: e.link for name, e in layout.items() if links and e.link and e.link in known}

    def is_real(name: str) -> bool:
        return not any(str(above) in linked for above in PurePosixPath(name).parents)

    layout = {name: entry for name, entry in layout.items() if is_real(name)}
    for name in files_of(manifest):
        if is_real(name) and name not in linked:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # An earlier dataset's run bit goes with it.
            with (folder / name).open("wb") as file:
                store.read_into(manifest.id, manifest.blobs[FILES + name], file)
    for name, entry in layout.items():
        path = folder / name
        if name in linked:
            path.symlink_to(os.path.relpath(folder / linked[name], path.parent))
        elif entry.is_folder:
            path.mkdir(parents=True, exist_ok=True)
        elif entry.executable:
            path.chmod((mode := path.stat().st_mode) | (mode & 0o444) >> 2)
    _date(
        sorted((e.modified, folder / name) for name, e in layout.items() if e.modified is not None)
    )
    return folder


def _layout(store: Store, manifest: Manifest) -> dict[str, _Entry]:
    if LAYOUT not in manifest.blobs:
        return {}
    stored = json.loads(store.read(manifest, LAYOUT))
    _require_inside(manifest, stored)
    return {name: _Entry(*fields) for name, fields in stored.items()}


def _require_inside(manifest: Manifest, names: Iterable[str]) -> None:
    if outside := [name for name in names if {"", ".", ".."} & set(name.split("/"))]:
        raise CorruptError(f"{manifest.id} names a file outside its folder: {outside[0]}")


def _date(oldest_first: list[tuple[int, Path]]) -> None:
    """Programs also look for the newest file by `getctime`, which only the passing of time sets."""
    earlier = changed = 0
    for index, (modified, path) in enumerate(oldest_first):
        apart = modified > earlier and len(oldest_first) - index <= _NEWEST_KEPT_APART
        for _ in range(_LONGEST_TICK_MILLISECONDS):
            os.utime(path, ns=(modified, modified), follow_symlinks=False)
            if not apart or path.lstat().st_ctime_ns > changed:
                break
            time.sleep(0.001)
        earlier, changed = modified, path.lstat().st_ctime_ns
