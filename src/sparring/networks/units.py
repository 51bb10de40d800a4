"""Takes the units out of a task: a network works near 1, whatever bounds the spaces declare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from sparring.envs.base import Environment
from sparring.envs.spaces import ActionSpace, Continuous, Mixed
from sparring.networks.distributions import Distribution, Gaussian, Hybrid, OpenEnded

_NO_BOUND = {1: 1e6, 2: 1e18}
"""By `spaces_version`. Environments write the largest float or integer where they mean none."""
_PLAIN_SIZE, _PLAIN_HALF, _PLAIN_OFFSET = 32, 0.05, 3
_NARROW_HALF = 1e-3
"""Running statistics have a floor under the variance, which would flatten a smaller range."""


@dataclass(frozen=True, eq=False)
class Units:
    version: int = 2
    bounds: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """Of the observation's measurements, by path."""

    @classmethod
    def of(cls, env: Environment, version: int) -> "Units":
        return cls(version, env.interface.bounds if env.interface and version > 1 else {})

    def is_awkward(self, name: str) -> bool:
        """Whether a part's bounds say that it is too large, small or far from 0 to take raw."""
        if name not in self.bounds:
            return False
        middle, half, _ = self._centred(*self.bounds[name])
        sizes = np.abs(self.bounds[name])
        large = (sizes > _PLAIN_SIZE) & (sizes < _NO_BOUND[self.version])
        return bool((large | (half < _PLAIN_HALF) | (abs(middle) > _PLAIN_OFFSET * half)).any())

    def widened(self, name: str, values: jax.Array) -> jax.Array:  # [..., N]
        """With each very narrow range spread from −1 to 1."""
        if name not in self.bounds:
            return values
        middle, half, _ = self._centred(*self.bounds[name])
        if not (narrow := half < _NARROW_HALF).any():
            return values
        middle, half = np.where(narrow, middle, 0), np.where(narrow, half, 1)
        return (values - middle.astype("float32")) / half.astype("float32")

    def across_bounds(self, policy: Any, actions: ActionSpace, always: bool) -> Distribution:
        """Stretches −1 to 1 over each entry's bounds; unless `always`, only over awkward ones."""
        if isinstance(actions, Mixed):
            amounts: Any = self.across_bounds(policy.amounts, actions.amounts, always)
            return Hybrid(policy.chosen, amounts)
        result: Distribution = policy
        if not isinstance(actions, Continuous):
            return result
        low, high = np.array([actions.low, actions.high], float)
        middle, half, bounded = self._centred(low, high)
        if not always:
            plain = (abs(middle) <= half) & (half >= 0.25) & (half <= 4) | (self.version == 1)
            middle, half = np.where(plain, 0, middle), np.where(plain, 1, half)
        if always or (half != 1).any() or middle.any():
            middle, half = middle.astype("float32"), half.astype("float32")
            result = policy = Gaussian(middle + half * policy.mean, policy.log_std + np.log(half))
        if self.version == 1 or (bounded | (low == high)).all():
            return result
        none = _NO_BOUND[self.version]
        low, high = np.where(low > -none, low, -np.inf), np.where(high < none, high, np.inf)
        return OpenEnded(policy, tuple(low.tolist()), tuple(high.tolist()))

    def _centred(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each entry's middle, half its range, and whether it has one. If not, they are 0 and 1."""
        bounded = (np.maximum(-low, high) < _NO_BOUND[self.version]) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return (low + high) / 2, (high - low) / 2, bounded
