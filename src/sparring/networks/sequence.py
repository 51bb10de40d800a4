"""The interface of every memory: AGaLiTe, GaLiTe, GTrXL, LSTM, GRU, plastic networks and none."""

import pkgutil
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.networks.settings import KINDS, Model

Memory = Any
"""Arrays in tuples and dicts, each with one row per sequence."""

orthogonal = nn.initializers.orthogonal(2**0.5)


class SequenceModel(nn.Module):
    """Maps a sequence of feature vectors to another, each output depending on the past alone."""

    settings: Model
    dtype: Any = jnp.float32
    """The type of the matrix products. Parameters and memory stay float32."""

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        """The memory before any input. It needs no parameters, and `batch` may be symbolic."""
        raise NotImplementedError

    def __call__(
        self,
        memory: Memory,
        inputs: jax.Array,  # [T, B, D]
        first: jax.Array,  # [T, B], set on an episode's first input: forget before reading it
    ) -> tuple[Memory, jax.Array]:
        """The memory after the last input, and the outputs [T, B, width]."""
        raise NotImplementedError

    def step(self, memory: Memory, inputs: jax.Array, first: jax.Array) -> tuple[Memory, jax.Array]:
        """The same for one input [B, D]."""
        memory, outputs = self(memory, inputs[None], first[None])
        return memory, outputs[0]


def build_sequence_model(
    settings: Model, dtype: Any = jnp.float32, **options: Any
) -> SequenceModel:
    model: SequenceModel = pkgutil.resolve_name(KINDS[settings.kind])(settings, dtype, **options)
    return model


def forget(first: jax.Array, array: jax.Array) -> jax.Array:
    """Zeroes the entries whose leading indices are set in `first`."""
    mask = jnp.expand_dims(first, tuple(range(first.ndim, array.ndim)))
    return jnp.where(mask, jnp.zeros((), array.dtype), array)
