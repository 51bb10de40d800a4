import numpy as np
import pytest

from benchmarks.monitoring import canary_trial, costs
from sparring.arena.canary import Trial


def judged(tried, returns, lost=None, share=0.2, parts=1):
    trial, lost = Trial(), np.zeros(len(tried)) if lost is None else lost
    for part in np.array_split(np.arange(len(tried)), parts):
        trial.add(tried[part], np.full(len(part), share), returns[part], lost[part])
        trial = Trial.model_validate_json(trial.model_dump_json())
    return trial


def test_the_result_does_not_depend_on_how_often_one_looks():
    random = np.random.default_rng(0)
    tried, returns = random.random(300) < 0.2, random.normal(1e6, 1, 300)
    once, often = judged(tried, returns), judged(tried, returns, parts=100)
    assert once.better.growth == pytest.approx(often.better.growth, abs=1e-5)
    assert once.interval(0.05) == pytest.approx(often.interval(0.05))
    assert once.gain == pytest.approx(returns[tried].mean() - returns[~tried].mean())


def test_both_bets_are_fair_over_every_way_to_share_out_any_returns():
    returns, better, worse = np.array([0, 1, -50, 3, 900, 2.0]), 0, 0
    for bits in range(64):
        tried = (bits >> np.arange(6)) % 2 == 1
        trial, chance = judged(tried, returns), np.where(tried, 0.2, 0.8).prod()
        better, worse = (
            better + chance * trial.better.wealth(),
            worse + chance * trial.worse.wealth(),
        )
    assert (better, worse) == pytest.approx((1, 1))


def test_gains_and_harm_are_found_in_a_few_hundred_episodes():
    assert canary_trial(0, costs(), costs(1), 300)[0] == "better"
    assert canary_trial(0, costs(), costs(-3), 300) == ("worse", 0.25)


def test_one_that_is_usually_better_and_worse_on_average_is_not_promoted():
    tried = np.arange(2000) % 5 == 0
    returns = np.random.default_rng(0).normal(size=2000) + tried
    assert judged(tried, returns).found(0.05) == "better"
    returns[::100] = -100
    assert judged(tried, returns).found(0.05) != "better"


def test_losing_the_rewards_of_bad_episodes_is_no_gain():
    random, tried = np.random.default_rng(0), np.arange(5000) % 5 == 0
    cost = random.random(5000) < 0.5
    lost = tried & cost & (random.random(5000) < 0.5)
    trial = judged(tried, -1.0 * (cost & ~lost), 1.0 * lost)
    trial.allow_for(-1, 0)
    assert (trial.better.shows(0.05), trial.found(0.05)) == (True, None)
