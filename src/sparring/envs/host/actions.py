"""From a policy's actions to those that an environment's `step` takes."""

from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.envs.spaces import ActionSpace, Continuous, Discrete, MultiDiscrete
from sparring.errors import InputError


def policy_space(space: gym.Space[Any]) -> ActionSpace:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return MultiDiscrete((2,) * spaces.flatdim(space))
    if isinstance(space, spaces.Box) and np.issubdtype(space.low.dtype, np.floating):
        return Continuous(tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist()))
    raise InputError(
        f"The action space {space} is not supported. Add one of env.wrappers whose actions are "
        "Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )


def decode(space: Any, actions: Any, xp: ModuleType = np) -> Any:
    """A batch of the policy's actions, as members of `space`. JAX gives 32 bits at most."""
    actions = actions.reshape(actions.shape[0], *space.shape)
    dtype = space.dtype
    if xp is not np and dtype.itemsize > 4:
        dtype = np.dtype(f"{dtype.kind}4")
    if isinstance(space, spaces.Box):
        low, high = _within(space.low, dtype, np.inf), _within(space.high, dtype, -np.inf)
        return xp.clip(actions, low, high).astype(dtype)
    return (actions + getattr(space, "start", 0)).astype(dtype)


def _within(bound: np.ndarray, dtype: Any, inwards: float) -> np.ndarray:
    """In fewer bits, a bound must not round outwards."""
    if bound.dtype == dtype:
        return bound
    with np.errstate(over="ignore"):
        near = bound.astype(dtype)
    outside = near < bound if inwards > 0 else near > bound
    return np.where(outside, np.nextafter(near, np.array(inwards, dtype)), near)
