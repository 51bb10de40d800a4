"""Judging settings, of which each has one score for each of its seeds. Higher is better."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from sparring.arena.results import Interval

Scores = Mapping[int, Sequence[float]]


def ranked(scores: Scores) -> list[int]:
    return sorted(scores, key=lambda setting: -np.mean(scores[setting]))


def lead_interval(first: Sequence[float], second: Sequence[float], among: int = 1) -> Interval:
    """Welch's 95% interval. Seeds that the two share only make it wider than it need be."""
    from scipy.special import stdtrit

    lead = float(np.mean(first) - np.mean(second))
    parts = [(float(np.var(each, ddof=1)) / len(each), len(each) - 1) for each in (first, second)]
    if not (variance := sum(part for part, _ in parts)):
        return lead, lead
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)
    radius = float(stdtrit(freedom, 1 - 0.025 / among)) * math.sqrt(variance)
    return lead - radius, lead + radius


def hopeless(scores: Scores) -> set[int]:
    """Those shown to be worse than the leader, but never the second, which confirming needs."""
    order = ranked(scores)
    return {
        setting
        for setting in order[2:]
        if lead_interval(scores[order[0]], scores[setting], len(order) - 1)[0] > 0
    }
