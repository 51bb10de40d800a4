"""Finds an environment's mask of legal actions, and puts it into the observation."""

from collections.abc import Mapping
from typing import Any, Literal, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import MASK
from sparring.envs.host.actions import array_spaces, policy_space
from sparring.envs.host.returns import checked_reset, checked_return
from sparring.envs.spaces import choices

Source = Literal["observation", "nested", "info", "method"]
_METHOD = "action_masks"
_WHERE = {
    "observation": f"the observation is no Dict with the key '{MASK}'",
    "info": f"the info of reset() has no '{MASK}'",
    "method": f"the environment has no method {_METHOD}()",
}


def mask_source(env: gym.Env[Any, Any], setting: str) -> Source | None:
    """Where the mask is, given `env.action_mask`. It may reset the environment."""
    if setting == "none":
        return None
    if all(getattr(part.dtype, "kind", None) == "f" for part in array_spaces(env.action_space)):
        if setting != "auto":
            raise InputError(f"env.action_mask={setting}, but continuous actions have no mask.")
        return None
    parts = env.observation_space.spaces if isinstance(env.observation_space, spaces.Dict) else {}
    if setting in ("auto", "observation") and MASK in parts:
        if isinstance(parts[MASK], spaces.Dict | spaces.Tuple):
            _require_size(env, flat_mask(env.action_space, parts[MASK].sample()).size)
            return "nested"
        _require_size(env, shape[0] if len(shape := parts[MASK].shape or ()) == 1 else 0)
        return "observation"
    if setting in ("auto", "info") and MASK in checked_reset(env.reset(seed=0))[1]:
        return "info"
    if setting in ("auto", "method") and env.has_wrapper_attr(_METHOD):
        return "method"
    if setting != "auto":
        raise InputError(f"env.action_mask={setting}, but {_WHERE[setting]}.")
    return None


def _require_size(env: gym.Env[Any, Any], size: int) -> None:
    if not (needed := sum(choices(policy_space(env.action_space)))):
        raise InputError(
            f"The environment has an action mask, but {env.action_space} has so many values that "
            "it is learned as an amount. Declare it as MultiDiscrete, or set env.action_mask=none."
        )
    if size != needed:
        raise InputError(
            f"The action mask must be one flat array of {needed} flags for {env.action_space}. "
            "To do without it, set env.action_mask=none."
        )


def with_flat_mask(env: gym.Env[Any, Any], source: Source | None) -> gym.Env[Any, Any]:
    """The environment with its mask, if it has one, as one array in the observation."""
    if source in ("info", "method"):
        return MaskInObservation(env, source)
    if source != "nested":
        return env
    assert isinstance(env.observation_space, spaces.Dict)
    flags = spaces.MultiBinary(sum(choices(policy_space(env.action_space))))
    return gym.wrappers.TransformObservation(
        env,
        lambda seen: {**seen, MASK: flat_mask(env.action_space, seen[MASK])},
        spaces.Dict(list({**env.observation_space.spaces, MASK: flags}.items())),
    )


class MaskInObservation(gym.Wrapper[Any, Any, Any, Any]):
    """A Dict gains the mask; any other observation goes under `observation`, beside it."""

    def __init__(self, env: gym.Env[Any, Any], source: Source) -> None:
        super().__init__(env)
        self._method = env.get_wrapper_attr(_METHOD) if source == "method" else None
        self._all = np.ones(sum(choices(policy_space(env.action_space))), bool)
        self._is_dict = isinstance(env.observation_space, spaces.Dict)
        mask = spaces.MultiBinary(self._all.size)
        self.observation_space = spaces.Dict(self._beside(env.observation_space, mask))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = checked_reset(self.env.reset(seed=seed, options=options))
        return self._beside(observation, self._mask(info)), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_return(self.env.step(action))
        # Nobody acts after an end, so an environment need not have a mask there.
        unmasked = terminated or (truncated and not (self._method or MASK in info))
        mask = self._all if unmasked else self._mask(info)
        return self._beside(observation, mask), reward, terminated, truncated, info

    def _beside(self, observation: Any, mask: Any) -> dict[str, Any]:
        return {**(observation if self._is_dict else {"observation": observation}), MASK: mask}

    def _mask(self, info: dict[str, Any]) -> np.ndarray:
        if not self._method and MASK not in info:
            raise InputError(f"The info of reset() has '{MASK}', so that of each step needs it.")
        mask = self._method() if self._method else info[MASK]
        flat = flat_mask(self.action_space, mask)
        if flat.size != self._all.size:
            _require_size(self.env, flat.size)
        return flat


def flat_mask(space: Any, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """From a flat mask, or one nested as `space.sample` takes it, where None allows everything."""
    if mask is None:
        return np.ones((*batch, _flags(space)), bool)
    if isinstance(mask, Mapping):
        if not (isinstance(space, spaces.Dict) and mask.keys() <= space.spaces.keys()):
            raise InputError(f"The action mask has the keys {list(mask)}, unlike {space}.")
        parts = [(part, mask.get(key)) for key, part in space.items()]
    elif getattr(mask, "dtype", object) != object or all(map(np.isscalar, mask)):  # noqa: E721
        return np.asarray(mask).reshape(*batch, -1)
    elif isinstance(space, spaces.Tuple) and len(space) == len(mask):
        parts = list(zip(space, mask, strict=True))
    else:
        return np.concatenate([flat_mask(None, each, batch) for each in mask], axis=-1)
    flat = [flat_mask(part, each, batch) for part, each in parts]
    for (part, _), each in zip(parts, flat, strict=True):
        if each.shape[-1] != _flags(part):
            raise InputError(
                f"The action mask has {each.shape[-1]} flags for {part}. Give it {_flags(part)}, "
                "one for each value of each choice."
            )
    return np.concatenate(flat, axis=-1)


def _flags(space: Any) -> int:
    if space is None:
        raise InputError("The action mask has None among the arrays of one space. Give its flags.")
    return sum(choices(policy_space(space)))
