"""Bilinear interpolation of an image, in the way that is quick on each kind of device."""

import jax
import jax.numpy as jnp

_BYTES_IN_WORD = 4


def resample(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """From uint8 [H, W, C] to float32 [C, H, W], read at fractional rows [H] and columns [W]."""
    return jax.lax.platform_dependent(image, rows, columns, cpu=gathered, default=multiplied)


def multiplied(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """By two products of matrices, since gathers are slow on a TPU."""
    left, right = (
        jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(len(places))), 0)
        for places in (rows, columns)
    )
    return left @ jnp.moveaxis(image, -1, 0).astype(jnp.float32) @ right.T


def gathered(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """A CPU gathers one element at a time, so a pixel's channels travel together in one word."""
    # Fused with a gather, the arithmetic around it would not be vectorised.
    apart = jax.lax.optimization_barrier
    top, left = apart((rows.astype(jnp.int32), columns.astype(jnp.int32)))
    down, across = apart(((rows - top)[:, None], columns - left))
    planes = []
    for first in range(0, image.shape[-1], _BYTES_IN_WORD):
        count = min(image.shape[-1] - first, _BYTES_IN_WORD)
        words = apart(sum(image[..., first + n].astype(jnp.uint32) << 8 * n for n in range(count)))
        sides = apart([jnp.take(words, left + step, 1, mode="clip") for step in (0, 1)])
        corners = apart([jnp.take(x, top + step, 0, mode="clip") for step in (0, 1) for x in sides])
        shifts = 8 * jnp.arange(count, dtype=jnp.uint32)[:, None, None]
        a, b, c, d = ((x >> shifts & 255).astype(jnp.int32).astype(jnp.float32) for x in corners)
        upper, lower = a + across * (b - a), c + across * (d - c)
        planes.append(upper + down * (lower - upper))
    return apart(jnp.concatenate(planes))
