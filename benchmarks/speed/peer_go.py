"""The Go peer: pgx and mctx as they come, around a float32 ResNet."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import mctx
from pgx.experimental import auto_reset
from pgx.go import Go

Evaluate = Callable[[Any, Any, jax.Array], tuple[jax.Array, jax.Array]]
"""`(params, pgx states, last actions) -> (logits, values)`"""


class ResNet(nn.Module):
    """AlphaGo Zero's shape: post-activation blocks, and two narrow heads."""

    channels: int
    blocks: int
    batch_norm: bool

    @nn.compact
    def __call__(self, observation: jax.Array) -> tuple[jax.Array, jax.Array]:
        def conv(x: jax.Array, channels: int, side: int) -> jax.Array:
            x = nn.Conv(channels, (side, side))(x)
            return nn.BatchNorm(use_running_average=True)(x) if self.batch_norm else x

        x = nn.relu(conv(observation.astype(jnp.float32), self.channels, 3))
        for _ in range(self.blocks):
            x = nn.relu(x + conv(nn.relu(conv(x, self.channels, 3)), self.channels, 3))
        widths = (2, 1) if self.batch_norm else (8, 8)  # Without it, narrow heads' ReLUs die.
        policy, value = (nn.relu(conv(x, width, 1)).reshape(len(x), -1) for width in widths)
        value = nn.Dense(1)(nn.relu(nn.Dense(self.channels)(value)))
        return nn.Dense(x.shape[1] ** 2 + 1)(policy), jnp.tanh(value[:, 0])

    @nn.nowrap
    def evaluate(self, params: Any, states: Any, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.apply(params, states.observation)


def masked(logits: jax.Array, states: Any) -> jax.Array:
    return jnp.where(states.legal_action_mask, logits, jnp.finfo(logits.dtype).min)


def search(
    env: Go,
    evaluate: Evaluate,
    simulations: int,
    params: Any,
    states: Any,
    last: jax.Array,
    key: jax.Array,
    temperature: float = 1.0,
) -> mctx.PolicyOutput:
    def expand(params: Any, _: jax.Array, actions: jax.Array, before: Any) -> tuple[Any, Any]:
        after = jax.vmap(env.step)(before, actions)
        logits, value = evaluate(params, after, actions)
        step = mctx.RecurrentFnOutput(
            reward=after.rewards[jnp.arange(len(actions)), before.current_player],
            discount=jnp.where(after.terminated, 0.0, -1.0),
            prior_logits=masked(logits, after),
            value=jnp.where(after.terminated, 0.0, value),
        )
        return step, after

    logits, value = evaluate(params, states, last)
    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
    return mctx.gumbel_muzero_policy(
        params, key, root, expand, simulations, ~states.legal_action_mask, gumbel_scale=temperature
    )


def start(env: Go, count: int, key: jax.Array) -> Any:
    return jax.jit(jax.vmap(env.init))(jax.random.split(key, count))


def self_play_move(
    env: Go, network: ResNet, simulations: int, params: Any, states: Any, key: jax.Array
) -> tuple[Any, jax.Array]:
    """One searched move on every board, with its policy target. A finished game starts again."""
    search_key, reset_key = jax.random.split(key)
    # `auto_reset` leaves the last game's flag on a new board, where it would stop the search.
    states = states.replace(terminated=jnp.zeros_like(states.terminated))
    found = search(env, network.evaluate, simulations, params, states, None, search_key)
    keys = jax.random.split(reset_key, len(found.action))
    return jax.vmap(auto_reset(env.step, env.init))(
        states, found.action, keys
    ), found.action_weights
