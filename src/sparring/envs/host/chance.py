"""Tells a world without chance from one whose chance is fixed, where both give one episode."""

import random
import sys
from collections.abc import Callable
from contextlib import closing
from types import FrameType
from typing import Any

import gymnasium as gym
import numpy as np


def has_fixed_generator(make: Callable[[], gym.Env[Any, Any]]) -> bool:
    """Whether some generator is in the same state after two new copies are reset by two seeds."""
    return bool(_states(make, 1) & _states(make, 2))


def _states(make: Callable[[], gym.Env[Any, Any]], seed: int) -> set[str]:
    """Of the global generators, and of those that any function or its object holds in `reset`."""
    held: dict[int, Any] = {}

    def note(frame: FrameType, event: str, _: object) -> None:
        for value in frame.f_locals.values() if event == "return" else ():
            held[id(value)] = value

    with closing(make()) as env:
        random.random(), np.random.random()  # Now only `reset` can bring them back.
        before = sys.getprofile()
        sys.setprofile(note)
        try:
            env.reset(seed=seed)
        finally:
            sys.setprofile(before)
        members = [each for value in held.values() for each in (value, *_members(value))]
        return set(filter(None, map(_state, [random, np.random, *members])))


def _members(value: Any) -> Any:
    if isinstance(value, tuple):
        return value
    return () if isinstance(value, type | type(sys)) else getattr(value, "__dict__", {}).values()


def _state(value: Any) -> str | None:
    if value is random or isinstance(value, random.Random):
        return None if isinstance(value, random.SystemRandom) else repr(value.getstate())
    if value is np.random or isinstance(value, np.random.RandomState):
        return repr(value.get_state(legacy=False))
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    return repr(value) if isinstance(value, np.random.SeedSequence) else None
