"""The network, its likelihood and the augmentation, against independent answers."""

import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, ndimage

from sparring.common.errors import InputError
from sparring.methods.base import build_method
from sparring.methods.goal.augment import augment, recolour, resample
from sparring.methods.goal.data_settings import Augment, Language
from sparring.methods.goal.language import embed
from sparring.methods.goal.network import Prediction
from sparring.methods.goal.training import augmented
from sparring.networks import resnet
from sparring.networks.distributions import Gaussian
from tests.support.agents import random_params
from tests.support.goal import recipe

KEY = jax.random.key(0)
NOTHING = dict.fromkeys(("crop", "aspect", "brightness", "contrast", "saturation", "hue"), 0)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 8, 8, 3), np.uint8)


def randomised(agent):
    params = random_params(agent.init)
    return params | {"statistics": jax.tree.map(np.abs, params["statistics"])}


def test_the_published_loss_at_the_mean():
    settings = recipe(data={"action_size": 7}, model={"std": [1, 1, 1, 1, 1, 1, 0.1]})
    agent = build_method(settings).agent

    def loss(params):
        prediction = agent.predict(params, {"image": pixels(2, 1), "goal": pixels(2)})
        return -prediction.log_prob(prediction.mode())

    np.testing.assert_allclose(jax.jit(loss)(randomised(agent)), [4.1300] * 2, atol=1e-4)


def test_a_squashed_density_integrates_to_one_and_is_finite_on_extreme_actions():
    grid = np.linspace(-0.9999, 0.9999, 20001, dtype=np.float32)[:, None, None]
    prediction = Prediction(Gaussian(np.float32([[0.4]]), np.float32([[-0.5]])), squash=True)
    density = np.exp(jax.jit(prediction.log_prob)(grid))
    assert integrate.trapezoid(density, grid.ravel()) == pytest.approx(1, abs=1e-3)

    actions = {"normalise": "tanh-normal", "margin": 1e-4}
    agent = build_method(recipe(model={"squash": True}, actions=actions)).agent
    batch = {"image": pixels(1, 1), "goal": pixels(1), "action": np.float32([[[1e9, -1e9]]])}
    assert np.isfinite(jax.jit(agent.errors)(randomised(agent), batch)["loss"]).all()


def test_temperature_scales_the_variance():
    prediction = Prediction(Gaussian(np.zeros(9000, "f4"), np.full(9000, np.log(3), "f4")), False)
    assert np.std(np.asarray(prediction.sample(KEY, 0.25))) == pytest.approx(1.5, rel=0.03)


# He et al.'s networks as torchvision counts them, less the classifier of 1,000 classes.
@pytest.mark.parametrize(
    ("name", "count", "features"),
    [
        ("resnet-18", 11_689_512 - 513_000, 512),
        ("resnet-34", 21_797_672 - 513_000, 512),
        ("resnet-50", 25_557_032 - 2_049_000, 2048),
    ],
)
def test_resnets_have_their_published_sizes(name, count, features):
    network = resnet.ResNet(resnet.STAGES[name], bottleneck=name in resnet.BOTTLENECKED)
    out, params = jax.eval_shape(network.init_with_output, KEY, np.zeros((1, 256, 256, 3), "u1"))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count
    assert out.shape == (1, features)


def test_untrained_film_changes_nothing_and_trained_film_does():
    network, image, told = resnet.ResNet((1,), width=4), pixels(2), np.ones((2, 5), np.float32)
    params = jax.jit(network.init)(KEY, image, told)
    both = jax.jit(lambda p: (network.apply(p, image, told), network.apply(p, image)))
    np.testing.assert_allclose(*both(params), atol=1e-6)
    assert not np.allclose(*both(jax.tree.map(lambda leaf: np.asarray(leaf) + 0.1, params)))


@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"fusion": "late", "history": 2, "pooling": "max", "std": "learned"}},
        {"model": {"fusion": "late-separate", "pooling": "learned", "std": "softplus"}},
        {
            "model": {"proprioception": True, "pooling": "flatten", "norm": "layer", "std": "exp"},
            "train": {"precision": "bfloat16"},
        },
        {
            "model": {"encoder": [1], "history": 2, "activation": "relu"},
            "language": {"size": 4, "conditioning": "gate"},
        },
    ],
)
def test_every_input_reaches_the_action_of_its_own_row(sections):
    agent = build_method(recipe(actions={"chunk": 3}, **sections)).agent
    params, history = randomised(agent), agent.recipe.model.history
    predict = jax.jit(lambda inputs: agent.predict(params, inputs).gaussian)

    def inputs(seed):
        random = np.random.default_rng(seed)
        return {
            name: random.uniform(0, 255 if spec.ndim == 3 else 1, shape).astype(spec.dtype)
            for name, spec in agent.observation().items()
            for shape in [(2, *[history] * (name in agent.signature.seen), *spec.shape)]
        }

    mean, log_std = jax.device_get(predict(inputs(0)))
    assert mean.shape == log_std.shape == (2, 3, 2)
    for name, other in inputs(1).items():
        changed = inputs(0)
        changed[name][0] = other[0]
        moved = np.abs(np.asarray(predict(changed).mean) - mean).max(axis=(1, 2))
        assert moved[0] > 1e-4, name
        assert moved[1] == 0, name


