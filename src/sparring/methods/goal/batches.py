"""Training examples: a transition with its history, its next actions, and a goal in hindsight."""

from collections.abc import Sequence

import numpy as np

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.experience.columns import ColumnChunk, Episodes
from sparring.experience.mixture import Examples, Mixture, Sources
from sparring.methods.goal.data_settings import Data, Goals
from sparring.methods.goal.decoders import Decoders, Decoding, decoding_cores
from sparring.methods.goal.goals import goal_frames, usable
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature
from sparring.store.store import Store


def training_sources(data: Data, chunks: Sequence[ColumnChunk]) -> dict[str, list[ColumnChunk]]:
    found: dict[str, list[ColumnChunk]] = {}
    for chunk in chunks:
        if not chunk.held_out and (key := data.entry(chunk.dataset, chunk.split)):
            found.setdefault(key, []).append(chunk)
    return dict(sorted(found.items()))


def validation_chunks(data: Data, chunks: Sequence[ColumnChunk]) -> list[ColumnChunk]:
    return [c for c in chunks if c.held_out or data.validates(c.dataset, c.split)]


class GoalMixture(Mixture):
    """Gives `image` and `state` [B, history, ...], `goal` or `language`, `action` [B, chunk, A]."""

    def __init__(
        self,
        recipe: GoalRecipe,
        signature: Signature,
        store: Store,
        sources: Sources,
        seed: Seed,
        hosts: int = 1,
    ) -> None:
        self._recipe, self._signature = recipe, signature
        (size,) = signature.shapes["action"]
        self._moves = ~np.isin(np.arange(size), recipe.actions.held(size))
        # An instruction holds for all of an episode, and no transition is dropped.
        self._goals = Goals() if recipe.language else recipe.goals
        super().__init__(store, sources, seed, recipe.train.batch_size, hosts, recipe.data.shuffle)
        if not self.size:
            raise InputError(
                "There is no transition to draw: the splits that data.mixture or data.validation "
                "names are empty, or their episodes are too short for goals.delta."
            )
        self._decoders = Decoders(decoding_cores())
        self._begun: dict[tuple[int, range], dict[str, np.ndarray | Decoding]] = {}

    def usable(self, lengths: np.ndarray) -> np.ndarray:
        return usable(self._goals, lengths)

    def batch(self, step: int, rows: range) -> Examples:
        """Also begins as many of the next batches as it takes to give every core some pictures."""
        own = self._begun.get((step, rows)) or self._begin(step, rows)
        pieces = sum(len(each.pieces) for each in own.values() if isinstance(each, Decoding))
        ahead = -(-self._decoders.cores // pieces) if pieces else 0
        following = [(step + later, rows) for later in range(1, ahead + 1)]
        self._begun = {key: self._begun.get(key) or self._begin(*key) for key in following}
        return {n: each.result() if isinstance(each, Decoding) else each for n, each in own.items()}

    def close(self) -> None:
        super().close()
        self._decoders.close()
        self._begun.clear()

    def examples(
        self, window: Episodes, episode: np.ndarray, steps: np.ndarray, random: np.random.Generator
    ) -> Examples:
        recipe, columns = self._recipe, window.columns
        first, lengths = window.starts[episode], window.lengths[episode]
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
            # At its goal the arm stays: motions are zero, and positions are held.
            action[(ahead >= ends[:, None])[..., None] & self._moves] = 0
        return batch | {"action": action}

    def _begin(self, step: int, rows: range) -> dict[str, np.ndarray | Decoding]:
        shapes = self._signature.shapes
        return {
            name: self._decoders.start(values, shapes[name]) if values.dtype == object else values
            for name, values in super().batch(step, rows).items()
        }
