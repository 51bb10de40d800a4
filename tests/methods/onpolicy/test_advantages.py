import jax
import numpy as np
import pytest

from sparring.methods.onpolicy.advantages import advantages, next_values


@pytest.mark.parametrize(("truncated", "target"), [(True, 10), (False, 1)])
def test_a_time_limit_bootstraps_from_the_final_observation(truncated, target):
    """The first step ends an episode worth 10 more; the next one starts at -5 and then pays 100."""
    values, rewards = np.float32([[2], [-5]]), np.float32([[1], [100]])
    ended = np.array([[True], [False]])
    cut, over = ended & truncated, ended & (not truncated)
    following = next_values(values, np.zeros(1), np.float32([[10], [0]]), cut)
    advantage = advantages(rewards, values, following, over, cut, 0.9, 1.0)
    assert advantage[0, 0] + values[0, 0] == pytest.approx(target)


def test_targets_and_their_derivatives_follow_the_lambda_return():
    generator = np.random.default_rng(0)
    rewards, values, following = generator.normal(size=(3, 30, 4))
    terminated, truncated = generator.choice(3, (30, 4), p=[0.7, 0.15, 0.15]) == [[[1]], [[2]]]
    ended = terminated | truncated
    following[:-1] = np.where(ended[:-1], following[:-1], values[1:])

    def slow(discount, mix):
        returns = [following[-1]]
        for t in reversed(range(30)):
            ahead = np.where(ended[t], following[t], (1 - mix) * following[t] + mix * returns[0])
            returns.insert(0, rewards[t] + discount * ~terminated[t] * ahead)
        return np.array(returns[:-1]) - values

    def fast(discount, mix):
        return advantages(rewards, values, following, terminated, truncated, discount, mix)

    with jax.enable_x64():
        np.testing.assert_allclose(jax.jit(fast)(0.9, 0.7), slow(0.9, 0.7), atol=1e-12)
        by_discount, by_mix = jax.jit(jax.jacfwd(fast, (0, 1)))(0.9, 0.7)
    step = 1e-6
    expected = (slow(0.9 + step, 0.7) - slow(0.9 - step, 0.7)) / (2 * step)
    np.testing.assert_allclose(by_discount, expected, atol=1e-6)
    expected = (slow(0.9, 0.7 + step) - slow(0.9, 0.7 - step)) / (2 * step)
    np.testing.assert_allclose(by_mix, expected, atol=1e-6)
