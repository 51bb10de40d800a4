"""Whole updates, on experience that the trainer gathers itself."""

import jax
import numpy as np
import pytest

from sparring.learner.trainer import Step
from sparring.methods.metagradient.batches import Trajectories, pick
from sparring.methods.metagradient.hyper import Hyper
from sparring.methods.metagradient.losses import Losses
from tests.support.metagradient import chain_curves, method_of, once, small, started

KEY = jax.random.key(0)


def first_update(method):
    def run(key):
        state, actors = started(method, key)
        return state, *method.updates.update(state, actors, None, Step(key, 0))

    return jax.device_get(once(run)(KEY))


@pytest.fixture(scope="module")
def a2c():
    return first_update(small("meta.algorithm=a2c"))


@pytest.mark.parametrize("algorithm", ["mgrl", "bmg"])
def test_with_a_meta_rate_of_zero_the_update_is_a2cs(a2c, algorithm):
    start, wanted, _, a2c_metrics = a2c
    method = small(f"meta.algorithm={algorithm}", "meta.learning_rate=0")
    before, after, _, metrics = first_update(method)
    assert set(after.params) - set(wanted.params) == {"outer_critic"}
    for name in wanted.params:
        for old, new, ours in zip(
            *(jax.tree.leaves(state.params[name]) for state in (start, wanted, after)), strict=True
        ):
            assert np.abs(new - old).max() > 1e-3
            np.testing.assert_allclose(ours, new, atol=1e-6)
    assert metrics["meta_gradient/discount"] != 0
    assert after.extra.hyper == before.extra.hyper
    assert not any(name.startswith(("hyper/", "meta_", "outer_")) for name in a2c_metrics)


def test_a_weight_of_one_can_be_learned_through_adam_and_unused_weights():
    method = method_of(
        "meta-chain",
        "model={actor: {hidden: [8]}, critic: {hidden: [8], exact: false}}",
        "rollout.steps=1",  # The time is 0 in every observation, so its weights get no gradient.
        "algorithm.value_weight=0.5",
        "train={optimizer: adam, learning_rate: 0.01, batch_size: 64, precision: bfloat16}",
        "meta={learn: [policy_weight], optimizer: sgd, learning_rate: 1000}",
    )
    before, after, actors, metrics = first_update(method)
    unused = [state.params["actor"]["hidden_0"]["kernel"][1] for state in (before, after)]
    np.testing.assert_array_equal(*unused)
    assert metrics["hyper/policy_weight"] == pytest.approx(1)
    # Adam's first step has the same length whatever the weight, so the second one shows it.
    update = once(method.updates.update)
    later, _, second = jax.device_get(update(after, actors, None, Step(KEY, 1)))
    moved = later.extra.hyper["policy_weight"] - before.extra.hyper["policy_weight"]
    assert abs(moved) > 1e-4
    assert moved == pytest.approx(-1000 * second["meta_gradient/policy_weight"], rel=1e-2)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(after.params)} == {"float32"}


def test_the_steps_that_only_the_meta_gradient_reads_are_counted():
    method = method_of(
        "meta-chain",
        "rollout={steps: 3, count: 2}",
        "meta={algorithm: bmg, bmg: {steps: 3, match: fresh}}",
    )
    _, _, actors, metrics = first_update(method)
    assert actors.episode_length.sum() == metrics["env_steps_per_update"] == 128 * 3 * 2 * (3 + 2)


def test_consecutive_rollouts_stand_side_by_side_with_scaled_rewards():
    method = method_of("meta-chain", "rollout={steps: 25, count: 4, reward_scale: 3.0}")

    def sample(key):
        state, actors = started(method, key)
        return method.updates.sample(state.params, 0.95, actors, key)[1]

    batch = jax.device_get(once(sample)(KEY))
    times = np.arange(25)[:, None] + np.tile([0, 25, 50, 75], 128)
    np.testing.assert_allclose(batch.observation[..., 1] * 100, times, atol=1e-4)
    np.testing.assert_array_equal(batch.terminated, times == 99)
    assert 1 < batch.episodes["return"] < 1.1
    assert batch.reward.sum() / 128 == pytest.approx(3 * batch.episodes["return"])


def test_advantages_are_td_errors_at_lambda_0_and_returns_less_values_at_1():
    method = small()
    params = once(method.agent.initial_params)(KEY)
    generator = np.random.default_rng(0)
    seen, final = generator.normal(size=(2, 5, 1, 9)).astype("f4")
    final[[0, 2]] = seen[[1, 3]]
    reward, step = np.float32([[1], [2], [3], [4], [5]]), np.arange(5)[:, None]
    batch = Trajectories(seen, None, reward, step == 1, step == 3, final, {})

    @once
    def advantage(mix):
        hyper, losses = Hyper(0.5, mix, 1, 1, 1), Losses(method.recipe, method.agent)
        values = (method.agent.value("critic", params, each, 0.5)[:, 0] for each in (seen, final))
        return losses.estimate("critic", params, batch, 0.5, hyper).advantage[:, 0], *values

    errors, now, then = jax.device_get(advantage(0.0))
    np.testing.assert_allclose(errors, reward[:, 0] + then * [0.5, 0, 0.5, 0.5, 0.5] - now, 1e-5)
    returns = [1 + 2 / 2, 2, 3 + 4 / 2 + then[3] / 4, 4 + then[3] / 2, 5 + then[4] / 2]
    np.testing.assert_allclose(advantage(1.0)[0], returns - now, 1e-5)


def test_actions_are_drawn_in_proportion():
    shares = np.array([0.1, 0, 0.6, 0.3, 0])
    logits = np.tile(np.log(shares + 1e-30) + 200, (1000, 1))
    actions = once(pick)(logits, (np.arange(1000) + 0.5) / 1000)
    np.testing.assert_array_equal(np.bincount(actions, minlength=5), 1000 * shares)


@pytest.mark.parametrize("algorithm", ["mgrl", "bmg"])
@pytest.mark.parametrize("outer_critic", ["true", "false"])
@pytest.mark.slow
def test_only_the_outer_critic_makes_the_chain_agent_far_sighted(algorithm, outer_critic):
    """The published ablation in fewer and longer updates."""
    overrides = [f"meta.algorithm={algorithm}", f"meta.outer_critic={outer_critic}"]
    quick = ["train.learning_rate=2.0", "train.batch_size=32"]
    curves = chain_curves(overrides + quick, [0], updates=1200, every=100)
    (discount,), (score,) = curves["discount"], curves["return"]
    if outer_critic == "true":
        assert discount[-1] > 0.997
        assert score[-1] > score.min() + 0.003 > 1.005
    else:
        assert discount[-1] < 0.91
        assert score[-1] < 1.005
