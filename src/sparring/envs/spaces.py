"""The kinds of action that an environment can take."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Discrete:
    """One int32 from 0 to `count - 1`."""

    count: int
    names: tuple[str, ...] = ()
    """What people call each action, if anything."""

    def describe(self) -> str:
        names = f" ({', '.join(self.names)})" if self.names else ""
        return f"an integer from 0 to {self.count - 1}{names}"

    def name(self, action: np.ndarray) -> str:
        return self.names[int(action)] if self.names else f"action {action}"


@dataclass(frozen=True)
class MultiDiscrete:
    """An int32 vector whose entry `i` is from 0 to `counts[i] - 1`."""

    counts: tuple[int, ...]

    def describe(self) -> str:
        return f"{len(self.counts)} integers from 0 up to, but not including, {list(self.counts)}"

    def name(self, action: np.ndarray) -> str:
        return f"action {action.tolist()}"


@dataclass(frozen=True)
class Continuous:
    """A float32 vector. The environment is given its entries clipped to the bounds."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def describe(self) -> str:
        low, high = (np.round(bound, 6).tolist() for bound in (self.low, self.high))
        return f"{len(low)} real numbers from {low} to {high}"

    def name(self, action: np.ndarray) -> str:
        return f"action {np.array2string(action, precision=2, suppress_small=True)}"


ActionSpace = Discrete | MultiDiscrete | Continuous


def choices(actions: ActionSpace) -> tuple[int, ...]:
    """How many values each discrete entry has. A mask has one flag for each, end to end."""
    if isinstance(actions, Continuous):
        return ()
    return (actions.count,) if isinstance(actions, Discrete) else actions.counts
