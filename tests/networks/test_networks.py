"""Encoders and action distributions."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import special, stats

from sparring.common.errors import InputError
from sparring.networks.cpu.dense import dense
from sparring.networks.distributions import Categorical, Gaussian, MultiCategorical
from sparring.networks.encoders import Encoder, check_encoder


def image(side):
    return jax.ShapeDtypeStruct((1, side, side, 3), np.uint8)


@pytest.mark.parametrize(
    ("kind", "side", "features", "parameters"),
    [
        ("atari", 84, 7 * 7 * 64, (192 + 1) * 32 + (512 + 1) * 64 + (576 + 1) * 64),
        # Convolutions 3→16, 4 × 16→16, 16→32 and 9 × 32→32, and a dense layer on 8 × 8 × 32.
        ("impala", 64, 256, 448 + 4 * 2320 + 4640 + 9 * 9248 + 2049 * 256),
    ],
)
def test_encoders_have_their_published_sizes(kind, side, features, parameters):
    output, params = jax.eval_shape(Encoder(kind).init_with_output, jax.random.key(0), image(side))
    assert output.shape == (1, features)
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == parameters


def test_the_vector_encoder_scales_images_and_nothing_else():
    observation = {"a": np.full((1, 1, 1, 2), 255, np.uint8), "b": np.float32([[255]])}
    assert Encoder("vector").apply({}, observation).tolist() == [[1, 1, 255]]


@pytest.mark.parametrize(
    ("shape", "dtype", "advice"),
    [((4,), np.float32, "Use model.encoder=vector"), ((24, 24, 3), np.uint8, "at least 36")],
)
def test_an_encoder_that_does_not_suit_the_observation_is_refused(shape, dtype, advice):
    with pytest.raises(InputError, match=advice):
        check_encoder("atari", jax.ShapeDtypeStruct(shape, dtype))


@jax.jit
def measure(distribution, action):
    samples = jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), 20_000))
    return distribution.log_prob(action), distribution.entropy(), distribution.mode(), samples


def test_a_multi_discrete_policy_is_a_product_of_independent_choices():
    logits = np.float32([0, 1]), np.float32([0.5, 2, 0])
    first, second = map(special.softmax, logits)
    policy = MultiCategorical(tuple(map(Categorical, logits)))
    log_prob, entropy, mode, samples = measure(policy, np.int32([0, 2]))
    joint = np.outer(first, second)
    assert log_prob == pytest.approx(np.log(joint[0, 2]), rel=1e-5)
    assert entropy == pytest.approx(stats.entropy(joint.ravel()), rel=1e-5)
    assert mode.tolist() == [1, 1]
    counts = np.bincount(np.asarray(samples) @ [3, 1]) / len(samples)
    np.testing.assert_allclose(counts, joint.ravel(), atol=0.015)


def test_a_continuous_policy_is_a_normal_distribution():
    mean, deviation, action = np.float32([[1, -2], [0.5, 2], [0.3, 0.1]])
    log_prob, entropy, mode, samples = measure(Gaussian(mean, np.log(deviation)), action)
    normal = stats.norm(mean, deviation)
    assert log_prob == pytest.approx(normal.logpdf(action).sum(), rel=1e-5)
    assert entropy == pytest.approx(normal.entropy().sum(), rel=1e-5)
    assert mode.tolist() == mean.tolist()
    np.testing.assert_allclose(np.std(samples, axis=0), deviation, rtol=0.03)


@pytest.mark.parametrize("inputs", [4, 8])
def test_the_quick_dense_layer_has_flaxs_gradients(inputs):
    x = np.random.default_rng(0).standard_normal((3, 5, inputs), np.float32)
    params = nn.Dense(2).init(jax.random.key(0), x)

    def gradients(layer):
        return jax.grad(lambda params, x: (layer.apply(params, x) ** 3).sum(), (0, 1))(params, x)

    for ours, flaxs in zip(
        *(jax.tree.leaves(gradients(f(2))) for f in (dense, nn.Dense)), strict=True
    ):
        np.testing.assert_allclose(ours, flaxs, rtol=1e-5, atol=1e-6)
