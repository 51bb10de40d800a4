"""Ranking several agents at once. Bonferroni's rule widens each interval, so that all of a
ranking's hold together in 95% of cases, and so do all of its differences'."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sparring.arena.evidence import Game
from sparring.arena.gates import distinct_pairs, gain_over
from sparring.arena.intervals import mean_interval, points_interval
from sparring.arena.results import Interval


@dataclass(frozen=True)
class Place:
    reference: str
    score: float
    interval: Interval | None


@dataclass(frozen=True)
class Difference:
    first: str
    """The one that is ranked higher."""
    second: str
    lead: float
    """Positive if the first did better."""
    interval: Interval | None

    @property
    def shown(self) -> bool:
        return self.lead > 0 if self.interval is None else self.interval[0] > 0


@dataclass(frozen=True)
class Ranking:
    places: list[Place]
    differences: list[Difference]

    @property
    def best(self) -> str | None:
        """The first, if it is shown to be better than each of the others."""
        first = self.places[0].reference
        leads = [each.shown for each in self.differences if each.first == first]
        return first if leads and all(leads) else None


def rank_paired(scores: Mapping[str, np.ndarray], lower_is_better: bool = False) -> Ranking:
    """Each has one score for each of the same seeds. A single score is exact, as on fixed data."""
    sign = -1 if lower_is_better else 1
    order = sorted(scores, key=lambda name: -sign * scores[name].mean())
    pairs = list(combinations(order, 2))
    leads = {pair: sign * gain_over(scores[pair[0]], scores[pair[1]]) for pair in pairs}
    return Ranking(
        [
            Place(name, float(scores[name].mean()), mean_interval(scores[name], among=len(order)))
            for name in order
        ],
        [
            Difference(*pair, float(each.mean()), mean_interval(each, False, len(pairs)))
            for pair, each in leads.items()
        ],
    )


def rank_round_robin(matches: Mapping[tuple[str, str], Sequence[Game]]) -> Ranking:
    """A score is the mean share of points against the others; a lead is that share less a half."""
    shares: dict[str, dict[str, np.ndarray]] = {}
    for (one, other), games in matches.items():
        shares.setdefault(one, {})[other] = own = distinct_pairs(games)
        shares.setdefault(other, {})[one] = 1 - own

    def place(name: str) -> Place:
        means = np.array([each.mean() for each in shares[name].values()])
        ends = np.array([points_interval(each, len(shares)) for each in shares[name].values()])
        # The matches are independent, so their errors add in squares.
        below, above = (math.hypot(*(end - means)) / len(means) for end in ends.T)
        score = float(means.mean())
        return Place(name, score, (score - below, score + above))

    def difference(first: str, second: str) -> Difference:
        low, high = points_interval(own := shares[first][second], len(matches))
        return Difference(first, second, float(own.mean()) - 0.5, (low - 0.5, high - 0.5))

    places = sorted(map(place, shares), key=lambda each: -each.score)
    order = [each.reference for each in places]
    return Ranking(places, [difference(*pair) for pair in combinations(order, 2)])
