"""LeRobot's datasets, v2 and v3: Parquet tables with MP4 videos beside them, read without torch."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import groupby
from typing import Any, BinaryIO, Self

import numpy as np

from sparring.data.formats import Columns, Feature, Format, Part
from sparring.data.sources import SourceFile
from sparring.errors import InputError, missing_extra

_INFO = "meta/info.json"
_TASK = "task"
_BOOKKEEPING = ("index", "episode_index", "frame_index", "task_index", "timestamp")
_PICTURES = ("video", "image")
_ROWS_AT_ONCE = 64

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
            ranges = self._info.get("splits") or {"train": f"0:{self._info['total_episodes']}"}
            self._ranges = {
                name: range(*map(int, text.split(":"))) for name, text in ranges.items()
            }
        if not re.fullmatch(r"v[23]\.\d+", str(self._version)):
            raise InputError(f"{folder} has LeRobot's format {self._version}. Convert it to v3.")
        self.splits = list(self._ranges)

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
                    found[key] = Feature(shape, np.dtype(kind))
        return dict(sorted(found.items()))

    def parts(self, split: str, paths: Collection[str]) -> Iterator[Part]:
        videos = sorted(path for path in paths if self._kinds.get(path) == "video")

        def names(episode: Row) -> list[str]:
            return [self._path(episode, key) for key in (None, *videos)]

        for shared, group in groupby(self._of(split), names):
            episodes, files = list(group), [self._file(name) for name in shared]
            origin = [*(file.stamp or file.fingerprint for file in files), episodes]
            name = f"{files[0].name}, from episode {episodes[0]['episode_index']}"
            clips = dict(zip(videos, files[1:], strict=True))
            yield Part(name, origin, partial(self._read, episodes, files[0], clips, paths))

    def inspect(self) -> dict[str, Any]:
        """Videos must be there, but are not decoded."""
        features, splits = self.features(), {}
        paths = [key for key in features if self._kinds.get(key) != "image"]
        for split in self.splits:
            steps = [len(each[_TASK]) for part in self.parts(split, paths) for each in part.read()]
            splits[split] = {"episodes": len(steps), "steps": sum(steps)}
        about = {"format": "lerobot", "name": self.name, "version": self._version}
        return about | {"splits": splits, "features": {k: str(f) for k, f in features.items()}}

    def _of(self, split: str) -> list[Row]:
        own = [each for each in self._episodes if each["episode_index"] in self._ranges[split]]
        if len(own) != len(self._ranges[split]):
            raise InputError(
                f"{self.folder}/meta lists {len(own)} episodes of '{split}', where {_INFO} has "
                f"{len(self._ranges[split])}. Copy it again, once its recording has been finalised."
            )
        return own

    @cached_property
    def _episodes(self) -> list[Row]:
        wanted = re.compile(r"episode_index|length|(data|videos)/.*")
        rows = self._table("meta/episodes", wanted)
        return sorted(rows, key=lambda row: row["episode_index"])

    @cached_property
    def _tasks(self) -> dict[int, bytes]:
        # In v3 the text is the index of a pandas table, and may have no name.
        rows = self._table("meta/tasks", re.compile(r"task_index|task|__index_level_0__"))
        return {row.pop("task_index"): str(*row.values()).encode() for row in rows}

    def _table(self, name: str, wanted: re.Pattern[str]) -> list[Row]:
        from pyarrow import parquet

        if self._version.startswith("v2"):
            with _reading(file := self._file(f"{name}.jsonl")):
                rows = [json.loads(line) for line in file.read().splitlines() if line.strip()]
                return [{key: row[key] for key in row if wanted.fullmatch(key)} for row in rows]
        rows, start = [], f"{self.folder}/{name}"
        for file in self._files.values():
            if file.name.startswith((f"{start}/", f"{start}.")) and file.name.endswith(".parquet"):
                with _reading(file), file.open() as stream:
                    table = parquet.ParquetFile(stream)
                    columns = list(filter(wanted.fullmatch, table.schema_arrow.names))
                    rows += table.read(columns).to_pylist()
        return rows

    def _path(self, episode: Row, video: str | None) -> str:
        index, prefix = episode["episode_index"], f"videos/{video}/" if video else "data/"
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
        table: SourceFile,
        videos: dict[str, SourceFile],
        paths: Collection[str],
    ) -> Iterator[Columns]:
        stored = ["task_index" if path == _TASK else path for path in paths if path not in videos]
        with ExitStack() as stack:
            streams = {key: stack.enter_context(file.open()) for key, file in videos.items()}
            found = groupby(_rows(table, stored), lambda row: row["episode_index"])
            for episode in episodes:
                index, length = episode["episode_index"], episode["length"]
                rows = next((list(own) for number, own in found if number == index), [])
                if len(rows) != length:
                    raise InputError(
                        f"{table.name} holds {len(rows)} steps of episode {index}, where {length} "
                        "are declared. Copy it again."
                    )
                with _reading(table):
                    columns = {p: self._column(p, rows) for p in paths if p not in videos}
                for key, stream in streams.items():
                    start = episode.get(f"videos/{key}/from_timestamp", 0)
                    columns[key] = _Clip(videos[key], stream, start, length, self._info["fps"])
                yield columns

    def _column(self, path: str, rows: list[Row]) -> Any:
        if path == _TASK:
            return [self._tasks[row["task_index"]] for row in rows]
        values = [row[path] for row in rows]
        if self._kinds[path] == "image":
            return [value["bytes"] for value in values]
        if self._kinds[path] == "string":
            return [value.encode() for value in values]
        return np.array(values, self._kinds[path]).reshape(len(rows), -1)


@dataclass(frozen=True)
class _Clip:
    """An episode's stretch of a video, decoded a frame at a time."""

    file: SourceFile
    stream: BinaryIO
    start: float
    length: int
    fps: float

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[np.ndarray]:
        import av

        self.stream.seek(0)
        count = 0
        with _reading(self.file), av.open(self.stream, "r", format="mp4") as video:
            video.seek(int(self.start * av.time_base))  # To the key frame before.
            for frame in video.decode(video=0):
                if (place := round((frame.time - self.start) * self.fps)) > count:
                    break
                if place == count:
                    yield frame.to_ndarray(format="rgb24")
                    if (count := count + 1) == self.length:
                        return
            raise ValueError(f"it has no frame at {self.start + count / self.fps:.2f} s")


def _rows(file: SourceFile, columns: list[str]) -> Iterator[Row]:
    from pyarrow import parquet

    with _reading(file), file.open() as stream:
        table = parquet.ParquetFile(stream, buffer_size=1 << 20)
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=["episode_index", *columns]):
            yield from batch.to_pylist()


@contextmanager
def _reading(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError) as error:
        raise InputError(f"{file.name} is damaged ({error!r}). Copy it again.") from error
