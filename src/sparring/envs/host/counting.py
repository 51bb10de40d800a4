"""Counts the steps that a simulator takes below its wrappers, which may repeat each action."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from sparring.envs.meter import current_meter

_PLAIN = ("gymnasium.core", "gymnasium.wrappers.common", "sparring.")
"""The modules whose wrappers take one step for each action, and none in `reset`."""


def may_repeat(env: gym.Env[Any, Any]) -> bool:
    while isinstance(env, gym.Wrapper):
        if not all(own.__module__.startswith(_PLAIN) for own in (env.step, env.reset)):
            return True
        env = env.env
    return False


class StepCounter:
    """Each action is paid for before it is taken, and each further step before that is."""

    def __init__(self) -> None:
        self._paid = self.further = 0
        self.pay_further: Callable[[], None] = lambda: current_meter().spend(1)

    def watching(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        if may_repeat(env):  # One more wrapper would hide the simulator's attributes from theirs.
            vars(env.unwrapped)["step"] = partial(self._step, env.unwrapped.step)
        return env

    def pay(self, actions: int) -> None:
        current_meter().spend(actions)
        self._paid = actions

    def _step(self, step: Any, *given: Any, **named: Any) -> Any:
        if self._paid:
            self._paid -= 1
        else:
            self.pay_further()
            self.further += 1
        return step(*given, **named)
