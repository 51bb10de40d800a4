"""Where the files of a TFDS dataset lie. Finding them does not import TFDS."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sparring.common.errors import InputError
from sparring.data.lfs import refuse_pointer
from sparring.data.sources import SourceFile, find_file, subfolders

INFO, FEATURES = "dataset_info.json", "features.json"
SHARD_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class ShardFile:
    name: str
    episodes: int


@dataclass(frozen=True)
class Layout:
    folder: str
    name: str
    version: str
    splits: dict[str, list[ShardFile]]

    def shards(self, split: str) -> list[ShardFile]:
        if split not in self.splits:
            raise InputError(
                f"{self.folder} has no split '{split}'. It has: {', '.join(self.splits) or 'none'}."
            )
        return self.splits[split]

    def file(self, name: str) -> SourceFile:
        if (file := find_file(self.folder, name)) is None:
            raise InputError(f"{self.folder}/{name} is missing. Copy it again from its source.")
        return file


def is_rlds(source: str) -> bool:
    return _find_folder(source) is not None


def read_layout(source: str) -> Layout:
    """The dataset at `source`, or in the newest of its version folders."""
    folder = _find_folder(source)
    if folder is None or (file := find_file(folder, INFO)) is None:
        raise InputError(
            f"{source} is not a TFDS dataset: there is no {INFO} in it or in a folder such as "
            "1.0.0 below it."
        )
    try:
        info = json.loads(file.read())
        if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise InputError(f"{folder} is stored as {kind}. Prepare it as tfrecord.")
        splits = {split["name"]: _shards(info["name"], split) for split in info.get("splits", [])}
        return Layout(folder, info["name"], info.get("version", ""), splits)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        refuse_pointer(file)
        raise InputError(f"{file.name} is damaged ({error!r}). Copy it again.") from error


def newest_versions(folders: Iterable[str]) -> list[str]:
    """Of the folders such as `1.0.0` that lie side by side the newest, and all others."""
    newest: dict[str, str] = {}
    for folder in sorted(folders, key=lambda folder: _version(folder.rpartition("/")[2])):
        parent, _, name = folder.rpartition("/")
        newest[f"{parent}/" if _version(name) else folder] = folder
    return sorted(newest.values())


def shard_name(template: str, dataset: str, split: str, index: int, count: int) -> str:
    fields = {
        "DATASET": dataset,
        "SPLIT": split,
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": f"{index:05d}",
        "NUM_SHARDS": f"{count:05d}",
        "SHARD_X_OF_Y": f"{index:05d}-of-{count:05d}",
    }
    return re.sub(r"\{(\w+)\}", lambda field: fields[field[1]], template)


def _shards(dataset: str, split: dict[str, str]) -> list[ShardFile]:
    lengths = split.get("shardLengths", "")
    template = split.get("filepathTemplate") or SHARD_TEMPLATE
    return [
        ShardFile(shard_name(template, dataset, split["name"], index, len(lengths)), int(length))
        for index, length in enumerate(lengths)
    ]


def _version(name: str) -> list[int]:
    return list(map(int, name.split("."))) if re.fullmatch(r"[0-9]+(\.[0-9]+){2}", name) else []


def _find_folder(source: str) -> str | None:
    source = source.removesuffix(INFO) or "." if source.split("/")[-1] == INFO else source
    source = source.rstrip("/") or source
    if find_file(source, INFO):
        return source
    for name in sorted(filter(_version, subfolders(source)), key=_version, reverse=True):
        if find_file(f"{source}/{name}", INFO):
            return f"{source}/{name}"
    return None
