"""A perceptron whose weights and features keep their size, however long it trains.

After SimbaV2 (Lee et al. 2025), each unit's weights have length 1, a constant input keeps the size
of the others readable, and the head sees features of one length. The hidden layers have no biases,
so a factor passes through them unchanged, and one normalisation at the end does for all.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from sparring.learner.state import Tree
from sparring.networks.cpu.dense import product

_CONSTANT, _FEATURE_LENGTH = 2.0, 4.0
_LEAK = 0.05
"""A unit that no input turns on still has a gradient, and so can come back."""


def initial_layers(key: jax.Array, inputs: int, hidden: Sequence[int], outputs: int) -> Tree:
    """All outputs are 0 at first."""
    shapes = list(pairwise([inputs + 1, *hidden]))
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    # One draw compiles faster than one for each layer.
    drawn = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
    kernels = {str(n): drawn[n].reshape(shape) for n, shape in enumerate(shapes)}
    head = {"kernel": jnp.zeros((hidden[-1], outputs)), "bias": jnp.zeros(outputs)}
    return projected({"hidden": kernels, "head": head})


def projected(layers: Tree) -> Tree:
    """With each hidden unit's weights at length 1, so that a learning rate keeps its effect."""

    def unit(kernel: jax.Array) -> jax.Array:
        return kernel * jax.lax.rsqrt((kernel**2).sum(0) + 1e-12)

    return layers | {"hidden": jax.tree.map(unit, layers["hidden"])}


def apply_layers(layers: Tree, x: jax.Array) -> jax.Array:
    """From [N, inputs], in the type to compute in, to float32 [N, outputs]."""
    x = jnp.concatenate([x, jnp.full_like(x[:, :1], _CONSTANT)], axis=1)
    for index in range(len(layers["hidden"])):
        x = jax.nn.leaky_relu(product(x, layers["hidden"][str(index)].astype(x.dtype)), _LEAK)
    x, head = x.astype(jnp.float32), layers["head"]
    factor = _FEATURE_LENGTH * jax.lax.rsqrt((x**2).sum(1, keepdims=True) + 1e-12)
    outputs: jax.Array = factor * product(x, head["kernel"]) + head["bias"]
    return outputs
