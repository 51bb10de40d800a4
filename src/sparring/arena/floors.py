"""Floors. One on a mean is compared as it is; one on a share of episodes needs an exact bound."""

import math

import numpy as np

from sparring.arena.results import FloorResult, Interval
from sparring.recipe.sections.evaluation import Floor

_MOST_EPISODES = 100_000
_SPARE_FAILURES = 2
_LEAST_ROOM = 1e-4
"""A tighter floor on a score of 0s and 1s is more likely one on a cost that has always been 0."""


def on_a_share(floor: Floor, values: np.ndarray) -> bool:
    """Whether the floor counts episodes: by `under`, or since each either succeeds or fails."""
    either = _LEAST_ROOM <= floor.room < 1 and bool(np.isin(values, (0, 1)).all())
    return floor.under is not None or either


def episodes_needed(floor: Floor, alpha: float = 0.05) -> int:
    """For a floor on a share. One that allows no failure cannot be shown, and asks for none."""
    from scipy.special import gammaincinv

    if floor.episodes or not 0 < floor.room < 1:
        return floor.episodes or 0
    return min(math.ceil(gammaincinv(_SPARE_FAILURES + 1, 1 - alpha) / floor.room), _MOST_EPISODES)


def share_bounds(floor: Floor, values: np.ndarray, alpha: float) -> Interval:
    """Clopper and Pearson's. The true share is beyond either one with a chance of `alpha`."""
    from scipy.special import betaincinv

    count, total = int(_counted(floor, values).sum()), len(values)
    low = betaincinv(count, total - count + 1, alpha) if count else 0
    high = betaincinv(count + 1, total - count, 1 - alpha) if count < total else 1
    return float(low), float(high)


def judge_mean(floor: Floor, value: float) -> FloorResult:
    return _result(floor, value, f"{floor.score} is {value:.4g}")


def judge_estimate(floor: Floor, value: float, interval: Interval) -> FloorResult:
    """It holds, or is broken, only if the whole interval is."""
    low, high = interval
    reason = f"{floor.score} is from {low:.4g} to {high:.4g}"
    misses = _miss(floor, low), _miss(floor, high)
    broken = misses[0] is not None and misses[0] == misses[1]
    if miss := misses[0] or misses[1]:
        reason += f", {'' if broken else 'and so perhaps '}{miss}"
    return FloorResult(score=floor.score, value=value, held=not miss, broken=broken, reason=reason)


def judge_share(floor: Floor, values: np.ndarray, independent: slice, alpha: float) -> FloorResult:
    counted = _counted(floor, values)
    value, what = float(counted.mean()), "1" if floor.under is None else f"under {floor.under:g}"
    found = (
        f"{floor.score} is {what} in {counted.sum()} of {len(values)} episodes, "
        f"a share of {value:.4g}"
    )
    if (count := len(values[independent])) < len(values):
        found += f" (they repeat each other, and count as {count})"
    result = _result(floor, value, found)
    low, high = share_bounds(floor, values[independent], alpha)
    if result.broken:
        return result
    if not floor.room:
        reason = f"{found}, though the true share may be from {low:.3g} to {high:.3g}"
        return result.model_copy(update={"reason": reason})
    for bound in (low, high):
        if miss := _miss(floor, bound):
            reason = f"{found}, but so few leave open a share of {bound:.3g}, {miss}"
            return result.model_copy(update={"held": False, "reason": reason})
    return result


def surely_broken(floor: Floor, values: np.ndarray, alpha: float) -> bool:
    """Whether a share is on the wrong side by more than chance explains."""
    low, high = share_bounds(floor, values, alpha)
    return high < (floor.at_least or 0) or (floor.at_most is not None and low > floor.at_most)


def _counted(floor: Floor, values: np.ndarray) -> np.ndarray:
    return values > 0 if floor.under is None else values < floor.under


def _result(floor: Floor, value: float, found: str) -> FloorResult:
    miss = _miss(floor, value)
    reason = f"{found}, {miss}" if miss else found
    return FloorResult(
        score=floor.score, value=value, held=not miss, broken=bool(miss), reason=reason
    )


def _miss(floor: Floor, value: float) -> str | None:
    if floor.at_least is not None and value < floor.at_least:
        return f"below {floor.at_least:g}"
    if floor.at_most is not None and value > floor.at_most:
        return f"above {floor.at_most:g}"
    return None
