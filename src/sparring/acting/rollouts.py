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
    """T steps of B environments, across the ends of episodes. In a `Gathered`, B comes first."""

    observation: Observation
    """What each action answered, [T, B, ...]."""
    first: Any
    """Whether the observation is the first of its episode, [T, B]."""
    action: Any
    """The action that was taken, [T, B, ...]."""
    reward: Any
    """The reward for that action, [T, B]."""
    terminated: Any
    """Whether the episode truly ended with that action, [T, B]."""
    truncated: Any
    """Whether a time limit cut the episode off after that action, [T, B]."""
    final_observation: Observation
    """Where the action led before any reset, [T, B, ...], or None if that was not kept."""
    final_value: Any
    """The value of `final_observation` where `truncated`, [T, B], if it was appraised."""
    extras: Tree
    """What `act` gave beside each action, [T, B, ...]."""
    episodes: dict[str, Any]
    """The `return`, `length` and `success` [T, B] where an episode ends, and NaN elsewhere."""
    idle: Any = None
    """Flags [T, B] for steps that only reset the environment, or in which its process died. They
    must not be learned from. It is None if there can be no such steps."""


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
