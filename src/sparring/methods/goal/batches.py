"""Batches from a weighted mixture of splits, in memory that does not grow with them.

Each entry of the mixture is an endless stream: its chunks in a new order for every pass, cut into
windows whose transitions are shuffled. How much of each stream the steps before have used is
arithmetic, so a batch follows from the seed and its step, and a resumed stage sees the same ones.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from sparring.errors import InputError
from sparring.learner.devices import core_count
from sparring.methods.goal import pictures
from sparring.methods.goal.chunks import Chunk, Episodes, join
from sparring.methods.goal.data_settings import Data, Goals
from sparring.methods.goal.goals import goal_frames, usable
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature
from sparring.seeds import Seed
from sparring.store.store import Store

Batch = dict[str, np.ndarray]
"""`image` and `state` [B, history, ...], `goal` or `language` [B, ...], `action` [B, chunk, A],
and `source` [B], the row's place in the mixture."""

_PARALLEL_READS = 4


def training_sources(data: Data, chunks: Sequence[Chunk]) -> dict[str, list[Chunk]]:
    found: dict[str, list[Chunk]] = {}
    for chunk in chunks:
        if not chunk.held_out and (key := data.entry(chunk.dataset, chunk.split)):
            found.setdefault(key, []).append(chunk)
    return dict(sorted(found.items()))


