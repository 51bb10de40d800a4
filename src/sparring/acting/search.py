"""Gumbel search (Danihelka et al. 2022) for two players, on a compact tree.

It chooses as mctx's `gumbel_muzero_policy` does, which a test holds it to. mctx keeps statistics
for every action of every node, and weighs them all at each level of each descent, so the deep trees
of an endgame cost more than the network. But all untried actions of a node share one completed
value, so only the likeliest of them can be chosen. Here statistics are kept for nodes alone, every
node's choice is found at once, and a descent only follows pointers, in a fixed number of steps.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.networks.cpu.tables import by_key, look_up

Expand = Callable[[Any, jax.Array], tuple[Any, jax.Array, jax.Array]]
"""`(positions, actions) -> (positions, masked logits, values for the player to move)`

Positions have `to_play`, 1 or -1. Turns need not alternate."""

ILLEGAL = -1e9
"""The logit of a masked action."""

_VISIT_OFFSET, _VALUE_SCALE = 50.0, 0.1
_UNTRIED = 0  # In place of a child: the root is nobody's.


class Found(NamedTuple):
    actions: jax.Array  # [B]
    weights: jax.Array  # [B, A], the improved policy
    visits: jax.Array  # [B, A]
    values: jax.Array  # [B], of following `weights` among the actions that were tried


class _Tree(NamedTuple):
    """Node 0 is the root, and simulation i adds node i."""

    positions: Any  # [M, B, ...]
    parent: jax.Array  # [M, B]; M for the root and for nodes yet to come
    prior: jax.Array  # [M, B], the log-probability of the action that led here
    side: jax.Array  # [M, B]: 1 where the root's player is to move, else -1
    own_value: jax.Array  # [M, B], the network's
    total: jax.Array  # [M, B], of the values backed up, for the player to move
    visits: jax.Array  # [M, B]
    untried: jax.Array  # [M, B, A], log-probabilities, and -inf once tried
    likeliest: jax.Array  # [M, B], the highest of `untried`
    remainder: jax.Array  # [M, B], the log of their sum
    root_children: jax.Array  # [B, A]


def search(
    expand: Expand,
    positions: Any,
    logits: jax.Array,  # [B, A]
    value: jax.Array,  # [B]
    legal: jax.Array,  # [B, A]
    noise: jax.Array,  # [B, A]
    simulations: int,
    considered: int,
    least_spread: float = 0.0,
) -> Found:
    """A node's values are stretched to fill 0 to 1, as if at least `least_spread` apart."""
    lanes, priors = jnp.arange(value.shape[0]), jax.nn.log_softmax(logits)
    schedules = np.array([_halving(count, simulations) for count in range(considered + 1)])
    due = jnp.asarray(schedules)[jnp.minimum(legal.sum(axis=1), considered)]  # [B, simulations]

    def at_root(tree: _Tree, bonus: jax.Array, rest: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each action's visits, and its logit in the improved policy."""
        children, tried = tree.root_children, tree.root_children != _UNTRIED
        visits = jnp.where(tried, look_up(tree.visits, children.T).T, 0)
        return visits, priors + jnp.where(tried, look_up(bonus, children.T).T, rest[0, :, None])

    def best(visits: jax.Array, improved: jax.Array, wanted: jax.Array) -> jax.Array:
        eligible = legal & (visits == wanted[:, None])
        return jnp.where(eligible, noise + improved, -jnp.inf).argmax(axis=1)

    def simulate(new: jax.Array, tree: _Tree) -> _Tree:
        bonus, rest, children_visits = _completed_values(tree, least_spread)
        first = best(*at_root(tree, bonus, rest), due[:, new - 1])
        following = _choices(tree, bonus, rest, children_visits)
        leaf, path = _descend(tree, following.at[0].set(tree.root_children[lanes, first]))
        options = tree.untried[leaf, lanes]
        action = jnp.where(leaf == 0, first, options.argmax(axis=1))
        taken = jnp.arange(options.shape[1]) == action[:, None]
        before = jax.tree.map(lambda field: field[leaf, lanes], tree.positions)
        after, logits, value = expand(before, action)
        side = tree.side[leaf, lanes] * turn_sign(before, after)
        tree = tree._replace(
            parent=tree.parent.at[new].set(leaf),
            prior=tree.prior.at[new].set(options[lanes, action]),
            total=tree.total + path * tree.side * side * value,
            visits=tree.visits + path,
            root_children=jnp.where(taken & (leaf == 0)[:, None], new, tree.root_children),
        )
        tree = _with_fewer_untried(tree, leaf, jnp.where(taken, -jnp.inf, options))
        return _with_node(tree, new, after, jax.nn.log_softmax(logits), value, side)

    tree = _with_node(_empty(positions, priors, simulations + 1), 0, positions, priors, value, 1.0)
    tree = jax.lax.fori_loop(1, simulations + 1, simulate, tree)
    visits, improved = at_root(tree, *_completed_values(tree, least_spread)[:2])
    weights = jax.nn.softmax(jnp.where(legal, improved, -jnp.inf))
    q = look_up(tree.side * tree.total / jnp.maximum(tree.visits, 1), tree.root_children.T).T
    values = (jax.nn.softmax(jnp.where(visits > 0, improved, -jnp.inf)) * q).sum(axis=1)
    return Found(best(visits, improved, visits.max(axis=1)), weights, visits, values)


def turn_sign(before: Any, after: Any) -> jax.Array:
    """-1 where the turn has passed: one player's gain is the other's loss."""
    return jnp.where(after.to_play == -before.to_play, -1.0, 1.0)


def _halving(candidates: int, simulations: int) -> list[int]:
    """Sequential halving: how many visits the action that each simulation picks has had."""
    if candidates < 2:
        return list(range(simulations))
    phases, visits, schedule = math.ceil(math.log2(candidates)), 0, list[int]()
    while len(schedule) < simulations:
        for _ in range(max(1, simulations // (phases * candidates))):
            schedule += [visits] * candidates
            visits += 1
        candidates = max(2, candidates // 2)
    return schedule[:simulations]


def _empty(positions: Any, priors: jax.Array, nodes: int) -> _Tree:
    def room(field: jax.Array) -> jax.Array:
        return jnp.zeros((nodes, *field.shape), field.dtype)

    zeros = room(priors[:, 0])
    numbers = ("prior", "side", "own_value", "total", "visits", "likeliest", "remainder")
    return _Tree(
        positions=jax.tree.map(room, positions),
        parent=jnp.full(zeros.shape, nodes, jnp.int32),
        untried=room(priors),
        root_children=jnp.full(priors.shape, _UNTRIED, jnp.int32),
        **dict.fromkeys(numbers, zeros),
    )


def _with_node(
    tree: _Tree, node: Any, positions: Any, priors: jax.Array, value: jax.Array, side: Any
) -> _Tree:
    return tree._replace(
        positions=jax.tree.map(lambda old, new: old.at[node].set(new), tree.positions, positions),
        side=tree.side.at[node].set(side),
        own_value=tree.own_value.at[node].set(value),
        total=tree.total.at[node].set(value),
        visits=tree.visits.at[node].set(1),
        untried=tree.untried.at[node].set(priors),
        likeliest=tree.likeliest.at[node].set(priors.max(axis=1)),
        remainder=tree.remainder.at[node].set(jax.nn.logsumexp(priors, axis=1)),
    )


def _with_fewer_untried(tree: _Tree, nodes: jax.Array, untried: jax.Array) -> _Tree:
    here, lanes = _numbers(tree) == nodes, jnp.arange(nodes.shape[0])
    return tree._replace(
        untried=tree.untried.at[nodes, lanes].set(untried, unique_indices=True),
        likeliest=jnp.where(here, untried.max(axis=1), tree.likeliest),
        remainder=jnp.where(here, jax.nn.logsumexp(untried, axis=1), tree.remainder),
    )


def _numbers(tree: _Tree) -> jax.Array:  # [M, 1]
    return jnp.arange(len(tree.parent), dtype=jnp.int32)[:, None]


def _sum_of_children(tree: _Tree, values: jax.Array) -> jax.Array:
    return by_key("add", values, tree.parent, len(values))


def _highest_child(tree: _Tree, values: jax.Array, childless: float = -math.inf) -> jax.Array:
    return by_key("max", values, tree.parent, len(values), childless)


def _of_parent(tree: _Tree, values: jax.Array) -> jax.Array:
    return look_up(values, tree.parent)


def _completed_values(tree: _Tree, least_spread: float) -> tuple[jax.Array, jax.Array, jax.Array]:
    """By node: the bonus to its own logit, that to its untried ones, and its children's visits."""
    q = tree.side * _of_parent(tree, tree.side) * tree.total / jnp.maximum(tree.visits, 1)
    chance = jnp.maximum(jnp.exp(tree.prior), jnp.finfo(q.dtype).tiny)
    mass = _sum_of_children(tree, chance)
    mean = _sum_of_children(tree, chance / _of_parent(tree, mass) * q)
    visits = jnp.maximum(tree.visits - 1, 0)
    mixed = (tree.own_value + visits * mean) / (visits + 1)
    untried = jnp.where(tree.likeliest > -jnp.inf, mixed, jnp.nan)
    high = jnp.fmax(_highest_child(tree, q), untried)
    low = jnp.fmin(-_highest_child(tree, -q), untried)
    scale = _VALUE_SCALE * (_VISIT_OFFSET + _highest_child(tree, tree.visits, 0))
    scale /= jnp.maximum(high - low, max(least_spread, 1e-8))
    return (q - _of_parent(tree, low)) * _of_parent(tree, scale), (mixed - low) * scale, visits


def _choices(tree: _Tree, bonus: jax.Array, rest: jax.Array, visits: jax.Array) -> jax.Array:
    """For each node, the child whose visits lag most behind the improved policy, or `_UNTRIED`."""
    logit, remainder = tree.prior + bonus, tree.remainder + rest
    top = jnp.maximum(_highest_child(tree, logit), remainder)
    weight = jnp.exp(logit - _of_parent(tree, top))
    whole = _sum_of_children(tree, weight) + jnp.exp(remainder - top)
    lag = weight / _of_parent(tree, whole) - tree.visits / (1 + _of_parent(tree, visits))
    most = _highest_child(tree, lag)
    lags_most = jnp.where(lag == _of_parent(tree, most), _numbers(tree), _UNTRIED)
    untried_lag = jnp.exp(tree.likeliest + rest - top) / whole
    return jnp.where(most >= untried_lag, _highest_child(tree, lags_most, _UNTRIED), _UNTRIED)


def _descend(tree: _Tree, following: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The node [B] whose choice is untried, and the nodes [M, B] from the root down to it.

    A node that its parent chooses points at that parent, and any other at itself. Each step doubles
    the pointers' reach, until those on the path all point at the root.
    """
    numbers = _numbers(tree)
    chosen = (_of_parent(tree, following) == numbers) & (tree.parent < numbers)
    above = jnp.where(chosen, tree.parent, numbers)
    for _ in range((len(above) - 2).bit_length()):
        above = look_up(above, above)
    return jnp.where(above == 0, numbers, 0).max(axis=0), above == 0
