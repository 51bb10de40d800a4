"""The rules of `train.transforms`, applied to trees."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from sparring.common.errors import InputError
from sparring.learner.schedules import value_at
from sparring.learner.state import Tree
from sparring.learner.weights import leaf_name
from sparring.recipe.sections.rules import GradientRule, ParameterRule, Rule, StateRule, first_rule

R = TypeVar("R", bound=Rule)
_MOST_NAMED = 40


def rule_for(rules: Sequence[R], path: jax.tree_util.KeyPath) -> R | None:
    index = first_rule(rules, leaf_name(path))
    return None if index is None else rules[index]


def require_selected(rules: Sequence[Rule], tree: Tree, key: str) -> None:
    """A rule that no array follows is most likely misspelt, or hidden by an earlier one."""
    paths = [leaf_name(path) for path, _ in jax.tree.leaves_with_path(tree)]
    followed = {first_rule(rules, path) for path in paths}
    for index, rule in enumerate(rules):
        if index in followed or rule.optional:
            continue
        if any(map(rule.selects, paths)):
            raise InputError(
                f"{key}[{index}].path: earlier rules take all that '{rule.path}' selects. "
                "Move this rule up, or remove it."
            )
        known = ", ".join(paths[:_MOST_NAMED]) + ", ..." * (len(paths) > _MOST_NAMED)
        raise InputError(
            f"{key}[{index}].path: '{rule.path}' selects nothing. The paths are: {known or 'none'}."
        )


def transform_gradients(rules: Sequence[GradientRule], grads: Tree) -> Tree:
    def transform(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
        rule = rule_for(rules, path)
        if rule is None or rule.name == "keep":
            return leaf
        if rule.value is None:
            return jnp.zeros_like(leaf)
        return rule.value * leaf if rule.name == "scale" else leaf.clip(-rule.value, rule.value)

    return jax.tree.map_with_path(transform, grads)


def hold_stopped(rules: Sequence[GradientRule], updates: Tree) -> Tree:
    """Weight decay and old momentum would move a parameter even without a gradient."""

    def hold(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
        rule = rule_for(rules, path)
        return jnp.zeros_like(leaf) if rule and rule.name == "stop" else leaf

    return jax.tree.map_with_path(hold, updates)


def transform_parameters(rules: Sequence[ParameterRule], params: Tree, count: Any) -> Tree:
    """The parameters as they should be after `count` updates."""

    def transform(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
        rule = rule_for(rules, path)
        if rule is None or rule.value is None:
            return leaf
        value = jnp.asarray(value_at(rule.value, count), leaf.dtype)
        return jnp.full_like(leaf, value) if rule.name == "set" else jnp.clip(leaf, -value, value)

    return jax.tree.map_with_path(transform, params)


def transform_state(rules: Sequence[StateRule], memory: Tree, fresh: Tree, fallback: str) -> Tree:
    """`memory` and `fresh`, which it is reset to, have a row for each environment."""

    def transform(path: jax.tree_util.KeyPath, leaf: jax.Array, new: jax.Array) -> jax.Array:
        rule = rule_for(rules, path)
        name = rule.name if rule else fallback
        if name == "average":
            return jnp.broadcast_to(leaf.mean(axis=0).astype(leaf.dtype), leaf.shape)
        return leaf if name == "keep" else new

    return jax.tree.map_with_path(transform, memory, fresh)