def validation_chunks(data: Data, chunks: Sequence[Chunk]) -> list[Chunk]:
    return [c for c in chunks if c.held_out or data.validates(c.dataset, c.split)]


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `total`, none of which falls as `total` rises."""
    exact, shares = [Fraction(weight) for weight in weights], []
    for index, weight in enumerate(exact):
        shares.append(int(total * weight / sum(exact[index:])))
        total -= shares[-1]
    return shares


class Mixture:
    def __init__(
        self,
        recipe: GoalRecipe,
        signature: Signature,
        store: Store,
        sources: Mapping[str, tuple[float, list[Chunk]]],
        seed: Seed,
        lanes: int = 1,
    ) -> None:
        """`sources` are weights and chunks by name. Each of the `lanes` equal parts of a batch has
        streams of its own, so that a host reads only what its rows need."""
        self._recipe, self._signature, self._store, self._seed = recipe, signature, store, seed
        # An instruction holds for all of an episode, and no transition is dropped.
        self._goals = Goals() if recipe.language else recipe.goals
        sizes = {
            name: sum(int(usable(self._goals, chunk.lengths).sum()) for chunk in chunks)
            for name, (_, chunks) in sources.items()
        }
        self._sources = {name: source for name, source in sources.items() if sizes[name]}
        if not self._sources:
            raise InputError(
                "There is no transition to draw: the splits that data.mixture or data.validation "
                "names are empty, or their episodes are too short for goals.delta."
            )
        self.names, self.size = list(self._sources), sum(sizes.values())
        self._weights = [weight for weight, _ in self._sources.values()]
        self._lane_rows = recipe.train.batch_size // lanes
        self._streams: dict[int, list[_Stream]] = {}
        self._cores = core_count()
        self._loader = ThreadPoolExecutor(1, "windows")
        self._decoders = ThreadPoolExecutor(self._cores, "decode")

    def batch(self, step: int, rows: range) -> Batch:
        size = self._lane_rows
        lanes = range(rows.start // size, (rows.stop - 1) // size + 1)
        parts = [part for lane in lanes for part in self._lane(lane, step)]
        mine = slice(rows.start - lanes.start * size, rows.stop - lanes.start * size)
        batch = {name: np.concatenate([part[name] for part in parts])[mine] for name in parts[0]}
        return {name: self._decoded(name, values) for name, values in batch.items()}

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
        self._decoders.shutdown(cancel_futures=True)

    def _lane(self, lane: int, step: int) -> list[Batch]:
        if lane not in self._streams:
            self._streams[lane] = [
                _Stream(
                    self._store,
                    chunks,
                    self._goals,
                    max(round(self._recipe.data.shuffle * weight / sum(self._weights)), 1),
                    self._seed.child("stream", name, lane),
                    self._loader,
                )
                for name, (weight, chunks) in self._sources.items()
            ]
        starts, stops = (apportion(n * self._lane_rows, self._weights) for n in (step, step + 1))
        random = self._seed.child("goals", lane, step).numpy()
        return [
            self._examples(window, picks, random) | {"source": np.full(len(picks), source, "i4")}
            for source, stream in enumerate(self._streams[lane])
            for window, picks in stream.take(starts[source], stops[source])
        ]

    def _examples(self, window: "_Window", picks: np.ndarray, random: np.random.Generator) -> Batch:
        recipe, columns = self._recipe, window.episodes.columns
        episode = np.searchsorted(window.ends, picks, side="right")
        first, lengths = window.first_frames[episode], window.episodes.lengths[episode]
        steps = picks - (window.ends - window.counts)[episode]
        past = np.maximum(steps[:, None] + np.arange(1 - recipe.model.history, 1), 0)
        batch = {name: columns[name].at(first[:, None] + past) for name in self._signature.seen}
        ahead = steps[:, None] + np.arange(recipe.actions.chunk)
        ends = lengths - 1
        if recipe.language:
            batch["language"] = columns["language"].at(first + steps)
        else:
            ends = goal_frames(self._goals, steps, lengths, random)
            batch["goal"] = columns[self._signature.achieved].at(first + ends)
            commanded = random.random(len(steps)) < self._goals.commanded
            if "goal" in columns:
                commanded &= columns["goal"].rows[first + steps] >= 0
                batch["goal"][commanded] = columns["goal"].at((first + steps)[commanded])
                ends = np.where(commanded, lengths - 1, ends)
        action = columns["action"].at(first[:, None] + np.minimum(ahead, ends[:, None] - 1))
        if not recipe.language:
            # At its goal the arm stays, and the gripper keeps what it holds.
            action[ahead >= ends[:, None], : action.shape[-1] - recipe.actions.gripper] = 0
        return batch | {"action": action}

    def _decoded(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.dtype != object:
            return values
        shape = self._signature.shapes[name]
        out = np.empty((values.size, *shape), np.uint8)
        shares = (np.array_split(array, self._cores) for array in (values.ravel(), out))
        list(self._decoders.map(pictures.decode, *shares))
        return out.reshape(*values.shape, *shape)


class _Window(NamedTuple):
    episodes: Episodes
    first_frames: np.ndarray  # [E]
    counts: np.ndarray  # [E], usable transitions
    ends: np.ndarray  # [E], their running sum


class _Stream:
    """One entry's transitions. A pass gives each exactly once."""

    def __init__(
        self,
        store: Store,
        chunks: list[Chunk],
        goals: Goals,
        shuffle: int,
        seed: Seed,
        loader: ThreadPoolExecutor,
    ) -> None:
        self._store, self._chunks, self._goals = store, chunks, goals
        self._shuffle, self._seed, self._loader = shuffle, seed, loader
        self._sizes = np.array([usable(goals, chunk.lengths).sum() for chunk in chunks])
        self._total = int(self._sizes.sum())
        self._passes: dict[int, tuple[list[tuple[int, ...]], np.ndarray]] = {}
        self._windows: dict[tuple[int, ...], Future[_Window]] = {}
        self._order: tuple[tuple[int, int], np.ndarray] | None = None

    def take(self, start: int, stop: int) -> list[tuple[_Window, np.ndarray]]:
        """The transitions at these places in the stream, as windows and indices into them."""
        taken = []
        while start < stop:
            number, place = divmod(start, self._total)
            groups, bounds = self._pass(number)
            index = int(np.searchsorted(bounds, place, side="right")) - 1
            following = groups[index + 1] if groups[index + 1 :] else self._pass(number + 1)[0][0]
            self._windows = {
                group: self._windows.get(group) or self._loader.submit(self._read, group)
                for group in dict.fromkeys([groups[index], following])
            }
            if self._order is None or self._order[0] != (number, index):
                random = self._seed.child(number, index).numpy()
                self._order = (number, index), random.permutation(bounds[index + 1] - bounds[index])
            picks = self._order[1][place - bounds[index] :][: stop - start]
            taken.append((self._windows[groups[index]].result(), picks))
            start += len(picks)
        return taken

    def _pass(self, number: int) -> tuple[list[tuple[int, ...]], np.ndarray]:
        """The chunks of each window, and the place at which each window starts."""
        if number not in self._passes:
            order = self._seed.child(number).numpy().permutation(np.flatnonzero(self._sizes))
            # Windows of about equal size, so that the last is not a few episodes on their own.
            count = -(-self._total // self._shuffle)
            window_of = (np.cumsum(self._sizes[order]) - 1) * count // self._total
            parts = np.split(order, np.flatnonzero(np.diff(window_of)) + 1)
            bounds = np.cumsum([0, *(self._sizes[part].sum() for part in parts)])
            self._passes = {n: each for n, each in self._passes.items() if n == number - 1}
            # Sorted, so that a source which fits in one window is read once and then kept.
            self._passes[number] = [tuple(sorted(part.tolist())) for part in parts], bounds
        return self._passes[number]

    def _read(self, group: tuple[int, ...]) -> _Window:
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            episodes = join(list(pool.map(lambda i: self._chunks[i].read(self._store), group)))
        lengths, counts = episodes.lengths, usable(self._goals, episodes.lengths)
        return _Window(episodes, np.cumsum(lengths) - lengths, counts, np.cumsum(counts))
