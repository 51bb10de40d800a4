"""A Minari dataset as a table, read by `minari` itself."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparring.common.errors import InputError, missing_extra
from sparring.data.pieces import Piece
from sparring.data.sources import LocalFile, SourceFile
from sparring.data.tables.cells import Cells
from sparring.data.tables.files import Batch, Table, UnreadableError, reading
from sparring.data.tables.settings import Columns

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_MEMBER = re.compile(r"(.*/|)(main_data\.hdf5|\d+/part-\d+\.(arrow|parquet))")


class MinariFolder(SourceFile):
    """The files of one dataset, which count as one. It opens as its metadata."""

    def __init__(self, name: str, members: list[SourceFile]) -> None:
        self.name, self.members = name, members
        if all(member.stamp for member in members):
            self.stamp = _digest([member.stamp for member in members])

    def open(self) -> BinaryIO:
        return self.members[0].open()

    @cached_property
    def fingerprint(self) -> str:
        return _digest([member.fingerprint for member in self.members])

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        if isinstance(first := self.members[0], LocalFile):
            yield first.path.parent
            return
        with tempfile.TemporaryDirectory(prefix="sparring-minari-") as folder:
            for member in self.members:
                copy = Path(folder, member.name.removeprefix(f"{self.name}/"))
                copy.parent.mkdir(exist_ok=True)
                with member.open() as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
            yield Path(folder)


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def may_be_minari(name: str) -> bool:
    return name.endswith((_METADATA, _HDF5, ".arrow"))


def grouped(files: Sequence[SourceFile]) -> tuple[list[SourceFile], list[SourceFile]]:
    """The Minari datasets among these files, and the files that are in none."""
    by_name, members, others = {file.name: file for file in files}, dict[str, list[Any]](), []
    for file in files:
        found = _MEMBER.fullmatch(file.name)
        if found and (metadata := by_name.get(found[1] + _METADATA)):
            members.setdefault(found[1].rstrip("/") or ".", [metadata]).append(file)
        else:
            others.append(file)
    return [MinariFolder(*each) for each in members.items()], others


def minari_columns(mask_is_added: bool) -> Columns:
    return Columns(
        observation="observations",
        action="actions",
        reward="rewards",
        mask="infos.action_mask" if mask_is_added else None,
        episode="id",
        step="step",
        terminated="terminations",
        truncated="truncations",
    )


class Minari(Table):
    """Its rows are its steps, counted from 1 through all episodes."""

    format = "minari"

    def __init__(self, file: Piece, folder: MinariFolder) -> None:
        super().__init__(file)
        self._folder = folder

    @contextmanager
    def storage(self) -> Iterator[Any]:
        try:
            from minari.dataset.minari_storage import MinariStorage

            with self._folder.on_disk() as path, reading():
                # Without them, Minari would run whatever code the dataset names as its environment.
                if not {"observation_space", "action_space"} <= set(json.loads(self.file.read())):
                    raise UnreadableError(
                        "its metadata lacks the spaces: save it with a new Minari"
                    )
                yield MinariStorage.read(path)
        except ImportError as error:
            raise missing_extra(f"The Minari dataset {self.file.name}", "minari") from error

    def batches(self, wanted: Sequence[str] | None, size: int) -> Iterator[Batch]:
        with self.storage() as storage:
            done = 0
            for episode in storage.get_episodes(range(storage.total_episodes)):
                steps = len(episode["rewards"])
                # Nobody acts after a true end, so that observation need not even lie in its space.
                count = steps + (not episode["terminations"][-1:].all())
                episode["id"] = [f"{self.file.fingerprint} {episode['id']}"] * count
                episode["step"] = np.arange(count)
                columns = dict(_flat(episode))
                for name in set(wanted or ()) - set(columns):
                    raise InputError(
                        f"The Minari dataset {self.file.name} has no {name!r}, which the "
                        f"environment's spaces call for. It has {', '.join(sorted(columns))}."
                    )
                for start in range(0, count, size):
                    places = np.arange(start, min(start + size, count))
                    cells = {name: _at(columns[name], places) for name in wanted or columns}
                    yield Batch(places + done + 1, cells, final=places == steps)
                done += steps


def _flat(tree: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(item, dict | tuple):
            yield from _flat(item, f"{above}{key}.")
        elif item is not None:
            yield f"{above}{key}", item


def _at(column: Any, places: np.ndarray) -> Cells:
    """An episode has one observation more than it has actions."""
    if isinstance(column, np.ndarray):
        return column.take(places, axis=0, mode="clip")
    return [column[min(place, len(column) - 1)] for place in places]
