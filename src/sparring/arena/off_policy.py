"""What logged decisions show about policies that did not make them.

Rewards r are scaled to [0, 1] by declared bounds, and p is the logged action's probability. Where
one policy has the chance d⁺ more of that action than the other, or d⁻ less, and they differ by the
share T of their probability in all, an unbiased estimate of its gain is

    d⁺/p · (r − b⁺) + T·b⁺  +  d⁻/p · (b⁻ − r) − T·b⁻

for any centres b⁺ and b⁻. With b⁺ = 0 and b⁻ = 1 it is never under −1, whoever logged, and an
action that the log never takes counts against the gain. Centres near the mean reward give far less
noise, but a bet can afford them only as far as p is known not to be small.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparring.arena.betting import STAKES, Bet
from sparring.arena.results import Interval

_MOST_LOST = 0.9
"""The share of the wealth that one episode may cost."""
_SPENT = 0.7
"""Of alpha. A tuned bet errs nearly as often as it may, and real rows are not quite independent."""
_ROUNDS = 64
_GRID = 40
_HEAVIEST = 1e100
_BLOCK = 1024


@dataclass(frozen=True)
class Decisions:
    """Whole episodes, each with its rows together, in an order that no outcome has decided."""

    probability: np.ndarray  # [N], a density for continuous actions
    reward: np.ndarray  # [N]
    ends: np.ndarray  # [N], True on each episode's last row
    least: np.ndarray  # [N], no legal action was less likely than this; 0 if that is not known
    rounding: float = field(default=0, kw_only=True)
    """The share by which a probability may be too low, since it was written with few digits."""

    @cached_property
    def starts(self) -> np.ndarray:  # [E]
        return np.flatnonzero(np.append(True, self.ends[:-1]))

    @property
    def single(self) -> bool:
        """Whether each decision is an episode."""
        return len(self.starts) == len(self.ends)

    @cached_property
    def returns(self) -> np.ndarray:  # [E]
        return np.add.reduceat(self.reward.astype(float), self.starts)

    def weights(self, chances: np.ndarray) -> np.ndarray:  # [E]
        with np.errstate(divide="ignore"):
            steps = np.log(chances.astype(float) / self.probability)
        return np.exp(np.add.reduceat(steps, self.starts).clip(max=np.log(_HEAVIEST)))


class Chances(NamedTuple):
    """What a policy makes of the logged rows."""

    taken: np.ndarray  # [N], its probability or density of the logged action
    peak: np.ndarray | None = None  # [N], for densities: its greatest of any action


@dataclass(frozen=True)
class Contrast:
    """Where one policy has more probability than another, and where less, for each episode."""

    up: np.ndarray  # [E], d⁺/p
    down: np.ndarray  # [E], d⁻/p
    up_mean: np.ndarray  # [E], the most that `up` can be on average
    down_mean: np.ndarray  # [E]
    least: np.ndarray  # [E], neither weight can be above its mean divided by this
    reward: np.ndarray  # [E], from 0 to 1

    def reversed(self) -> "Contrast":
        return Contrast(self.down, self.up, self.down_mean, self.up_mean, self.least, self.reward)

    def lightened(self, rounding: float) -> "Contrast":
        """Weights that are above their known mean are lowered, as far as rounding explains it."""

        def lowered(weights: np.ndarray, mean: np.ndarray) -> np.ndarray:
            excess = weights.sum() / max(mean.sum(), 1e-12)
            return np.asarray(weights / np.clip(excess, 1, 1 + rounding))

        return replace(
            self, up=lowered(self.up, self.up_mean), down=lowered(self.down, self.down_mean)
        )

    def bet(self) -> Bet:
        """On the first policy's gain. It may be looked at again whenever more rows have come."""
        bet = Bet()
        for start in range(0, len(self.up), _BLOCK):
            bet = bet.after(self._gains(slice(start, start + _BLOCK), _MOST_LOST / STAKES - 1))
        return bet

    def shows(self, gains: np.ndarray, alpha: float) -> np.ndarray:  # [G]
        """Whether the gain is above each of these, by a bet that knows how many rows there are.

        Wealth beyond 1/alpha is of no use, and nor is any that falls short at the last row. So each
        stake is what would just get there in the rows left: √(2·missing / (rows·variance)).
        """
        count, missing = len(self.up), np.full(len(gains), -np.log(alpha * _SPENT))
        squares, highest = np.zeros(len(gains)), _MOST_LOST / (1 + gains).clip(min=1)
        # Heavy weights are rare, so the variance starts from what the least probability allows.
        rarest = np.where(self.least > 0, self.least, 0.1)
        noise = self._earlier((self.reward - self._centres) ** 2, 0.25, self._differs)
        guess = noise * self._earlier(self.up_mean**2 / rarest, 1, np.ones(count))
        trusted = self._earlier(3 / rarest, 30, np.ones(count))
        for start in range(0, count, size := min(-(-count // _ROUNDS), _BLOCK)):
            variance = (trusted[start] * guess[start] + squares) / (trusted[start] + start)
            stakes = np.sqrt(2 * missing / ((count - start) * variance)).clip(1e-12, highest)
            room = _MOST_LOST / stakes - 1 - gains
            leads = self._gains(slice(start, start + size), room) - gains[:, None]
            growth = np.log1p(stakes[:, None] * leads).cumsum(axis=1)
            reached = (missing == 0) | (growth.max(axis=1) >= missing)
            missing = np.where(reached, 0, missing - growth[:, -1])
            squares += np.square(leads).sum(axis=1)
        return missing == 0

    def lower_bound(self, alpha: float, hurdle: float, most: float) -> float:
        """By `shows`, up to `most`. It reaches `hurdle` only if a gain above that is shown."""
        sure = self.bet().lower_bound(alpha / 100)
        gains = np.append(np.linspace(sure, max(most, sure), _GRID)[1:], max(hurdle, -1))
        shown = self.shows(gains, alpha)
        held = np.logical_and.accumulate(shown[:-1]) & (shown[-1] | (gains[:-1] < hurdle))
        return float(gains[np.append(held, shown[-1])].max(initial=sure))

    def too_heavy(self, alpha: float) -> bool:
        """Whether the weights are larger than true probabilities could make them."""
        sides = self.up - self.up_mean, self.down - self.down_mean
        return any(Bet().after(excess).shows(alpha) for excess in sides)

    def _gains(self, part: slice, room: np.ndarray) -> np.ndarray:  # [S, part]
        """Estimates of the gain that are centred as far as keeps them above −1 − `room`."""
        up_mean, down_mean, reward = self.up_mean[part], self.down_mean[part], self.reward[part]
        reach = room[:, None] * (self.least[part] / np.maximum(up_mean, down_mean).clip(min=1e-12))
        low = np.minimum(self._centres[part], reach)
        high = np.maximum(self._centres[part], 1 - reach)
        gained = self.up[part] * (reward - low) + up_mean * low
        return np.asarray(gained + self.down[part] * (high - reward) - down_mean * high)

    @cached_property
    def _differs(self) -> np.ndarray:  # [E]
        return np.minimum(self.up + self.down, 1)

    @cached_property
    def _centres(self) -> np.ndarray:  # [E]
        return self._earlier(self.reward, 0.5, self._differs)

    @staticmethod
    def _earlier(values: np.ndarray, first: float, weights: np.ndarray) -> np.ndarray:  # [E]
        """The weighted mean of the values before each, of which `first` is one."""
        total = np.append(first, weights * values).cumsum()
        return np.asarray(total / np.append(1, weights).cumsum())[:-1]


@dataclass(frozen=True)
class Estimate:
    """One policy on logged decisions, whose returns lie within `bounds`."""

    decisions: Decisions
    chances: Chances
    bounds: Interval

    @cached_property
    def weights(self) -> np.ndarray:  # [E]
        return self.decisions.weights(self.chances.taken)

    @property
    def effective(self) -> float:
        """The episodes that the policy itself would have to play for as good an estimate."""
        squares = float(np.square(self.weights).sum())
        return float(self.weights.sum()) ** 2 / squares if squares else 0.0

    @property
    def value(self) -> float | None:
        """The weighted mean return; None if the log has nothing that the policy would do."""
        total = float(self.weights.sum())
        return float(self.weights @ self.decisions.returns) / total if total else None

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @cached_property
    def _scaled(self) -> np.ndarray:  # [E]
        return ((self.decisions.returns - self.bounds[0]) / self.span).clip(0, 1)

    @property
    def alone(self) -> Contrast:
        """With nothing taken away, the gain is the value itself."""
        ones, zeros = np.ones_like(self.weights), np.zeros_like(self.weights)
        contrast = Contrast(self.weights, zeros, ones, zeros, self._least, self._scaled)
        return contrast.lightened(self.decisions.rounding)

    def interval(self, alpha: float) -> Interval:
        """For the value. Each end is wrong with a chance of at most `alpha`."""
        sides = self.alone, replace(self.alone, reward=1 - self._scaled)
        low, high = (self.span * max(each.bet().lower_bound(alpha), 0) for each in sides)
        return self.bounds[0] + low, self.bounds[1] - high

    def against(self, other: "Estimate", apart: np.ndarray | None) -> Contrast:
        """`apart` [N] is T. Without it, what the two policies share is left in on both sides."""
        if apart is None or not self.decisions.single:
            ones, least = np.ones_like(self.weights), np.minimum(self._least, other._least)
            return Contrast(self.weights, other.weights, ones, ones, least, self._scaled)
        more = self.weights - other.weights
        up, down = more.clip(min=0), (-more).clip(min=0)
        return Contrast(up, down, apart, apart, self._least, self._scaled)

    @cached_property
    def _least(self) -> np.ndarray:  # [E]
        rows, peak = self.decisions, self.chances.peak
        if not rows.single or (rows.probability < rows.least).any():
            return np.zeros(len(rows.starts))
        return rows.least if peak is None else rows.least / peak
