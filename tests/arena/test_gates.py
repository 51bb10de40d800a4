import json
import math
import re

import numpy as np
import pytest
from scipy import stats

from sparring.arena.evidence import Game
from sparring.arena.gates import judge_games
from sparring.arena.intervals import mean_interval, share_interval
from sparring.arena.sequential_test import sequential_test
from sparring.recipe.sections.evaluation import Gate
from tests.support.referees import (
    EloReferee,
    ErrorReferee,
    NoisyReferee,
    ScriptedReferee,
    evaluation,
    promotion_rate,
)

WON, SPLIT, LOST, DRAWN = (1, 1), (1, 0), (0, 0), (0.5, 0.5)
MATCH_GATES = ["sequential", "threshold", "always"]


def verdict(*arguments, **settings):
    return evaluation(*arguments, **settings).verdict


@pytest.mark.parametrize(
    ("pair", "passed", "pairs"), [(SPLIT, False, 100), (WON, True, 20), (LOST, False, 20)]
)
def test_the_match_stops_as_soon_as_the_answer_is_clear(pair, passed, pairs):
    referee = ScriptedReferee([pair])
    found = verdict(referee, 0)
    assert (found.passed, found.games, referee.played) == (passed, 2 * pairs, pairs)
    assert found.gate == "sequential"
    assert found.interval[0] <= found.estimate == sum(pair) / 2 <= found.interval[1]
    assert found.interval[0] < found.interval[1]


@pytest.mark.parametrize(("won", "outcome"), [(35, "promote"), (34, "continue")])
def test_the_boundary_after_100_pairs(won, outcome):
    assert sequential_test(np.repeat([0.5, 0, -0.5], [won, 50, 50 - won]), 100, Gate()) == outcome


@pytest.mark.parametrize("lopsided", [0, 800])
def test_equal_players_are_promoted_at_most_5_percent_of_the_time(lopsided):
    promoted, games = promotion_rate(EloReferee(lopsided), 0, 0, 1500)
    assert 0.01 < promoted <= 0.05
    assert games <= 200


def test_a_challenger_100_elo_stronger_is_promoted_at_least_95_percent_of_the_time():
    promoted, games = promotion_rate(EloReferee(), 100, 0, 500)
    assert promoted >= 0.95
    assert games <= 200


@pytest.mark.parametrize(("noise", "level"), [("normal", 0), ("heavy-tailed", 0), ("success", 0.5)])
def test_equal_agents_are_promoted_at_most_5_percent_of_the_time(noise, level):
    rate, _ = promotion_rate(NoisyReferee(noise), level, level, 1000, gate={"batch": 100})
    assert 0.005 < rate <= 0.05


def test_pairing_by_seed_finds_a_gain_that_the_luck_of_the_start_would_hide():
    assert promotion_rate(NoisyReferee(shared=100), 0.7, 0, 50)[0] == 1


def test_the_interval_covers_the_true_share_of_points():
    truth = 1 / (1 + 10 ** (-100 / 400))
    gate = {"kind": "threshold", "pairs": 40, "batch": 40}
    intervals = [verdict(EloReferee(), 100, seed=seed, gate=gate).interval for seed in range(500)]
    assert 0.93 < np.mean([low <= truth <= high for low, high in intervals]) < 0.99


def test_intervals_agree_with_scipy():
    wilson = stats.binomtest(37, 40).proportion_ci(method="wilson")
    assert share_interval(37 / 40, 40) == pytest.approx(tuple(wilson))
    values = np.random.default_rng(0).normal(size=9)
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values) == pytest.approx(tuple(student))
    assert mean_interval(np.ones(20))[0] < 0.9


def test_two_games_repeated_are_one_piece_of_evidence():
    found = verdict(ScriptedReferee([WON], distinct=1), 0)
    assert not found.passed
    assert found.distinct_games == 2 < found.games
    assert "pairs distinct" in found.reason


