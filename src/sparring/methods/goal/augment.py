"""Random crops and colours. They run on the accelerator, as part of the update."""

import math

import jax
import jax.numpy as jnp

from sparring.methods.goal.data_settings import Augment


def augment(settings: Augment, image: jax.Array, key: jax.Array) -> jax.Array:
    """From uint8 [H, W, C] to floats from 0 to 255. Equal keys make equal changes."""
    # Independent draws from -1 to 1, one for each parameter.
    area, aspect, top, left, brightness, contrast, saturation, hue, flip = jax.random.uniform(
        key, (9,), minval=-1
    )
    if settings.crop or settings.aspect:
        low, high = math.log(1 - settings.aspect), math.log(1 + settings.aspect)
        ratio = jnp.exp(low + (high - low) * (aspect + 1) / 2)
        kept = 1 - settings.crop * (area + 1) / 2
        rows = _stretched(image.shape[0], jnp.sqrt(kept / ratio), (top + 1) / 2)
        columns = _stretched(image.shape[1], jnp.sqrt(kept * ratio), (left + 1) / 2)
        x = resample(image, rows, columns) / 255
    else:
        x = jnp.moveaxis(image, -1, 0).astype(jnp.float32) / 255
    if settings.brightness:
        x = jnp.clip(x + settings.brightness * brightness, 0, 1)
    if settings.contrast:
        mean = x.mean(axis=(1, 2), keepdims=True)
        x = jnp.clip(mean + (x - mean) * (1 + settings.contrast * contrast), 0, 1)
    if (settings.saturation or settings.hue) and len(x) == 3:
        x = recolour(x, 1 + settings.saturation * saturation, settings.hue * hue)
    if settings.flip:
        x = jnp.where(flip > 0, x[..., ::-1], x)
    return jnp.moveaxis(x, 0, -1) * 255


def resample(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """From uint8 [H, W, C] to float32 [C, H, W], read bilinearly at rows [H] and columns [W]."""
    # As two products of matrices, since gathers are slow on a TPU.
    left, right = (
        jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(len(places))), 0)
        for places in (rows, columns)
    )
    return left @ jnp.moveaxis(image, -1, 0).astype(jnp.float32) @ right.T


def recolour(x: jax.Array, saturation: jax.Array, hue: jax.Array) -> jax.Array:  # [3, H, W]
    """Scales the saturation of HSV, and turns its hue by a share of the circle."""
    red, green, blue = x
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.maximum(chroma, 1e-12)
    k = sixths + 6 * hue + jnp.array([5.0, 3.0, 1.0])[:, None, None]
    k -= 6 * jnp.floor(k / 6)
    return value - jnp.minimum(chroma * saturation, value) * jnp.clip(jnp.minimum(k, 4 - k), 0, 1)


def _stretched(size: int, share: jax.Array, offset: jax.Array) -> jax.Array:  # [size]
    """Where each pixel comes from when a share of an axis is stretched over all of it."""
    share = jnp.minimum(share, 1)
    return offset * (1 - share) * (size - 1) + share * jnp.arange(size, dtype=jnp.float32)
