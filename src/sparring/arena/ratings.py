"""Elo ratings: a Bradley–Terry model fitted to all of a line's games at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.arena.intervals import Z95
from sparring.arena.results import Tally

Entrant = int | str
"""A generation, or a fixed opponent's name."""

_ELO = 400 / math.log(10)
_NEWTON_STEPS = 200
_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class Rating:
    elo: float
    low: float
    high: float
    """The 95% interval of the distance from the anchor."""


def anchor_of(matches: Mapping[int, Sequence[Tally]]) -> Entrant:
    """The player whose rating is 0: `random`, or generation 0 if nobody has met it."""
    met = any(tally.opponent == "random" for tallies in matches.values() for tally in tallies)
    return "random" if met else 0


def fit_ratings(matches: Mapping[int, Sequence[Tally]]) -> dict[Entrant, Rating]:
    """Rates everyone whom a chain of games links to the anchor. `matches` is by generation.

    A draw is half a win, and a match weighs as much as its distinct games.
    """
    anchor = anchor_of(matches)
    rows = _pairings(matches, anchor)
    if not rows:
        return {}
    players = list(dict.fromkeys([anchor, *(player for row in rows for player in row[:2])]))
    index = {player: number for number, player in enumerate(players)}
    first, second, points, games = zip(*rows, strict=True)
    pairs = np.array([[index[player] for player in side] for side in (first, second)])
    strength, error = _fit(pairs, np.array(points), np.array(games))
    ratings = {anchor: Rating(0.0, 0.0, 0.0)}
    for player, elo, radius in zip(players[1:], _ELO * strength, _ELO * Z95 * error, strict=True):
        ratings[player] = Rating(float(elo), float(elo - radius), float(elo + radius))
    return ratings


def _pairings(
    matches: Mapping[int, Sequence[Tally]], anchor: Entrant
) -> list[tuple[Entrant, Entrant, float, float]]:
    """(player, opponent, points, games), with one imagined draw in each match that links newcomers.

    Those draws keep every rating finite. One in every match would too, but a thousand generations
    that each drew with `random` would be dragged down to it.
    """
    leaders: dict[Entrant, Entrant] = {}

    def leader(player: Entrant) -> Entrant:
        while (above := leaders.setdefault(player, player)) != player:
            leaders[player] = leaders[above]
            player = above
        return player

    rows: list[tuple[Entrant, Entrant, float, float]] = []
    for generation in sorted(matches):
        for tally in matches[generation]:
            ours, theirs = leader(generation), leader(tally.opponent)
            leaders[ours] = theirs
            draws = int(ours != theirs)
            points = tally.share_of_points * tally.distinct_games + draws / 2
            rows.append((generation, tally.opponent, points, tally.distinct_games + draws))
    return [row for row in rows if leader(row[0]) == leader(anchor)]


def _fit(
    pairs: np.ndarray,  # [2, M], the players of each match; player 0 is the anchor
    points: np.ndarray,  # [M], the first player's
    games: np.ndarray,  # [M]
) -> tuple[np.ndarray, np.ndarray]:
    """Log-odds against the anchor and their standard errors, by Newton's method."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    count = len(games)
    entries = np.repeat([1.0, -1.0], count), (np.tile(np.arange(count), 2), pairs.ravel())
    design = sparse.csc_array(entries)[:, 1:]  # [M, players - 1]

    def loss(strength: np.ndarray) -> float:
        lead = design @ strength
        return float(np.sum(games * np.logaddexp(0, lead) - points * lead))

    strength = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = (1 + np.tanh(design @ strength / 2)) / 2
        weights = sparse.diags_array(games * expected * (1 - expected) + 1e-12)
        curvature = splu(sparse.csc_array(design.T @ weights @ design))
        step = curvature.solve(design.T @ (points - games * expected))
        before = loss(strength)
        while loss(strength + step) > before:
            step /= 2
        strength += step
        if np.abs(step).max() < 1e-6:
            break
    return strength, np.sqrt(_inverse_diagonal(curvature, len(strength)))


def _inverse_diagonal(factors: Any, size: int) -> np.ndarray:
    parts = []
    for start in range(0, size, _COLUMNS_AT_ONCE):
        columns = np.eye(size, min(_COLUMNS_AT_ONCE, size - start), -start)
        parts.append(factors.solve(columns).diagonal(-start).copy())
    return np.concatenate(parts)
