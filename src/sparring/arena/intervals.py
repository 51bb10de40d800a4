"""95% intervals for shares and means. With `among`, that many hold together in 95% of cases."""

import math
from statistics import NormalDist

import numpy as np

from sparring.arena.results import Interval

Z95 = 1.959964


def _z(among: int) -> float:
    return Z95 if among == 1 else -NormalDist().inv_cdf(0.025 / among)


def share_interval(share: float, samples: float, among: int = 1) -> Interval:
    """Wilson's interval, which keeps a width when every sample agrees."""
    pull = _z(among) ** 2 / samples
    centre = (share + pull / 2) / (1 + pull)
    radius = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(share, centre - radius)), min(1.0, max(share, centre + radius))


def mean_interval(values: np.ndarray, shares: bool = True, among: int = 1) -> Interval | None:
    """Student's interval, or Wilson's for successes and failures; None for a single value.

    Without `shares`, values of 0 and 1 are no successes, as among differences.
    """
    from scipy.special import stdtrit

    mean, count = float(values.mean()), len(values)
    if count < 2:
        return None
    if shares and np.isin(values, (0, 1)).all():
        return share_interval(mean, count, among)
    radius = float(stdtrit(count - 1, 1 - 0.025 / among) * values.std(ddof=1)) / math.sqrt(count)
    return mean - radius, mean + radius


def points_interval(pairs: np.ndarray, among: int = 1) -> Interval:
    """For the mean share of points in pairs of games, whose two halves are not independent."""
    # Imagined won and lost pairs give a sweep, or nothing but splits, a width (Agresti and Coull).
    padded = np.concatenate([pairs, [0, 0, 1, 1]])
    radius = _z(among) * float(padded.std()) / math.sqrt(len(padded))
    centre, mean = float(padded.mean()), float(pairs.mean())
    return max(0.0, min(mean, centre - radius)), min(1.0, max(mean, centre + radius))
