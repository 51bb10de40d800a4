"""Telling a challenger that has collapsed from one that has merely had a poor night."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np

from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError, level_of
from sparring.arena.gates import distinct_pairs
from sparring.arena.intervals import mean_interval, points_interval
from sparring.arena.referees import Referee, solo
from sparring.recipe.base import SettingError

Loader = Callable[[], Contestant | None]
_Agents = Callable[[], list[Contestant]]
_Test = Callable[[np.ndarray, np.ndarray], bool]
_AMONG = 10
"""A loss must lie outside a 99.5% interval."""
_VALLEY = 10
"""A parent that is behind the untrained agent may go this many times as far down in one night."""


def collapse(
    referee: Referee, challenge: Challenge, evidence: Evidence, parent: Loader, untrained: Loader
) -> str | None:
    """How the challenger has collapsed against its parent, if it has.

    The two others play only when the challenger is behind the champion.
    """
    if challenge.settings.collapse is None or not evidence.scores:
        return None
    gain = evidence.verdict and evidence.verdict.interval
    if evidence.estimated and not (gain and gain[1] < 0):
        return None
    judge = _in_games if referee.judging.plays_games else _in_scores
    return judge(referee, challenge, evidence, parent, untrained, challenge.settings.collapse)


def _in_scores(
    referee: Referee,
    challenge: Challenge,
    evidence: Evidence,
    parent: Loader,
    untrained: Loader,
    share: float,
) -> str | None:
    gate, exact = challenge.settings.gate, referee.judging.reads_data
    score = referee.compared_score(challenge.settings)
    sign = -1 if referee.lower_is_better(challenge.settings) else 1
    few, challenger = challenge.settings.pairs, challenge.challenger

    def values(found: Evidence, pairs: int) -> np.ndarray:
        each = found.episodes.get(score, np.array([found.scores[score]]))
        return sign * (each if exact else each[:pairs])

    known: dict[tuple[str, int], np.ndarray | None] = {
        (challenger.name, few): values(evidence, few)
    }

    def played(agent: Contestant, pairs: int = few) -> np.ndarray | None:
        if (key := (agent.name, pairs)) not in known:
            try:
                known[key] = values(solo(referee, challenge, agent, pairs), pairs)
            except (UnsoundError, SettingError):  # An agent without a score sets no standard.
                known[key] = None
        return known[key]

    @cache
    def forms(load: Loader) -> list[Contestant]:
        found = referee.forms(agent) if (agent := load()) else []
        return [form for form in found if form.plausible and played(form) is not None]

    def lost(
        agent: Contestant, earlier: Contestant, first: _Agents, pairs: int, ahead: _Test
    ) -> str | None:
        ours, before = played(agent, pairs), played(earlier, pairs)
        if ours is None or before is None or not ahead(before, ours):
            return None
        # Where nothing shows what the parent has learned, the size of its score stands for that.
        learned = abs(float(before.mean()))
        if first() and (start := played(first()[-1], pairs)) is not None:
            lead = float((before - start).mean())
            learned = lead if ahead(before, start) else max(learned, -_VALLEY * lead)
        if (before - ours).mean() <= share * learned:
            return None
        return (
            f"{score} is {sign * ours.mean():.4g}, and its parent's is {sign * before.mean():.4g}"
        )

    def fall(agent: Contestant, earlier: Contestant, first: _Agents) -> str | None:
        """A few episodes cannot show that a rare success is gone, so a hint of that gets more."""
        look = partial(lost, agent, earlier, first)
        if (how := look(few, clearly)) or not look(few, _succeeds_more):
            return how
        return look(max(few, gate.episode_pairs), clearly)

    clearly, ours = partial(_clearly_ahead, exact=exact), values(evidence, few)
    champion = [values(each, few) for _, each in evidence.champion]
    if champion and not any(clearly(each, ours) or _succeeds_more(each, ours) for each in champion):
        return None
    if not forms(parent):
        return None
    own, tonights = forms(parent)[0], forms(parent)[-1]
    if (how := fall(challenger, tonights, lambda: forms(untrained))) or own is tonights:
        return how
    # An edit that cripples the parent hides a collapse, and its own scores may be from an easier
    # world. So a challenger that has not gained on it since the edit also meets it on its terms.
    if (before := played(tonights)) is None or _surely_ahead(ours, before, exact):
        return None

    def guest(agent: Contestant) -> Contestant:
        return replace(own, name=f"{agent.name} in the place of {own.name}", params=agent.params)

    how = fall(guest(challenger), own, lambda: [guest(each) for each in forms(untrained)])
    return how and f"{how}, when both are scored as before the edit"


def _surely_ahead(one: np.ndarray, other: np.ndarray, exact: bool) -> bool:
    interval = mean_interval(one - other, False, _AMONG)
    return interval[0] > 0 if interval else exact and bool(one.mean() > other.mean())


def _clearly_ahead(one: np.ndarray, other: np.ndarray, exact: bool) -> bool:
    """Beyond doubt and, except in a success rate, by more than episodes differ from each other."""
    lead = level_of(one - other)
    large = lead.mean > lead.deviation / math.sqrt(2) or _succeeds_more(one, other)
    return large and _surely_ahead(one, other, exact)


def _succeeds_more(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether each episode has one of two outcomes, and `one` has the better one more often."""
    return len(np.unique([one, other])) == 2 and bool(one.mean() > other.mean())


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
