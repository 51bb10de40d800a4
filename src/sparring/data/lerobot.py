"""LeRobot's datasets, v2 and v3: Parquet tables with MP4 videos beside them, read without torch.

As in LeRobot's own loader, the tables' rows say which episode they belong to and which frame they
show. Converters and editing scripts leave the counts, ranges and file numbers in `meta` stale.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import groupby
from typing import Any, BinaryIO, Self

import numpy as np

from sparring.common.errors import InputError, missing_extra
from sparring.data.clips import frames_at
from sparring.data.formats import Episode, Feature, Format, Part
from sparring.data.lfs import refuse_pointer
from sparring.data.sources import SourceFile

_INFO = "meta/info.json"
_TASK = "task"
_BOOKKEEPING = ("index", "episode_index", "frame_index", "task_index", "timestamp")
_PICTURES = ("video", "image")
_ROWS_AT_ONCE = 64
_TRAIN = "train"
_READING = 2  # Raise it when files would turn into other episodes, and they are read again.

Row = dict[str, Any]


class LeRobot(Format):
    title = f"LeRobot dataset (a folder with {_INFO})"

    def __init__(self, folder: str, files: Mapping[str, SourceFile]) -> None:
        if not (find_spec("av") and find_spec("pyarrow")):
            raise missing_extra(f"The LeRobot dataset {folder}", "lerobot")
        self.folder, self._files, self.name = folder, files, folder.rpartition("/")[2]
        with _reading(file := self._file(_INFO)):
            self._info = json.loads(file.read())
            self._version = self._info["codebase_version"]
            self._kinds = {key: each["dtype"] for key, each in self._info["features"].items()}
            self._ranges = {
                name: range(int(ends[1]), int(ends[2]))
                for name, text in (self._info.get("splits") or {}).items()
                if (ends := re.fullmatch(r"(\d+):(\d+)", str(text)))
            }
        if not re.fullmatch(r"v[23]\.\d+", str(self._version)):
            raise InputError(f"{folder} has LeRobot's format {self._version}. Convert it to v3.")
        named = self._ranges.keys() - {_TRAIN}
        self.splits = list(dict.fromkeys(map(self._split, self._tables))) if named else [_TRAIN]

    @staticmethod
    def wants(name: str) -> bool:
        return name.rpartition("/")[2] == "info.json" or name.endswith(
            (".jsonl", ".parquet", ".mp4")
        )

    @classmethod
    def find(cls, files: Mapping[str, SourceFile]) -> list[Self]:
        ending = f"/{_INFO}"
        return [cls(name.removesuffix(ending), files) for name in files if name.endswith(ending)]

    def features(self) -> dict[str, Feature]:
        found = {_TASK: Feature((), np.dtype(object))}
        with _reading(self._file(_INFO)):
            for key in self._kinds.keys() - set(_BOOKKEEPING):
                shape, kind = tuple(self._info["features"][key]["shape"]), self._kinds[key]
                if kind in _PICTURES:  # Some declare their channels first.
                    shape = (*shape[1:], shape[0]) if shape[0] <= 4 < shape[-1] else shape
                    found[key] = Feature(shape, np.dtype(np.uint8))
                elif kind == "string":
                    found[key] = found[_TASK]
                elif kind in np.sctypeDict:
                    names = _flat(self._info["features"][key].get("names"))
                    found[key] = Feature(shape, np.dtype(kind), names)
        return dict(sorted(found.items()))

    def parts(self, split: str, paths: Collection[str]) -> Iterator[Part]:
        videos = sorted(path for path in paths if self._kinds.get(path) == "video")

        def names(index: int) -> tuple[list[str], list[str]]:
            return self._tables[index], [self._path(index, key) for key in videos]

        texts = self._texts(paths)
        own = [index for index in self._tables if self._split(index) == split]
        for shared, group in groupby(own, names):
            episodes = [self._episode(index) for index in group]
            tables, clips = ([self._file(name) for name in each] for each in shared)
            contents = [file.stamp or file.fingerprint for file in (*tables, *clips)]
            origin = [_READING, *contents, episodes, *texts]
            name = f"{tables[0].name}, from episode {episodes[0]['episode_index']}"
            by_key = dict(zip(videos, clips, strict=True))
            yield Part(name, origin, partial(self._read, episodes, tables, by_key, paths))

    def inspect(self) -> dict[str, Any]:
        """Videos must be there, but are not decoded."""
        for name, file in self._files.items():
            if name.startswith(f"{self.folder}/") and name.endswith(".mp4"):
                refuse_pointer(file)
        features, splits = self.features(), {}
        paths = [key for key in features if self._kinds.get(key) != "image"]
        for split in self.splits:
            steps = [len(each[_TASK]) for part in self.parts(split, paths) for each in part.read()]
            splits[split] = {"episodes": len(steps), "steps": sum(steps)}
        about = {"format": "lerobot", "name": self.name, "version": self._version}
        return about | {"splits": splits, "features": {k: str(f) for k, f in features.items()}}

    def _split(self, index: int) -> str:
        """The narrowest that holds the episode. One that is in none is trained on."""
        holding = [name for name, indices in self._ranges.items() if index in indices]
        return min(holding, key=lambda n: (len(self._ranges[n]), n != _TRAIN), default=_TRAIN)

    @cached_property
    def _listed(self) -> dict[int, Row]:
        rows = self._table("meta/episodes", re.compile(r"episode_index|(data|videos)/.*"))
        if not rows:
            raise InputError(
                f"{self.folder}/meta lists no episode. Copy it again, once its recording has been "
                "finalised."
            )
        return {row["episode_index"]: row for row in rows}

    def _episode(self, index: int) -> Row:
        return self._listed.get(index, {"episode_index": index})

    @cached_property
    def _tables(self) -> dict[int, list[str]]:
        """By episode, the tables that hold its rows."""
        declared: dict[str, list[int]] = {}
        for index in sorted(self._listed):
            declared.setdefault(self._path(index, None), []).append(index)
        start, found = f"{self.folder}/", dict[int, list[str]]()
        below = (name.removeprefix(start) for name in self._files if name.startswith(start))
        names = sorted(n for n in below if n in declared or re.fullmatch(r"data/.+/.+\.parquet", n))
        spilled: list[int] = []
        for name in names:
            file = self._file(name)
            if file.stamp and name in declared:
                # A bucket's tables are not downloaded each night to see what they hold. The v3
                # converter of LeRobot 0.4 lists a table's first episode under the table before.
                held = spilled + declared[name]
            else:
                with _reading(file), file.open() as stream:
                    held = list(_lengths(stream))
            spilled = declared.get(name, [])[-1:] if self._version.startswith("v3") else []
            for index in held:
                found.setdefault(index, []).append(name)
        self._require_all(found.keys())
        return dict(sorted(found.items()))

    def _require_all(self, found: Collection[int]) -> None:
        with _reading(self._file(_INFO)):
            total = int(self._info["total_episodes"])
        for index in sorted(self._listed):
            if index not in found and index < total:
                raise _without_steps(self._file(self._path(index, None)), index)
        if len(found) < total:
            raise InputError(
                f"{self.folder} holds {len(found)} episodes, where {_INFO} has {total}. Copy it "
                "again, once its recording has been finalised. If episodes were removed on "
                "purpose, correct total_episodes."
            )

    def _texts(self, paths: Collection[str]) -> list[str]:
        """What tells that the tasks have been worded anew, if they are read."""
        files = self._meta("meta/tasks") if _TASK in paths else []
        return [file.stamp or file.fingerprint for file in files]

    @cached_property
    def _tasks(self) -> dict[int, bytes]:
        # In v3 the text is the index of a pandas table, and may have no name.
        rows = self._table("meta/tasks", re.compile(r"task_index|task|__index_level_0__"))
        return {
            row["task_index"]: str(row.get("task", row.get("__index_level_0__"))).encode()
            for row in rows
        }

    def _meta(self, name: str) -> list[SourceFile]:
        if self._version.startswith("v2"):
            return [self._file(f"{name}.jsonl")]
        starts = (f"{self.folder}/{name}/", f"{self.folder}/{name}.")
        return [
            f for n, f in self._files.items() if n.startswith(starts) and n.endswith(".parquet")
        ]

    def _table(self, name: str, wanted: re.Pattern[str]) -> list[Row]:
        from pyarrow import parquet

        rows: list[Row] = []
        for file in self._meta(name):
            with _reading(file), file.open() as stream:
                if file.name.endswith(".jsonl"):
                    lines = (json.loads(line) for line in stream if line.strip())
                    rows += [{k: row[k] for k in row if wanted.fullmatch(k)} for row in lines]
                else:
                    table = parquet.ParquetFile(stream)
                    columns = list(filter(wanted.fullmatch, table.schema_arrow.names))
                    rows += table.read(columns).to_pylist()
        return rows

    def _path(self, index: int, video: str | None) -> str:
        episode, prefix = self._episode(index), f"videos/{video}/" if video else "data/"
        if index not in self._listed and self._version.startswith("v3"):
            raise InputError(
                f"{self.folder}/meta does not say where the video of episode {index} lies. Copy it "
                "again, once its recording has been finalised."
            )
        with _reading(self._file(_INFO)):
            fields = {name.removeprefix(prefix): value for name, value in episode.items()}
            fields |= {"episode_chunk": index // self._info["chunks_size"], "video_key": video}
            template = self._info["video_path" if video else "data_path"]
            return re.sub(r"{(\w+):?(0\dd)?}", lambda f: format(fields[f[1]], f[2] or ""), template)

    def _file(self, name: str) -> SourceFile:
        if not (file := self._files.get(f"{self.folder}/{name}")):
            raise InputError(f"{self.folder}/{name} is missing. Copy it again from its source.")
        return file

    def _read(
        self,
        episodes: list[Row],
        tables: list[SourceFile],
        videos: dict[str, SourceFile],
        paths: Collection[str],
    ) -> Iterator[Episode]:
        stored = ["task_index" if path == _TASK else path for path in paths if path not in videos]
        stored += ["timestamp"] * bool(videos)
        by_index = {episode["episode_index"]: episode for episode in episodes}
        with ExitStack() as stack:
            streams = {key: stack.enter_context(file.open()) for key, file in videos.items()}
            for index, rows in _episodes(tables, by_index.keys(), stored):
                with _reading(tables[0]):
                    columns = {p: self._column(p, rows) for p in paths if p not in videos}
                    for key, stream in streams.items():
                        start = by_index[index].get(f"videos/{key}/from_timestamp", 0)
                        times = start + np.ravel([row["timestamp"] for row in rows])
                        columns[key] = _Clip(videos[key], stream, times, self._info["fps"])
                yield columns

    def _column(self, path: str, rows: list[Row]) -> Any:
        if path == _TASK:
            return [self._tasks[row["task_index"]] for row in rows]
        values = [row[path] for row in rows]
        if self._kinds[path] == "image":
            if not all(pictures := [value["bytes"] for value in values]):
                raise ValueError(f"it names pictures of {path} that it does not hold")
            return pictures
        if self._kinds[path] == "string":
            return [value.encode() for value in values]
        return np.array(values, self._kinds[path]).reshape(len(rows), -1)


@dataclass(frozen=True)
class _Clip:
    """An episode's frames in a video, decoded one at a time."""

    file: SourceFile
    stream: BinaryIO
    times: np.ndarray
    fps: float

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[np.ndarray]:
        with _reading(self.file):
            yield from frames_at(self.stream, self.times.tolist(), 0.5 / self.fps)


