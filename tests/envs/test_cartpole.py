"""The compiled CartPole against Gymnasium's."""

import gymnasium
import jax
import numpy as np

from sparring.envs.cartpole.environment import CartPole, CartState


def test_every_step_is_gymnasiums():
    theirs, ours = gymnasium.make("CartPole-v1"), jax.jit(CartPole(500).step)
    random, endings = np.random.default_rng(0), set()
    for episode in range(12):
        seen, _ = theirs.reset(seed=episode)
        for step in range(500):
            # At random the pole falls; balanced with a bias, the cart leaves the track.
            push = seen @ [0.05, 0.3, 10, 2] + episode % 3 * 0.6
            action = int(push > 0) if episode % 3 < 2 else int(random.integers(2))
            _, outcome = ours(CartState(seen, step), action, None)
            seen, *expected, _ = theirs.step(action)
            np.testing.assert_allclose(outcome.observation, seen, atol=1e-5)
            assert [outcome.reward, outcome.terminated, outcome.truncated] == expected
            if any(expected[1:]):
                endings.add("time" if expected[2] else "track" if abs(seen[0]) > 2.4 else "fall")
                break
    assert endings == {"time", "track", "fall"}
