"""What the memory tasks share: an observation says whether to store it or to answer it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.base import Observation
from sparring.envs.compiled import CompiledEnvironment

STORE, RECALL, TERMINAL = range(3)
TYPES = "`type` is 0 where there is something to store, and 1 where an answer counts."


class MemoryTask(CompiledEnvironment):
    stores_and_recalls = True

    def __init__(self, stimuli: np.ndarray) -> None:
        self.stimuli = stimuli  # [count, drawings, dimensions]

    def show(self, stimulus: Any, drawing: Any) -> jax.Array:
        return jnp.asarray(self.stimuli)[stimulus, drawing % self.stimuli.shape[1]]

    def any_drawing(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        if (drawings := self.stimuli.shape[1]) == 1:
            return jnp.zeros(shape, jnp.int32)
        return jax.random.randint(key, shape, 0, drawings)


def observed(parts: list[jax.Array], recall: Any, ended: Any) -> Observation:
    return {
        "input": jnp.where(ended, 0, jnp.concatenate(parts)).astype(jnp.float32),
        "type": jnp.where(ended, TERMINAL, jnp.where(recall, RECALL, STORE)).astype(jnp.int32),
    }


def payment(asked: jax.Array, correct: jax.Array, questions: int) -> jax.Array:
    """An episode's return lies between −1 and 1."""
    return jnp.where(asked, jnp.where(correct, 1.0, -1.0), 0.0) / questions
