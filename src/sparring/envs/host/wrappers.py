"""Applies `env.wrappers`, and finds wrappers under which a score would not hold when served."""

import pkgutil
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym

from sparring.common.errors import InputError

Wrappers = Sequence[tuple[str, dict[str, Any]]]
"""Names, with their options."""

_RUNNING = {
    gym.wrappers.NormalizeObservation: "the policy could not be served as it was scored",
    gym.wrappers.NormalizeReward: "scores could not be compared",
}


def wrapped(env: gym.Env[Any, Any], wrappers: Wrappers) -> gym.Env[Any, Any]:
    for index, (name, options) in enumerate(wrappers):
        try:
            wrapper = pkgutil.resolve_name(name if ":" in name else f"gymnasium.wrappers:{name}")
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"env.wrappers[{index}]: {name} cannot be loaded: {error}. Name one of "
                "gymnasium.wrappers, or your own as module:Name."
            ) from error
        # Gymnasium's wrappers insist on tuples for shapes, and YAML has none.
        given = {
            key: tuple(v) if isinstance(v, list) else v for key, v in deepcopy(options).items()
        }
        try:
            env = wrapper(env, **given)
        except (TypeError, ValueError, AssertionError, gym.error.Error) as error:
            raise InputError(
                f"env.wrappers[{index}]: {name} cannot wrap the environment with the options "
                f"{options}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(env, gym.Env):
            raise InputError(f"env.wrappers[{index}]: {name} must return an environment.")
    return env


def running_wrappers(env: gym.Env[Any, Any]) -> Iterator[str]:
    """Why each of those that keep statistics is refused."""
    while isinstance(env, gym.Wrapper):
        for kind, harm in _RUNNING.items():
            if isinstance(env, kind) and env.update_running_mean:  # type: ignore[attr-defined]
                yield (
                    f"The wrapper {kind.__name__} keeps statistics in each copy of the "
                    f"environment, which no checkpoint holds, so {harm}. Remove it. The methods "
                    "ppo, also with model.memory, and sac normalise by themselves."
                )
        env = env.env
