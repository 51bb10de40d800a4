"""The sequential test of a canary, on whole episodes that were shared out at random.

An episode's return has no useful bound, so the bets are on who served it, given its return. If the
two act alike, that is a coin with known odds whatever the returns are, and however they drift.
"""

import math
from typing import Literal

import numpy as np

from sparring.arena.betting import Bet
from sparring.arena.results import Interval
from sparring.store.records.arrays import Array, State

FEWEST_EPISODES = 20
"""Of each side, before a canary is promoted or gives way to a newer one."""
_REACH = 2
"""A return this many of the champion's standard deviations from its mean gets the whole stake."""
_NARROWEST_AT = 0.1
"""Tunes the interval for some tens to thousands of episodes."""


class Side(State):
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """About the mean."""
    lost: float = 0.0
    """The sum over episodes of the share of their rewards that never came."""

    @property
    def variance(self) -> float:
        return self.squares / max(self.count - 1, 1)

    def add(self, returns: np.ndarray, lost: np.ndarray) -> None:
        if added := len(returns):
            shift, count = float(returns.mean()) - self.mean, self.count + added
            self.squares += added * (float(returns.var()) + shift**2 * self.count / count)
            self.mean += shift * added / count
            self.count, self.lost = count, self.lost + float(lost.sum())


class Trial(State):
    canary: Side = Side()
    champion: Side = Side()
    better: Bet = Bet()
    worse: Bet = Bet()
    worst: float | None = None
    """The lowest return that an episode is known to be able to have."""
    blank: float | None = None
    """The highest return that an episode would have had if none of its rewards had come."""

    def add(
        self,
        tried: Array,  # [N], whether the canary served the episode; in the order begun
        share: Array,  # [N], the chance of that
        returns: Array,  # [N]
        lost: Array,  # [N]
    ) -> None:
        if not len(returns):
            return
        size = self._standardised(tried, returns) / _REACH
        larger = np.maximum(share, 1 - share)
        coin = (tried - share) / larger
        self.better = self.better.after(coin * np.clip(size, -1, 1))
        # A small share leaves room for a longer stake on a very bad episode, so harm shows soon.
        self.worse = self.worse.after(coin * np.clip(-size, -1, larger / share))
        self.canary.add(returns[tried], lost[tried])
        self.champion.add(returns[~tried], lost[~tried])
        self.allow_for(float(returns.min()))

    def allow_for(self, worst: float, blank: float | None = None) -> None:
        self.worst = worst if self.worst is None else min(self.worst, worst)
        if blank is not None:
            self.blank = blank if self.blank is None else max(self.blank, blank)

    def _standardised(self, tried: np.ndarray, returns: np.ndarray) -> np.ndarray:
        """By the champion's earlier episodes alone, and 0 until it has had two."""
        side, own = self.champion, ~tried
        centre = side.mean if side.count else returns[own.argmax()]
        shifted = returns - centre
        count, total, squares = (
            np.cumsum(each) - each for each in (own * 1.0, own * shifted, own * shifted**2)
        )
        count, squares = np.maximum(count + side.count, 1), squares + side.squares
        deviation = np.sqrt(np.maximum(squares - total**2 / count, 0) / count)
        least = 1e-9 * abs(centre) + 1e-30  # Rounding errors are no difference.
        return np.where(count < 2, 0, (shifted - total / count) / np.maximum(deviation, least))

    @property
    def fewest(self) -> int:
        return min(self.canary.count, self.champion.count)

    @property
    def gain(self) -> float | None:
        return self.canary.mean - self.champion.mean if self.fewest else None

    @property
    def error(self) -> float:
        """The gain's standard error. A few episodes may show too little of their side's spread."""
        few, many = sorted((self.canary, self.champion), key=lambda side: side.count)
        return math.sqrt(max(few.variance, many.variance) / few.count + many.variance / many.count)

    def interval(self, alpha: float) -> Interval | None:
        """An asymptotic confidence sequence (Waudby-Smith et al.), with `alpha` for each end.

        The lower end also allows for a worst episode that is too rare to have come yet, and counts
        the rewards that the canary lost beyond the champion's share as the worst.
        """
        if (gain := self.gain) is None or self.fewest < 2 or self.worst is None:
            return None
        steps, canary, champion = self.fewest * _NARROWEST_AT, self.canary, self.champion
        bound = 2 * (1 + 1 / steps) * math.log1p(math.sqrt(steps + 1) / (2 * alpha))
        radius = math.sqrt(bound) * self.error
        unseen = -math.log(alpha) / canary.count * (canary.mean - self.worst)
        lost = max(canary.lost / canary.count - champion.lost / champion.count, 0)
        flattery = 0 if self.blank is None else lost * max(self.blank - self.worst, 0)
        return gain - max(radius, unseen) - flattery, gain + radius

    def found(self, alpha: float) -> Literal["better", "worse"] | None:
        """The bets clip the returns, so the plain means must agree with them."""
        if (interval := self.interval(alpha)) is None:
            return None
        if self.worse.shows(alpha) and self.canary.mean < self.champion.mean:
            return "worse"
        shown = self.better.shows(alpha) and interval[0] > 0
        return "better" if shown and self.fewest >= FEWEST_EPISODES else None

    def is_futile(self, spent: float) -> bool:
        """Whether it is unlikely to be found better in time, with this share of its time spent."""
        if self.fewest < FEWEST_EPISODES:
            return False
        return (self.gain or 0) <= self.error * max(0.5, 2 * math.sqrt(spent))
