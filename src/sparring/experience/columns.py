"""The chunk format for episodes of named arrays and pictures: safetensors, compressed by zlib."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from sparring.data.formats import Episode
from sparring.experience.chunks import Chunk

CHUNK_BYTES = 8 << 20
_MEASURED = ("action", "state", "achieved")
_MOMENTS: dict[str, Any] = {"mean": np.mean, "variance": np.var, "min": np.min, "max": np.max}


class Column(NamedTuple):
    """A goal or an instruction is the same for many frames, so equal values are kept once."""

    table: np.ndarray  # [U, ...], or [U] of bytes
    rows: np.ndarray  # [N], the row of each frame, or -1 if its episode lacks this column

    def at(self, frames: np.ndarray) -> np.ndarray:
        return self.table[self.rows[frames]]


class Episodes(NamedTuple):
    lengths: np.ndarray  # [E], in frames
    starts: np.ndarray  # [E], each episode's first frame
    columns: dict[str, Column]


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
    lengths = np.concatenate([part.lengths for part in parts])
    return Episodes(lengths, np.cumsum(lengths) - lengths, columns)


class _ColumnEncoder:
    def __init__(self) -> None:
        self._lengths: list[int] = []
        self._size = self._frames = 0
        self._rows: dict[str, dict[bytes, int]] = {}
        self._indices: dict[str, list[int]] = {}
        self._examples: dict[str, Any] = {}

    def add(self, episode: Episode) -> bool:
        for name, values in episode.items():
            rows, index = self._rows.setdefault(name, {}), self._indices.setdefault(name, [])
            self._examples[name] = values[0]
            index += [-1] * (self._frames - len(index))
            for value in values:
                data = value if isinstance(value, bytes) else value.tobytes()
                self._size += 0 if data in rows else len(data)
                index.append(rows.setdefault(data, len(rows)))
        self._lengths.append(len(episode["action"]))
        self._frames += self._lengths[-1]
        self._size += 4 * len(episode) * self._lengths[-1]
        return self._size >= CHUNK_BYTES

    def encode(self) -> tuple[bytes, dict[str, Any]]:
        arrays, moments, level = {}, {}, 1
        for name, rows in self._rows.items():
            example, data, known = self._examples[name], b"".join(rows), self._indices[name]
            index = np.array(known + [-1] * (self._frames - len(known)), np.int32)
            if isinstance(example, bytes):
                table, level = np.frombuffer(data, np.uint8), 0  # Image files shrink no further.
                arrays[f"{name}/ends"] = np.cumsum([len(row) for row in rows])
            else:
                table = np.frombuffer(data, example.dtype).reshape(-1, *example.shape)
            arrays |= {f"{name}/index": index, f"{name}/table": table}
            if name in _MEASURED and table.dtype == np.float32:
                # An episode's last frame starts no transition.
                values = table[np.delete(index, np.cumsum(self._lengths) - 1)].astype(np.float64)
                found = {key: moment(values, axis=0).tolist() for key, moment in _MOMENTS.items()}
                moments[name] = {"count": len(values)} | found
        entry = {"lengths": self._lengths, "moments": moments}
        return zlib.compress(safetensors.numpy.save(arrays), level), entry


@dataclass(frozen=True)
class ColumnChunk(Chunk[Episodes]):
    """A chunk of episodes that are stored as a column for each feature, as `Mixture` reads them."""

    encoder = _ColumnEncoder

    dataset: str
    """The name of the dataset that the episodes come from."""
    split: str
    """Their split, such as `train`."""
    held_out: bool
    """Whether they are kept from training."""
    lengths: list[int]
    """The number of frames in each episode."""
    moments: dict[str, dict[str, Any]]
    """Of each measured vector: its `count`, `mean`, `variance`, `min` and `max`."""

    def decode(self, data: bytes) -> Episodes:
        arrays, columns = safetensors.numpy.load(zlib.decompress(data)), {}
        for name in {key.partition("/")[0] for key in arrays}:
            table = arrays[f"{name}/table"]
            if (ends := arrays.get(f"{name}/ends")) is not None:
                table = np.array([table[a:b].tobytes() for a, b in pairwise([0, *ends])], object)
            columns[name] = Column(table, arrays[f"{name}/index"])
        lengths = np.array(self.lengths, np.int32)
        return Episodes(lengths, np.cumsum(lengths) - lengths, columns)