def _episodes(
    tables: list[SourceFile], wanted: Collection[int], columns: list[str]
) -> Iterator[tuple[int, list[Row]]]:
    """Each as soon as its last row has been read, wherever its rows lie."""
    from pyarrow import parquet

    columns = ["episode_index", *columns, *["frame_index"] * (len(tables) > 1)]
    with ExitStack() as stack:
        streams, lengths = [stack.enter_context(file.open()) for file in tables], Counter[int]()
        for file, stream in zip(tables, streams, strict=True):
            with _reading(file):
                lengths += _lengths(stream)
        if lacking := [index for index in wanted if not lengths[index]]:
            raise _without_steps(tables[0], lacking[0])
        waiting: dict[int, list[Row]] = {index: [] for index in wanted}
        for file, stream in zip(tables, streams, strict=True):
            with _reading(file):
                table = parquet.ParquetFile(stream, buffer_size=1 << 20)
                for batch in table.iter_batches(_ROWS_AT_ONCE, columns=columns):
                    indices = np.ravel(batch["episode_index"].to_pylist()).tolist()
                    if waiting.keys().isdisjoint(indices):
                        continue
                    for index, row in zip(indices, batch.to_pylist(), strict=True):
                        if index in waiting:
                            waiting[index].append(row)
                            if len(waiting[index]) == lengths[index]:
                                yield index, _once(waiting.pop(index), tables)
                    if not waiting:
                        return


