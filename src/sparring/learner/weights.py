"""Trees of arrays as flat, named NumPy arrays; a policy's parameters as safetensors."""

import hashlib
import json

import jax
import numpy as np
import safetensors.numpy

from sparring.common.errors import InputError
from sparring.learner.state import Tree

Arrays = dict[str, np.ndarray]
PARAMS_BLOB = "params.safetensors"


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def is_key(leaf: jax.Array) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) and bool(
        jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    )


def flatten(tree: Tree) -> Arrays:
    """Host copies by path, such as `params/stem/kernel`. Random keys become their words."""
    return {
        leaf_name(path): np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf, order="C")
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten(arrays: Arrays, like: Tree, source: str) -> Tree:
    """The tree `like`, filled from `arrays`, which must fit it exactly."""
    unused = set(arrays)

    def fill(path: jax.tree_util.KeyPath, leaf: jax.Array) -> object:
        name = leaf_name(path)
        unused.discard(name)
        if 0 in leaf.shape:
            return np.zeros(leaf.shape, leaf.dtype)
        if name not in arrays:
            raise InputError(f"{source} does not fit the recipe: it has no {name}.")
        stored: Tree = arrays[name]
        value = jax.random.wrap_key_data(stored) if is_key(leaf) else stored
        if value.shape != leaf.shape:
            raise InputError(
                f"{source} does not fit the recipe: {name} is {value.shape}, not {leaf.shape}."
            )
        return value

    tree = jax.tree.map_with_path(fill, like)
    if unused:
        raise InputError(f"{source} does not fit the recipe, which has no {min(unused)}.")
    return tree


def first_non_finite(params: Tree) -> str | None:
    return next((name for name, a in flatten(params).items() if not np.isfinite(a).all()), None)


def params_sha256(params: Tree) -> str:
    """A hash of names, types, shapes and values, whatever file format holds them."""
    digest = hashlib.sha256()
    for name, array in sorted(flatten(params).items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def shapes_sha256(tree: Tree) -> str:
    """Equal for two trees if one's arrays fit the other."""
    shapes = sorted((leaf_name(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(tree))
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()


def dump_params(params: Tree) -> bytes:
    return safetensors.numpy.save(flatten(params))


def load_params(data: bytes) -> Tree:
    params: Tree = {}
    for name, array in sorted(safetensors.numpy.load(data).items()):
        *parents, last = name.split("/")
        node = params
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = array
    return params
