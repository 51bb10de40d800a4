"""From an environment's own observations to those that networks take.

Training and the gate encode with NumPy, and a served policy with JAX, by the same functions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.envs.base import MASK, Observation
from sparring.errors import InputError

_MOST_COLOURS = 4
_OWN_TYPES = {
    "image": "uint8",
    "frames": "uint8",
    "values": "float32",
    "categories": "int32",
    "mask": "bool",
}


def map_parts(function: Callable[..., Any], *trees: Any) -> Any:
    """Workers do without JAX, and so without its trees."""
    if isinstance(trees[0], dict):
        return {key: map_parts(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        for branch in tree.values():
            yield from leaves(branch)
    else:
        yield tree


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    keys: tuple[Any, ...]
    """The way to it through dictionaries and tuples."""
    kind: Literal["image", "frames", "values", "categories", "mask"]
    shape: tuple[int, ...]
    ranges: tuple[range, ...] = ()
    """Of each category."""

    @property
    def name(self) -> str:
        return "/".join(map(str, self.keys))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_OWN_TYPES[self.kind])

    def pick(self, observation: Any) -> np.ndarray:
        for key in self.keys:
            observation = observation[key]
        return np.asarray(observation)

    def encode(self, rows: Any, xp: ModuleType = np) -> Any:
        """Images become [B, height, width, channels], and all else float32 [B, N]."""
        count = rows.shape[0]
        if self.kind == "image":
            return rows.reshape(count, *(*self.shape, 1)[:3])
        if self.kind == "frames":
            channels = self.shape[0] * math.prod(self.shape[3:])
            return xp.moveaxis(rows, 1, 3).reshape(count, *self.shape[1:3], channels)
        flat = rows.reshape(count, math.prod(self.shape))
        if self.kind == "categories":
            hot = [
                flat[:, index : index + 1] == xp.arange(each.start, each.stop)
                for index, each in enumerate(self.ranges)
            ]
            flat = xp.concatenate(hot, axis=1)
        return flat.astype("float32", copy=False)

    def fault(self, rows: np.ndarray) -> str | None:
        """What makes these rows unfit to act on, if anything."""
        if self.kind == "values":
            wrong = ~np.isfinite(rows)
            problem = "is not finite"
        elif self.kind == "categories":
            rows = rows.reshape(len(rows), len(self.ranges))
            low, high = np.array([(each.start, each.stop) for each in self.ranges]).T
            wrong = (rows < low) | (rows >= high)
            problem = "is outside its space"
        else:
            return None
        if not wrong.any():
            return None
        place = np.argwhere(wrong)[0].tolist()
        index = place[1:] if self.shape else ""
        return f"observation{f'/{self.name}' * bool(self.keys)}{index} {problem}: {rows[*place]}"


def parts_of(
    space: gym.Space[Any], stacked_frames: bool, masked: bool, keys: tuple[Any, ...] = ()
) -> Any:
    """A `Part`, or parts nested in dictionaries, into which tuples turn too."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {
            str(key): parts_of(part, stacked_frames, masked, (*keys, key)) for key, part in items
        }
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box | spaces.MultiBinary):
        shape = tuple(space.shape or ())
    else:
        raise InputError(
            f"An observation of the kind {type(space).__name__} cannot be given to a network. "
            "Add one of env.wrappers that drops it or turns it into numbers."
        )
    if masked and keys == (MASK,):
        return Part(keys, "mask", shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        each = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return Part(keys, "categories", shape, tuple(range(low, low + n) for low, n in each))
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        if stacked_frames and _is_stack(shape):
            return Part(keys, "frames", shape)
        if len(shape) in (2, 3):
            return Part(keys, "image", shape)
    return Part(keys, "values", shape)


def _is_stack(shape: tuple[int, ...]) -> bool:
    """[frames, height, width], with or without colours after."""
    if len(shape) == 4:
        return shape[3] <= _MOST_COLOURS
    return len(shape) == 3 and shape[0] < min(shape[1:]) and shape[2] > _MOST_COLOURS


def empty_rows(parts: Any, count: int) -> Observation:
    return map_parts(lambda part: np.zeros((count, *part.shape), part.dtype), parts)


def encode(parts: Any, rows: Observation, xp: ModuleType = np) -> Observation:
    return map_parts(lambda part, array: part.encode(array, xp), parts, rows)
