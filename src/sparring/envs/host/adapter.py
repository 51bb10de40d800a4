"""Gives any Gymnasium environment the observations and actions that the networks take."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.envs.spaces import ActionSpace, Continuous, Discrete, MultiDiscrete
from sparring.errors import InputError

Convert = Callable[[Any], Any]
_FLAT = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def adapt_observations(space: gym.Space[Any]) -> tuple[gym.Space[Any], Convert]:
    """Images stay, dictionaries and tuples become dictionaries, all else a float32 vector.

    A discrete value becomes one-hot. The function returns new arrays, as an environment may write
    its next observation over its last.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        parts = {key: adapt_observations(part) for key, part in items}
        return (
            spaces.Dict({str(key): part for key, (part, _) in parts.items()}),
            lambda value: {str(key): convert(value[key]) for key, (_, convert) in parts.items()},
        )
    if not isinstance(space, _FLAT):
        raise InputError(
            f"An observation of the kind {type(space).__name__} cannot be given to a network. "
            "Register a wrapper of the environment that drops it or turns it into numbers."
        )
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3):
        shape = (*space.shape, 1)[:3]
        image = spaces.Box(0, 255, shape, np.uint8)
        return image, lambda value: np.array(value, np.uint8).reshape(shape)
    vector = spaces.Box(-np.inf, np.inf, (spaces.flatdim(space),), np.float32)
    if isinstance(space, spaces.Box):
        return vector, lambda value: np.array(value, np.float32).ravel()
    return vector, lambda value: np.array(spaces.flatten(space, value), np.float32)


def adapt_actions(space: gym.Space[Any]) -> tuple[ActionSpace, Convert]:
    """The space that the policy acts in, and the function from its actions to the environment's."""
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n)), lambda action: int(action + space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return (
            MultiDiscrete(tuple(space.nvec.ravel().tolist())),
            lambda action: (action.reshape(space.shape) + space.start).astype(space.dtype),
        )
    if isinstance(space, spaces.MultiBinary):
        return (
            MultiDiscrete((2,) * spaces.flatdim(space)),
            lambda action: action.reshape(space.shape).astype(space.dtype),
        )
    if isinstance(space, spaces.Box) and np.issubdtype(space.low.dtype, np.floating):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return (
            Continuous(low, high),
            lambda action: np.asarray(
                np.clip(action.reshape(space.shape), space.low, space.high), space.dtype
            ),
        )
    raise InputError(
        f"The action space {space} is not supported. Register a wrapper of the environment whose "
        "actions are Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )


class Adapter(gym.Wrapper[Any, Any, Any, Any]):
    """Of `info`, only `success` is kept: vector environments fail on entries that vary in type."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space, self._observe = adapt_observations(env.observation_space)
        self.actions, self._act = adapt_actions(env.action_space)
        match self.actions:
            case Discrete(count):
                self.action_space = spaces.Discrete(count)
            case MultiDiscrete(counts):
                self.action_space = spaces.MultiDiscrete(list(counts))
            case Continuous(low, _):
                self.action_space = spaces.Box(-np.inf, np.inf, (len(low),), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._observe(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._act(action))
        success = info.get("success", info.get("is_success"))
        kept = {} if success is None else {"success": float(success)}
        return self._observe(observation), reward, terminated, truncated, kept
