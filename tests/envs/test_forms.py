"""Equivalent forms of one task give the network the same inputs, and mean the same by its outputs.

`benchmarks.forms` trains on them.
"""

from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from benchmarks.forms import learned
from sparring.common.errors import InputError
from sparring.envs.host.actions import for_each_copy
from sparring.envs.spaces import Continuous, Discrete, Mixed, MultiDiscrete
from sparring.methods.base import build_method
from sparring.networks.distributions import Categorical, Gaussian, Hybrid, MultiCategorical
from sparring.networks.moments import merged, no_moments, standardised
from sparring.networks.units import Units
from tests.support import agents, forms
from tests.support.own_envs import Sampled, own, ppo

ROWS = 16


def method_for(options, make=ppo):
    recipe = make({"id": "tests.support.forms:Task", "options": options})
    recipe.try_out()
    return build_method(recipe)


def inputs(method):
    """What the first layer gets, once the statistics have seen these observations."""
    with closing(method.env.open(ROWS)) as batch:
        seen = jax.tree.map(lambda leaf: leaf[None], batch.reset(range(ROWS)))
    [values] = method.learner.network.measurements(seen).values()
    return standardised(merged(no_moments((2,)), values), values)


@pytest.mark.parametrize("options", forms.draw(seed=0, count=26), ids=str)
def test_a_form_is_the_plain_task_to_the_network_or_is_refused(options):
    if "lost in float32" in options.values():
        with pytest.raises(InputError, match="float32, which cannot tell the values"):
            method_for(options)
        return
    method = method_for(options)
    np.testing.assert_allclose(inputs(method), inputs(method_for({})), atol=2e-3)
    outputs = np.linspace(-0.9, 0.9, ROWS, dtype="float32")[:, None]
    choice = np.arange(ROWS) % 2
    policy = Hybrid(MultiCategorical((Categorical(np.eye(2)[choice]),)), Gaussian(outputs, outputs))
    action = method.learner.network.units.across_bounds(
        policy, method.env.actions, always=True
    ).mode()
    with closing(method.env.open(ROWS)) as batch:
        batch.reset(range(ROWS))
        batch.step(np.asarray(action))
        shares = batch.info(["share"])["share"]
    if len(forms.DONE[options["done"]]) == 3:
        np.testing.assert_allclose(shares, (outputs[:, 0] + 1) / 2, atol=1e-3)
    assert len(set(shares)) == ROWS, "no action sticks at a bound"
    served, task = jax.device_get(method.env.interface.decode(action)), forms.Task(**options)
    task.reset()
    for row, own_action in enumerate(for_each_copy(task.action_space, served, ROWS)):
        task.step(own_action)
        assert task.understood == (choice[row], pytest.approx(shares[row]))


@pytest.mark.parametrize("seen", ["thousands", "millionths", "offset", "shifted grid"])
def test_memory_normalises_the_parts_whose_bounds_are_awkward(seen):
    found = inputs(method_for({"seen": seen}, agents.recipe))
    np.testing.assert_allclose(found, inputs(method_for({})), atol=2e-3)


def test_memory_takes_plain_bounds_as_they_are():
    method = build_method(agents.recipe({"id": "Pendulum-v1"}))
    policy = Gaussian(np.ones(1), np.ones(1))
    assert not method.learner.network.measurements(np.ones((1, 1, 3)))
    assert (
        method.learner.network.units.across_bounds(policy, method.env.actions, always=False)
        is policy
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "seen", "done"), [("ppo", "grid", "from 1000"), ("memory", "thousands", "millions")]
)
def test_an_awkward_form_is_learned(method, seen, done):
    assert learned(method, {"seen": seen, "done": done, "joined": "dict"}) > 0.92


