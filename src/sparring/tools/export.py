"""`sparring export`: a checkpoint's policy in a folder."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from sparring.errors import InputError
from sparring.loop.exports import export_files
from sparring.reporting.events import warn
from sparring.store.exports import ONNX_FILE
from sparring.store.line import resolve
from sparring.store.store import Store


def export_policy(
    store: Store, reference: str, folder: Path, force: bool, form: str = "jax"
) -> dict[str, Any]:
    """Writes the export and returns its `policy.json`, with the folder and its files."""
    line, generation = resolve(store, reference)
    try:
        _require_room(folder, force)
        files, facts = export_files(line, generation, form)
        _write(folder, files)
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


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """Moves the files in once all are whole, so that a full disk spoils no earlier export."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=folder))
    try:
        for name, data in files.items():
            for root in (scratch, folder):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(data)
        for name in files:
            (scratch / name).replace(folder / name)
    finally:
        shutil.rmtree(scratch)
