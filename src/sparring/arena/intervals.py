"""95% intervals for shares and means."""

import math

import numpy as np

from sparring.arena.results import Interval

Z95 = 1.959964


def share_interval(share: float, samples: float) -> Interval:
    """Wilson's interval, which keeps a width when every sample agrees."""
    pull = Z95**2 / samples
    centre = (share + pull / 2) / (1 + pull)
    radius = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(share, centre - radius)), min(1.0, max(share, centre + radius))


def mean_interval(values: np.ndarray) -> Interval | None:
    """Student's interval, or Wilson's for successes and failures; None for a single value."""
    from scipy.special import stdtrit

    mean, count = float(values.mean()), len(values)
    if count < 2:
        return None
    if np.isin(values, (0, 1)).all():
        return share_interval(mean, count)
    radius = float(stdtrit(count - 1, 0.975) * values.std(ddof=1)) / math.sqrt(count)
    return mean - radius, mean + radius


def points_interval(pairs: np.ndarray) -> Interval:
    """For the mean share of points in pairs of games, whose two halves are not independent."""
    # Imagined won and lost pairs give a sweep, or nothing but splits, a width (Agresti and Coull).
    padded = np.concatenate([pairs, [0, 0, 1, 1]])
    radius = Z95 * float(padded.std()) / math.sqrt(len(padded))
    centre, mean = float(padded.mean()), float(pairs.mean())
    return max(0.0, min(mean, centre - radius)), min(1.0, max(mean, centre + radius))
