"""What GTrXL, GaLiTe and AGaLiTe share: the layers around their attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.networks.sequence import Memory
from sparring.networks.settings import Model

Norm = Callable[[jax.Array], jax.Array]
Attend = Callable[[jax.Array, Norm], tuple[Memory, jax.Array]]
"""`(inputs [T, B, width], norm) -> (memory, heads [T, B, heads, head_size])`."""


class Gate(nn.Module):
    """The GRU-like gate that takes a residual connection's place (Parisotto et al. 2020)."""

    kernel_init: Any
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        width = x.shape[-1]

        def linear(name: str, inputs: jax.Array) -> jax.Array:
            layer = nn.Dense(width, False, self.dtype, kernel_init=self.kernel_init, name=name)
            return layer(inputs)

        # Starting at 2 keeps the gate mostly shut, so a new layer is near the identity.
        bias = self.param("bias", nn.initializers.constant(2.0), (width,)).astype(self.dtype)
        reset = nn.sigmoid(linear("reset_y", y) + linear("reset_x", x))
        update = nn.sigmoid(linear("update_y", y) + linear("update_x", x) - bias)
        return (1 - update) * x + update * nn.tanh(linear("new_y", y) + linear("new_x", reset * x))


class Block(nn.Module):
    """Attention and a two-layer perceptron, joined to their input as `model.block` says."""

    settings: Model
    kernel_init: Any
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, attend: Attend) -> tuple[Memory, jax.Array]:
        kind, width = self.settings.block, self.settings.width
        dense = partial(nn.Dense, width, dtype=self.dtype, kernel_init=self.kernel_init)
        norms = [nn.LayerNorm(dtype=self.dtype, name=f"norm_{i}") for i in range(2)]
        before: list[Any] = [lambda x: x] * 2 if kind == "post-norm" else norms

        def join(index: int, x: jax.Array, y: jax.Array) -> jax.Array:
            if kind == "gated":
                return Gate(self.kernel_init, self.dtype, name=f"gate_{index}")(x, nn.relu(y))
            return norms[index](x + y) if kind == "post-norm" else x + y

        memory, heads = attend(x, before[0])
        joined = heads.reshape(*x.shape[:2], self.settings.heads * self.settings.head_size)
        x = join(0, x, dense(name="projection")(joined))
        hidden = nn.relu(dense(name="hidden")(before[1](x)))
        return memory, join(1, x, dense(name="output")(hidden))


def earlier_steps(before: jax.Array, first: jax.Array) -> jax.Array:
    """How many inputs of its episode precede each one [T, B], given that count at T = 0 [B]."""
    time = jnp.arange(first.shape[0], dtype=jnp.int32)[:, None]
    began = jax.lax.cummax(jnp.where(first, time, -before), axis=0)
    return time - began
