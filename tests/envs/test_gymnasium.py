"""Environments on the host."""

import multiprocessing
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from sparring.acting.episodes import EpisodeRunner
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.host.batches import CrashError
from sparring.envs.spaces import Continuous, MultiDiscrete
from sparring.methods.base import Policy
from tests.support.agents import build, gymnasium, recipe

CARTPOLE = {"name": "gymnasium", "id": "CartPole-v1"}


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_an_episode_ends_and_the_next_begins_in_one_step(ending):
    with closing(build(gymnasium("Counter", ending=ending)).open(2)) as batch:
        batch.reset([0, 1])
        steps = [batch.step(np.array([0, 1])) for _ in range(4)]
    assert [step.observation[0, 0] for step in steps] == [1, 2, 0, 1]
    assert [step.final_observation[0, 0] for step in steps] == [1, 2, 3, 1]
    assert [step.reward[0] for step in steps] == [1, 1, 1, 1]
    assert [step.terminated[0] for step in steps] == [0, 0, ending != "truncated", 0]
    assert [step.truncated[0] for step in steps] == [0, 0, ending == "truncated", 0]
    assert steps[2].success.tolist() == [0, 1]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_copy_is_the_environment_that_gymnasium_makes_from_its_seed(workers):
    actions = np.random.default_rng(0).integers(2, size=(60, 3))
    with closing(build(CARTPOLE | {"workers": workers}).open(3)) as batch:
        first = batch.reset([7, 8, 9])
        steps = [batch.step(row) for row in actions]
    assert not multiprocessing.active_children()
    for copy, seed in enumerate([7, 8, 9]):
        alone = gym.make("CartPole-v1")
        np.testing.assert_array_equal(first[copy], alone.reset(seed=seed)[0])
        for action, step in zip(actions[:, copy], steps, strict=True):
            observation, _, terminated, _, _ = alone.step(action)
            np.testing.assert_array_equal(step.final_observation[copy], observation)
            following = alone.reset()[0] if terminated else observation
            np.testing.assert_array_equal(step.observation[copy], following)
        assert any(step.terminated[copy] for step in steps)


@pytest.mark.parametrize(
    ("ending", "workers", "message"),
    [
        (
            "raise",
            0,
            r"Counter-v0 crashed in agents.py, line \d+: RuntimeError: the simulator broke",
        ),
        ("raise", 2, "RuntimeError: the simulator broke"),
        ("nan", 0, "paid a reward that is not finite"),
    ],
)
def test_a_crash_is_an_error_that_leaves_no_process(ending, workers, message):
    with closing(build(gymnasium("Counter", workers, ending=ending)).open(2)) as batch:
        batch.reset([0, 1])
        for _ in range(2):
            batch.step(np.zeros(2, int))
        with pytest.raises(CrashError, match=message):
            batch.step(np.zeros(2, int))
    assert not multiprocessing.active_children()


def test_nested_observations_become_images_and_vectors():
    env = build(gymnasium("Echo"))
    assert env.actions == MultiDiscrete((2, 3))
    with closing(env.open(1)) as batch:
        observation = batch.reset([0])
    assert observation["picture"].shape[1:] == env.observation["picture"].shape == (4, 4, 1)
    assert sorted(observation["parts"]["0"][0]) == [0, 1]
    assert observation["parts"]["1"].tolist() == [[1, 0]]


def test_continuous_actions_are_clipped_to_their_bounds():
    env = build(gymnasium("Echo", actions="continuous"))
    assert env.actions == Continuous((-1, -1), (1, 1))
    with closing(env.open(2)) as batch:
        batch.reset([0, 0])
        rewards = batch.step(np.float32([[9, -9], [1, -1]])).reward
    assert rewards[0] == rewards[1]


def test_a_time_limit_can_be_longer_than_the_registered_one():
    with closing(
        build({"name": "gymnasium", "id": "Pendulum-v1", "time_limit": 210}).open(1)
    ) as batch:
        batch.reset([0])
        cut = [batch.step(np.zeros((1, 1))).truncated[0] for _ in range(210)]
    assert np.flatnonzero(cut).tolist() == [209]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (CARTPOLE | {"id": "CartPoll-v1"}, "env.id=CartPoll-v1 cannot be made.*CartPole"),
        (CARTPOLE | {"id": "no_such_package:Thing-v0"}, "No module named 'no_such_package'"),
        (CARTPOLE | {"options": {"speed": 1}}, "does not take env.options.*speed"),
        (gymnasium("Echo", actions="text"), "action space Text.* is not supported"),
    ],
)
def test_what_cannot_be_made_is_bad_input(env, message):
    with pytest.raises(InputError, match=message):
        build(env)


def test_an_episode_starts_from_its_number_however_many_are_played_together():
    push = Policy(lambda _, carry, seen, key: ((seen[:, 2] > 0) * 1, carry), lambda _: (), None, "")
    with closing(
        EpisodeRunner(push, build(CARTPOLE), recipe(CARTPOLE).env.most_copies, 10_000)
    ) as player:
        few, many = (player.score({}, count, Seed(0)) for count in (10, 19))
    assert set(many) == {"return", "length"}
    assert len(many["return"]) == 19
    assert many["return"][:10].tolist() == few["return"].tolist() == few["length"].tolist()
    assert many["return"][10:].tolist() != few["return"][:9].tolist()
