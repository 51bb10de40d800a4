"""`sparring export`: a checkpoint's policy in a folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.common.errors import InputError
from sparring.loop.agents import resolve_agent
from sparring.loop.exports import write_export
from sparring.reporting.events import warn
from sparring.store.exports import ONNX_FILE
from sparring.store.folders import walk
from sparring.store.store import Store


def export_policy(
    store: Store, reference: str, folder: Path, force: bool, form: str = "jax"
) -> dict[str, Any]:
    """Writes the export and returns its `policy.json`, with the folder and its files."""
    line, generation = resolve_agent(store, reference)
    try:
        _require_room(folder, force)
        with _filling(folder) as scratch:
            facts = write_export(line, generation, form, scratch)
            files = [path.relative_to(scratch).as_posix() for path in walk(scratch)]
    except OSError as error:
        raise InputError(f"Cannot write the export to {folder}: {error.strerror}.") from error
    if ONNX_FILE not in files and (folder / ONNX_FILE).exists():
        warn(f"{folder / ONNX_FILE} is no part of this export. Remove it, or use --format onnx.")
    return facts | {"folder": str(folder.absolute()), "files": sorted(files)}


def _require_room(folder: Path, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. An export needs a folder.")
    if folder.exists() and any(folder.iterdir()) and not force:
        raise InputError(
            f"{folder} is not empty. Choose another folder, or pass --force to replace the "
            "export's files in it, README.md among them."
        )


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """A folder whose files move in once all are whole, so a full disk spoils no earlier export."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
            yield Path(scratch)
            _move(Path(scratch), folder)
    except BaseException:
        for each in made:
            if not any(each.iterdir()):
                each.rmdir()
        raise


def _move(source: Path, target: Path) -> None:
    """Renaming keeps times, run bits, links and empty folders."""
    for path in list(source.iterdir()):
        if path.is_dir() and not path.is_symlink() and (target / path.name).is_dir():
            _move(path, target / path.name)
        else:
            path.replace(target / path.name)
