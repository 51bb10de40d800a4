"""Spaces that a recipe declares, read exactly as a Gymnasium environment's are."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import Observation, VectorEnv
from sparring.envs.host.environment import GymnasiumEnvironment
from sparring.envs.host.observations import Part, map_parts

_EXAMPLES = 8


def _space(declared: Any) -> gym.Space[Any]:
    """From a `Space`, or a dictionary of them."""
    if isinstance(declared, dict):
        return spaces.Dict({name: _space(declared[name]) for name in sorted(declared)})
    space: gym.Space[Any] = declared.built()
    return space


def _no_simulator() -> InputError:
    return InputError(
        "With env.name=spaces there is no simulator to act in. Name one in `env`, or call the "
        "policy yourself, with `sparring.load_policy` or `sparring serve`."
    )


class _Declared(gym.Env[Any, Any]):
    def __init__(self, observation: Any, action: Any) -> None:
        self.observation_space, self.action_space = _space(observation), _space(action)

    def action_masks(self) -> np.ndarray:
        """It only marks the place of a mask, which logs and clients supply."""
        raise _no_simulator()


class SpacesEnvironment(GymnasiumEnvironment):
    def __init__(self, observation: Any, action: Any, masked: bool, grids: str | None) -> None:
        super().__init__(
            lambda render: _Declared(observation, action),
            "spaces",
            0,
            None,
            action_mask="method" if masked else "none",
            stacked_frames=True,
            grids=grids or "auto",
        )

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        raise _no_simulator()

    def open_for_training(self, count: int) -> VectorEnv:
        raise _no_simulator()

    def examples(self) -> Iterator[Observation]:
        for seed in range(_EXAMPLES):

            def drawn(part: Part, seed: int = seed) -> np.ndarray:
                part.space.seed(seed)
                value = np.ones(part.shape) if part.kind == "mask" else part.space.sample()
                return np.array([value], part.dtype)

            yield map_parts(drawn, self.interface.for_rules().parts)
