"""An environment's spaces as the arrays that a log's rows fill, and those as a learner's."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import MASK, Observation
from sparring.envs.host.actions import array_spaces, declared_bounds, policy_space
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.observations import Part, map_parts
from sparring.envs.spaces import Discrete, actions_from_json, choices, limits
from sparring.envs.stored import Record

_LARGEST = float(np.finfo(np.float32).max)
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Field:
    """One array of an observation or action. The bounds and `whole` may differ by entry."""

    keys: tuple[Any, ...] = ()
    """The way to it through dictionaries and tuples."""
    shape: tuple[int, ...] = ()
    low: Any = -_LARGEST
    high: Any = _LARGEST
    whole: Any = False
    dtype: Any = np.float32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return "/".join(map(str, ("observation", *self.keys)))

    @cached_property
    def bounds(self) -> np.ndarray:  # [2, size]
        each = [np.broadcast_to(np.ravel(bound), self.size) for bound in (self.low, self.high)]
        return np.array(each, float).clip(-_LARGEST, _LARGEST)

    @cached_property
    def _accepted(self) -> np.ndarray:
        """A log that prints π as 3.1416 has not left a space that ends at π."""
        sizes = abs(self.bounds)
        slack = _ROUNDING * np.minimum(np.ptp(self.bounds, axis=0), np.maximum(sizes, 0.01))
        slack = np.where(self.whole, 0, slack + 1e-7 * sizes)
        return np.clip(self.bounds + [[-1], [1]] * slack, -_LARGEST, _LARGEST)

    def outside(self, values: np.ndarray) -> np.ndarray:  # [N, size]
        inside = (values >= self._accepted[0]) & (values <= self._accepted[1])
        if np.any(self.whole):
            inside &= (values == np.round(values)) | np.logical_not(self.whole)
        return ~inside

    def describe(self, entry: int) -> str:
        low, high = self.bounds[:, entry].tolist()
        kind = "a whole number" if np.broadcast_to(self.whole, self.size)[entry] else "a number"
        span = f" from {low:g}" * (low > -_LARGEST) + f" up to {high:g}" * (high < _LARGEST)
        return kind + (span or " of finite size")


class Layout:
    """From `envs.stored.record`, so that it needs neither the simulator nor JAX."""

    def __init__(self, record: Record) -> None:
        self.actions = actions_from_json(record["actions"])
        self.action_type = np.dtype(np.int32 if limits(self.actions) is None else np.float32)
        self._interface, own = None, None
        if isinstance(declared := record["interface"], dict):
            self._interface = GymnasiumInterface.from_record(declared)
            own = declared["own_observation"]
            self._tree = map_parts(_observed, self._interface.parts)
            space = self._interface.action_space
            fields = [
                (_declared(keys, part, part.dtype.kind != "f"), bool(choices(policy_space(part))))
                for keys, part in zip(_paths(space), array_spaces(space), strict=True)
            ]
            self._acted = sorted(fields, key=lambda each: not each[1])
        elif declared is None:
            self._tree = _compiled(record["observation"], (), record["masked"])
            counts, bounds = choices(self.actions), limits(self.actions)
            low, high = (
                (np.zeros(len(counts)), np.subtract(counts, 1)) if bounds is None else bounds
            )
            whole = np.arange(len(low)) < len(counts)
            self._acted = [(Field((), (len(low),), low, high, whole), False)]
        else:
            raise InputError("Logs need a Gymnasium environment, or one without an `interface`.")
        self.mask_is_added = own is not None
        self.is_wrapped = own is not None and own["kind"] != "Dict"
        """Whether the environment's own observation lies under a key, beside its mask."""
        self.mask: Field | None = self._tree[MASK] if record["masked"] else None
        self.observed: list[Field] = []
        map_parts(self.observed.append, self._tree)
        self.acted = [field for field, _ in self._acted]
        """The choices first, as a policy gives them."""
        self.action_shape = (
            () if isinstance(self.actions, Discrete) else (sum(f.size for f in self.acted),)
        )

    def action(self, values: list[np.ndarray]) -> np.ndarray:
        """The policy's actions [N, size] that the environment gets as these values of `acted`."""
        parts = [
            np.clip(each, *field.bounds) - field.bounds[0] * chosen
            for each, (field, chosen) in zip(values, self._acted, strict=True)
        ]
        return np.concatenate(parts, axis=1).astype(self.action_type)

    def observation(self, rows: dict[str, np.ndarray]) -> Observation:
        """As the simulator gives it to a network, from arrays by `Field.name`."""
        own = map_parts(lambda field: rows[field.name], self._tree)
        return self._interface.to_agent(own) if self._interface else own


def _paths(space: Any, keys: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [keys]
    items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [path for key, part in items for path in _paths(part, (*keys, key))]


def _declared(keys: tuple[Any, ...], space: Any, whole: bool, dtype: Any = np.float32) -> Field:
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        low, high = declared_bounds(space)
    elif isinstance(space, spaces.MultiBinary):
        low, high, whole = 0, 1, True
    else:
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + counts.astype(int) - 1
    return Field(keys, tuple(space.shape), low, high, whole, dtype)


def _observed(part: Part) -> Field:
    if part.kind == "mask":
        return Field(part.keys, part.shape, 0, 1, True, bool)
    return _declared(part.keys, part.space, part.kind != "values", part.dtype)


def _compiled(node: Record, keys: tuple[Any, ...], masked: bool) -> Any:
    if node["kind"] in ("Dict", "Tuple"):
        parts = {key: _compiled(part, (*keys, key), masked) for key, part in node["parts"]}
        return parts if node["kind"] == "Dict" else tuple(parts.values())
    if node["kind"] != "array":
        raise InputError(f"Logs cannot fill {node['kind']}. Let the environment give a dictionary.")
    shape, dtype = tuple(node["shape"]), np.dtype(node["type"])
    if dtype.kind == "b" or (masked and keys == (MASK,)):
        return Field(keys, shape, 0, 1, True, dtype)
    if dtype.kind in "iu":
        return Field(keys, shape, np.iinfo(dtype.name).min, np.iinfo(dtype.name).max, True, dtype)
    return Field(keys, shape, dtype=dtype)
