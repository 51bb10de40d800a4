"""Processes of a simulator that are really killed."""

import multiprocessing
from contextlib import closing

import numpy as np
import pytest

from sparring.envs.base import BadValueError, CrashError
from sparring.envs.meter import CutShortError, Meter, OutOfStepsError
from tests.support.agents import build
from tests.support.costly import costly, most_open, steps

ONES = np.ones(2, int)


@pytest.fixture
def books(tmp_path):
    yield tmp_path / "books"
    assert not multiprocessing.active_children()


@pytest.fixture
def meter():
    with (found := Meter()).counting():
        yield found


def whole_episodes(batch, actions=ONES):
    batch.stop_at_ends()
    batch.reset([3, 4])
    return [(batch.step(actions), batch.info(["cost"])) for _ in range(5)]


@pytest.mark.slow
def test_in_training_a_death_costs_one_episode_and_is_no_true_end(books, meter):
    with closing(build(costly(books, 2, fatal=0)).open_for_training(2)) as batch:
        batch.reset([3, 4])
        before = [batch.step(ONES) for _ in range(2)][-1]
        fatal = batch.step(np.array([0, 1]))
        assert batch.lost().tolist() == fatal.truncated.tolist() == [True, False]
        after = batch.step(ONES)
        assert not batch.lost().any()
    assert not fatal.terminated.any()
    assert fatal.reward[0] == 0
    np.testing.assert_array_equal(fatal.final_observation[0], before.observation[0])
    assert after.observation[:, 0] == pytest.approx([1 / 5, 4 / 5])
    assert (meter.deaths, meter.spent, steps(books), most_open(books)) == (1, 8, 8, 2)


def test_a_scored_episode_goes_on_as_if_nothing_had_died(books, meter, tmp_path):
    with closing(build(costly(books, 1, kills=[6])).open(2)) as batch:
        found = whole_episodes(batch)
    assert meter.deaths == 1
    assert meter.spent == steps(books) == 16
    with closing(build(costly(tmp_path / "other")).open(2)) as batch:
        np.testing.assert_equal(found, whole_episodes(batch))


@pytest.mark.slow
def test_an_episode_that_cannot_be_taken_up_again_is_not_drawn_anew(books):
    with closing(build(costly(books, 1, kills=[6], seeded=False)).open(2)) as batch:
        with pytest.raises(CutShortError, match=r"status -9.*now lead elsewhere"):
            whole_episodes(batch)
        assert whole_episodes(batch)[-1][0].terminated.all()


@pytest.mark.slow
def test_an_agent_that_always_crashes_the_simulator_has_no_score_and_the_next_one_has(books):
    with closing(build(costly(books, 2, fatal=0)).open(2)) as batch:
        with pytest.raises(BadValueError, match="whenever step 3"):
            whole_episodes(batch, np.array([0, 1]))
        assert whole_episodes(batch)[-1][0].terminated.all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"fatal": 1}, {"opens": False}])
def test_a_simulator_that_dies_again_and_again_fails(books, options):
    def train(batch):
        batch.reset([0])
        for _ in range(15):
            batch.step(ONES[:1])

    with (
        closing(build(costly(books, 1, **options)).open_for_training(1)) as batch,
        pytest.raises(CrashError, match=r"Costly died with exit status -9.*5 times in a row"),
    ):
        train(batch)


@pytest.mark.parametrize("workers", [0, 1])
def test_no_step_is_taken_beyond_the_limit(books, meter, workers):
    with (
        closing(build(costly(books, workers)).open(2)) as batch,
        meter.at_most(7),
        pytest.raises(OutOfStepsError),
    ):
        whole_episodes(batch)
    assert steps(books) == 6


@pytest.mark.slow
def test_an_action_that_takes_more_steps_than_any_before_keeps_to_the_limit(books, meter):
    env = costly(books, 2, length=99) | {"wrappers": ["tests.support.costly:AsOftenAsAsked"]}
    with closing(build(env).open(2)) as batch, meter.at_most(9):
        batch.reset([0, 1])
        batch.step(0 * ONES)
        with pytest.raises(OutOfStepsError):
            batch.step(ONES)
    assert steps(books) == meter.spent == 9


@pytest.mark.slow
def test_a_faint_entry_is_named_from_a_worker(books, meter):
    doubts, env = [], costly(books, 1) | {"wrappers": ["tests.support.costly:Faint"]}
    meter.note_doubt = doubts.append
    with closing(build(env | {"grids": "auto"}).open_for_training(2)) as batch:
        batch.reset([0, 1])
        [batch.step(ONES) for _ in range(70)]
    assert ["[1] ranges" in each for each in doubts] == [True]
