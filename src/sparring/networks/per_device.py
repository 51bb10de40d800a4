"""Gradients that are summed over devices in float32, though the network computes in bfloat16.

Left to itself, XLA adds the devices' gradients before it widens them. So each device is made to run
the network on its own rows. What is summed is then the gradient of the float32 weights themselves.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec


def summing_over(mesh: Mesh, precision: str) -> AbstractContextManager[Any]:
    """The block in which an update is traced. Outside it, `per_device` only calls its function."""
    if precision == "float32" or mesh.size == 1:
        return nullcontext()
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def per_device(function: Callable[[Any, Any], Any], weights: Any, rows: Any) -> Any:
    """`function(weights, rows)`, for arrays in and out whose first axis has independent rows."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.auto_axes or len(jax.tree.leaves(rows)[0]) % mesh.size:
        return function(weights, rows)
    split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    mapped = jax.shard_map(function, in_specs=(whole, split), out_specs=split, check_vma=False)
    return mapped(weights, rows)


def mean_per_device(function: Callable[[Any, Any], Any], weights: Any, rows: Any) -> Any:
    """Like `per_device`, for a function that gives means over its rows."""
    if not jax.sharding.get_abstract_mesh().auto_axes:
        return function(weights, rows)
    each = per_device(lambda *given: jax.tree.map(jnp.atleast_1d, function(*given)), weights, rows)
    return jax.tree.map(jnp.mean, each)


def as_in_the_batch(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """For dropout inside `per_device`: each row gets the draw of its place in the whole batch."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.manual_axes:
        return function(x)
    copies = function(jnp.concatenate([x] * mesh.size))
    first = len(x) * jax.lax.axis_index(mesh.axis_names)
    return jax.lax.dynamic_slice_in_dim(copies, first, len(x))
