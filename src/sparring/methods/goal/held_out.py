"""Held-out data: each checkpoint's error in each of the same episodes."""

import zlib
from contextlib import closing

import jax
import numpy as np

from sparring.arena.evidence import Contestant, Records
from sparring.arena.referees import MetricReferee
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.experience.columns import ColumnChunk, Episodes
from sparring.experience.mixture import Examples
from sparring.learner.state import Tree
from sparring.methods.goal.batches import GoalMixture, validation_chunks
from sparring.methods.goal.network import GoalAgent

_FEWEST_EPISODES = 10
"""With fewer, the test could hardly be passed, and it compares transitions instead."""


class _Labelled(GoalMixture):
    def examples(
        self, window: Episodes, episode: np.ndarray, steps: np.ndarray, random: np.random.Generator
    ) -> Examples:
        """Adds `episode`, a checksum of its actions, since its place in the window changes."""
        labels = {}
        for each in set(episode.tolist()):
            frames = window.starts[each] + np.arange(window.lengths[each])
            labels[each] = zlib.crc32(window.columns["action"].at(frames).tobytes())
        found = np.array([labels[each] for each in episode.tolist()], np.uint32)
        return super().examples(window, episode, steps, random) | {"episode": found}


class HeldOut(MetricReferee):
    """Every checkpoint of a line meets the same batches, for as long as the data is the same."""

    def __init__(self, agent: GoalAgent, experience: Experience) -> None:
        self._agent, self._store = agent, experience.store
        self.chunks = validation_chunks(agent.recipe.data, experience.ingested(ColumnChunk))
        self._errors = jax.jit(agent.errors)
        self._found: dict[str, Records] = {}
        self._episodes = np.empty(0)

    def measure(self, agent: Contestant) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self._rows(agent).items()}

    def samples(self, agent: Contestant) -> Records:
        """Transitions of one episode are alike, so each episode is one sample."""
        rows = self._rows(agent)
        _, episode, counts = np.unique(self._episodes, return_inverse=True, return_counts=True)
        if len(counts) < _FEWEST_EPISODES:
            return rows
        return {name: np.bincount(episode, values) / counts for name, values in rows.items()}

    def notes(self) -> list[str]:
        if 0 < (count := len(np.unique(self._episodes))) < _FEWEST_EPISODES:
            return [f"this is shown only for the {count} held-out episodes, too few to generalise"]
        return []

    def errors(self, params: Tree) -> Records:
        """The measures of each held-out transition."""
        recipe, each = self._agent.recipe, []
        params = jax.device_put(params, jax.local_devices()[0])
        sources, seed = {"validation": (1.0, self.chunks)}, Seed(recipe.seed, "validation")
        with closing(_Labelled(recipe, self._agent.signature, self._store, sources, seed)) as data:
            for step in range(recipe.evaluate.validation_batches):
                batch = data.batch(step, range(recipe.train.batch_size))
                episodes = {"episode": batch.pop("episode")}
                each.append(jax.device_get(self._errors(params, batch)) | episodes)
        joined = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        self._episodes = joined.pop("episode")
        return {f"validation_{name}": values.astype(float) for name, values in joined.items()}

    def _rows(self, agent: Contestant) -> Records:
        if agent.name not in self._found:
            self._found[agent.name] = self.errors(agent.params)
        return self._found[agent.name]
