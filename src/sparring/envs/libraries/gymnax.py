"""gymnax's environments."""

import dataclasses
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from sparring.common.errors import InputError
from sparring.envs.base import Observation
from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Continuous, Discrete


class Gymnax(CompiledEnvironment):
    def __init__(self, env_id: str, options: dict[str, Any], time_limit: int | None) -> None:
        """An option that names one of its parameters sets that; any other goes to `make`."""
        names = {field.name for field in dataclasses.fields(gymnax.make(env_id)[1])}
        self._env, params = gymnax.make(env_id, **{k: options[k] for k in options.keys() - names})
        limit = {"max_steps_in_episode": time_limit} if time_limit else {}
        self._params = params.replace(**{k: options[k] for k in options.keys() & names} | limit)
        space = self._env.action_space(self._params)
        if isinstance(space, spaces.Discrete):
            self.actions = Discrete(int(space.n))
        elif isinstance(space, spaces.Box):
            low, high = (np.broadcast_to(b, space.shape).ravel() for b in (space.low, space.high))
            self.actions = Continuous(tuple(low.tolist()), tuple(high.tolist()))
        else:
            raise InputError(f"{env_id} acts in {space}, which is neither Discrete nor a Box.")
        self._shape = space.shape

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        observation, state = self._env.reset_env(key, self._params)
        return jax.tree.map(jnp.asarray, state), observation

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]:
        observation, state, reward, terminated, info = self._env.step_env(
            key, state, action.reshape(self._shape), self._params
        )
        truncated = self._env.is_truncated(state, self._params)
        reward, terminated, truncated = map(jnp.squeeze, (reward, terminated, truncated))
        numbers = {name: value for name, value in info.items() if jnp.shape(value) == ()}
        return state, Outcome(observation, reward, terminated, truncated, info=numbers)
