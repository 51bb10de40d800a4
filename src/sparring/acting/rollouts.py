"""Acting in many environments for a fixed number of steps, across the ends of episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.base import Observation, Transition, VectorEnv
from sparring.envs.compiled import CompiledEnvironment
from sparring.errors import InputError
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
    kept: Tree = None  # [B, ...], the learner's own, which acting passes on


class Rollout(NamedTuple):
    observation: Observation  # [T, B, ...], what the action answered
    first: Any  # [T, B]
    action: Any  # [T, B, ...]
    reward: Any  # [T, B]
    terminated: Any  # [T, B]
    truncated: Any  # [T, B]
    final_observation: Observation  # [T, B, ...], where the action led; None if it was not kept
    final_value: Any  # [T, B], of `final_observation` where `truncated`, if it was appraised
    extras: Tree  # [T, B, ...]
    episodes: dict[str, Any]  # [T, B]: `return`, `length`, `success` where one ends, else NaN
    idle: Any = None  # [T, B], where a step only reset the environment, if any can


def _fresh(env_state: Tree, observation: Observation, memory: Tree, count: int) -> Actors:
    zeros = np.zeros(count, jax.dtypes.canonicalize_dtype(float))
    return Actors(env_state, observation, np.ones(count, bool), memory, zeros, zeros.copy())


def start_actors(env: CompiledEnvironment, memory: Tree, key: jax.Array, count: int) -> Actors:
    if not isinstance(env, CompiledEnvironment):
        raise InputError(
            "This method acts with start_actors and roll_out, which need an environment written "
            "in JAX. Base its trainer on sparring.api.RolloutTrainer, which takes any."
        )
    env_state, observation = env.reset_all(jax.random.split(key, count))
    actors: Actors = jax.tree.map(jnp.asarray, _fresh(env_state, observation, memory, count))
    return actors


def start_host_actors(batch: VectorEnv, memory: Tree, seeds: list[int]) -> Actors:
    return _fresh(None, batch.reset(seeds), memory, len(seeds))


def _advance(
    before: Actors,
    acted: tuple[Any, Tree, Tree],
    env_state: Tree,
    transition: Transition,
    final_value: Any,
    where: Callable[..., Any],
) -> tuple[Actors, Rollout]:
    """The book-keeping of one step, in NumPy or JAX according to `where`."""
    action, memory, extras = acted
    ended = transition.terminated | transition.truncated
    total, length = before.episode_return + transition.reward, before.episode_length + 1
    scores = {"return": total, "length": length, "success": transition.success}
    after = Actors(
        env_state=env_state,
        observation=transition.observation,
        first=ended,
        memory=memory,
        episode_return=where(ended, 0, total),
        episode_length=where(ended, 0, length),
        kept=before.kept,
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
        episodes={name: where(ended, score, np.nan) for name, score in scores.items()},
    )


def roll_out(
    env: CompiledEnvironment,
    act: Act,
    actors: Actors,
    key: jax.Array,
    steps: int,
    appraise: Appraise | None = None,
) -> tuple[Actors, Rollout]:
    """Pure. Fields of the rollout that the caller does not use cost nothing once compiled."""
    keys = step_keys(key, steps, actors.first.shape[0])
    return roll_out_with_keys(env, act, actors, keys, appraise)


def step_keys(key: jax.Array, steps: int, count: int) -> StepKeys:
    """All at once: for a few small environments, splitting keys costs more than stepping."""

    def split(key: jax.Array) -> StepKeys:
        act_key, env_key = jax.random.split(key)
        return act_key, jax.vmap(jax.random.split)(jax.random.split(env_key, count))

    return jax.vmap(split)(jax.random.split(key, steps))


def roll_out_with_keys(
    env: CompiledEnvironment, act: Act, actors: Actors, keys: StepKeys, appraise: Appraise | None
) -> tuple[Actors, Rollout]:
    def step(actors: Actors, keys: StepKeys) -> tuple[Actors, Rollout]:
        act_key, env_keys = keys
        action, memory, _ = acted = act(actors.memory, actors.observation, actors.first, act_key)
        env_state, transition = env.step_all(actors.env_state, action, env_keys)
        final_value = zeros = jnp.zeros_like(transition.reward)
        if appraise is not None:
            # Time limits are rare, and appraising costs as much as acting.
            final_value = jax.lax.cond(
                transition.truncated.any(),
                lambda: appraise(memory, transition.final_observation).astype(zeros.dtype),
                lambda: zeros,
            )
        return _advance(actors, acted, env_state, transition, final_value, jnp.where)

    return jax.lax.scan(step, actors, keys)


def roll_out_on_host(
    batch: VectorEnv,
    act: Act,
    actors: Actors,
    keys: Any,
    appraise: Appraise,
    keep_final: bool = False,
) -> tuple[Actors, Rollout]:
    """One step for each of `keys`, in NumPy arrays. `act` and `appraise` should be compiled."""
    steps = []
    for key in keys:
        action, memory, extras = act(actors.memory, actors.observation, actors.first, key)
        action, extras = jax.tree.map(np.asarray, (action, extras))
        idle, transition = batch.idle(), batch.step(action)
        final_value = np.zeros_like(transition.reward)
        if transition.truncated.any():
            final_value = np.asarray(appraise(memory, transition.final_observation))
        if not keep_final:  # Keeping final observations doubles the size of a rollout of images.
            transition = transition._replace(final_observation=None)
        acted = (action, memory, extras)
        actors, step = _advance(actors, acted, None, transition, final_value, np.where)
        if idle is not None:
            episodes = {name: np.where(idle, np.nan, each) for name, each in step.episodes.items()}
            step = step._replace(episodes=episodes, idle=idle)
        steps.append(step)
    return actors, jax.tree.map(lambda *leaves: np.stack(leaves), *steps)


def swap_leading(tree: Tree) -> Tree:
    """From [T, B, ...] to [B, T, ...], or back."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


def episode_metrics(rollout: Rollout) -> Metrics:
    """Means over the episodes that ended in the rollout; NaN if none did."""
    return {name: jnp.nanmean(scores) for name, scores in rollout.episodes.items()}