def test_a_repeated_pair_does_not_outvote_the_others():
    referee = ScriptedReferee([WON])
    won, lost = referee.play(None, None, 1, None), ScriptedReferee([WON, LOST, LOST])
    referee.play = lambda *_: 18 * won + lost.play(None, None, 3, None)[2:]
    found = verdict(referee, 0, gate={"kind": "threshold", "pairs": 20})
    assert (found.passed, found.estimate) == (False, pytest.approx(1 / 3))


@pytest.mark.parametrize("kind", MATCH_GATES)
@pytest.mark.parametrize(("pair", "why"), [(DRAWN, "drawn"), ((1, math.nan), "no valid result")])
def test_draws_alone_and_unscored_games_never_pass(kind, pair, why):
    found = evaluation(ScriptedReferee([pair]), 0, gate={"kind": kind, "threshold": 0.0})
    assert not found.verdict.passed
    assert why in found.verdict.reason
    json.dumps(found.model_dump(), allow_nan=False)


@pytest.mark.parametrize("kind", MATCH_GATES)
def test_no_games_never_pass(kind):
    found = verdict(ScriptedReferee([()]), 0, gate={"kind": kind, "threshold": 0.0})
    assert not found.passed
    assert "no games" in found.reason


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("kind", ["auto", "threshold", "always"])
@pytest.mark.parametrize("referee", [NoisyReferee(), ErrorReferee()])
def test_scores_that_are_not_finite_never_pass(referee, kind, bad):
    found = evaluation(referee, bad, gate={"kind": kind})
    assert not found.verdict.passed
    assert "line@1 is not finite" in found.verdict.reason
    json.dumps(found.model_dump(), allow_nan=False)


def test_rounding_noise_is_no_gain_and_the_reward_scale_does_not_matter():
    referee = NoisyReferee("none")
    assert not verdict(referee, float(np.nextafter(np.float32(100), 200)), 100).passed
    assert verdict(referee, 2e-5, 1e-5).passed
    assert verdict(referee, -1e9, -2e9).passed


@pytest.mark.parametrize(("threshold", "passed"), [(0.75, True), (0.76, False)])
def test_a_threshold_plays_every_pair_and_no_more(threshold, passed):
    gate = {"kind": "threshold", "threshold": threshold, "pairs": 30}
    found = verdict(ScriptedReferee([WON, SPLIT]), 0, gate=gate)
    assert (found.passed, found.games, found.estimate) == (passed, 60, 0.75)


@pytest.mark.parametrize(
    ("referee", "gate", "ours", "passed"),
    [
        (ErrorReferee(), {}, 0.9, True),
        (ErrorReferee(), {}, 1.0, False),
        (ErrorReferee(), {}, 1.1, False),
        (ErrorReferee(), {"score": "size"}, 0.9, False),
        (ErrorReferee(), {"kind": "threshold", "threshold": 2.0}, 1.5, True),
        (ErrorReferee(), {"kind": "threshold", "threshold": 2.0}, 2.5, False),
        (ErrorReferee(), {"kind": "always"}, 9, True),
        (NoisyReferee("none"), {"kind": "threshold", "threshold": 2.0}, 1.5, False),
        (NoisyReferee("none"), {"kind": "threshold", "threshold": 2.0}, 2.5, True),
        (NoisyReferee("none"), {"score": "success"}, 5, False),
        (NoisyReferee("none"), {"kind": "always"}, -9, True),
        (EloReferee(), {"kind": "always"}, -900, True),
    ],
)
def test_each_gate_looks_the_right_way(referee, gate, ours, passed):
    assert verdict(referee, ours, 1.0, gate=gate).passed == passed


@pytest.mark.parametrize("kind", MATCH_GATES)
@pytest.mark.parametrize(("ours", "passed"), [(300, False), (1200, True)])
def test_a_floor_stops_a_challenger_that_beats_the_champion(kind, ours, passed):
    floors = [{"score": "greedy", "at_least": 0.9}]
    found = verdict(EloReferee(), ours, gate={"kind": kind}, opponents=["greedy"], floors=floors)
    assert found.estimate > 0.7
    assert found.passed == found.floors[0].held == passed
    assert ("floor" in found.reason) != passed


