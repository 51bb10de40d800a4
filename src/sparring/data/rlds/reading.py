"""Reading the episodes of a TFDS dataset, from a folder or a bucket."""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from sparring.common.errors import InputError
from sparring.data.formats import Episode, Feature
from sparring.data.lfs import refuse_pointer
from sparring.data.rlds.layout import FEATURES
from sparring.data.rlds.tfrecord import DamagedShardError, read_frames
from sparring.data.sources import SourceFile


class Decoder:
    """Reads the shards whose records a dataset's `features.json` describes."""

    def __init__(self, folder: str, file: SourceFile) -> None:
        try:
            self._features = tfds.features.FeatureConnector.from_json(json.loads(file.read()))
        except InputError:
            raise
        except Exception as error:  # TFDS and protobuf raise many kinds
            refuse_pointer(file)
            raise InputError(f"{file.name} cannot be read ({error!r}). Copy it again.") from error
        if not (
            isinstance(self._features, tfds.features.FeaturesDict) and "steps" in self._features
        ):
            raise InputError(f"{folder} is a TFDS dataset, but not RLDS: it has no `steps`.")
        self._specs = dict(_leaves(self._features.get_serialized_info()))

    def features(self) -> dict[str, Feature]:
        """Each value of an episode by its path, such as `steps/action`."""
        return _described(self._features)

    def step_features(self) -> dict[str, Feature]:
        return _described(self._features["steps"].feature)

    def episodes(self, file: SourceFile, count: int, paths: Collection[str]) -> Iterator[Episode]:
        """Some step features of each episode of one shard, which is declared to hold `count`.

        The other features are not decoded, and an image stays the bytes of its file.
        """
        for record, where in _shard_records(file, count):
            values = self._parse(record, where)
            try:
                found = {path: self._column(record, values, path) for path in paths}
                if len({len(column) for column in found.values()}) > 1:
                    raise ValueError("its steps differ in number.")
            except (ValueError, TypeError, KeyError, AttributeError, OSError, zlib.error) as error:
                raise InputError(f"{where} does not fit {FEATURES}: {error}") from error
            yield found

    def _column(self, record: bytes, values: dict[str, Any], path: str) -> Any:
        if (stored := values.get(f"steps/{path}")) is None:  # It is ragged, or of several parts.
            return _at(self._steps(record), path)
        connector = _at(self._features["steps"].feature, path)
        info = connector.get_tensor_info()
        if isinstance(connector, tfds.features.Image) or np.dtype(info.np_dtype).kind in "OSU":
            return list(stored)
        if np.dtype(connector.get_serialized_info().np_dtype).kind == "O":
            return np.array([connector.decode_example_np(step) for step in stored])
        return np.array(stored, info.np_dtype).reshape(-1, *info.shape)

    def _steps(self, record: bytes) -> Any:
        steps = self._features.deserialize_example_np(record)["steps"]
        if isinstance(steps, Mapping):
            return steps
        return _stacked([steps[index] for index in range(len(steps))])

    def lengths(self, file: SourceFile, count: int) -> Iterator[int]:
        """The steps of each episode of one shard. Checks all features, but decodes no picture."""
        sized = [
            (path, int(np.prod(info.shape[1:])))
            for path, info in self._specs.items()
            if path.startswith("steps/") and None not in info.shape[1:] and all(info.shape[1:])
        ]
        for record, where in _shard_records(file, count):
            values = self._parse(record, where)
            counts = {len(values[path]) / width for path, width in sized if path in values}
            if len(counts) != 1 or (length := counts.pop()) % 1:
                raise InputError(f"{where} does not fit {FEATURES}: its steps differ in number.")
            yield int(length)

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


def _shard_records(file: SourceFile, declared: int) -> Iterator[tuple[bytes, str]]:
    count = 0
    refuse_pointer(file)
    with file.open() as stream:
        for count, record in enumerate(read_frames(stream, file.name), 1):
            yield record, f"Episode {count} of {file.name}"
    if count != declared:
        raise DamagedShardError(file.name, f"holds {count} episodes, where {declared} are declared")


def _described(connector: Any) -> dict[str, Feature]:
    found = _leaves(connector.get_tensor_info())
    return {path: Feature(tuple(info.shape), np.dtype(info.np_dtype)) for path, info in found}


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for name in sorted(tree):
            yield from _leaves(tree[name], f"{prefix}{name}/")
    else:
        yield prefix.removesuffix("/"), tree


def _at(tree: Any, path: str) -> Any:
    """A feature's own name may hold slashes, as `future/xyz_residual` does in bc_z."""
    for name in tree.keys():  # noqa: SIM118 (TFDS's containers are no mappings)
        if name == path:
            return tree[name]
        if path.startswith(f"{name}/") and hasattr(tree[name], "keys"):
            with suppress(KeyError):
                return _at(tree[name], path.removeprefix(f"{name}/"))
    raise KeyError(path)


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
