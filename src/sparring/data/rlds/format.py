"""RLDS datasets as a format."""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from sparring.common.errors import InputError
from sparring.data.formats import Feature, Format, Part
from sparring.data.lfs import refuse_pointer
from sparring.data.rlds.layout import FEATURES, INFO, declared_shards, newest_versions
from sparring.data.sources import SourceFile, find_file

if TYPE_CHECKING:
    from sparring.data.rlds.reading import Decoder


class Rlds(Format):
    title = f"RLDS dataset (a folder with {INFO})"

    def __init__(self, folder: str, files: Mapping[str, SourceFile]) -> None:
        self.folder, self._files = folder, files
        file = self._file(INFO)
        try:
            info = json.loads(file.read())
            if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
                raise InputError(f"{folder} is stored as {kind}. Prepare it as tfrecord.")
            self.name, self._version = info["name"], info.get("version", "")
            self._shards = {
                split["name"]: declared_shards(self.name, split) for split in info.get("splits", [])
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            refuse_pointer(file)
            raise InputError(f"{file.name} is damaged ({error!r}). Copy it again.") from error
        self.splits = list(self._shards)

    @staticmethod
    def wants(name: str) -> bool:
        return name.rpartition("/")[2] == INFO or "tfrecord" in name

    @classmethod
    def find(cls, files: Mapping[str, SourceFile]) -> list[Self]:
        names = (name.rpartition("/") for name in files)
        folders = newest_versions(folder or "." for folder, _, name in names if name == INFO)
        return [cls(folder, files) for folder in folders]

    def features(self) -> dict[str, Feature]:
        return self._decoder.step_features()

    def parts(self, split: str, paths: Collection[str]) -> Iterator[Part]:
        kind = self._file(FEATURES).fingerprint
        for name, episodes in self._shards[split]:
            file = self._file(name)
            # A stamp spares the download of hundreds of gigabytes that have been read before.
            origin = [file.stamp or file.fingerprint, episodes, kind]
            yield Part(file.name, origin, partial(self._decoder.episodes, file, episodes, paths))

    def inspect(self) -> dict[str, Any]:
        """Reads every record, so that damage anywhere is an error that names its shard."""
        features, splits = self._decoder.features(), {}
        for split, shards in self._shards.items():
            files = [(self._file(name), episodes) for name, episodes in shards]
            steps = [length for shard in files for length in self._decoder.lengths(*shard)]
            splits[split] = {"episodes": len(steps), "steps": sum(steps)}
        about = {"format": "rlds", "name": self.name, "version": self._version}
        return about | {"splits": splits, "features": {k: str(f) for k, f in features.items()}}

    def _file(self, name: str) -> SourceFile:
        # A source that names `INFO` itself lists no other file.
        if not (file := self._files.get(f"{self.folder}/{name}") or find_file(self.folder, name)):
            raise InputError(f"{self.folder}/{name} is missing. Copy it again from its source.")
        return file

    @cached_property
    def _decoder(self) -> "Decoder":
        from sparring.data.rlds.reading import Decoder  # TFDS is slow to import.

        return Decoder(self.folder, self._file(FEATURES))
