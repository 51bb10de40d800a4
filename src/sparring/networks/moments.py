"""A running mean and variance, merged batch by batch (Chan, Golub and LeVeque 1979)."""

import jax
import jax.numpy as jnp

Moments = dict[str, jax.Array]
_CLIP, _EPSILON = 10.0, 1e-8


def no_moments(shape: tuple[int, ...]) -> Moments:
    return {"count": jnp.zeros(()), "mean": jnp.zeros(shape), "variance": jnp.ones(shape)}


def merged(moments: Moments, values: jax.Array) -> Moments:  # [B, T, ...]
    added = values.shape[0] * values.shape[1]
    count = moments["count"] + added
    new, old = added / count, moments["count"] / count
    values = values.astype(moments["mean"].dtype)
    shift = values.mean((0, 1)) - moments["mean"]
    variance = old * moments["variance"] + new * values.var((0, 1)) + old * new * shift**2
    return {"count": count, "mean": moments["mean"] + new * shift, "variance": variance}


def scaled(moments: Moments, values: jax.Array) -> jax.Array:
    return jnp.clip(values * jax.lax.rsqrt(moments["variance"] + _EPSILON), -_CLIP, _CLIP)


def standardised(moments: Moments, values: jax.Array) -> jax.Array:
    moments = jax.lax.stop_gradient(moments)
    return scaled(moments, values - moments["mean"])
