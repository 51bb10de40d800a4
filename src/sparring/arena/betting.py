"""Tests by betting, which hold however often one looks and assume nothing but a bound.

A gambler starts with 1 and stakes a share of it on each outcome. If the outcomes' mean is not
positive, the wealth ever reaches 1/α with a chance of at most α (Ville's inequality). Each state
here is a few numbers that can be stored, and gives the same result in one batch or in many.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field

from sparring.arena.results import Interval
from sparring.store.records.checksummed_json import Document

STAKES = np.array([0.9, *(0.5 ** np.arange(1, 16))])  # [S]
"""The wealth is spread over these. Stored states have one number for each, so they are fixed."""
_SHARES = 1 / (1 + (np.arange(len(STAKES)) / 6) ** 4)
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())
"""Small stakes pay only on very many outcomes, so they start with little of the wealth."""
_MOST_LOG = 700.0


class Bet(Document):
    """A bet that outcomes, of which none can be under `least`, have a high mean."""

    least: float = Field(-1.0, lt=0)
    count: int = 0
    growth: list[float] = [0.0] * len(STAKES)
    """By stake, the logarithm of the wealth."""

    def after(self, outcomes: np.ndarray) -> Self:
        """`outcomes` is [N], or [S, N] if each stake has its own estimate of the same mean.

        Such an estimate may be under `least`, as long as it cannot cost that stake's whole wealth.
        """
        steps = _log_factors(outcomes, self.least)
        growth = (self.growth + steps.sum(axis=1)).tolist()
        return self.model_copy(update={"count": self.count + steps.shape[1], "growth": growth})

    def wealth(self, mean: float = 0.0) -> float:
        """The evidence that the true mean, averaged over the outcomes so far, is above `mean`."""
        if mean < self.least:
            return math.inf
        fair = self.count * np.log1p(STAKES * mean / -self.least)
        return math.exp(min(np.logaddexp.reduce(_LOG_SHARES + self.growth - fair), _MOST_LOG))

    def shows(self, alpha: float, above: float = 0.0) -> bool:
        return self.wealth(above) >= 1 / alpha

    def lower_bound(self, alpha: float) -> float:
        """The true mean is ever under it with a chance of at most `alpha`."""
        if not self.count:
            return self.least
        # The wealth is a weighted mean over the stakes, so it is under 1 where each of theirs is.
        even = float((np.expm1(np.array(self.growth) / self.count) / STAKES).max())
        low, high = self.least, even * -self.least
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if self.shows(alpha, middle) else (low, middle)
        return low


class Gain(Document):
    """Two bets on one mean, for and against, which together make a confidence sequence."""

    rise: Bet
    fall: Bet
    """The bet on the negated outcomes."""
    total: float = 0.0

    @classmethod
    def within(cls, least: float, most: float) -> Self:
        """For outcomes from `least`, which is negative, to `most`, which is positive."""
        return cls(rise=Bet(least=least), fall=Bet(least=-most))

    def after(self, outcomes: np.ndarray) -> Self:
        rise, fall = self.rise.after(outcomes), self.fall.after(-outcomes)
        return type(self)(rise=rise, fall=fall, total=self.total + float(outcomes.sum()))

    @property
    def mean(self) -> float:
        return self.total / max(self.rise.count, 1)

    def interval(self, alpha: float) -> Interval:
        """Each end is ever wrong with a chance of at most `alpha`."""
        return self.rise.lower_bound(alpha), -self.fall.lower_bound(alpha)


class ChangeDetector(Document):
    """Finds that the outcomes' mean has become positive, by starting a new bet at each of them.

    This is Shiryaev and Roberts's rule, M ← (M + 1)(1 + λx). While the mean is not positive, it
    takes on average at least `spacing` outcomes to raise an alarm.
    """

    least: float = Field(-1.0, lt=0)
    levels: list[float] = [0.0] * len(STAKES)
    """By stake, log(M + 1)."""
    peak: float = 0.0
    """The highest log(M + 1) so far, of M averaged over the stakes."""

    def after(self, outcomes: np.ndarray) -> Self:
        if not len(outcomes):
            return self
        growth = _log_factors(outcomes, self.least).cumsum(axis=1)  # [S, N]
        starts = np.column_stack([self.levels, -growth])
        levels = growth + np.logaddexp.accumulate(starts, axis=1)[:, 1:]
        peak = float(np.logaddexp.reduce(_LOG_SHARES[:, None] + levels, axis=0).max())
        update = {"levels": levels[:, -1].tolist(), "peak": max(self.peak, peak)}
        return self.model_copy(update=update)

    def alarmed(self, spacing: float) -> bool:
        """It stays so. To go on watching after an alarm, start a new detector."""
        return self.peak >= math.log1p(spacing)


def _log_factors(outcomes: np.ndarray, least: float) -> np.ndarray:  # [S, N]
    scaled = np.asarray(outcomes, np.float64) / -least
    lowest = -1 - 1e-6 if scaled.ndim == 1 else -0.999 / STAKES[:, None]
    if not (np.isfinite(scaled) & (scaled >= lowest)).all():
        raise ValueError(f"A bet needs finite outcomes of at least {least:g}.")
    return np.log1p(STAKES[:, None] * scaled)
