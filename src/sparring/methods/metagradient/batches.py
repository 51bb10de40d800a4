"""The experience that one gradient is computed from."""

from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting.rollouts import (
    Actors,
    episode_metrics,
    roll_out_with_keys,
    step_keys,
)
from sparring.envs.compiled import CompiledEnvironment
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics
from sparring.methods.metagradient.agent import MetaAgent
from sparring.methods.metagradient.settings import Rollouts


class Trajectories(NamedTuple):
    """N is the number of environments times `rollout.count`."""

    observation: jax.Array  # [T, N, ...]
    action: jax.Array  # [T, N]
    reward: jax.Array  # [T, N], scaled
    terminated: jax.Array  # [T, N]
    truncated: jax.Array  # [T, N]
    final_observation: jax.Array  # [T, N, ...], where the action led, before any reset
    episodes: Metrics  # means over the episodes that ended


def pick(
    logits: jax.Array,  # [B, A]
    draw: jax.Array,  # [B], uniform in [0, 1)
) -> jax.Array:
    """Samples actions by inverting the cumulative distribution."""
    columns = list(logits.T)
    largest = reduce(jnp.maximum, columns)
    *edges, total = accumulate(jnp.exp(column - largest) for column in columns)
    return sum((draw * total >= edge for edge in edges), jnp.zeros(len(draw), jnp.int32))


def sample_batch(
    env: CompiledEnvironment,
    agent: MetaAgent,
    settings: Rollouts,
    params: Tree,
    discount: Any,
    actors: Actors,
    key: jax.Array,
) -> tuple[Actors, Trajectories]:
    """Experience is data: no gradient flows from it to the policy that gathered it."""
    params, discount = jax.lax.stop_gradient((params, discount))

    length = settings.count * settings.steps
    action_key, env_key = jax.random.split(key)
    # Drawn at once: on a CPU, a draw in every step costs more than a small policy does.
    draws = jax.random.uniform(action_key, (length, len(actors.first)))
    _, env_keys = step_keys(env_key, length, len(actors.first))

    def act(memory: Tree, observation: jax.Array, first: jax.Array, draw: jax.Array) -> Any:
        return pick(agent.policy(params, observation, discount).logits, draw), memory, ()

    def side_by_side(leaf: jax.Array) -> jax.Array:
        rollouts = leaf.reshape(settings.count, settings.steps, *leaf.shape[1:])
        return jnp.moveaxis(rollouts, 0, 2).reshape(settings.steps, -1, *leaf.shape[2:])

    actors, rollout = roll_out_with_keys(env, act, actors, (draws, env_keys), None)
    return actors, Trajectories(
        observation=side_by_side(rollout.observation),
        action=side_by_side(rollout.action),
        reward=side_by_side(rollout.reward) * settings.reward_scale,
        terminated=side_by_side(rollout.terminated),
        truncated=side_by_side(rollout.truncated),
        final_observation=side_by_side(rollout.final_observation),
        episodes=episode_metrics(rollout),
    )
