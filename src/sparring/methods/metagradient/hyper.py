"""Hyper-parameters, and the unbounded numbers in which the learned ones are stored."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.methods.metagradient.settings import InnerLoss, MetaGradientRecipe

Raw = dict[str, jax.Array]
"""One unbounded scalar for each learned hyper-parameter."""


class Hyper(NamedTuple):
    """Arrays where they are learned, and Python numbers where they are fixed."""

    discount: Any
    gae_lambda: Any
    policy_weight: Any
    value_weight: Any
    entropy_weight: Any


def fixed(loss: InnerLoss) -> Hyper:
    return Hyper(*(getattr(loss, name) for name in Hyper._fields))


def initial_raw(recipe: MetaGradientRecipe) -> Raw:
    raw: Raw = {}
    for name in recipe.learned:
        value, (low, high) = getattr(recipe.algorithm, name), recipe.bounds(name)
        if high is None:
            inverse = value + math.log(-math.expm1(-value))
        else:
            inverse = math.log((value - low) / (high - value))
        raw[name] = jnp.asarray(inverse, float)
    return raw


def current(recipe: MetaGradientRecipe, raw: Raw) -> Hyper:
    learned: dict[str, Any] = {}
    for name in recipe.learned:
        low, high = recipe.bounds(name)
        # A sigmoid would pin a weight of 1, whose logit is infinite.
        if high is None:
            learned[name] = jax.nn.softplus(raw[name])
        else:
            learned[name] = low + (high - low) * jax.nn.sigmoid(raw[name])
    return fixed(recipe.algorithm)._replace(**learned)
