"""Seeded batches from chunks, in memory that does not grow with them."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np

from sparring.common.prefetch import Prefetcher


class Sampler(ABC):
    """Draws training batches from stored chunks. A subclass defines `draw`.

    A batch's rows are divided into slots, each of which draws by the seed and the step alone. So a
    resumed stage sees the same batches, and a host reads only its own slots' chunks.
    """

    size: int
    """How many transitions the batches are drawn from."""

    def __init__(self, batch_size: int, slots: int, threads: int = 1) -> None:
        self.slot_rows = np.bincount(np.arange(batch_size) * slots // batch_size).tolist()
        self.prefetcher = Prefetcher("sampler", threads)
        self._starts = np.cumsum([0, *self.slot_rows])

    @abstractmethod
    def draw(self, slot: int, step: int) -> list[Any]:
        """The slot's `slot_rows[slot]` rows in one or more parts, each a tree of arrays."""

    def slots_of(self, rows: range) -> range:
        """The slots that hold these rows of a batch."""
        first, last = np.searchsorted(self._starts, [rows[0], rows[-1]], side="right") - 1
        return range(first, last + 1)

    def batch(self, step: int, rows: range) -> Any:
        """These rows of the `step`-th batch, as `Trainer.batch` returns them."""
        slots = self.slots_of(rows)
        parts = [part for slot in slots for part in self.draw(slot, step)]
        own = slice(rows.start - self._starts[slots[0]], rows.stop - self._starts[slots[0]])
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[own], *parts)

    def close(self) -> None:
        """Ends the threads that read ahead."""
        self.prefetcher.close()
