"""Acting in many environments for a fixed number of steps: the data, and the pure functions.

Where several agents share an environment, rewards, values and returns have its `reward_shape` as
further axes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.base import Environment, Observation, Transition
from sparring.envs.compiled import CompiledEnvironment
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics

Act = Callable[[Tree, Observation, jax.Array, jax.Array], tuple[jax.Array, Tree, Tree]]
"""`(memory, observation, first, key) -> (action, memory, extras)`.

`first` [B] marks an episode's first observation; the agent clears its own memory. `extras`, such
as values and log-probabilities, are kept in the rollout.
"""
Appraise = Callable[[Tree, Observation], jax.Array]
"""`(memory, observation) -> value` [B] of one more observation of the same episode."""
StepKeys = tuple[Tree, jax.Array]
"""What `act` is given as its key [T, ...], and the environments' keys [T, B, 2]."""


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
    idle: Any = None  # [T, B], where a step only reset the environment, if any can


def fresh_actors(
    env: Environment, env_state: Tree, observation: Observation, memory: Tree, count: int
) -> Actors:
    """Agents at the first observations of their episodes."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    returns, lengths = np.zeros((count, *env.reward_shape), dtype), np.zeros(count, dtype)
    return Actors(env_state, observation, np.ones(count, bool), memory, returns, lengths)


def start_actors(env: Environment, memory: Tree, key: jax.Array, count: int) -> Actors:
    """Pure: begins an episode in each of `count` copies of a compiled environment."""
    states, observation = env.as_compiled().reset_all(jax.random.split(key, count))
    fresh = fresh_actors(env, states, observation, memory, count)
    actors: Actors = jax.tree.map(jnp.asarray, fresh)
    return actors


def advance(
    before: Actors,
    acted: tuple[Any, Tree, Tree],
    env_state: Tree,
    transition: Transition,
    final_value: Any,
    idle: np.ndarray | None = None,
) -> tuple[Actors, Rollout]:
    """The book-keeping of one step, in NumPy or in JAX, whichever the transition is in."""
    action, memory, extras = acted
    ended = transition.terminated | transition.truncated
    counted = ended if idle is None else ended & ~idle
    choose = np.where if isinstance(ended, np.ndarray) else jnp.where

    def where(rows: Any, these: Any, others: Any) -> Any:
        return choose(rows.reshape(-1, *[1] * (these.ndim - 1)), these, others)

    total, length = before.episode_return + transition.reward, before.episode_length + 1
    scores = {"return": total, "length": length, "success": transition.success}
    after = before._replace(
        env_state=env_state,
        observation=transition.observation,
        first=ended,
        memory=memory,
        episode_return=where(~ended, total, 0),
        episode_length=where(~ended, length, 0),
    )
    return after, Rollout(
        observation=before.observation,
        first=before.first,
        action=action,
        reward=transition.reward,
        terminated=transition.terminated,
        truncated=transition.truncated,
        final_observation=transition.final_observation,
        final_value=final_value,
        extras=extras,
        episodes={name: where(counted, score, np.nan) for name, score in scores.items()},
        idle=idle,
    )


def roll_out(
    env: CompiledEnvironment,
    act: Act,
    actors: Actors,
    key: jax.Array,
    steps: int,
    distribution_and_value: Appraise | None = None,
) -> tuple[Actors, Rollout]:
    """Pure. Fields of the rollout that the caller does not use cost nothing once compiled."""
    keys = step_keys(key, steps, actors.first.shape[0])
    return roll_out_with_keys(env, act, actors, keys, distribution_and_value)


def step_keys(key: jax.Array, steps: int, count: int) -> StepKeys:
    """All at once: for a few small environments, splitting keys costs more than stepping."""

    def split(key: jax.Array) -> StepKeys:
        act_key, env_key = jax.random.split(key)
        return act_key, jax.vmap(jax.random.split)(jax.random.split(env_key, count))

    return jax.vmap(split)(jax.random.split(key, steps))


def roll_out_with_keys(
    env: CompiledEnvironment,
    act: Act,
    actors: Actors,
    keys: StepKeys,
    distribution_and_value: Appraise | None,
) -> tuple[Actors, Rollout]:
    """`roll_out` with keys, or other random numbers for `act`, that the caller has drawn."""

    def step(actors: Actors, keys: StepKeys) -> tuple[Actors, Rollout]:
        act_key, env_keys = keys
        action, memory, _ = acted = act(actors.memory, actors.observation, actors.first, act_key)
        env_state, transition = env.step_all(actors.env_state, action, env_keys)
        final_value = zeros = jnp.zeros_like(transition.reward)
        if distribution_and_value is not None:
            # Time limits are rare, and appraising costs as much as acting.
            final_value = jax.lax.cond(
                transition.truncated.any(),
                lambda: distribution_and_value(memory, transition.final_observation).astype(
                    zeros.dtype
                ),
                lambda: zeros,
            )
        return advance(actors, acted, env_state, transition, final_value)

    return jax.lax.scan(step, actors, keys)


def swap_leading(tree: Tree) -> Tree:
    """From [T, B, ...] to [B, T, ...], or back."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


def episode_metrics(rollout: Rollout) -> Metrics:
    """Means over the episodes that ended in the rollout; NaN if none did."""
    return {name: jnp.nanmean(scores) for name, scores in rollout.episodes.items()}
