"""The kinds of action that an environment can take."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Discrete:
    """An action space whose actions are one int32 from 0 to `count - 1`."""

    count: int
    """The number of actions."""
    names: tuple[str, ...] = ()
    """What people call each action, if anything."""

    def describe(self) -> str:
        """The space in words, for the model card."""
        names = f" ({', '.join(self.names)})" if self.names else ""
        return f"an integer from 0 to {self.count - 1}{names}"

    def name(self, action: np.ndarray) -> str:
        """One action in words, for `sparring play` and the report."""
        return self.names[int(action)] if self.names else f"action {action}"


@dataclass(frozen=True)
class MultiDiscrete:
    """An action space of int32 vectors whose entry `i` is from 0 to `counts[i] - 1`."""

    counts: tuple[int, ...]
    """The number of values of each entry."""

    def describe(self) -> str:
        """The space in words, for the model card."""
        return f"{len(self.counts)} integers from 0 up to, but not including, {list(self.counts)}"

    def name(self, action: np.ndarray) -> str:
        """One action in words, for `sparring play` and the report."""
        return f"action {action.tolist()}"


@dataclass(frozen=True)
class Continuous:
    """An action space of float32 vectors. The environment gets them clipped to the bounds."""

    low: tuple[float, ...]
    """The least value of each entry."""
    high: tuple[float, ...]
    """The greatest value of each entry."""

    def describe(self) -> str:
        """The space in words, for the model card."""
        low, high = (np.round(bound, 6).tolist() for bound in (self.low, self.high))
        return f"{len(low)} real numbers from {low} to {high}"

    def name(self, action: np.ndarray) -> str:
        """One action in words, for `sparring play` and the report."""
        return f"action {np.array2string(action, precision=2, suppress_small=True)}"


@dataclass(frozen=True)
class Mixed:
    """An action space of choices and amounts together.

    An action is a float32 vector: the entries of `chosen`, as whole numbers, and then `amounts`.
    """

    chosen: MultiDiscrete
    """The discrete part of an action."""
    amounts: Continuous
    """The continuous part of an action."""

    def describe(self) -> str:
        """The space in words, for the model card."""
        return f"{self.chosen.describe()}, followed by {self.amounts.describe()}"

    def name(self, action: np.ndarray) -> str:
        """One action in words, for `sparring play` and the report."""
        return self.amounts.name(action)


ActionSpace = Discrete | MultiDiscrete | Continuous | Mixed


def choices(actions: ActionSpace) -> tuple[int, ...]:
    """How many values each discrete entry has. A mask has one flag for each, end to end."""
    if isinstance(actions, Continuous):
        return ()
    if isinstance(actions, Mixed):
        return actions.chosen.counts
    return (actions.count,) if isinstance(actions, Discrete) else actions.counts


def limits(actions: ActionSpace) -> np.ndarray | None:
    """The lowest and highest values [2, N] of a vector of floats; None if actions are integers."""
    if isinstance(actions, Discrete | MultiDiscrete):
        return None
    amounts = actions.amounts if isinstance(actions, Mixed) else actions
    chosen = [(0, count - 1) for count in choices(actions)]
    return np.array([*chosen, *zip(amounts.low, amounts.high, strict=True)], float).T


def actions_to_json(actions: ActionSpace) -> dict[str, Any]:
    if isinstance(actions, Discrete):
        return {"kind": "Discrete", "count": int(actions.count), "names": list(actions.names)}
    if isinstance(actions, MultiDiscrete):
        return {"kind": "MultiDiscrete", "counts": list(map(int, actions.counts))}
    if isinstance(actions, Mixed):
        parts = [[name, actions_to_json(part)] for name, part in vars(actions).items()]
        return {"kind": "Mixed", "parts": parts}
    low, high = (numbers_to_json(np.array(each, float)) for each in (actions.low, actions.high))
    return {"kind": "Continuous", "shape": [len(actions.low)], "low": low, "high": high}


def actions_from_json(data: dict[str, Any]) -> Any:
    if data["kind"] == "Discrete":
        return Discrete(data["count"], tuple(data["names"]))
    if data["kind"] == "MultiDiscrete":
        return MultiDiscrete(tuple(data["counts"]))
    if data["kind"] == "Mixed":
        return Mixed(*(actions_from_json(part) for _, part in data["parts"]))
    low, high = (numbers_from_json(data[key], data["shape"], float) for key in ("low", "high"))
    return Continuous(tuple(low.tolist()), tuple(high.tolist()))


def numbers_to_json(numbers: Any) -> Any:
    """An axis along which nothing varies is written once, and an infinity is written as text."""
    array = np.asarray(numbers)
    for axis in range(array.ndim if array.size else 0):
        if (array == (first := array.take([0], axis))).all():
            array = first
    while array.shape[:1] == (1,):
        array = array[0, ...]
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def numbers_from_json(data: Any, shape: Any, dtype: Any) -> np.ndarray:
    return np.broadcast_to(np.array(data, object).astype(dtype), shape).copy()
