"""A Gymnasium environment behind the interface that all environments share."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from sparring.envs.base import Batch, Environment
from sparring.envs.host.adapter import Adapter
from sparring.envs.host.batches import LocalBatch, WorkerBatch, blaming
from sparring.envs.host.settings import HostSettings

Make = Callable[[bool], gym.Env[Any, Any]]
"""`render -> environment`. Only a module's function, or a partial of one, can reach workers."""


def _adapted(make: Make, time_limit: int | None, render: bool) -> Adapter:
    env = make(render)
    return Adapter(gym.wrappers.TimeLimit(env, time_limit) if time_limit else env)


class GymnasiumEnvironment(Environment):
    def __init__(self, make: Make, settings: HostSettings) -> None:
        self._make = partial(_adapted, make, settings.time_limit)
        self._settings = settings
        with blaming(settings.label), closing(self._make(False)) as probe:
            self.actions, self._space = probe.actions, probe.observation_space
            self._drawable = "rgb_array" in probe.metadata.get("render_modes", ())
        self.description = (
            f"The task is `{settings.label}`. Images are given as they come, in uint8; any other "
            "observation as a flat float32 vector, with discrete values one-hot."
        )

    @cached_property
    def observation(self) -> Any:
        import jax

        def shapes(space: gym.Space[Any]) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: shapes(part) for key, part in space.items()}
            return jax.ShapeDtypeStruct(space.shape, space.dtype)

        return shapes(self._space)

    def open(self, count: int, *, render: bool = False) -> Batch:
        make, settings = partial(self._make, render and self._drawable), self._settings
        if settings.workers and count > 1:
            return WorkerBatch(make, count, settings.label, settings.workers)
        return LocalBatch(make, count, settings.label)
