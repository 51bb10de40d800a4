"""Where the files of a TFDS dataset lie. Finding them does not import TFDS."""

import re
from collections.abc import Iterable
from typing import Any

INFO, FEATURES = "dataset_info.json", "features.json"
_SHARD_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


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


def declared_shards(dataset: str, split: dict[str, Any]) -> list[tuple[str, int]]:
    """The name and the number of episodes of each shard, from a split's entry in `INFO`."""
    lengths = split.get("shardLengths", "")
    template = split.get("filepathTemplate") or _SHARD_TEMPLATE
    return [
        (shard_name(template, dataset, split["name"], index, len(lengths)), int(length))
        for index, length in enumerate(lengths)
    ]


def _version(name: str) -> list[int]:
    return list(map(int, name.split("."))) if re.fullmatch(r"[0-9]+(\.[0-9]+){2}", name) else []
