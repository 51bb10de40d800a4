"""The steps that ingest took from logs, as a learner takes them. This imports no JAX."""

import json
import re
import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from sparring.data.tables.layout import Layout
from sparring.data.tables.links import ENDS, GOES_ON, INDEX, successors
from sparring.envs.base import Observation
from sparring.envs.host.observations import map_parts
from sparring.experience.base import Experience

Rows = dict[str, np.ndarray]


class Steps(NamedTuple):
    """N single steps, with the observations and actions that a simulator would have given."""

    observation: Observation  # [N, ...], with the mask of legal actions if there is one
    action: np.ndarray  # [N, ...]
    probability: np.ndarray  # [N], of the action; NaN where the log has none
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N], a true end: `next_observation` has no meaning
    truncated: np.ndarray  # [N]
    next_observation: Observation  # [N, ...]


class LoggedSteps:
    """Rows are joined as they are read, so an episode may span any files and nights.

    A row's *place* counts through the datasets as they are stored, and its *age* back from the
    newest: files are ordered by the run that first saw them, and then by name.
    """

    def __init__(self, experience: Experience) -> None:
        self._store = experience.store
        self._datasets = [each for each in experience.datasets if INDEX in each.blobs]
        indices = self._store.each(lambda d: json.loads(self._store.read(d, INDEX)), self._datasets)
        self._spaces = indices[0]["spaces"] if indices else {}
        self._chunks = [
            (dataset, number)
            for dataset, index in zip(self._datasets, indices, strict=True)
            for number in range(len(index["chunks"]))
        ]
        self._chunk_starts = np.cumsum([0, *(n for index in indices for n in index["chunks"])])
        files = [file for index in indices for file in index["files"] if file["rows"]]
        self._file_starts = np.cumsum([0, *(file["rows"] for file in files)])
        self._arrived = np.array([file["arrived"] for file in files])
        order = sorted(range(len(files)), key=lambda n: _when(files[n]), reverse=True)
        self._newest_files = np.array(order, int)
        self._file_ages = np.cumsum([0, *(files[n]["rows"] for n in order)])

    def __len__(self) -> int:
        """The most steps that there can be: some rows may still wait for their next."""
        return sum(dataset.summary["rows"] for dataset in self._datasets)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self._spaces)

    @property
    def step_bytes(self) -> int:
        """The size of one of `Steps`; 0 without any dataset."""
        if not self._datasets:
            return 0
        layout, sizes = self._layout, list[int]()
        one = {field.name: np.zeros((1, *field.shape), field.dtype) for field in layout.observed}
        map_parts(lambda array: sizes.append(array.nbytes), layout.observation(one))
        return 2 * sum(sizes) + 4 * sum(field.size for field in layout.acted) + 10

    def newest(self, most: int) -> Steps | None:
        """Up to `most` steps, the oldest first. Older nights than theirs are not read."""
        return self._take(most, None)

    def sample(self, most: int, rng: np.random.Generator) -> Steps | None:
        """Up to `most` different steps, drawn evenly from all nights, the oldest first."""
        return self._take(most, rng)

    def _take(self, most: int, rng: np.random.Generator | None) -> Steps | None:
        total, tried = int(self._file_starts[-1]), most
        if not (total and most):
            return None
        while True:
            tried = min(tried + tried // 4 + 1, total)
            ages = rng.choice(total, tried, replace=False) if rng else np.arange(tried)
            rank = np.searchsorted(self._file_ages, ages, side="right") - 1
            files = self._newest_files[rank]
            places = self._file_starts[files + 1] - 1 - (ages - self._file_ages[rank])
            following = self._following(places, 0 if rng else self._arrived[files].min())
            usable = np.flatnonzero(following >= 0)[:most]
            if len(usable) == most or tried == total:
                break
            tried = tried * most // max(len(usable), most // 4, 1)
        if not len(usable):
            return None
        usable = usable[np.argsort(-ages[usable])]
        rows = self._gather("rows", np.concatenate([places[usable], following[usable]]))
        own, next_ = ({k: np.split(v, 2)[half] for k, v in rows.items()} for half in (0, 1))
        return Steps(
            observation=self._layout.observation(own),
            terminated=places[usable] == following[usable],
            next_observation=self._layout.observation(next_),
            **{name: own[name] for name in ("action", "probability", "reward", "truncated")},
        )

    def _following(self, places: np.ndarray, since: int) -> np.ndarray:
        """The place of each row's next, among the files that arrived `since`.

        That of an episode's last row is its own, and that of a row which is no step is -1.
        """
        own = self._gather("keys", places)
        following = np.where(own["role"] == ENDS, places, -1)
        if not (goes_on := own["role"] == GOES_ON).any():
            return following
        wanted = np.sort(np.concatenate([own["key"][goes_on], own["key"][goes_on] + 1]))
        recent, chunks = np.flatnonzero(self._arrived >= since), set[int]()
        for start, end in zip(
            self._file_starts[recent], self._file_starts[recent + 1], strict=True
        ):
            chunks.update(range(self._chunk_of(start), self._chunk_of(end - 1) + 1))
        found = []
        for chunk in sorted(chunks):
            keys = self._read("keys", chunk)
            near = wanted[np.searchsorted(wanted, keys["key"]).clip(max=len(wanted) - 1)]
            hits = np.flatnonzero(near == keys["key"])
            found.append(
                (hits + self._chunk_starts[chunk], keys["key"][hits], keys["digest"][hits])
            )
        at, key, digest = map(np.concatenate, zip(*found, strict=True))
        linked = successors(key, digest, np.searchsorted(self._file_starts, at, side="right"))
        linked = linked[np.searchsorted(at, places[goes_on])]
        following[goes_on] = np.where(linked < 0, -1, at[linked])
        return following

    def _chunk_of(self, places: Any) -> Any:
        return np.searchsorted(self._chunk_starts, places, side="right") - 1

    def _read(self, kind: str, chunk: int) -> Rows:
        dataset, number = self._chunks[chunk]
        data = self._store.read(dataset, f"{kind}/{number:06d}")
        return safetensors.numpy.load(zlib.decompress(data) if kind == "rows" else data)

    def _gather(self, kind: str, places: np.ndarray) -> Rows:
        """The rows at these places. One chunk is in memory at a time."""
        order, rows = np.argsort(places), dict[str, np.ndarray]()
        edges = np.searchsorted(places[order], self._chunk_starts)
        for chunk in np.flatnonzero(np.diff(edges)).tolist():
            these = order[edges[chunk] : edges[chunk + 1]]
            for name, column in self._read(kind, chunk).items():
                if name not in rows:
                    rows[name] = np.empty((len(places), *column.shape[1:]), column.dtype)
                rows[name][these] = column[places[these] - self._chunk_starts[chunk]]
        return rows


def _when(file: dict[str, Any]) -> tuple[Any, ...]:
    """day-9.csv comes before day-10.csv."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(20), file["name"])
    return file["arrived"], name, file["start"]
