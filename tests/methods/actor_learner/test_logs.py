"""How much a night learns from logs, and from which steps."""

import numpy as np
import pytest

from sparring.experience.log import Transitions
from sparring.methods.actor_learner.logs import data_updates, weighted_places


def steps(count, episode=1, probability=np.nan):
    ends, zeros = np.arange(count) % episode == episode - 1, np.zeros(count, int)
    return Transitions(None, zeros, np.log(probability + zeros), zeros, ends, zeros > 0, None)


def test_a_nights_batches_follow_its_new_steps_and_not_the_old_ones():
    assert data_updates(steps(25_600), 25_600, 64) == 4000
    assert [data_updates(steps(size), 6400, 64) for size in (25_600, 256_000)] == [1000, 1000]
    assert data_updates(steps(6400, 11), 6400, 64) == 1000 + 10 * 150
    assert data_updates(steps(6400, 11), 6400, 64, pace=3) == 1000 + 10 * 50


def test_older_steps_and_likelier_choices_are_drawn_less_often():
    logged = steps(8000, probability=np.tile([0.04, 0.64], 4000))
    places = weighted_places(logged, 2000, 100_000, np.random.default_rng(0))
    nights = np.bincount(places // 2000)[::-1] / len(places)
    np.testing.assert_allclose(nights, np.diff(np.log([1, 2, 3, 4, 5])) / np.log(5), atol=1e-3)
    assert (places % 2 == 0).mean() == pytest.approx(0.8, abs=0.01)
