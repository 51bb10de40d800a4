"""Standardising each feature by its running mean and variance (Welford's update)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from sparring.networks.sequence import Memory


def empty_statistics(batch: int, features: int) -> Memory:
    zeros = jnp.zeros((batch, features), jnp.float32)
    return {"count": jnp.zeros(batch, jnp.float32), "mean": zeros, "squares": zeros}


class Normalizer(nn.Module):
    """Each row keeps its own statistics. Its very first input passes unchanged."""

    @nn.compact
    def __call__(self, statistics: Memory, x: jax.Array) -> tuple[Memory, jax.Array]:
        earlier, seen = statistics["count"][:, None], stop_gradient(x)
        mean = statistics["mean"] + (seen - statistics["mean"]) / (earlier + 1)
        squares = statistics["squares"] + (seen - statistics["mean"]) * (seen - mean)
        gain = self.param("gain", nn.initializers.ones, x.shape[-1:])
        offset = self.param("offset", nn.initializers.zeros, x.shape[-1:])
        z = gain * (x - mean) * jax.lax.rsqrt(squares / jnp.maximum(earlier, 1) + 1e-5) + offset
        after = {"count": statistics["count"] + 1, "mean": mean, "squares": squares}
        return after, jnp.where(earlier > 0, z, x)
