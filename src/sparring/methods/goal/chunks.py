"""Episodes as training reads them: a few megabytes at a time, with only what the policy uses."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

INDEX = "chunks.json"
CHUNK_BYTES = 8 << 20

Episode = Mapping[str, Any]
"""By name, a value for each frame: an array, or the bytes of an image file."""


class Column(NamedTuple):
    """A goal or an instruction is the same for many frames, so equal values are kept once."""

    table: np.ndarray  # [U, ...], or [U] of bytes
    rows: np.ndarray  # [N], the row of each frame, or -1 if its episode lacks this column

    def at(self, frames: np.ndarray) -> np.ndarray:
        return self.table[self.rows[frames]]


class Episodes(NamedTuple):
    lengths: np.ndarray  # [E], in frames
    columns: dict[str, Column]


@dataclass(frozen=True)
class Chunk:
    manifest: Manifest
    name: str
    dataset: str
    split: str
    held_out: bool
    lengths: np.ndarray
    moments: dict[str, dict[str, Any]]
    """Of each vector: its `count`, `mean`, `variance`, `min` and `max`."""

    def read(self, store: Store) -> Episodes:
        arrays = safetensors.numpy.load(zlib.decompress(store.read(self.manifest, self.name)))
        columns = {}
        for name in {key.partition("/")[0] for key in arrays}:
            table = arrays[f"{name}/table"]
            if (ends := arrays.get(f"{name}/ends")) is not None:
                table = np.array([table[a:b].tobytes() for a, b in pairwise([0, *ends])], object)
            columns[name] = Column(table, arrays[f"{name}/index"])
        return Episodes(self.lengths, columns)


def chunks_of(store: Store, manifests: Iterable[Manifest]) -> list[Chunk]:
    return [
        Chunk(manifest, **entry | {"lengths": np.array(entry["lengths"], np.int32)})
        for manifest in manifests
        for entry in json.loads(store.read(manifest, INDEX))
    ]


def join(parts: Sequence[Episodes]) -> Episodes:
    columns = {}
    for name in {name for part in parts for name in part.columns}:
        tables, indices, rows = [], [], 0
        for part in parts:
            if (column := part.columns.get(name)) is None:
                indices.append(np.full(part.lengths.sum(), -1, np.int32))
                continue
            tables.append(column.table)
            indices.append(np.where(column.rows < 0, -1, column.rows + rows))
            rows += len(column.table)
        columns[name] = Column(np.concatenate(tables), np.concatenate(indices))
    return Episodes(np.concatenate([part.lengths for part in parts]), columns)


class ChunkWriter:
    def __init__(self, out: Attempt) -> None:
        self._out = out
        self._open: dict[tuple[str, str, bool], _Draft] = {}
        self._index: list[dict[str, Any]] = []

    def add(self, dataset: str, split: str, episode: Episode, held_out: bool = False) -> None:
        group = (dataset, split, held_out)
        draft = self._open.setdefault(group, _Draft())
        draft.add(episode)
        if draft.size >= CHUNK_BYTES:
            self._flush(group)

    def close(self) -> None:
        for group in list(self._open):
            self._flush(group)
        self._out.write(INDEX, json.dumps(self._index).encode())

    def _flush(self, group: tuple[str, str, bool]) -> None:
        draft, name = self._open.pop(group), f"chunks/{len(self._index):05d}"
        arrays = draft.arrays()
        has_files = any(key.endswith("/ends") for key in arrays)
        self._out.write(name, zlib.compress(safetensors.numpy.save(arrays), 0 if has_files else 1))
        entry = dict(zip(("dataset", "split", "held_out"), group, strict=True))
        self._index.append(
            entry | {"name": name, "lengths": draft.lengths, "moments": draft.moments(arrays)}
        )


class _Draft:
    def __init__(self) -> None:
        self.lengths: list[int] = []
        self.size = 0
        self._frames = 0
        self._rows: dict[str, dict[bytes, int]] = {}
        self._indices: dict[str, list[int]] = {}
        self._examples: dict[str, Any] = {}

    def add(self, episode: Episode) -> None:
        for name, values in episode.items():
            rows, index = self._rows.setdefault(name, {}), self._indices.setdefault(name, [])
            self._examples[name] = values[0]
            index += [-1] * (self._frames - len(index))
            for value in values:
                data = value if isinstance(value, bytes) else value.tobytes()
                self.size += 0 if data in rows else len(data)
                index.append(rows.setdefault(data, len(rows)))
        self.lengths.append(len(episode["action"]))
        self._frames += self.lengths[-1]
        self.size += 4 * len(episode) * self.lengths[-1]

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for name, rows in self._rows.items():
            example, data, index = self._examples[name], b"".join(rows), self._indices[name]
            arrays[f"{name}/index"] = np.array(index + [-1] * (self._frames - len(index)), np.int32)
            if isinstance(example, bytes):
                arrays[f"{name}/table"] = np.frombuffer(data, np.uint8)
                arrays[f"{name}/ends"] = np.cumsum([len(row) for row in rows])
            else:
                table = np.frombuffer(data, example.dtype)
                arrays[f"{name}/table"] = table.reshape(-1, *example.shape)
        return arrays

    def moments(self, arrays: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        found = {}
        for name in ("action", "state", "achieved"):
            if (table := arrays.get(f"{name}/table")) is not None and table.dtype == np.float32:
                # An episode's last frame starts no transition.
                index = np.delete(arrays[f"{name}/index"], np.cumsum(self.lengths) - 1)
                values = table[index].astype(np.float64)
                measures: dict[str, Any] = {
                    "mean": np.mean,
                    "variance": np.var,
                    "min": np.min,
                    "max": np.max,
                }
                found[name] = {"count": len(values)} | {
                    key: f(values, axis=0).tolist() for key, f in measures.items()
                }
        return found
