"""Transitions from a weighted mixture of sources.

Each source is an endless stream: its chunks in a new order for every pass, cut into windows whose
transitions are shuffled. How much of each stream the steps before have used is arithmetic.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import jax
import numpy as np

from sparring.common.memory import has_memory_to_spare
from sparring.common.seeds import Seed
from sparring.experience.columns import ColumnChunk, Episodes, join
from sparring.experience.sampler import Sampler
from sparring.store.store import Store

Examples = dict[str, np.ndarray]
Sources = Mapping[str, tuple[float, list[ColumnChunk]]]
"""By name, a weight and chunks."""

_PARALLEL_READS = 16


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `total`, none of which falls as `total` rises."""
    exact, shares = [Fraction(weight) for weight in weights], []
    for index, weight in enumerate(exact):
        shares.append(int(total * weight / sum(exact[index:])))
        total -= shares[-1]
    return shares


class Mixture(Sampler):
    """A sampler that draws from several sources of `ColumnChunk`s, each by its weight.

    `sources` maps a name to a weight and chunks. A subclass defines `examples`. Batches also have
    `source` [B], the place in `names` of each row's source.
    """

    def __init__(
        self, store: Store, sources: Sources, seed: Seed, batch_size: int, hosts: int, shuffle: int
    ) -> None:
        """`shuffle` transitions, shared among the sources by weight, are shuffled together."""
        super().__init__(batch_size, slots=hosts)
        self.store, self._seed = store, seed
        sizes = {
            name: np.array([self.usable(np.array(chunk.lengths)).sum() for chunk in chunks])
            for name, (_, chunks) in sources.items()
        }
        self.names = [name for name in sources if sizes[name].any()]
        self.size = int(sum(sizes[name].sum() for name in self.names))
        self._weights = [sources[name][0] for name in self.names]

        def stream(name: str, slot: int) -> _Stream:
            weight, chunks = sources[name]
            window = max(round(shuffle * weight / sum(self._weights)), 1)
            return _Stream(self, chunks, sizes[name], window, seed.child("stream", name, slot))

        self._streams = [[stream(name, slot) for name in self.names] for slot in range(hosts)]

    def usable(self, lengths: np.ndarray) -> np.ndarray:
        """How many transitions, from the first, may be drawn of episodes with so many frames."""
        return lengths - 1

    @abstractmethod
    def examples(
        self, window: Episodes, episode: np.ndarray, steps: np.ndarray, random: np.random.Generator
    ) -> Examples:
        """A row for the transition at each of `steps` in each `episode` of the window."""

    def draw(self, slot: int, step: int) -> list[Examples]:
        rows = self.slot_rows[slot]
        starts, stops = (apportion(n * rows, self._weights) for n in (step, step + 1))
        # This label seeds the sampler: renaming it changes every result.
        random = self._seed.child("goals", slot, step).numpy()
        return [
            self.examples(window, episode, steps, random)
            | {"source": np.full(len(steps), source, "i4")}
            for source, stream in enumerate(self._streams[slot])
            for window, episode, steps in stream.take(starts[source], stops[source])
        ]


class _Stream:
    """One source's transitions. A pass gives each exactly once."""

    def __init__(
        self, owner: Mixture, chunks: list[ColumnChunk], sizes: np.ndarray, window: int, seed: Seed
    ) -> None:
        self._owner, self._chunks, self._sizes, self._seed = owner, chunks, sizes, seed
        self._window, self._total = window, int(sizes.sum())
        self._passes: dict[int, tuple[list[tuple[int, ...]], np.ndarray]] = {}
        self._order: tuple[tuple[int, int], np.ndarray] | None = None
        self._kept: dict[int, Episodes] = {}

    def take(self, start: int, stop: int) -> list[tuple[Episodes, np.ndarray, np.ndarray]]:
        """The transitions at these places in the stream: windows, episodes in them, and steps."""
        taken = []
        while start < stop:
            number, place = divmod(start, self._total)
            groups, bounds = self._pass(number)
            index = int(np.searchsorted(bounds, place, side="right")) - 1
            following = groups[index + 1] if groups[index + 1 :] else self._pass(number + 1)[0][0]
            wanted = [groups[index], following]
            window, firsts = self._owner.prefetcher.fetch(self._read, wanted, self)
            if self._order is None or self._order[0] != (number, index):
                random = self._seed.child(number, index).numpy()
                self._order = (number, index), random.permutation(bounds[index + 1] - bounds[index])
            picks = self._order[1][place - bounds[index] :][: stop - start]
            episode = np.searchsorted(firsts, picks, side="right") - 1
            taken.append((window, episode, picks - firsts[episode]))
            start += len(picks)
        return taken

    def _pass(self, number: int) -> tuple[list[tuple[int, ...]], np.ndarray]:
        """The chunks of each window, and the place at which each window starts."""
        if number not in self._passes:
            order = self._seed.child(number).numpy().permutation(np.flatnonzero(self._sizes))
            # Windows of about equal size, so that the last is not a few episodes on their own.
            count = -(-self._total // self._window)
            window_of = (np.cumsum(self._sizes[order]) - 1) * count // self._total
            parts = np.split(order, np.flatnonzero(np.diff(window_of)) + 1)
            bounds = np.cumsum([0, *(self._sizes[part].sum() for part in parts)])
            self._passes = {n: each for n, each in self._passes.items() if n == number - 1}
            # Sorted, so that a source which fits in one window is read once and then kept.
            self._passes[number] = [tuple(sorted(part.tolist())) for part in parts], bounds
        return self._passes[number]

    def _read(self, group: tuple[int, ...]) -> tuple[Episodes, np.ndarray]:
        """A window, and the place of each episode's first transition among its usable ones."""
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            window = join(list(pool.map(self._chunk, group)))
        counts = self._owner.usable(window.lengths)
        return window, np.cumsum(counts) - counts

    def _chunk(self, index: int) -> Episodes:
        """Accelerators would outrun the store, so for them chunks are kept for the next pass."""
        episodes = self._kept.get(index) or self._chunks[index].read(self._owner.store)
        if index not in self._kept and jax.default_backend() != "cpu" and has_memory_to_spare():
            self._kept[index] = episodes
        return episodes
