"""From a policy's actions to those that an environment's `step` takes.

A policy gives one flat array: all choices among few values, and then all amounts.
"""

import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.spaces import ActionSpace, Continuous, Discrete, Mixed, MultiDiscrete

_MOST_CHOICES = 32
"""An integer with more values than this is learned as an amount, and rounded."""
_INT32 = np.iinfo(np.int32)


def map_space(function: Callable[..., Any], space: gym.Space[Any], *trees: Any) -> Any:
    """Calls `function` with each array's space, and with what `trees` hold in its place."""
    if isinstance(space, spaces.Dict):
        return {k: map_space(function, s, *(tree[k] for tree in trees)) for k, s in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(function, *each) for each in zip(space, *trees, strict=True))
    return function(space, *trees)


def array_spaces(space: gym.Space[Any]) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from array_spaces(part)
    else:
        yield space


def declared_bounds(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """In float64. A wide integer type's own limit is how Gymnasium writes no bound."""
    low, high = box.low.astype(float), box.high.astype(float)
    if box.low.dtype.kind in "iu" and box.low.itemsize >= 4:
        limits = np.iinfo(box.low.dtype.name)
        low = np.where((low < 0) & (box.low <= limits.min + 2), -np.inf, low)
        high = np.where(box.high >= limits.max - 2, np.inf, high)
    return low, high


def _counts(space: Any) -> list[int]:
    """How many values each entry has; none if the entries are amounts."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return [2] * spaces.flatdim(space)
    if not isinstance(space, spaces.Box):
        raise InputError(
            f"The action space {space} is not supported. Add one of env.wrappers whose actions are "
            "Discrete, MultiDiscrete, MultiBinary, a Box, or a Tuple or Dict of these."
        )
    if space.low.dtype.kind == "f":
        return []
    low, high = bounds = np.array(declared_bounds(space))
    if (np.isfinite(bounds) & (abs(bounds) > _INT32.max)).any():
        raise InputError(
            f"The action space {space} has bounds beyond the 32-bit integers that a policy gives. "
            "Count in larger units, or declare a Box of floats."
        )
    counts = (high - low + 1).ravel()
    return list(counts.astype(int).tolist()) if (counts <= _MOST_CHOICES).all() else []


def policy_space(space: gym.Space[Any]) -> ActionSpace:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    counts, low, high = [], [], []
    for part in array_spaces(space):
        counts += (found := _counts(part))
        if not found:
            least, most = declared_bounds(part)
            low += least.ravel().tolist()
            high += most.ravel().tolist()
    if not (counts or low):
        raise InputError(f"The action space {space} is empty, so there is nothing to learn.")
    chosen, amounts = MultiDiscrete(tuple(counts)), Continuous(tuple(low), tuple(high))
    return Mixed(chosen, amounts) if counts and low else chosen if counts else amounts


class Decoder:
    """From a batch of the policy's actions to members of `space`. JAX gives 32 bits at most."""

    def __init__(self, space: gym.Space[Any]) -> None:
        self._space = space
        parts = [(math.prod(part.shape), bool(_counts(part))) for part in array_spaces(space)]
        starts = {True: 0, False: sum(size for size, chosen in parts if chosen)}
        self._columns = []
        for size, chosen in parts:
            self._columns.append((slice(starts[chosen], starts[chosen] + size), chosen))
            starts[chosen] += size
        self.width = starts[False]

    def __call__(self, actions: Any, xp: ModuleType = np) -> Any:
        count, columns = actions.shape[0], iter(self._columns)
        flat = actions.reshape(count, self.width)

        def part(space: Any) -> Any:
            own, chosen = next(columns)
            return _decoded(space, flat[:, own].reshape(count, *space.shape), chosen, xp)

        return map_space(part, self._space)


def served_type(space: Any) -> np.dtype:
    dtype: np.dtype = space.dtype
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 else dtype


def _decoded(space: Any, values: Any, chosen: bool, xp: ModuleType) -> Any:
    dtype = space.dtype if xp is np else served_type(space)
    if chosen:
        first = space.low if isinstance(space, spaces.Box) else getattr(space, "start", 0)
        return (values.astype("int32") + np.asarray(first).astype(int)).astype(dtype)
    if dtype.kind == "f":
        low, high = _within(space.low, dtype, np.inf), _within(space.high, dtype, -np.inf)
        return xp.clip(values, low, high).astype(dtype)
    low, high = np.clip(declared_bounds(space), _INT32.min, _INT32.max)
    low, high = _within(low, np.float32, np.inf), _within(high, np.float32, -np.inf)
    return xp.clip(xp.round(values), low, high).astype(dtype)


def _within(bound: np.ndarray, dtype: Any, inwards: float) -> np.ndarray:
    """In fewer bits, a bound must not round outwards."""
    if bound.dtype == dtype:
        return bound
    with np.errstate(over="ignore"):
        near = bound.astype(dtype)
    outside = near < bound if inwards > 0 else near > bound
    return np.where(outside, np.nextafter(near, np.array(inwards, dtype)), near)


def for_each_copy(space: gym.Space[Any], actions: Any, count: int) -> Any:
    """A batch of members of `space` as a sequence, each as `step` takes it."""

    def rows(part: Any, values: np.ndarray) -> Any:
        if isinstance(part, spaces.Discrete):
            return values.tolist()
        return np.asarray(values, part.dtype)

    each = map_space(rows, space, actions)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return each
    return [map_space(lambda _, all_, row=row: all_[row], space, each) for row in range(count)]


def as_served(space: gym.Space[Any], action: Any) -> Any:
    """One of the environment's own actions in a served policy's types. Raises `ValueError`."""

    def part(own: Any, value: Any) -> np.ndarray:
        given = np.asarray(value)
        if given.dtype.kind not in "biuf" or given.size != math.prod(own.shape):
            raise ValueError
        given = given.reshape(own.shape) if np.squeeze(given).ndim < 2 else given
        with np.errstate(invalid="ignore", over="ignore"):
            typed, served = given.astype(own.dtype), given.astype(served_type(own))
        exact = np.isfinite(served) if own.dtype.kind == "f" else served == given
        if not (exact.all() and own.contains(typed)):
            raise ValueError
        return (
            _decoded(own, served, False, np).astype(served.dtype)
            if typed.dtype == float
            else served
        )

    try:
        return map_space(part, space, action)
    except (ValueError, TypeError, LookupError):
        raise ValueError(f"{action!r} is not in the action space {space}") from None
