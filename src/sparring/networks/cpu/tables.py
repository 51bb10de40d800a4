"""Small tables, one for each of B lanes, that are read and filled by key.

A CPU indexes them. An accelerator is slow at single elements, and a GPU adds them in no fixed
order, so there every key is compared with every row, in one reduction.
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp

_MOST_COMPARED = 1024  # Rows. The cost of comparing grows with their square.


@jax.jit
def look_up(table: jax.Array, keys: jax.Array) -> jax.Array:  # [K, B], [N, B] -> [N, B]
    """A key past the last row gives any value."""
    if len(table) > _MOST_COMPARED:
        return _indexed(table, keys)
    return jax.lax.platform_dependent(table, keys, cpu=_indexed, default=_compared)


@partial(jax.jit, static_argnums=(0, 3, 4))
def by_key(
    how: Literal["add", "max"], values: jax.Array, keys: jax.Array, rows: int, start: float = 0
) -> jax.Array:  # [N, B], [N, B] -> [rows, B]
    """The sum, or the highest, of `start` and each key's values. Other keys are left out."""
    scattered, reduced = (partial(each, how, rows, start) for each in (_scattered, _reduced))
    if rows > _MOST_COMPARED:
        return scattered(values, keys)
    return jax.lax.platform_dependent(values, keys, cpu=scattered, default=reduced)


def _indexed(table: jax.Array, keys: jax.Array) -> jax.Array:
    return jnp.take_along_axis(table, keys, axis=0, mode="clip", wrap_negative_indices=False)


def _compared(table: jax.Array, keys: jax.Array) -> jax.Array:
    rows = jnp.arange(len(table), dtype=keys.dtype)[:, None, None]
    found = jnp.where(rows == keys, table[:, None], jnp.zeros((), table.dtype))
    return found.any(axis=0) if table.dtype == bool else found.sum(axis=0, dtype=table.dtype)


def _scattered(how: str, rows: int, start: float, values: jax.Array, keys: jax.Array) -> jax.Array:
    lanes = jnp.arange(keys.shape[1], dtype=jnp.int32)
    places = jnp.full((rows, keys.shape[1]), start, values.dtype).at[keys, lanes]
    return (places.add if how == "add" else places.max)(values, wrap_negative_indices=False)


def _reduced(how: str, rows: int, start: float, values: jax.Array, keys: jax.Array) -> jax.Array:
    own = keys[:, None] == jnp.arange(rows, dtype=keys.dtype)[:, None]
    if how == "add":
        return start + jnp.where(own, values[:, None], 0).sum(axis=0, dtype=values.dtype)
    return jnp.where(own, values[:, None], start).max(axis=0, initial=start)