def _once(rows: list[Row], tables: list[SourceFile]) -> list[Row]:
    """An episode may go on in the next table, but a copy of it would be joined to its end."""
    if len(tables) > 1 and len(np.unique([row["frame_index"] for row in rows])) < len(rows):
        raise InputError(
            f"{' and '.join(file.name for file in tables)} hold the same steps of episode "
            f"{rows[0]['episode_index']}. Remove the table that is left over."
        )
    return rows


def _lengths(stream: BinaryIO) -> Counter[int]:
    """The rows that a table has of each episode."""
    from pyarrow import parquet

    column = parquet.ParquetFile(stream).read(["episode_index"])["episode_index"]
    return Counter(np.ravel(column.to_pylist()).tolist())


def _flat(names: Any) -> tuple[str, ...]:
    """Names are a list, or lists under headings, as in `{"motors": [...]}`."""
    if isinstance(names, dict) and all(isinstance(place, int) for place in names.values()):
        names = sorted(names, key=names.__getitem__)
    if isinstance(names, dict | list):
        parts = names.values() if isinstance(names, dict) else names
        return tuple(name for part in parts for name in _flat(part))
    return (names,) if isinstance(names, str) else ()


def _without_steps(table: SourceFile, index: int) -> InputError:
    return InputError(f"{table.name} holds no step of episode {index}. Copy it again.")


@contextmanager
def _reading(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError) as error:
        refuse_pointer(file)
        raise InputError(f"{file.name} is damaged ({error!r}). Copy it again.") from error
