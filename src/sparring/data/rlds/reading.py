"""Reading the episodes of a TFDS dataset, from a folder or a bucket."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from sparring.data.rlds.features import connectors
from sparring.data.rlds.layout import FEATURES, read_layout
from sparring.data.rlds.tfrecord import DamagedShardError, read_frames
from sparring.errors import InputError

Episode = dict[str, Any]
"""`steps` is a nested dict of arrays with a leading time axis. Other keys are per episode."""


class RldsDataset:
    def __init__(self, source: str) -> None:
        self.layout = read_layout(source)
        file = self.layout.file(FEATURES)
        try:
            self._features = connectors.FeatureConnector.from_json(json.loads(file.read()))
        except InputError:
            raise
        except Exception as error:  # TFDS and protobuf raise many kinds
            raise InputError(f"{file.name} cannot be read ({error!r}). Copy it again.") from error
        if not (isinstance(self._features, connectors.FeaturesDict) and "steps" in self._features):
            raise InputError(f"{source} is a TFDS dataset, but not RLDS: it has no `steps`.")
        self._specs = dict(_leaves(self._features.get_serialized_info()))

    def features(self) -> dict[str, str]:
        """The type and shape of each value, by its path, such as `steps/action`."""
        return {
            path: f"{np.dtype(info.np_dtype).name.replace('object', 'str')}{list(info.shape)}"
            for path, info in _leaves(self._features.get_tensor_info())
        }

    def episodes(self, split: str) -> Iterator[Episode]:
        """In file order. An episode ends where its record ends, whatever `is_last` says."""
        for record, where in self._records(split):
            self._parse(record, where)
            try:
                episode = dict(self._features.deserialize_example_np(record))
                steps = episode["steps"]
                if not isinstance(steps, Mapping):
                    episode["steps"] = _stacked([steps[index] for index in range(len(steps))])
            except (ValueError, TypeError, KeyError, AttributeError, OSError) as error:
                raise InputError(f"{where} does not fit {FEATURES}: {error}") from error
            yield episode

    def lengths(self, split: str) -> Iterator[int]:
        """The steps of each episode. Checks what `episodes` does, short of decoding pictures."""
        sized = [
            (path, int(np.prod(info.shape[1:])))
            for path, info in self._specs.items()
            if path.startswith("steps/") and None not in info.shape[1:] and all(info.shape[1:])
        ]
        for record, where in self._records(split):
            values = self._parse(record, where)
            counts = {len(values[path]) / width for path, width in sized if path in values}
            if len(counts) != 1 or (count := counts.pop()) % 1:
                raise InputError(f"{where} does not fit {FEATURES}: its steps differ in number.")
            yield int(count)

    def _records(self, split: str) -> Iterator[tuple[bytes, str]]:
        shards = self.layout.shards(split)
        files = [self.layout.file(shard.name) for shard in shards]
        for shard, file in zip(shards, files, strict=True):
            count = 0
            with file.open() as stream:
                for count, record in enumerate(read_frames(stream, file.name), 1):
                    yield record, f"Episode {count} of {file.name}"
            if count != shard.episodes:
                raise DamagedShardError(
                    file.name, f"holds {count} episodes, where {shard.episodes} are declared"
                )

    def _parse(self, record: bytes, where: str) -> dict[str, Any]:
        """The flat list of values under each path. TFDS would fail obscurely on a missing one."""
        try:
            stored = tf_example_pb2.Example.FromString(record).features.feature
        except DecodeError as error:
            raise InputError(f"{where} is not a tf.train.Example.") from error
        for path in self._specs:
            if path not in stored and f"{path}/ragged_flat_values" not in stored:
                raise InputError(f"{where} lacks '{path}', which {FEATURES} declares.")
        kinds = {path: feature.WhichOneof("kind") for path, feature in stored.items()}
        return {
            path: getattr(stored[path], kind).value if kind else () for path, kind in kinds.items()
        }


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for name in sorted(tree):
            yield from _leaves(tree[name], f"{prefix}{name}/")
    else:
        yield prefix.removesuffix("/"), tree


def _stacked(steps: list[Any]) -> Any:
    if not steps:
        return {}
    if isinstance(steps[0], Mapping):
        return {name: _stacked([step[name] for step in steps]) for name in steps[0]}
    if isinstance(steps[0], bytes | str) or len({np.shape(step) for step in steps}) > 1:
        ragged = np.empty(len(steps), object)
        for index, step in enumerate(steps):
            ragged[index] = step
        return ragged
    return np.stack(steps)
