"""A Gymnasium environment behind the interface that all environments share."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from sparring.envs.base import Environment, VectorEnv
from sparring.envs.host.adapter import Adapter
from sparring.envs.host.batches import LocalVectorEnv, WorkerVectorEnv, blaming

MakeRendering = Callable[[bool], gym.Env[Any, Any]]
"""`render -> environment`. Only a module's function, or a partial of one, can reach workers."""


def _adapted(make: MakeRendering, time_limit: int | None, render: bool) -> Adapter:
    env = make(render)
    return Adapter(gym.wrappers.TimeLimit(env, time_limit) if time_limit else env)


class GymnasiumEnvironment(Environment):
    def __init__(
        self, make: MakeRendering, label: str, workers: int, time_limit: int | None
    ) -> None:
        self._make = partial(_adapted, make, time_limit)
        self._label, self._workers = label, workers
        with blaming(label), closing(self._make(False)) as probe:
            self.actions, self._space = probe.actions, probe.observation_space
            self._drawable = "rgb_array" in probe.metadata.get("render_modes", ())
        self.description = (
            f"The task is `{label}`. Images are given as they come, in uint8; any other "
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

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        make = partial(self._make, render and self._drawable)
        if self._workers and count > 1:
            return WorkerVectorEnv(make, count, self._label, self._workers)
        return LocalVectorEnv(make, count, self._label)
