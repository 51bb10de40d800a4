"""Standardising by running statistics (Welford's update), or by a batch's own."""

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


def standardise(values: jax.Array, added_variance: float = 0.0) -> jax.Array:
    """By the batch's own mean and variance, through which no gradient flows."""
    mean, variance = jax.lax.stop_gradient((values.mean(), values.var()))
    return (values - mean) / (jnp.sqrt(variance + added_variance) + 1e-8)
