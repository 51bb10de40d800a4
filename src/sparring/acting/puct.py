"""AlphaZero's PUCT search for two players, by mctx."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import mctx

from sparring.acting.search import ILLEGAL, Expand, Found, turn_sign


def search(
    expand: Expand,
    positions: Any,
    logits: jax.Array,  # [B, A]
    value: jax.Array,  # [B]
    legal: jax.Array,  # [B, A]
    key: jax.Array,
    simulations: int,
    temperature: float,
    dirichlet_alpha: float | None,  # Of the noise at the root, if any.
) -> Found:
    found = mctx.muzero_policy(
        None,
        key,
        mctx.RootFnOutput(prior_logits=logits, value=value, embedding=positions),
        partial(recurrent_fn, expand),
        simulations,
        ~legal,
        qtransform=_mean_or_zero,
        dirichlet_fraction=0.25 if dirichlet_alpha else 0.0,
        dirichlet_alpha=dirichlet_alpha or 1.0,
        pb_c_init=1.5,
        temperature=max(temperature, 1e-3),
    )
    tree = found.search_tree
    visits, values = tree.children_visits[:, 0], tree.node_values[:, 0]
    return Found(found.action, found.action_weights, visits, values)


def recurrent_fn(
    expand: Expand, _params: None, _key: jax.Array, actions: jax.Array, before: Any
) -> tuple[mctx.RecurrentFnOutput, Any]:
    after, logits, value = expand(before, actions)
    reward, discount = jnp.zeros_like(value), turn_sign(before, after).astype(value.dtype)
    return mctx.RecurrentFnOutput(
        reward=reward, discount=discount, prior_logits=logits, value=value
    ), after


def _mean_or_zero(tree: mctx.Tree, node: jax.Array) -> jax.Array:
    """PUCT's Q: 0 for an unvisited move. mctx masks the root alone, so illegal moves sink here."""
    q = jnp.where(tree.children_visits[node] > 0, tree.qvalues(node), 0.0)
    return jnp.where(tree.children_prior_logits[node] > ILLEGAL / 2, q, ILLEGAL)
