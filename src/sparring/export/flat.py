"""A policy whose trees are arrays by name, which any reader knows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.learner.state import Tree
from sparring.learner.weights import is_key, leaf_name
from sparring.methods.base import Policy

Named = dict[str, Any]


def plain(tree: Tree) -> Tree:
    """One array, or a dict of arrays by path."""
    arrays = {
        leaf_name(path): jax.random.key_data(leaf) if is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return arrays.get("", arrays)


def nested(arrays: Tree, like: Tree) -> Tree:
    """The inverse of `plain`."""

    def fill(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        value = arrays[leaf_name(path)] if path else arrays
        if is_key(leaf):
            return jax.random.wrap_key_data(value)
        traced = isinstance(value, jax.Array)
        return value.astype(jax.dtypes.canonicalize_dtype(leaf.dtype) if traced else leaf.dtype)

    return jax.tree.map_with_path(fill, like)


def first_carry(policy: Policy) -> Named:
    # Wrapped, so that even a carry of one array has a name to be stored under.
    return dict(plain({"carry": policy.initial_carry(1)}))


def widened(arrays: Named) -> Named:
    """Without bfloat16, which few readers have."""
    return {
        name: array.astype(jnp.float32) if array.dtype == jnp.bfloat16 else array
        for name, array in arrays.items()
    }


def by_name(policy: Policy) -> Callable[[Tree, Named, jax.Array], Named]:
    """`(params, inputs, key) -> outputs`. Names start with `observation`, `carry` or `action`."""
    like = {"observation": policy.observation, "carry": policy.initial_carry(1)}

    def act(params: Tree, inputs: Named, key: jax.Array) -> Named:
        given = nested(inputs, like)
        action, carry = policy.act(params, given["carry"], given["observation"], key)
        return widened(plain({"action": action, "carry": carry}))

    return act


def input_shapes(policy: Policy, batch: Any) -> Named:
    """What `by_name` takes, for a batch size that may be symbolic."""
    seen = plain({"observation": policy.observation})
    shapes = {name: (spec.shape, spec.dtype) for name, spec in seen.items()}
    for name, array in widened(first_carry(policy)).items():
        shapes[name] = array.shape[1:], array.dtype
    typed = jax.dtypes.canonicalize_dtype if policy.rule is None else np.dtype
    return {
        name: jax.ShapeDtypeStruct((batch, *shape), typed(dtype))
        for name, (shape, dtype) in shapes.items()
    }


def signature(tree: Tree) -> Tree:
    """Shapes without the batch axis, and types, as JSON."""
    return jax.tree.map(lambda x: {"shape": list(x.shape[1:]), "dtype": x.dtype.name}, tree)
