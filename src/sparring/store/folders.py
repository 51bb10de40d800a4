"""Folders of the user's own files as a manifest's blobs. Sparring never opens the files."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sparring.errors import CorruptError, InputError
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

FILES = "files/"
"""What the names of such blobs start with."""


def walk(root: Path, skips: Callable[[Path], bool] = lambda path: False) -> Iterator[Path]:
    """The files under a folder, in order. Links are followed, except back to a folder above."""

    def below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if skips(path):
                continue
            if path.is_dir():
                if (real := path.resolve()) not in above:
                    yield from below(path, above | {real})
            elif not path.name.isprintable() or not str(path.relative_to(root)).isprintable():
                raise InputError(f"{os.fsencode(path)!r} has no name in plain UTF-8. Rename it.")
            elif path.is_file():
                yield path
            elif not path.exists():
                raise InputError(f"{path} is a link to nothing. Mend or remove it.")

    return below(root, frozenset({root.resolve()}))


def listing_sha256(lines: Iterable[tuple[str, str]]) -> str:
    """The hash of what `sha256sum` prints for these (name, hash), sorted by name."""
    return sha256("".join(f"{digest}  {name}\n" for name, digest in sorted(lines)).encode())


def write_files(out: Attempt, files: dict[str, Path]) -> str:
    """Stores files under their relative names, and returns the folder's hash."""
    return listing_sha256(
        (name, out.write(FILES + name, path.read_bytes()).sha256) for name, path in files.items()
    )


def files_of(manifest: Manifest) -> list[str]:
    """Their relative names. A built-in method's checkpoint has none."""
    names = [name.removeprefix(FILES) for name in manifest.blobs if name.startswith(FILES)]
    if outside := [name for name in names if {"", ".."} & set(name.split("/"))]:
        raise CorruptError(f"{manifest.id} names a file outside its folder: {outside[0]}")
    return names


def read_file(store: Store, manifest: Manifest, name: str) -> bytes:
    return store.read(manifest, FILES + name)


def unpack(store: Store, manifest: Manifest, folder: Path) -> Path:
    for name in files_of(manifest):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(read_file(store, manifest, name))
    return folder
