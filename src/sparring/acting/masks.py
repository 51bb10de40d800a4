"""Keeps a method that knows nothing of masks to the legal actions.

Its illegal choice is replaced by the nearest legal one: in training, at the gate and when served.
The method learns from the choice that it made, so to it the replacement is part of the task.
"""

import copy
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.episodes import Policy
from sparring.envs.base import MASK, Environment, Observation, Transition, VectorEnv
from sparring.envs.spaces import ActionSpace, Discrete, choices


def nearest_legal(space: ActionSpace, actions: Any, mask: Any, xp: ModuleType = jnp) -> Any:
    """`actions` [B, ...] as they are where `mask` [B, flags] allows them."""
    columns = actions[:, None] if isinstance(space, Discrete) else actions
    legal, start = [], 0
    for index, count in enumerate(choices(space)):
        distance = abs(xp.arange(count) - columns[:, index : index + 1].astype("int32"))
        allowed = mask[:, start : start + count] != 0
        legal.append(xp.argmin(xp.where(allowed, distance, 2**30), axis=1).astype(actions.dtype))
        start += count
    if isinstance(space, Discrete):
        return legal[0]
    return xp.concatenate([*(each[:, None] for each in legal), columns[:, len(legal) :]], axis=1)


class WithoutMask(Environment):
    """An environment as it was before its mask was put into the observation."""

    def __init__(self, whole: Environment) -> None:
        assert whole.interface
        self.whole, self.hide = whole, whole.interface.without_mask
        self.actions, self.description = whole.actions, whole.description
        names = whole.one_hot - {MASK}
        if self.hide(whole.observation) is whole.observation.get("observation"):
            names = frozenset(name.removeprefix("observation").lstrip("/") for name in names)
        self.one_hot = names

    @property
    def observation(self) -> Any:
        return self.hide(self.whole.observation)

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        return _Copies(self, self.whole.open(count, render=render))

    def open_for_training(self, count: int) -> VectorEnv:
        return _Copies(self, self.whole.open_for_training(count))


class _Copies(VectorEnv):
    def __init__(self, env: WithoutMask, copies: VectorEnv) -> None:
        self._env, self._copies = env, copies

    def reset(self, seeds: Sequence[int]) -> Observation:
        return self._noted(self._copies.reset(seeds))

    def step(self, actions: np.ndarray) -> Transition:
        step = self._copies.step(nearest_legal(self._env.actions, actions, self._mask, np))
        final = self._env.hide(step.final_observation)
        return step._replace(observation=self._noted(step.observation), final_observation=final)

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        return self._copies.info(keys)

    def idle(self) -> np.ndarray | None:
        return self._copies.idle()

    def lost(self) -> np.ndarray | None:
        return self._copies.lost()

    def close(self) -> None:
        self._copies.close()

    def _noted(self, observation: Observation) -> Observation:
        self._mask = observation[MASK]
        return self._env.hide(observation)


def as_taken_by(method: Any, env: Environment) -> Environment:
    """`env`, or `WithoutMask` of it if the on-policy `method` can act on that alone."""
    if not (env.interface and env.interface.mask_is_added) or _can_act(method, env):
        return env
    plain = WithoutMask(env)
    return plain if _can_act(method, plain) else env


def _can_act(method: Any, env: Environment) -> bool:
    trial = copy.copy(method)
    trial.env = env

    def act(key: jax.Array) -> Any:
        policy = trial.acting(False)
        seen = jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape), leaf.dtype), env.observation)
        return policy.act(trial.initial_state(key).params, policy.initial_carry(1), seen, key)

    try:
        jax.eval_shape(act, jax.random.key(0))
    except Exception:  # noqa: BLE001 - if neither form suits, its first real use raises this again
        return False
    return True


def keeping_to_mask(policy: Policy, taken: Environment) -> Policy:
    """For a policy of the environment that `as_taken_by` gave. The result takes the mask."""
    env, hide = (
        (taken.whole, taken.hide) if isinstance(taken, WithoutMask) else (taken, lambda x: x)
    )
    if not (env.masked and choices(env.actions)):
        return policy
    return policy.adapted(
        hide,
        lambda action, seen: nearest_legal(env.actions, action, seen[MASK]),
        observation=env.observation,
    )
