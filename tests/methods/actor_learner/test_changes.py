"""Finding where a log's world changed."""

import numpy as np
import pytest

from sparring.experience.log import Transitions
from sparring.methods.actor_learner.changes import last_change

SIZE, NIGHT = 20_000, 2000
PLACE = np.arange(SIZE)
LATE = PLACE >= SIZE - NIGHT
DUSK = PLACE % NIGHT >= NIGHT // 2


def found(chance, expected, action=0, probability=0.9, episode=1, seed=0):
    """Rewards of 0 or 1 with these chances. An episode's steps all get the same one."""
    draws = np.random.default_rng(seed).random(SIZE // episode).repeat(episode)
    reward, ends = (draws < chance).astype(np.float32), PLACE % episode == episode - 1
    action, log_prob = np.broadcast_to(action, SIZE), np.log(np.broadcast_to(probability, SIZE))
    seen = np.zeros((SIZE, 1))
    steps = Transitions(seen, action, log_prob, reward, ends, np.zeros(SIZE, bool), seen)
    return last_change(steps, reward, np.broadcast_to(expected, SIZE), NIGHT)


@pytest.mark.parametrize(
    ("before", "after", "episode"), [(0.7, 0.3, 1), (0.1, 0.02, 1), (0.9, 0.2, 20)]
)
def test_a_fall_that_the_critic_did_not_expect_is_placed(before, after, episode):
    place = found(np.where(LATE, after, before), before, episode=episode)
    assert place == pytest.approx(SIZE - NIGHT, abs=150)


def test_a_rise_of_a_choice_that_only_exploration_makes_is_placed():
    rare = PLACE % 20 == 0
    expected, probability = np.where(rare, 0.2, 0.5), np.where(rare, 0.05, 0.95)
    place = found(np.where(rare & LATE, 0.9, expected), expected, rare * 1, probability)
    assert place == pytest.approx(SIZE - NIGHT, abs=200)


@pytest.mark.parametrize(
    ("chance", "expected", "episode"),
    [
        pytest.param(0.5, 0.5, 1, id="a still world"),
        pytest.param(0.01, 0.01, 1, id="rare rewards"),
        pytest.param(1.0, np.float32(0.999), 1, id="a constant reward"),
        pytest.param(0.5, 0.5, 50, id="steps that depend on each other"),
        pytest.param(np.where(LATE, 0.8, 0.3), 0.3, 1, id="a better policy"),
        pytest.param(np.where(LATE, 0.3, 0.8), np.where(LATE, 0.3, 0.8), 1, id="harder inputs"),
        pytest.param(0.5, np.where(LATE, 0.8, 0.5), 1, id="a critic that has overfitted"),
        pytest.param(np.where(DUSK, 0.3, 0.7), 0.5, 1, id="day and night"),
    ],
)
def test_other_shifts_keep_all_steps(chance, expected, episode):
    assert [found(chance, expected, episode=episode, seed=seed) for seed in range(5)] == [0] * 5


def driven(motor, gain, seed):
    """A cart whose logger has this gain. The critic knows only the first motor and gain."""
    random, (motor, gain) = np.random.default_rng(seed), (x[::10] for x in (motor, gain))
    position, rows = random.uniform(-1, 1, SIZE // 10), []
    for _ in range(10):
        explores, noise = random.random(len(gain)) < 0.2, random.normal(size=(2, len(gain)))
        force = np.where(explores, random.uniform(-1, 1, len(gain)), gain * position + noise[0] / 9)
        moved = position + motor * np.tanh(force) + 0.02 * noise[1]
        guess = -abs(position + 0.4 * np.tanh(force)) - (force + position) ** 2 * (gain != -1)
        rows.append((position, force, -abs(moved), moved, guess))
        position = moved
    seen, force, reward, moved, guess = (np.stack(x, 1).ravel() for x in zip(*rows, strict=True))
    ends, zeros = PLACE % 10 == 9, np.zeros(SIZE)
    steps = Transitions(
        seen[:, None], force[:, None], zeros, reward, ends, zeros > 0, moved[:, None]
    )
    return last_change(steps, reward, guess, NIGHT)


@pytest.mark.parametrize("seed", range(2))
def test_a_new_logger_neither_hides_a_change_nor_passes_for_one(seed):
    motor, same = np.where(LATE, -0.4, 0.4), np.full(SIZE, 0.4)
    assert driven(motor, np.where(LATE, 1, -1), seed) == pytest.approx(SIZE - NIGHT, abs=100)
    assert [driven(same, np.where(LATE, gain, -1), seed) for gain in (1, -0.3, -2)] == [0] * 3


def test_a_promotion_that_makes_up_for_a_change_does_not_hide_it():
    """Action 1 comes to pay what action 0 did, just as the logger comes to prefer it."""
    action = 1 * ((np.random.default_rng(1).random(SIZE) < 0.25) != LATE)
    expected = np.where(action, 0.1, 0.9)
    assert found(expected + 0.1 * LATE * action, expected, action) == 0
    place = found(np.where(LATE, 1 - expected, expected), expected, action)
    assert place == pytest.approx(SIZE - NIGHT, abs=100)