def test_the_policy_sees_the_history_that_training_showed_it():
    method = build_method(recipe(model={"history": 3}, actions={"normalise": "none"}))
    policy, params = method.policy(), randomised(method.agent)
    frames, goal, carry, act = pixels(4, 1), pixels(1, seed=1), policy.initial_carry(1), policy.act
    act, predict = jax.jit(act), jax.jit(lambda given: method.agent.predict(params, given).mode())
    for now, seen in enumerate([[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]):
        action, carry = act(params, carry, {"image": frames[now], "goal": goal}, KEY)
        expected = np.asarray(predict({"image": frames[seen].swapaxes(0, 1), "goal": goal}))
        np.testing.assert_allclose(action, expected[:, 0], atol=1e-5)


@pytest.mark.parametrize("shared", [True, False])
def test_an_observation_and_its_goal_change_alike(shared):
    image = pixels(1).repeat(4, axis=0)
    batch = {"image": np.stack([image, image], 1), "goal": image, "action": np.zeros(4)}
    out = jax.device_get(jax.jit(augmented, static_argnums=0)(Augment(shared=shared), batch, KEY))
    np.testing.assert_array_equal(out["image"][:, 0], out["image"][:, 1])
    assert np.allclose(out["image"][:, 0], out["goal"], atol=1e-2) == shared
    assert np.abs(out["goal"][0] - out["goal"][1]).mean() > 5
    assert 0 <= out["goal"].min() < out["goal"].max() <= 255.001


@pytest.mark.parametrize(("saturation", "hue"), [(1.0, 0.0), (1.2, 0.1), (0.8, -0.37)])
def test_colours_change_as_in_hsv(saturation, hue):
    colours = np.float32([*pixels().reshape(-1, 3), (0, 0, 0), (9, 9, 9), (255, 255, 0)]) / 255
    expected = [
        colorsys.hsv_to_rgb((h + hue) % 1, min(s * saturation, 1), v)
        for h, s, v in (colorsys.rgb_to_hsv(*colour) for colour in colours)
    ]
    found = np.asarray(jax.jit(recolour)(colours.T[:, None], saturation, hue))
    np.testing.assert_allclose(found[:, 0].T, expected, atol=1e-5)


def test_resampling_is_bilinear():
    image = np.random.default_rng(0).integers(0, 256, (4, 3, 6), np.uint8)
    rows, columns = np.float32([0, 0.25, 2.5, 3]), np.float32([0.75, 1, 2])
    places = np.meshgrid(np.arange(6), rows, columns, indexing="ij")
    expected = ndimage.map_coordinates(np.moveaxis(image, -1, 0).astype(float), places, order=1)
    np.testing.assert_allclose(jax.jit(resample)(image, rows, columns), expected, atol=1e-3)


def test_crops_and_brightness_cover_their_ranges_independently():
    # Red rises down the image and green across it, so their spans measure the crop; blue is flat.
    ramp = np.arange(16, dtype=np.uint8) * 8 + 60
    image = np.stack([*np.meshgrid(ramp, ramp, indexing="ij"), np.full((16, 16), 120, "u1")], -1)
    settings = Augment(**NOTHING | {"crop": 0.2, "aspect": 0.1, "brightness": 0.2, "flip": True})
    each = jax.jit(jax.vmap(lambda key: augment(settings, jnp.asarray(image), key)))
    out = np.asarray(each(jax.random.split(KEY, 2000)))
    height = (out[:, -1, 0, 0] - out[:, 0, 0, 0]) / 120
    width = (out[:, 0, -1, 1] - out[:, 0, 0, 1]) / 120
    area, light = height * np.abs(width), (out[:, 0, 0, 2] - 120) / 255
    for values, ends in (
        (area, (0.8, 1)),
        (np.abs(width) / height, (0.9, 1.1)),
        (light, (-0.2, 0.2)),
    ):
        assert (values.min(), values.max()) == pytest.approx(ends, abs=0.005)
    assert (width < 0).mean() == pytest.approx(0.5, abs=0.04)
    assert abs(np.corrcoef(area, light)[0, 1]) < 0.08


def test_hashed_instructions_are_near_when_they_share_words():
    texts = ["put the carrot in the pot", "put the carrot on the plate", "open drawer"]
    first, near, far = (embed(Language(encoder="words"), text) for text in texts)
    assert first @ first == pytest.approx(1)
    assert 0.9 > first @ near > 0.5 > 0.2 > abs(first @ far)
    with pytest.raises(InputError, match="dataset's own embeddings"):
        embed(Language(), texts[0])
