import math
import time

import numpy as np
import pytest
from scipy import optimize

from sparring.arena.ratings import fit_ratings
from sparring.arena.results import Tally


def tally(opponent, wins, losses, draws=0, distinct=None):
    games = distinct or wins + losses + draws
    return Tally(opponent=opponent, wins=wins, draws=draws, losses=losses, distinct_games=games)


def played(rng, elo, generation, opponent, games):
    wins = rng.binomial(games, 1 / (1 + 10 ** ((elo[opponent] - elo[generation]) / 400)))
    return tally(opponent, int(wins), int(games - wins))


def ladder(generations, gain, games, seed=0):
    """Each generation meets the three before it and `random`."""
    rng = np.random.default_rng(seed)
    elo = {"random": 0} | {number: gain * number for number in range(generations)}
    return elo, {
        number: [
            played(rng, elo, number, opponent, games)
            for opponent in [*range(number - 1, max(number - 4, -1), -1), "random"]
        ]
        for number in range(generations)
    }


def test_one_match_has_a_closed_form():
    rating = fit_ratings({0: [tally("random", 70, 20, draws=10)]})[0]
    share = 75.5 / 101
    assert rating.elo == pytest.approx(400 * math.log10(share / (1 - share)))
    error = 400 / math.log(10) / math.sqrt(101 * share * (1 - share))
    assert rating.high - rating.elo == pytest.approx(1.96 * error, rel=1e-3)


def test_ratings_agree_with_a_general_optimiser():
    _, matches = ladder(8, 60, 40)

    def surprise(elo):
        total = 0
        for number, tallies in matches.items():
            for order, match in enumerate(tallies):
                theirs = 0 if match.opponent == "random" else elo[match.opponent]
                chance = 1 / (1 + 10 ** (theirs - elo[number]))
                prior = 0.5 * (order == 0)
                total -= (match.wins + prior) * math.log(chance)
                total -= (match.losses + prior) * math.log(1 - chance)
        return total

    expected = 400 * optimize.minimize(surprise, np.zeros(8)).x
    ratings = fit_ratings(matches)
    assert [ratings[number].elo for number in range(8)] == pytest.approx(expected, abs=0.1)
    assert ratings["random"].elo == 0


def test_intervals_cover_the_true_rating():
    covered = []
    for seed in range(200):
        elo, matches = ladder(6, 100, 40, seed)
        rating = fit_ratings(matches)[5]
        covered.append(rating.low <= elo[5] <= rating.high)
    assert 0.91 <= np.mean(covered) <= 0.99


def test_ratings_stay_finite_and_ordered_when_one_side_wins_everything():
    matches = {0: [tally("random", 0, 40), tally("greedy", 0, 40)]}
    for number in range(1, 60):
        matches[number] = [
            tally(number - 1, 400, 0),
            tally("random", 40, 0),
            tally("greedy", 0, 40),
        ]
    ratings = fit_ratings(matches)
    assert np.isfinite([[r.low, r.high] for r in ratings.values()]).all()
    order = [ratings[player].elo for player in [0, "random", *range(1, 60), "greedy"]]
    assert order == sorted(order)


def test_repeated_games_add_no_certainty():
    repeated = fit_ratings({0: [tally("random", 300, 100, distinct=4)]})
    assert repeated == fit_ratings({0: [tally("random", 3, 1)]})


def test_generation_0_is_the_anchor_without_random_and_strangers_are_unrated():
    ratings = fit_ratings({0: [], 1: [tally(0, 30, 10)], 2: [], 4: [tally(3, 5, 5)]})
    assert set(ratings) == {0, 1}
    assert ratings[0].elo == 0 < ratings[1].elo
    assert fit_ratings({0: []}) == {}


def test_a_thousand_generations_are_fitted_quickly_and_not_dragged_towards_random():
    elo, matches = ladder(1000, 5, 100)
    fit_ratings({0: matches[0]})
    started = time.thread_time()
    rating = fit_ratings(matches)[999]
    assert time.thread_time() - started < 1
    assert rating.elo == pytest.approx(elo[999], rel=0.2)
