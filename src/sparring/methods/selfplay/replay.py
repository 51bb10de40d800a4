"""Drawing batches from the replay window and the records, in memory that does not grow with them.

A batch's rows are divided into slots. For a block of steps, each slot draws from one chunk of
games, chosen in proportion to its moves. Every choice follows from the seed and the step, so a
resumed stage sees the same batches, and a host reads only the chunks of its own rows' slots.
"""

from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from sparring.errors import InputError
from sparring.games.go.record import BLACK
from sparring.methods.base import Experience
from sparring.methods.selfplay.games import Chunk, chunks_of
from sparring.methods.selfplay.positions import Positions, replay_games
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed

_SLOTS = 16
_CACHE_BYTES = 96 * 2**20
_DRAWN_SHARE = 0.125  # Of a chunk, in one block: less would mix better and replay more often.


class Replay:
    def __init__(self, recipe: SelfPlayRecipe, experience: Experience, seed: Seed) -> None:
        self._store, self._seed, self._train = experience.store, seed, recipe.train
        records, own = (
            [chunk for manifest in manifests for chunk in chunks_of(self._store, manifest)]
            for manifests in (experience.datasets, experience.episodes)
        )
        share = recipe.data.share if records and own else float(bool(records))
        groups = [(g, s) for g, s in ((records, share), (own, 1 - share)) if g and s]
        if not groups:
            raise InputError(
                "There are no games to train on. Raise collect.episodes or add data.sources."
            )
        self._chunks: list[Chunk] = [chunk for group, _ in groups for chunk in group]
        self.size = sum(chunk.moves for chunk in self._chunks)

        # [chunks, 2]: the chance of drawing from a chunk's games that Black won, and from the rest.
        moves = [
            np.array([[c.black_won_moves, c.moves - c.black_won_moves] for c in g])
            for g, _ in groups
        ]
        mass = np.concatenate([m * s / m.sum() for m, (_, s) in zip(moves, groups, strict=True)])
        # If one side has won every game there is nothing to balance, and all are drawn alike.
        balanced = recipe.train.balance_outcomes and mass.sum(axis=0).all()
        self._outcome_weights = 1 / mass.sum(axis=0) if balanced else np.ones(2)
        self._cumulative = np.cumsum(mass @ self._outcome_weights)

        batch = recipe.train.batch_size
        self._slots = min(batch, max(_SLOTS, 4 * recipe.train.hosts))
        self._slot_of = np.arange(batch) * self._slots // batch
        self._block = max(
            1, int(_DRAWN_SHARE * self.size / len(self._chunks) * self._slots / batch)
        )
        self._cache: OrderedDict[int, tuple[Positions, np.ndarray]] = OrderedDict()
        self._loader = ThreadPoolExecutor(1, "replay")
        self._blocks: dict[int, Future[Positions]] = {}

    def batch(self, step: int, rows: range) -> Positions:
        number, within = divmod(step, self._block)
        last = (self._train.steps - 1) // self._block
        self._blocks = {
            n: self._blocks.get(n) or self._loader.submit(self._draw_block, n, rows)
            for n in range(number, max(number, min(number + 1, last)) + 1)
        }
        drawn: Positions = jax.tree.map(lambda leaf: leaf[within], self._blocks[number].result())
        return drawn

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)

    def _draw_block(self, number: int, rows: range) -> Positions:  # [steps, rows, ...]
        random = self._seed.child(number).numpy()
        # Evenly spaced draws keep each block's mixture close to the whole replay's.
        spots = (np.arange(self._slots) + random.random()) / self._slots * self._cumulative[-1]
        chosen = random.permutation(np.searchsorted(self._cumulative[:-1], spots, side="right"))
        parts = []
        for slot in np.unique(self._slot_of[rows]):
            positions, chances = self._positions(int(chosen[slot]))
            slot_rows = np.flatnonzero(self._slot_of == slot)
            shape = (self._block, len(slot_rows))
            picks = (
                self._seed.child(number, int(slot)).numpy().choice(len(chances), shape, p=chances)
            )
            picks = picks[:, (slot_rows >= rows.start) & (slot_rows < rows.stop)]
            parts.append(jax.tree.map(lambda leaf, picks=picks: leaf[picks], positions))
        block: Positions = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
        return block

    def _positions(self, index: int) -> tuple[Positions, np.ndarray]:
        if index not in self._cache:
            positions, weights = replay_games(self._chunks[index].read(self._store))
            # Short games may have had no full search at all; their quick ones then stand in.
            chances = weights if weights.any() else np.ones_like(weights)
            chances = chances * self._outcome_weights[(positions.winner != BLACK).astype(int)]
            self._cache[index] = positions, chances / chances.sum()
        self._cache.move_to_end(index)
        entry = self._cache[index]
        room = _CACHE_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(entry))
        while len(self._cache) > max(room, 1):
            self._cache.popitem(last=False)
        return entry
