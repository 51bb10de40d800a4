"""Positions from the replay window and the records.

For a block of steps, each slot draws from one chunk of games, chosen in proportion to its moves.
"""

import math
import threading
from collections import OrderedDict
from concurrent.futures import Future
from functools import partial
from typing import Any

import jax
import numpy as np

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.experience.sampler import Sampler
from sparring.games.chunks import GameChunk
from sparring.games.record import BLACK
from sparring.methods.selfplay.positions import Positions, taught_positions
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.recipe.batch_checks import core_count

_SLOTS = 16
_DRAWN_SHARE = 0.125
"""The share of a chunk that is sampled before switching. Less mixes better, but loads more."""


class Replay(Sampler):
    def __init__(self, recipe: SelfPlayRecipe, experience: Experience, seed: Seed) -> None:
        train = recipe.train
        slots = min(train.batch_size, max(_SLOTS, 4 * train.hosts))
        super().__init__(train.batch_size, slots, min(core_count(), _SLOTS))
        self._store, self._seed = experience.store, seed
        self._train, self._game = train, recipe.env.build()
        # The window holds `window_share` of the generations so far, and at least two.
        window = max(2, math.ceil(train.window_share * experience.generation))
        records = experience.ingested(GameChunk)
        own = experience.collected(GameChunk, window if train.window_share < 1 else None)
        share = recipe.data.share if records and own else float(bool(records))
        groups = [(g, s) for g, s in ((records, share), (own, 1 - share)) if g and s]
        if not groups:
            raise InputError(
                "There are no games to train on. Raise collect.episodes or add data.sources."
            )
        self._chunks = [chunk for group, _ in groups for chunk in group]
        self.size = sum(chunk.moves for chunk in self._chunks)

        # [chunks, 2]: the chance of drawing from a chunk's games that Black won, and from the rest.
        moves = [
            np.array([[c.black_won_moves, c.moves - c.black_won_moves] for c in g])
            for g, _ in groups
        ]
        mass = np.concatenate([m * s / m.sum() for m, (_, s) in zip(moves, groups, strict=True)])
        # If one side has won every game there is nothing to balance, and all are drawn alike.
        balanced = train.balance_outcomes and mass.sum(axis=0).all()
        self._outcome_weights = 1 / mass.sum(axis=0) if balanced else np.ones(2)
        self._cumulative = np.cumsum(mass @ self._outcome_weights)

        drawn = _DRAWN_SHARE * self.size / len(self._chunks)
        self._block = max(1, int(drawn * len(self.slot_rows) / train.batch_size))
        self._last_block = (train.steps - 1) // self._block
        self._cache: OrderedDict[int, tuple[Positions, np.ndarray]] = OrderedDict()
        self._cache_lock, self._chunk_locks = threading.Lock(), [threading.Lock() for _ in mass]

    def batch(self, step: int, rows: range) -> Any:
        for slot in self.slots_of(rows):
            self._block_at(slot, step)  # All begin to load before any is waited for.
        return super().batch(step, rows)

    def draw(self, slot: int, step: int) -> list[Positions]:
        block, within = self._block_at(slot, step).result(), step % self._block
        return [jax.tree.map(lambda leaf: leaf[within], block)]

    def _block_at(self, slot: int, step: int) -> Future[Positions]:
        number = step // self._block
        wanted = [number, number + (number < self._last_block)]
        return self.prefetcher.start(partial(self._draw_block, slot), wanted, slot)

    def _draw_block(self, slot: int, number: int) -> Positions:  # [steps, rows, ...]
        random, slots = self._seed.child(number).numpy(), len(self.slot_rows)
        # Stratified draws keep each block's mixture close to the whole replay's. Evenly spaced ones
        # could all meet the same place in each shard, whose shortest games come first.
        spots = (np.arange(slots) + random.random(slots)) / slots * self._cumulative[-1]
        chosen = random.permutation(np.searchsorted(self._cumulative[:-1], spots, side="right"))
        positions, chances = self._positions(int(chosen[slot]))
        shape = (self._block, self.slot_rows[slot])
        picks = self._seed.child(number, slot).numpy().choice(len(chances), shape, p=chances)
        return jax.tree.map(lambda leaf: leaf[picks], positions)

    def _positions(self, index: int) -> tuple[Positions, np.ndarray]:
        with self._chunk_locks[index]:  # Slots that want the same chunk load it once.
            entry = self._cache.get(index) or self._load(index)
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(entry))
            with self._cache_lock:
                self._cache[index] = entry
                self._cache.move_to_end(index)
                while len(self._cache) > max(self._train.cache_megabytes * 2**20 // size, 1):
                    self._cache.popitem(last=False)
        return entry

    def _load(self, index: int) -> tuple[Positions, np.ndarray]:
        games = self._chunks[index].read(self._store)
        positions = taught_positions(games, self._game, self._train.value_lambda)
        chances = self._outcome_weights[(positions.winner != BLACK).astype(int)]
        if games.weights.any():
            chances = chances * games.weights[games.taught]
        return positions, chances / chances.sum()
