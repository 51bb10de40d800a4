"""Telling a challenger that has collapsed from one that has merely had a poor night."""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np

from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError, level_of
from sparring.arena.gates import distinct_pairs
from sparring.arena.intervals import mean_interval, points_interval
from sparring.arena.referees import Referee, alone
from sparring.recipe.base import SettingError

Loader = Callable[[], Contestant | None]
_AMONG = 10
"""A loss must lie outside a 99.5% interval."""
_VALLEY = 10
"""A parent that is behind the untrained agent may go this many times as far down in one night."""


def collapse(
    referee: Referee, challenge: Challenge, evidence: Evidence, parent: Loader, untrained: Loader
) -> str | None:
    """How the challenger has collapsed against its parent, if it has.

    Both others play in tonight's world, and only when the challenger is behind the champion.
    """
    if challenge.settings.collapse is None:
        return None
    judge = _in_games if referee.judged_by == "match" else _in_scores
    return judge(referee, challenge, evidence, parent, untrained, challenge.settings.collapse)


def _in_scores(
    referee: Referee,
    challenge: Challenge,
    evidence: Evidence,
    parent: Loader,
    untrained: Loader,
    share: float,
) -> str | None:
    gate, exact = challenge.settings.gate, referee.judged_by == "metric"
    score, sign = gate.score or referee.score or "", -1 if exact or gate.lower_is_better else 1

    def values(found: Evidence) -> np.ndarray:
        each = found.episodes.get(score, np.array([found.scores[score]]))
        return sign * (each if exact else each[: challenge.settings.pairs])

    def played(agent: Contestant | None) -> np.ndarray | None:
        if agent is None:
            return None
        try:
            # Another form may play in an easier world than tonight's.
            return min((values(each) for _, each in alone(referee, challenge, agent)), key=np.mean)
        except (UnsoundError, SettingError):  # An agent without a score sets no standard.
            return None

    def ahead(one: np.ndarray, other: np.ndarray) -> bool:
        """By more than one episode differs from the next, and beyond doubt."""
        lead, interval = level_of(one - other), mean_interval(one - other, False, _AMONG)
        sure = interval[0] > 0 if interval else exact
        return sure and lead.mean > lead.deviation / math.sqrt(2)

    ours = values(evidence)
    if evidence.champion and not any(ahead(values(each), ours) for _, each in evidence.champion):
        return None
    if (before := played(parent())) is None or not ahead(before, ours):
        return None
    # Where nothing shows what the parent has learned, the size of its score stands for that.
    learned = abs(float(before.mean()))
    if (first := played(untrained())) is not None:
        lead = float((before - first).mean())
        learned = lead if ahead(before, first) else max(learned, -_VALLEY * lead)
    if (before - ours).mean() <= share * learned:
        return None
    return f"{score} is {sign * ours.mean():.4g}, and its parent's is {sign * before.mean():.4g}"


def _in_games(
    referee: Referee,
    challenge: Challenge,
    evidence: Evidence,
    parent: Loader,
    untrained: Loader,
    share: float,
) -> str | None:
    def points(rival: Contestant) -> np.ndarray:
        pairs, seed = challenge.settings.pairs, challenge.seed.child("collapse", rival.name)
        batches = referee.meet(challenge.challenger, rival, pairs, challenge.batch, seed)
        return distinct_pairs(list(chain.from_iterable(batches)))

    least = (1 - share) / 2
    if evidence.matches[0].share_of_points > 2 * least or (before := parent()) is None:
        return None
    try:
        ours = points(before)
        if ours.mean() > least or points_interval(ours, _AMONG)[1] >= 0.5:
            return None
        if (first := untrained()) and points(first).mean() > 0.5 + least:
            return None
    except UnsoundError:  # Its games against the champion had results, so the fault is the other's.
        return None
    return f"it takes {ours.mean():.1%} of the points against its parent"