def test_a_floor_bounds_rare_disasters_that_the_mean_hides():
    floors = [{"score": "return", "under": -5.0, "at_most": 0.01}]
    settings = {"pairs": 2000, "gate": {"batch": 100}, "floors": floors}
    assert verdict(NoisyReferee("normal"), -1, -4, **settings).passed
    found = verdict(NoisyReferee("heavy-tailed"), -1, -4, **settings)
    assert not found.passed
    assert found.floors[0].value == pytest.approx(stats.t.cdf(-4, 2), abs=0.01)


def test_scores_against_fixed_opponents_count_wins_and_not_draws():
    found = evaluation(ScriptedReferee([(1, 0.5)]), 0, opponents=["random"])
    assert found.scores == {"random": 0.5, "champion": 0.5}
    assert found.verdict.estimate == 0.75


@pytest.mark.parametrize("referee", [EloReferee(), NoisyReferee()])
def test_a_referee_is_asked_for_one_size_only(referee):
    opponents = ["random"] if isinstance(referee, EloReferee) else []
    evaluation(referee, 0, pairs=13, opponents=opponents, gate={"pairs": 30, "batch": 8})
    assert referee.sizes == {8}


@pytest.mark.parametrize(
    ("referee", "settings", "message"),
    [
        (NoisyReferee(), {"gate": {"kind": "sequential"}}, "evaluate.gate.kind"),
        (NoisyReferee(), {"gate": {"score": "reward"}}, "evaluate.gate.score.*return, success"),
        (ErrorReferee(), {"floors": [{"score": "x", "at_most": 1.0}]}, "evaluate.floors.0.score"),
    ],
)
def test_what_a_method_did_not_declare_is_refused_when_it_shows(referee, settings, message):
    found = verdict(referee, 0, **settings)
    assert not found.passed
    assert re.match(message, found.reason)


@pytest.mark.parametrize(
    ("noise", "ours", "theirs", "gate", "low", "high"),
    [
        ("normal", 0.3, 0, {"margin": 0.3}, 0.003, 0.05),
        ("normal", 1, 0, {"margin": 0.3}, 0.99, 1),
        ("normal", -0.5, 0, {"kind": "no-worse", "margin": 0.5}, 0, 0.05),
        ("normal", 0, 0, {"kind": "no-worse", "margin": 0.5}, 0.95, 1),
        ("normal", -1, 0, {"lower_is_better": True}, 0.99, 1),
        ("normal", 1, 0, {"lower_is_better": True}, 0, 0),
        # Ties, and now and then a failure.
        ("success", 0.98, 1, {"kind": "no-worse", "margin": 0.02}, 0, 0.05),
        ("success", 1, 1, {"kind": "no-worse", "margin": 0.02}, 1, 1),
    ],
)
def test_margins_keep_the_error_rate_at_their_edge(noise, ours, theirs, gate, low, high):
    referee, gate = NoisyReferee(noise), gate | {"batch": 100}
    passed = [verdict(referee, ours, theirs, seed=seed, gate=gate).passed for seed in range(300)]
    assert low <= np.mean(passed) <= high


def test_no_worse_applies_to_games_and_held_out_data():
    gate = {"kind": "no-worse", "margin": 0.1}
    assert verdict(ScriptedReferee([SPLIT]), 0, gate=gate).passed
    assert not verdict(ScriptedReferee([SPLIT, SPLIT, LOST]), 0, gate=gate).passed
    assert [verdict(ErrorReferee(), ours, 1, gate=gate).passed for ours in (1.05, 1.2)] == [1, 0]
    least = {"margin": 0.1}
    assert [verdict(ErrorReferee(), ours, 1, gate=least).passed for ours in (0.8, 0.95)] == [1, 0]


def test_ties_have_an_interval_of_differences_not_of_shares():
    assert verdict(NoisyReferee("success", shared=1), 1, 1).interval == (0, 0)


def test_a_bad_start_does_not_end_a_match_that_comes_a_pair_at_a_time():
    points = [LOST] * 2 + [WON] * 14
    pairs = ([Game(each, f"{n} {i}", "") for i, each in enumerate(p)] for n, p in enumerate(points))
    assert judge_games("sequential", Gate(pairs=16), pairs)[0].passed
