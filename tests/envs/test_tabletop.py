"""The pushing task: its physics, its pictures, and that it takes skill."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.envs.tabletop.environment import Tabletop, TabletopState

ENV = Tabletop(image_size=24, time_limit=24)
KEY = jax.random.key(0)
step = jax.jit(ENV.step)


def table(hand, puck, goal, steps=0):
    return TabletopState(*np.float32([hand, puck, goal, (0.9, 0.9)]), np.int32(steps))


def test_the_puck_moves_only_when_pushed():
    start = table(hand=(-0.6, 0), puck=(0, 0), goal=(0.7, 0))
    near, _ = step(start, np.float32([1, 0]), KEY)
    np.testing.assert_allclose([near.hand, near.puck], [(-0.4, 0), (0, 0)], atol=1e-6)
    pushed, outcome = step(near, np.float32([1, 0]), KEY)
    np.testing.assert_allclose([pushed.hand, pushed.puck], [(-0.2, 0), (0.14, 0)], atol=1e-6)
    assert not outcome.terminated
    left, _ = step(pushed, np.float32([-1, 0]), KEY)
    np.testing.assert_allclose(left.puck, pushed.puck, atol=1e-6)


@pytest.mark.parametrize(("goal", "success"), [(0.34, True), (0.36, False)])
def test_an_episode_succeeds_within_the_tolerance_or_runs_out_of_time(goal, success):
    _, outcome = step(table((-0.34, 0), (0, 0), (goal, 0), steps=23), np.float32([1, 0]), KEY)
    assert (outcome.success, outcome.terminated, outcome.reward) == (success,) * 3
    assert outcome.truncated


def test_the_pictures_show_the_puck_and_its_goal():
    states, seen = jax.device_get(jax.jit(ENV.reset_all)(jax.random.split(KEY, 200)))
    axis = (np.arange(24) + 0.5) / 12 - 1
    for name, place in (("observation", states.puck), ("desired_goal", states.goal)):
        orange = np.maximum(seen[name][..., 0] - 128.0, 0)
        centre = np.stack([orange.sum(2) @ axis, orange.sum(1) @ axis], 1)
        np.testing.assert_allclose(centre / orange.sum((1, 2))[:, None], place, atol=0.02)
    assert np.linalg.norm(states.goal - states.puck, axis=1).min() > 0.45
    assert len(np.unique(states.goal, axis=0)) == 200


def test_the_demonstrator_succeeds_where_blind_policies_do_not():
    def episode(policy, key):
        def move(state, key):
            actions = [
                ENV.demonstrate(state, key),
                jax.random.uniform(key, (2,), minval=-1),
                (state.puck - state.hand) / jnp.linalg.norm(state.puck - state.hand),
            ]
            state, outcome = ENV.step(state, jnp.stack(actions)[policy], key)
            return state, outcome.success

        start, moves = jax.random.split(key)
        return jax.lax.scan(move, ENV.reset(start)[0], jax.random.split(moves, 24))[1].any()

    play, keys = jax.jit(jax.vmap(episode, (None, 0))), jax.random.split(KEY, 500)
    demonstrator, random, straight_at_the_puck = (np.mean(play(n, keys)) for n in range(3))
    assert demonstrator > 0.97
    assert max(random, straight_at_the_puck) < 0.2
