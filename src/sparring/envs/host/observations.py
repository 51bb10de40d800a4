"""From an environment's own observations to those that networks take.

Training and the gate encode with NumPy, and a served policy with JAX, by the same functions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from types import ModuleType
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import MASK, Observation

Kind = Literal["image", "frames", "values", "categories", "mask"]
_MOST_COLOURS = 4
_FEWEST_SHADES = 128
"""A uint8 array whose bounds allow fewer values is a grid, and no picture to divide by 255."""
_SMALLEST_PICTURE = 36
_LONGEST_SHOWN = 60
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
    if isinstance(trees[0], tuple):
        return tuple(map_parts(function, *each) for each in zip(*trees, strict=True))
    return function(*trees)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        for branch in tree.values():
            yield from leaves(branch)
    else:
        yield tree


class MisfitError(ValueError):
    """What an environment returned is not what it declares."""


def shown(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    keys: tuple[Any, ...]
    """The way to it through dictionaries and tuples."""
    space: Any
    kind: Kind
    stretched: bool = False
    """Whether an image's bounds are spread over 0 to 255."""
    exact: bool = False
    """Whether measurements keep all their digits, which a network's float32 would round."""

    @property
    def name(self) -> str:
        return "/".join(map(str, self.keys))

    @property
    def label(self) -> str:
        return "/".join(map(str, ("observation", *self.keys)))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @cached_property
    def dtype(self) -> np.dtype:
        if self.exact and self.kind == "values" and not np.can_cast(self.space.dtype, np.float32):
            return np.dtype(float)
        return np.dtype(_OWN_TYPES[self.kind])

    @cached_property
    def ranges(self) -> tuple[range, ...]:
        """Of each category."""
        counts = self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec
        each = zip(np.ravel(self.space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return tuple(range(low, low + count) for low, count in each)

    def read(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Its array, if that keeps its values and their places in this part's type and shape."""
        found = observation
        try:
            for key in self.keys:
                found = found[key]
        except (LookupError, TypeError):
            raise MisfitError(
                f"{self.label} is missing from {shown(observation)}, but declared as {self.space}"
            ) from None
        try:
            value = np.asarray(found)
        except ValueError:
            raise self._misfit(f"is {shown(found)}") from None
        if value.shape != (shape := batch + self.shape):
            value = self._numbers(value, found)
            if not same_layout(value.shape, shape):
                raise self._misfit(f"has the shape {list(value.shape)}")
            value = value.reshape(shape)
        if value.dtype == self.dtype:
            return value
        value = self._numbers(value, found)
        if self.kind == "values":
            return value
        with np.errstate(invalid="ignore"):
            typed = value.astype(self.dtype)
        if (changed := typed != value).any():
            place = np.argwhere(changed)[0].tolist()
            raise self._misfit(f"is {value[*place]}", place[len(batch) :])
        return typed

    def _numbers(self, value: np.ndarray, found: Any) -> np.ndarray:
        if value.dtype.kind in "biuf":
            return value
        if value.dtype == object and all(isinstance(x, Real | np.bool_) for x in value.flat):
            return value.astype(float)
        raise self._misfit(f"is {shown(found)}")

    def _misfit(self, problem: str, index: list[int] | None = None) -> MisfitError:
        space = "flags that are 0 or 1" if self.kind == "mask" else self.space
        return MisfitError(
            f"{self.label}{index or ''} {problem}, which does not fit its space, {space}. Change "
            "what the environment returns, or what it declares"
        )

    def encode(self, rows: Any, xp: ModuleType = np) -> Any:
        """Images become [B, height, width, channels], and all else float32 [B, N]."""
        count = rows.shape[0]
        if self.stretched:
            # In integers, so that NumPy, JAX and ONNX agree to the bit.
            low, high = self.space.low.astype("int32"), self.space.high.astype("int32")
            shades = (rows.astype("int32") - low) * 255 // np.maximum(high - low, 1)
            rows = xp.clip(shades, 0, 255).astype("uint8")
        if self.kind == "image":
            return rows.reshape(count, *(*self.shape, 1)[:3])
        if self.kind == "frames":
            shape = self.shape
            if len(shape) == 4 and shape[3] > _MOST_COLOURS:
                shape = (shape[0] * shape[1], *shape[2:])
            channels = shape[0] * math.prod(shape[3:])
            rows = xp.moveaxis(rows.reshape(count, *shape), 1, 3)
            return rows.reshape(count, *shape[1:3], channels)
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
        problem = "is outside its space"
        if self.kind == "values":
            wrong = ~np.isfinite(rows)
            problem = "is not finite"
        elif self.kind == "categories":
            rows = rows.reshape(len(rows), len(self.ranges))
            low, high = np.array([(each.start, each.stop) for each in self.ranges]).T
            wrong = (rows < low) | (rows >= high)
        elif self.stretched:
            wrong = (rows < self.space.low) | (rows > self.space.high)
        else:
            return None
        if not wrong.any():
            return None
        place = np.argwhere(wrong)[0].tolist()
        index = place[1:] if self.shape else ""
        return f"{self.label}{index} {problem}: {rows[*place]}. It is declared as {self.space}"


def same_layout(given: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """Axes of length 1 do not matter, nor does flattening. Swapped axes do."""
    ours, theirs = ([side for side in shape if side != 1] for shape in (given, declared))
    flat = min(len(ours), len(theirs)) == 1
    return ours == theirs or (flat and math.prod(ours) == math.prod(theirs))


def parts_by(
    reading: Callable[[str, Any], tuple[Any, ...]], space: Any, keys: tuple[Any, ...] = ()
) -> Any:
    """A `Part`, or parts nested in dictionaries, into which tuples turn too.

    `reading` gives `kind` and `stretched` for a part's name and space.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {str(key): parts_by(reading, part, (*keys, key)) for key, part in items}
    if not isinstance(
        space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box | spaces.MultiBinary
    ):
        raise InputError(
            f"An observation of the kind {type(space).__name__} cannot be given to a network. "
            "Add one of env.wrappers that drops it or turns it into numbers."
        )
    return Part(keys, space, *reading("/".join(map(str, keys)), space))


def parts_of(
    space: gym.Space[Any], stacked_frames: bool, masked: bool, grids: str | None = None
) -> Any:
    """The parts, as the keys of `env` with these names have them read."""

    def reading(name: str, part: Any) -> tuple[Kind, bool]:
        if masked and name == MASK:
            return "mask", False
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            return "categories", False
        if not (isinstance(part, spaces.Box) and part.dtype == np.uint8):
            return "values", False
        kind: Kind
        if stacked_frames and (sides := _frame_sides(part.shape, colours_first=bool(grids))):
            kind = "frames"
        elif len(part.shape) in (2, 3):
            kind, sides = "image", part.shape[:2]
        else:
            return "values", False
        spans = part.high.astype(int) - part.low
        if grids in (None, "bytes") or not ((spans > 0) & (spans < _FEWEST_SHADES)).any():
            return kind, False
        if grids == "images" or (grids == "auto" and min(sides) >= _SMALLEST_PICTURE):
            return kind, True
        return "values", False

    return parts_by(reading, space)


def _frame_sides(shape: tuple[int, ...], colours_first: bool) -> tuple[int, ...]:
    """Of [frames, height, width], with or without colours; empty for any other shape."""
    if len(shape) == 4 and shape[3] <= _MOST_COLOURS:
        return shape[1:3]
    if len(shape) == 4 and colours_first and shape[1] <= _MOST_COLOURS:
        return shape[2:]
    if len(shape) == 3 and shape[0] < min(shape[1:]) and shape[2] > _MOST_COLOURS:
        return shape[1:]
    return ()


def as_declared(space: Any, rows: Observation, row: int) -> Any:
    """One observation of a batch, in the nesting and the types of `space`."""
    if isinstance(space, spaces.Dict):
        return {key: as_declared(part, rows[str(key)], row) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(as_declared(part, rows[str(n)], row) for n, part in enumerate(space))
    if isinstance(space, spaces.Discrete):
        return int(rows[row])
    value = np.array(rows[row])
    # Measurements are not held to a declared type of integers, and must not be cut to it here.
    typed = value.astype(space.dtype)
    return typed if (typed == value).all() else value


def empty_rows(parts: Any, count: int) -> Observation:
    return map_parts(lambda part: np.zeros((count, *part.shape), part.dtype), parts)


def encode(parts: Any, rows: Observation, xp: ModuleType = np) -> Observation:
    return map_parts(lambda part, array: part.encode(array, xp), parts, rows)
