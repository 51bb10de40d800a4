import itertools

import numpy as np
import pytest

from sparring.arena.betting import STAKES
from sparring.arena.off_policy import Chances, Decisions, Estimate
from tests.support.bandits import Log, favouring, logged


def expected_factors(logger, means, ours, theirs, least):
    """Of the second decision's factor at each stake, summed over all that can happen in it."""
    first, total = logger.argmax(), 0

    def growth(actions, rewards):
        ones = np.ones(len(actions))
        rows = Log(logger[actions], np.array(rewards), ones > 0, least * ones, np.array(actions))
        return np.array(rows.contrast(ours, theirs).bet().growth)

    for action, reward in itertools.product(np.flatnonzero(logger), (0.0, 1.0)):
        chance = logger[action] * (means[action] if reward else 1 - means[action])
        total += chance * np.exp(growth([first, action], [0.3, reward]) - growth([first], [0.3]))
    return total


@pytest.mark.parametrize("seed", range(10))
def test_a_bet_is_exactly_fair_whoever_logged_and_whatever_is_known_of_it(seed):
    rng = np.random.default_rng(seed)
    (logger, ours, theirs), means = rng.dirichlet(np.full(4, 0.5), 3), rng.random(4)
    found = expected_factors(logger, means, ours, theirs, logger.min() * (seed % 2))
    assert found == pytest.approx(1 + STAKES * ((ours - theirs) @ means))


@pytest.mark.parametrize("never", range(3))
def test_an_action_that_is_never_logged_counts_against_the_gain(never):
    logger, means = np.where(np.arange(3) == never, 0, 0.5), np.array([0.6, 0.4, 0.5])
    ours, theirs = favouring(0, 3), favouring(1, 3)
    found = expected_factors(logger, means, ours, theirs, 0)
    assert (found <= 1 + STAKES * ((ours - theirs) @ means) + 1e-12).all()


def test_an_episodes_weight_is_the_product_of_its_decisions():
    action, ends = np.array([0, 1, 1]), np.array([False, True, True])
    rows = Log(np.array([0.5, 0.25, 0.1]), np.array([1.0, 2, 4]), ends, np.zeros(3), action)
    found = rows.estimate(np.array([0.2, 0.8]), (0, 5))
    assert found.weights == pytest.approx([0.4 * 3.2, 8])
    assert found.value == pytest.approx((1.28 * 3 + 8 * 4) / 9.28)
    assert found.effective == pytest.approx(9.28**2 / (1.28**2 + 64))


def test_densities_show_the_gain_of_a_shifted_gaussian():
    def density(action, mean):
        return np.exp(-((action - mean) ** 2) / 2) / np.sqrt(2 * np.pi)

    action = np.random.default_rng(0).normal(size=3000)
    rows = Decisions(density(action, 0), 1.0 * (action > 0), action < 99, 0 * action)
    ours, theirs = (
        Estimate(rows, Chances(density(action, mean), 0.4), (0, 1)) for mean in (0.5, 0)
    )
    low = ours.against(theirs, None).bet().lower_bound(0.05)
    assert (
        0.14 < low < 0.6915 - 0.5 < -ours.against(theirs, None).reversed().bet().lower_bound(0.05)
    )


def test_a_known_least_probability_narrows_the_interval_of_rare_rewards():
    def width(least):
        rows = logged(np.random.default_rng(0), 5000, np.full(10, 0.1), np.full(10, 0.01), least)
        found = rows.contrast(favouring(0), favouring(1))
        return -sum(each.bet().lower_bound(0.05) for each in (found, found.reversed()))

    assert width(0.1) < width(0) / 3
    assert width(0.2) == width(0)  # The rows themselves refute that one.


@pytest.mark.parametrize("least", [0, 0.2])
def test_the_tuned_bet_passes_an_equal_policy_at_most_alpha_of_the_time_exactly(least):
    """Every possible log of four decisions is weighed by its chance."""
    logger, means, alpha = np.array([0.8, 0.2]), np.array([0.3, 0.3]), 0.3
    ones, passed = np.ones(4), 0
    for bits in itertools.product((0, 1), repeat=8):
        action, reward = np.reshape(bits, (2, 4))
        rows = Log(logger[action], reward, ones > 0, least * ones, action)
        chance = (logger[action] * np.where(reward, means[action], 1 - means[action])).prod()
        passed += chance * rows.contrast(np.eye(2)[1], np.eye(2)[0]).shows(np.zeros(1), alpha)[0]
    assert alpha / 5 < passed <= alpha
