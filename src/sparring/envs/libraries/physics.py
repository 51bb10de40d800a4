"""Brax's and MuJoCo Playground's environments, whose states have the same fields."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation
from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Continuous

_BRAX_STEPS = 1000


class _Physics(CompiledEnvironment):
    """Without their training wrappers, which restart every episode from one and the same state."""

    def __init__(self, env: Any, time_limit: int, repeats: int = 1) -> None:
        """`time_limit` counts the simulator's steps, of which each action takes `repeats`."""
        self._env, self._time_limit, self._repeats = env, time_limit, repeats
        self.actions = Continuous((-1.0,) * env.action_size, (1.0,) * env.action_size)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        state = self._env.reset(key)
        return (state, jnp.int32(0)), _public(state.obs)

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]:
        after, steps = self._env.step(state[0], action), state[1] + self._repeats
        reward = after.reward
        if self._repeats > 1:

            def again(_: int, so_far: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
                later = self._env.step(so_far[0], action)
                # An episode that ends between two actions stays ended, and earns no more.
                keep = partial(jnp.where, so_far[0].done.astype(bool))
                return jax.tree.map(keep, so_far, (later, so_far[1] + later.reward))

            after, reward = jax.lax.fori_loop(1, self._repeats, again, (after, reward))
        info = {name: value for name, value in after.metrics.items() if jnp.shape(value) == ()}
        return (after, steps), Outcome(
            _public(after.obs), reward, after.done, steps >= self._time_limit, info=info
        )


def _public(observation: Observation) -> Observation:
    """A robot does not have what the simulator knows besides, so the policy must not read it."""
    if not isinstance(observation, dict):
        return observation
    return {name: part for name, part in observation.items() if name != "privileged_state"}


class Brax(_Physics):
    def __init__(self, env_id: str, options: dict[str, Any], time_limit: int | None) -> None:
        from brax import envs

        super().__init__(envs.get_environment(env_id, **options), time_limit or _BRAX_STEPS)


class Playground(_Physics):
    def __init__(self, env_id: str, options: dict[str, Any], time_limit: int | None) -> None:
        from mujoco_playground import registry

        config = registry.get_default_config(env_id)
        # Its default, Warp, shares arrays among copies, which cannot then be reset one by one.
        config.update_from_flattened_dict({"impl": "jax"} | options)
        if (repeats := config.get("action_repeat", 1)) < 1:
            raise ValueError(f"action_repeat is {repeats}, but must be at least 1")
        # Playground's own limit counts the simulator's steps, and `env.time_limit` the agent's.
        limit = time_limit * repeats if time_limit else config.episode_length
        super().__init__(registry.load(env_id, config), limit, repeats)
