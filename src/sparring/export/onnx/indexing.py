"""XLA's gather and scatter, as positions in the flattened operand. ONNX has nothing as general."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp


def positions(
    indices: jax.Array,  # [..., K]
    operand_shape: Sequence[Any],
    shape: Sequence[Any],
    numbers: Sequence[Sequence[int]],
) -> tuple[jax.Array, jax.Array]:
    """For each entry of a gather's result, or of a scatter's updates, which have this `shape`:
    its position, and whether its window lay inside the operand before it was clipped.

    `numbers` are the five dimension numbers, which both operations list in the same order.
    """
    window_axes, collapsed, indexed, batched, index_batch_axes = numbers
    outer_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    kept = [axis for axis in range(len(operand_shape)) if axis not in (*collapsed, *batched)]
    along = dict(zip(kept, window_axes, strict=True))
    widths = {axis: shape[own] for axis, own in along.items()}
    along |= {axis: outer_axes[own] for axis, own in zip(batched, index_batch_axes, strict=True)}
    position, inside = jnp.zeros((), jnp.int32), jnp.ones((), bool)
    for axis, size in enumerate(operand_shape):
        stride = math.prod(operand_shape[axis + 1 :])
        if axis in along:
            own = [n if each == along[axis] else 1 for each, n in enumerate(shape)]
            position += stride * jax.lax.broadcasted_iota(jnp.int32, own, along[axis])
        if axis in indexed:
            column = indexed.index(axis)
            start = jax.lax.index_in_dim(indices, column, indices.ndim - 1, keepdims=False)
            start = jnp.expand_dims(start.astype(jnp.int32), window_axes)
            clipped = jnp.clip(start, 0, size - widths.get(axis, 1))
            position, inside = position + stride * clipped, inside & (start == clipped)
    return jnp.broadcast_to(position, shape), inside
