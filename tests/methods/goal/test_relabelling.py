"""Actions, goals and normalisation, against hand calculations and the laws that define them."""

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from sparring.methods.goal import statistics
from sparring.methods.goal.actions import binarise, relabel
from sparring.methods.goal.data_settings import Actions, Goals
from sparring.methods.goal.goals import goal_frames, usable

DRAWS = 100_000
MEASURED = {
    "mean": np.float32([1, 0]),
    "std": np.float32([2, 1]),
    "min": np.float32([-2, 0]),
    "max": np.float32([6, 1]),
}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [([1, 0.6, 0.3, 0, 0.5, 1], [1, 0, 0, 0, 1, 1]), ([0.97, 0.02, 0.5, 0.25], [1, 0, 0.25, 0.25])],
)
def test_a_moving_gripper_takes_the_value_at_which_it_arrives(raw, expected):
    assert binarise(np.float32(raw)).tolist() == expected


def test_motion_is_the_change_of_state_and_angles_take_the_short_way():
    state = np.float32([[0, 3.1, 1], [2, -3.1, 1], [5, -3.0, 0]])
    action = np.float32([[9, 9, 0.5], [9, 9, 0], [9, 9, 1]])
    settings = Actions(motion="state", angles=[1], gripper=True)
    ((frames, found),) = relabel(settings, action, state)
    assert frames.tolist() == [0, 1, 2]
    np.testing.assert_allclose(found[:2], [[2, 2 * np.pi - 6.2, 0], [3, 0.1, 0]], atol=1e-5)


@pytest.mark.parametrize("motion", ["recorded", "state"])
def test_merged_steps_add_their_motion_and_keep_the_last_gripper(motion):
    action = np.float32([[1, 1], [2, 0], [4, 1], [8, 1], [99, 0]])
    state = np.float32([[0, 0], [1, 0], [3, 0], [7, 0], [15, 0]])
    episodes = relabel(Actions(motion=motion, gripper=True, merge=2), action, state)
    assert [(frames.tolist(), merged[:-1].tolist()) for frames, merged in episodes] == [
        ([0, 2, 4], [[3, 0], [12, 1]]),
        ([1, 3], [[6, 1]]),
    ]


@pytest.mark.parametrize(
    ("settings", "law"),
    [
        # Transition 3 of an episode with 10 frames: the chance of each frame to be its goal.
        ({"discount": 0.7}, {frame: 0.7**frame for frame in range(5, 10)}),
        ({}, {frame: 0.98**frame for frame in range(5, 10)}),
        ({"sampler": "uniform"}, dict.fromkeys(range(5, 10), 1)),
        ({"sampler": "uniform", "reached": 0.5}, {4: 5} | dict.fromkeys(range(5, 10), 1)),
        ({"sampler": "last-state"}, {5: 1, 6: 1, 7: 1, 8: 1, 9: 4}),
        ({"sampler": "delta", "delta": (0, 4)}, {4: 2, 5: 1, 6: 1}),
        ({"sampler": "delta", "delta": (4, 20)}, {7: 1, 8: 1, 9: 1}),
    ],
)
def test_goals_follow_their_law(settings, law):
    steps, lengths = np.full(DRAWS, 3), np.full(DRAWS, 10)
    drawn = goal_frames(Goals(**settings), steps, lengths, np.random.default_rng(0))
    frames, counts = np.unique(drawn, return_counts=True)
    assert frames.tolist() == list(law)
    chances = np.array(list(law.values()))
    assert chisquare(counts, DRAWS * chances / chances.sum()).pvalue > 0.001


@pytest.mark.parametrize("sampler", ["geometric", "uniform", "last-state", "delta"])
def test_a_goal_lies_after_its_transition_and_within_its_episode(sampler):
    settings, random = Goals(sampler=sampler, delta=(2, 9)), np.random.default_rng(0)
    lengths = random.integers(2, 12, DRAWS)
    lengths = lengths[usable(settings, lengths) > 0]
    steps = random.integers(usable(settings, lengths))
    frames = goal_frames(settings, steps, lengths, random)
    assert ((steps < frames) & (frames < lengths)).all()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("normal", [1.5, 4.5]),
        ("tanh-normal", [0.375, 1.125]),
        ("bounds", [0.75, 1]),
        ("tanh", [0.5, 1]),
        ("none", [4, 10]),
    ],
)
def test_each_normalisation_and_its_inverse(kind, expected):
    settings, actions = Actions(normalise=kind, gripper=True), np.float32([[4, 1], [10, 0]])
    targets = statistics.to_targets(settings, MEASURED, jax.numpy.asarray(actions), None)
    np.testing.assert_allclose(targets, np.stack([expected, [0.5, -0.5]], axis=1))
    back = statistics.to_actions(settings, MEASURED, targets)
    np.testing.assert_allclose(back, [[4, 1], [6 if kind in ("bounds", "tanh") else 10, 0]])


def test_the_gripper_is_redrawn_in_training():
    actions = jax.numpy.ones((4000, 2))
    drawn = statistics.to_targets(Actions(gripper=True), MEASURED, actions, jax.random.key(0))
    drawn = np.asarray(drawn)
    assert (drawn[:, 1].mean(), drawn[:, 1].std()) == pytest.approx((0.5, 0.1), abs=0.01)
    assert not drawn[:, 0].any()