def test_the_density_of_actions_without_bounds_is_that_of_their_samples():
    def bent(low, high, mean, deviation):
        inner = Gaussian(jnp.full((1,), mean), jnp.full((1,), np.log(deviation)))
        return Units().across_bounds(inner, Continuous((low,), (high,)), always=True)

    points = np.float32([[100.5], [103], [150], [900]])
    expected = stats.lognorm(0.75, loc=100, scale=10 * np.exp(0.5)).logpdf(points[:, 0])
    np.testing.assert_allclose(bent(100, np.inf, 1.0, 1.5).log_prob(points), expected, rtol=1e-4)
    np.testing.assert_allclose(bent(-np.inf, -100, 1.0, 1.5).log_prob(-points), expected, rtol=1e-4)
    free, noise = bent(-np.inf, np.inf, 6.0, 9.0), np.linspace(-4, 4, 2001, dtype="f4")[:, None]
    actions = free.perturbed(noise)
    assert actions[1000] == 6
    assert actions[-1] > 500
    below = np.trapezoid(np.exp(free.log_prob(actions))[:1501], actions[:1501, 0])
    assert below == pytest.approx(stats.norm.cdf(2), abs=1e-3)
    assert np.isfinite(bent(100, np.inf, 1.0, 1.5).log_prob(np.float32([100])))


@pytest.mark.parametrize(
    ("space", "expected", "given", "taken"),
    [
        (spaces.Box(-1, 1, (2,), np.int8), MultiDiscrete((3, 3)), [0, 2], [-1, 1]),
        (spaces.Box(0, 1, (1,), bool), MultiDiscrete((2,)), [1], [True]),
        (spaces.Box(0, 255, (2,), np.uint8), Continuous((0, 0), (255, 255)), [6.6, 300], [7, 255]),
        (spaces.Box(0, np.inf, (1,), np.int64), Continuous((0,), (np.inf,)), [1e12], [2**31 - 128]),
        (spaces.Discrete(3, start=7), Discrete(3), 1, 8),
        (
            spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Dict(gear=spaces.Discrete(3, start=1))]),
            Mixed(MultiDiscrete((3,)), Continuous((0,), (1,))),
            [2, 0.25],
            ([0.25], {"gear": 3}),
        ),
    ],
)
def test_actions_reach_the_environment_in_its_own_form(space, expected, given, taken):
    Sampled.spaces = spaces.Discrete(2), space
    env = build_method(ppo(own("Sampled"))).env
    rows = np.array([given], "float32" if isinstance(expected, Continuous | Mixed) else "int32")
    assert env.actions == expected
    for decoded in (env.interface.from_agent(rows), env.interface.decode(jnp.array(rows))):
        [action] = for_each_copy(space, jax.device_get(decoded), 1)
        assert space.contains(action)
        assert jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), action) == taken


@pytest.mark.parametrize(
    ("shape", "high", "encoder", "expected"),
    [
        ((5, 5), 2, "vector", (25,)),
        ((4, 5, 5), 2, "vector", (100,)),
        ((5, 5), 255, "vector", (5, 5, 1)),
        ((5, 5), 2, "impala", (5, 5, 1)),
        ((40, 40), 1, "vector", (40, 40, 1)),
        ((4, 8, 8, 3), 255, "impala", (8, 8, 12)),
        ((4, 3, 8, 8), 255, "impala", (8, 8, 12)),
        ((4, 8, 8), 255, "vector", (8, 8, 4)),
    ],
)
def test_bytes_are_read_by_their_bounds(shape, high, encoder, expected):
    Sampled.spaces = spaces.Box(0, high, shape, np.uint8), spaces.Discrete(2)
    env = build_method(agents.recipe(own("Sampled"), model={"encoder": encoder})).env
    rows = Sampled.spaces[0].sample()[None].astype(env.interface.observation.dtype)
    [encoded] = env.interface.to_agent(rows)
    assert encoded.shape == env.observation.shape == expected
    scale = 255 / high if encoded.dtype == np.uint8 else 1
    np.testing.assert_allclose(np.sort(encoded, None), np.sort(rows, None) * scale, atol=0.5)
    np.testing.assert_array_equal(env.interface.encode(jnp.array(rows))[0], encoded)
