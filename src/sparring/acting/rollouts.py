"""What acting in many environments for a fixed number of steps takes and gives.

Where several agents share an environment, rewards, values and returns have its `reward_shape` as
further axes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics

StepKeys = tuple[Tree, jax.Array]
"""What `act` is given as its key [T, ...], and the environments' keys [T, B] or [T, B, 2]."""


class Actors(NamedTuple):
    """B agents between two steps: what goes on from one rollout to the next."""

    env_state: Tree  # [B, ...], None if the environments are on the host
    observation: Observation  # [B, ...]
    first: Any  # [B]
    memory: Tree  # [B, ...]
    episode_return: Any  # [B], undiscounted, so far
    episode_length: Any  # [B]
    learner_state: Tree = None  # [B, ...], the learner's own, which acting passes on
    replay: Tree = None  # [B, ...], the steps that are kept for a replay, if there is one


class Rollout(NamedTuple):
    """T steps of B environments, across the ends of episodes."""

    observation: Observation  # [T, B, ...], what the action answered
    first: Any  # [T, B]
    action: Any  # [T, B, ...]
    reward: Any  # [T, B]
    terminated: Any  # [T, B]
    truncated: Any  # [T, B]
    final_observation: Observation  # [T, B, ...], where the action led; None if it was not kept
    final_value: Any  # [T, B], of `final_observation` where `truncated`, if it was appraised
    extras: Tree  # [T, B, ...], what `act` gave beside each action
    episodes: dict[str, Any]  # [T, B]: `return`, `length`, `success` where one ends, else NaN
    idle: Any = None  # [T, B], where a step only reset the environment or its process died


def step_keys(key: jax.Array, steps: int, count: int) -> StepKeys:
    """All at once: for a few small environments, splitting keys costs more than stepping."""

    def split(key: jax.Array) -> StepKeys:
        act_key, env_key = jax.random.split(key)
        return act_key, jax.vmap(jax.random.split)(jax.random.split(env_key, count))

    return jax.vmap(split)(jax.random.split(key, steps))


def swap_leading(tree: Tree) -> Tree:
    """From [T, B, ...] to [B, T, ...], or back."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


def episode_metrics(rollout: Rollout) -> Metrics:
    """Means over the episodes that ended in the rollout; NaN if none did."""
    return {name: jnp.nanmean(scores) for name, scores in rollout.episodes.items()}
