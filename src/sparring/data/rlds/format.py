"""RLDS datasets as a format."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sparring.data.formats import Feature, Format, Part
from sparring.data.rlds.layout import FEATURES, INFO, newest_versions, read_layout
from sparring.data.sources import SourceFile

if TYPE_CHECKING:
    from sparring.data.rlds.reading import RldsDataset


class Rlds(Format):
    title = f"RLDS dataset (a folder with {INFO})"

    def __init__(self, folder: str, files: Mapping[str, SourceFile]) -> None:
        self._layout, self._files = read_layout(folder), files
        self.name, self.folder = self._layout.name, self._layout.folder
        self.splits = list(self._layout.splits)

    @staticmethod
    def wants(name: str) -> bool:
        return name.rpartition("/")[2] == INFO or "tfrecord" in name

    @classmethod
    def find(cls, files: Mapping[str, SourceFile]) -> list[Self]:
        names = (name.rpartition("/") for name in files)
        folders = newest_versions(folder or "." for folder, _, name in names if name == INFO)
        return [cls(folder, files) for folder in folders]

    def features(self) -> dict[str, Feature]:
        found = self._dataset.step_features().items()
        return {path: Feature(tuple(info.shape), np.dtype(info.np_dtype)) for path, info in found}

    def parts(self, split: str, paths: Collection[str]) -> Iterator[Part]:
        kind = self._layout.file(FEATURES).fingerprint
        for shard in self._layout.shards(split):
            file = self._files.get(f"{self.folder}/{shard.name}") or self._layout.file(shard.name)
            # A stamp spares the download of hundreds of gigabytes that have been read before.
            origin = [file.stamp or file.fingerprint, shard.episodes, kind]
            yield Part(
                file.name, origin, partial(self._dataset.columns, file, shard.episodes, paths)
            )

    def inspect(self) -> dict[str, Any]:
        from sparring.data.rlds.inspection import inspect_rlds

        return inspect_rlds(self.folder)

    @cached_property
    def _dataset(self) -> "RldsDataset":
        from sparring.data.rlds.reading import RldsDataset

        return RldsDataset(self.folder)
