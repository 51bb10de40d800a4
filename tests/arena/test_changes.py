"""The alarm of a stream with a weekly rhythm, or one that stays near its threshold."""

import numpy as np
import pytest

from sparring.arena.changes import DAY, HOUR, Watch


def raised(level, days, seed=0):
    """The days on which an alarm began. `level` gives the mean by the day, in deviations."""
    random, watch, found = np.random.default_rng(seed), Watch(), {}
    for hour in range(0, 24 * days, 3):
        times = hour * HOUR + np.arange(100.0)
        watch.add(times, random.normal(level(hour / 24), size=(100, 1)))
        if alarm := watch.detector.alarm:
            found.setdefault(alarm.since, int(times[0] // DAY))
    return list(found.values())


def weekends(day):
    return -1.0 * (day % 7 >= 5)


def test_only_the_first_weekend_is_an_alarm():
    assert raised(weekends, 29) == [5]


@pytest.mark.parametrize(
    ("extra", "day"),
    [
        pytest.param(lambda day: day >= 16, 16, id="on a weekday"),
        pytest.param(lambda day: 2 * (day >= 19), 19, id="deeper"),
        pytest.param(lambda day: day >= 19.5, 20, id="on top of it"),
        pytest.param(lambda day: day >= 21, 21, id="longer"),
    ],
)
def test_a_fall_that_is_unlike_the_weekends_is_an_alarm(extra, day):
    assert raised(lambda at: weekends(at) - extra(at), day + 2) == [5, day]


def test_a_further_fall_that_is_made_good_leaves_the_first_standing():
    random, watch = np.random.default_rng(0), Watch()
    for day, level in enumerate([0, 0, -1, -1, -3, -1, 0]):
        watch.add(DAY * (day + np.arange(800) / 800), random.normal(level, size=(800, 1)))
        assert bool(watch.detector.alarm) == (level < 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_drift_does_not_come_and_go(seed):
    assert len(raised(lambda day: -0.012 * day, 50, seed)) in (1, 2)
