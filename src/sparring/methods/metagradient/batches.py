"""The experience that one gradient is computed from."""

from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting.actor import Actor
from sparring.acting.rollouts import Actors, episode_metrics, step_keys
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics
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
    actor: Actor, settings: Rollouts, params: Tree, actors: Actors, key: jax.Array
) -> tuple[Actors, Trajectories]:
    """Experience is data: no gradient flows from it to the policy that gathered it."""
    length, count = settings.count * settings.steps, len(actors.first)
    action_key, env_key = jax.random.split(key)
    # They are drawn at once, since on a CPU a draw in every step costs more than a small policy.
    draws = jax.random.uniform(action_key, (length, count))
    keys = draws[None], step_keys(env_key, length, count)[1][None]
    actors, (rollout, *_) = actor.unroll(jax.lax.stop_gradient(params), actors, keys)

    def side_by_side(leaf: jax.Array) -> jax.Array:
        return leaf.reshape(count * settings.count, settings.steps, *leaf.shape[2:]).swapaxes(0, 1)

    return actors, Trajectories(
        observation=side_by_side(rollout.observation),
        action=side_by_side(rollout.action),
        reward=side_by_side(rollout.reward) * settings.reward_scale,
        terminated=side_by_side(rollout.terminated),
        truncated=side_by_side(rollout.truncated),
        final_observation=side_by_side(rollout.final_observation),
        episodes=episode_metrics(rollout),
    )
