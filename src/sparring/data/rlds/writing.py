"""Writing episodes as a dataset that `tfds.builder_from_directory` opens."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sparring.data.rlds.layout import FEATURES, INFO, shard_name
from sparring.data.rlds.tfrecord import frame

SHARD_BYTES = 64 << 20
# Without the number of shards in its name, a shard can be written before the last is known.
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"


class RldsWriter:
    """Calls `write(file name, content)` for each file of the dataset, `dataset_info.json` last.

    An episode's `steps` is a nested dict of arrays with a leading time axis; its other keys, such
    as `episode_metadata`, are per episode. The first episode fixes the types and shapes. `name` is
    spelt as TFDS demands: `t-maze` becomes `t_maze`.
    """

    def __init__(
        self, name: str, splits: Iterable[str], write: Callable[[str, bytes], object]
    ) -> None:
        self._name = re.sub(r"^(?![a-z])", "d", re.sub(r"[^a-z0-9]+", "_", name.lower()))
        self._write = write
        self._features: Any = None
        self._open = {split: bytearray() for split in splits}
        self._lengths = {split: [0] for split in self._open}
        """The episodes in each shard. The last is the open one."""
        self._bytes = dict.fromkeys(self._open, 0)

    def add(self, split: str, episode: Mapping[str, Any]) -> None:
        if self._features is None:
            self._features = _features_of(episode)
        record = self._features.serialize_example(_arrays(episode))
        self._open[split] += frame(record)
        self._lengths[split][-1] += 1
        self._bytes[split] += len(record)
        if len(self._open[split]) >= SHARD_BYTES:
            self._flush(split)

    def close(self) -> None:
        if self._features is None:
            raise ValueError(f"The dataset '{self._name}' needs at least one episode.")
        for split in filter(self._open.get, self._open):
            self._flush(split)
        splits = [
            {
                "name": split,
                "filepathTemplate": _TEMPLATE,
                "numBytes": str(self._bytes[split]),
                "shardLengths": [str(length) for length in lengths[:-1]],
            }
            for split, lengths in self._lengths.items()
        ]
        info = {"name": self._name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
        features = self._features.to_json()
        self._write(FEATURES, json.dumps(features, indent=2, sort_keys=True).encode())
        self._write(INFO, json.dumps(info, indent=2).encode())

    def _flush(self, split: str) -> None:
        file = shard_name(_TEMPLATE, self._name, split, len(self._lengths[split]) - 1, 0)
        self._write(file, bytes(self._open[split]))
        self._open[split].clear()
        self._lengths[split].append(0)


def _features_of(episode: Mapping[str, Any]) -> Any:
    others = {name: _feature(value, 0) for name, value in episode.items() if name != "steps"}
    return tfds.features.FeaturesDict(
        others | {"steps": tfds.features.Dataset(_feature(episode["steps"], 1))}
    )


def _feature(value: Any, time_axes: int) -> Any:
    if isinstance(value, Mapping):
        return {name: _feature(child, time_axes) for name, child in value.items()}
    array = np.asarray(value)
    shape = array.shape[time_axes:]
    if array.dtype.kind in "OSU":
        return tfds.features.Tensor(shape=shape, dtype=np.str_)
    # A tf.train.Example has only int64 and float32 lists: pictures would swell, doubles be rounded.
    as_bytes = array.dtype == np.float64 or (array.dtype == np.uint8 and len(shape) > 1)
    return tfds.features.Tensor(
        shape=shape, dtype=array.dtype, encoding="zlib" if as_bytes else "none"
    )


def _arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _arrays(child) for name, child in value.items()}
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "SU" else array
