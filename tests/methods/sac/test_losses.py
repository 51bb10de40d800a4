"""The soft actor-critic's parts against closed forms and slow references."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from sparring.envs.spaces import Continuous, Mixed, MultiDiscrete
from sparring.methods.sac import losses
from sparring.methods.sac.actions import Actions, Coded, Proposal
from sparring.methods.sac.network import Networks, with_values_moved
from sparring.networks.distributions import Gaussian, Squashed
from sparring.recipe.loading import recipe_from_json
from tests.support import agents


def stand_in(actions, masked=False):
    seen = jax.ShapeDtypeStruct((2,), "float32")
    return SimpleNamespace(
        actions=actions, masked=masked, observation=seen, interface=None, one_hot=frozenset()
    )


def test_a_squashed_gaussian_has_the_density_and_entropy_of_a_change_of_variables():
    policy = Squashed(Gaussian(np.float32([0.5]), np.float32([-0.3])), (1.0,), (7.0,))

    def density(action):
        unit = (action - 4) / 3
        return stats.norm.pdf(np.arctanh(unit), 0.5, np.exp(-0.3)) / (3 * (1 - unit**2))

    actions = np.linspace(1.1, 6.9, 7)
    found, entropy = jax.jit(lambda p: (p.log_prob(actions[:, None]), p.entropy()))(policy)
    np.testing.assert_allclose(np.exp(found), density(actions), rtol=1e-4)
    wanted, _ = integrate.quad(lambda action: special.entr(density(action)), 1, 7)
    assert entropy == pytest.approx(wanted, abs=1e-3)
    assert np.isfinite(jax.jit(policy.log_prob)(np.float32([[1], [7]]))).all()


def test_the_critics_see_the_action_that_the_policy_drew_whatever_its_bounds():
    amounts = Continuous((-3.0, 0.0, -np.inf, -3e38), (5.0, np.inf, np.inf, -2.0))
    actions = Actions(stand_in(Mixed(MultiDiscrete((2, 3)), amounts), masked=True))
    outputs = 4 * np.random.default_rng(0).normal(size=(50, actions.outputs)).astype("f")
    mask = {"action_mask": np.tile([1, 1, 0, 1, 0], (50, 1))}

    @jax.jit
    def both():
        proposal = actions.proposal(outputs, mask)
        action = actions.distribution(proposal).mode()
        return action, actions.taken(action), actions.drawn(proposal, 0.0)

    action, taken, drawn = jax.device_get(both())
    assert (action[:, 1] == 1).all()
    assert ((action[:, 2:] >= amounts.low) & (action[:, 2:] <= amounts.high)).all()
    np.testing.assert_array_equal(taken.chances.argmax(-1), drawn.chances.argmax(-1))
    np.testing.assert_allclose(taken.amounts, drawn.amounts, rtol=1e-3, atol=1e-3)


def test_amounts_without_two_bounds_are_coded_in_the_units_of_their_logs():
    actions = Actions(stand_in(Continuous((-np.inf, 7.0, -1.0), (np.inf, np.inf, 1.0))))
    logged = np.float32([[1500, 1007, -0.5], [2500, 5007, 0.5]])
    grid = np.linspace([500, 100, -0.9], [9000, 9000, 0.9], 5, dtype="f")

    @jax.jit
    def coded():
        units = actions.units_of(logged)
        unit = Gaussian(jnp.zeros((5, 3)), jnp.zeros((5, 3)))
        policy = actions.distribution(Proposal(None, unit), units)
        return actions.taken(logged, units).amounts, policy.mode()[0], policy.log_prob(grid)

    amounts, mode, log_prob = coded()
    wanted = [[-1, 2 * np.log(1 / 3), -0.5], [1, 2 * np.log(5 / 3), 0.5]]
    np.testing.assert_allclose(amounts, wanted, rtol=1e-5)
    np.testing.assert_allclose(mode, [2000, 3007, 0], rtol=1e-5)
    free, positive, bounded = grid[:3].T
    wanted = stats.norm.logpdf(free, 2000, 500) + stats.lognorm.logpdf(positive, 0.5, 7, 3000)
    wanted += stats.norm.logpdf(np.arctanh(bounded)) - np.log(1 - bounded**2)
    np.testing.assert_allclose(log_prob[:3], wanted, rtol=1e-4)


def test_a_value_of_chances_is_the_mean_over_all_actions_and_survives_new_statistics():
    recipe = {"name": "a", "method": "sac", "env": {"id": "CartPole-v1"}}
    recipe = recipe_from_json(recipe | {"model": {"actor_hidden": [4], "critic_hidden": [4]}})
    networks = Networks(recipe, stand_in(MultiDiscrete((2, 3, 2))))
    weights = agents.random_params(lambda key: networks.initial_weights(key, jnp.ones((1, 2))))
    chances = np.float32([[0.3, 0.7, 0], [0.2, 0.5, 0.3], [0.9, 0.1, 0]])
    every = np.array(list(itertools.product(range(2), range(3), range(2))))
    action = Coded(np.concatenate([np.eye(3, dtype="f")[every], chances[None]]), None)

    @jax.jit
    def values():
        moved = with_values_moved(weights, 3.0, -2.0)
        return [networks.values(each, jnp.ones((13, 2)), action) for each in (weights, moved)]

    found, moved = jax.device_get(values())
    joint = chances[range(3), every].prod(1)
    np.testing.assert_allclose(found[:, :-1] @ joint, found[:, -1], rtol=1e-4)
    table = found[0, :-1].reshape(2, 3, 2)
    assert abs(table[0, 0, 0] - table[1, 0, 0] - table[0, 1, 0] + table[1, 1, 0]) > 0.01
    np.testing.assert_allclose(moved, 3 * found - 2, rtol=1e-4)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-3, 0), (1e4, -5e4)])
def test_choices_move_to_the_softmax_of_their_values_in_any_units(unit, offset):
    values, allowed = np.float32([[[1, 99, 2, 4]]]), np.array([[[1, 0, 1, 1]]], bool)
    logits = np.float32([[[30, 0, 0, 0]]])  # It is sure of the worst choice.

    def loss(logits):
        found = losses.choice_loss(logits, unit * values + offset, allowed, 0.5, 0.3)
        return found.loss, found

    gradient, found = jax.jit(jax.grad(loss, has_aux=True))(logits)
    best = special.softmax(np.array([1, 2, 4]) / np.std([1, 2, 4]) / 0.5)
    np.testing.assert_allclose(gradient[0, 0], [1, 0, 0, 0] - np.insert(best, 1, 0), atol=1e-5)
    assert found.entropy == pytest.approx(stats.entropy(best), rel=1e-4)
    assert found.wanted_entropy == pytest.approx(0.3 * np.log(3))


def test_amounts_are_at_rest_at_the_soft_optimum_of_a_quadratic_value():
    """For Q = −(a − 2)², the slopes have the size 2σ, so σ² = α × 2σ / 2, and σ = α."""
    noise = stats.norm.ppf((np.arange(2000) + 0.5) / 2000).astype("f")[:, None]

    def loss(mean, log_std):
        inner = Gaussian(mean + 0 * noise, log_std + 0 * noise)
        policy = Squashed(inner, (-np.inf,), (np.inf,))
        drawn = policy.perturbed(noise)
        return losses.amount_loss(policy, drawn, jax.lax.stop_gradient(4 - 2 * drawn), 0.3, 0).loss

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    np.testing.assert_allclose(gradient(2.0, np.log(0.3)), 0, atol=1e-3)
    assert gradient(1.0, np.log(0.3))[0] < -0.9
    assert gradient(2.0, np.log(0.6))[1] == pytest.approx(0.3, abs=1e-3)


def test_cloning_balances_any_slope_one_deviation_from_the_controller():
    controller = Gaussian(np.float32([[0.2]]), np.log(np.float32([[0.1]])))

    def loss(mode, slopes):
        policy = Squashed(Gaussian(mode, 0 * mode), (-np.inf,), (np.inf,))
        pull = losses.straying_loss(mode, controller, slopes, 1.0, 0.0).mean()
        return losses.amount_loss(policy, mode, slopes, 0.0, 0).loss + pull

    gradient = jax.jit(jax.grad(loss))
    for mode, slope in [(0.3, 1e-3), (0.3, 50), (0.1, -2)]:
        assert gradient(np.float32([[mode]]), np.float32([[slope]])) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("cloning", [0.5, 1, 4])
def test_under_noisy_critics_a_slope_that_is_27_times_as_steep_strays_3_times_as_far(cloning):
    controller, slopes = Gaussian(0.2, np.log(0.1)), np.float32([[1], [-27]])

    @jax.jit
    @jax.grad
    def gradient(mode):
        policy = Squashed(Gaussian(mode, 0 * mode), (-np.inf,), (np.inf,))
        pull = losses.straying_loss(mode, controller, slopes, cloning, 0.5).mean()
        return losses.amount_loss(policy, mode, slopes, 0.0, 0).loss + pull

    deviations = np.float32([[1], [-3]]) * np.cbrt(2 / np.sqrt(365)) / cloning
    np.testing.assert_allclose(gradient(0.2 + 0.1 * deviations), 0, atol=1e-5)
    # Far away, the pull grows only in proportion to the distance.
    far, further = (gradient(np.full((2, 1), 0.2 + each, "f")) for each in (10, 20))
    np.testing.assert_allclose(further, 2 * far, rtol=0.01)


def test_the_guess_at_the_controller_rests_at_its_logged_chances_or_its_frequencies():
    chances = np.float32([0.7, 0.2, 0.1])

    @jax.jit
    def gradient(chosen, log_prob):
        def loss(logits):
            rows = jnp.broadcast_to(logits, (10, 1, 3))
            return losses.choice_guess_loss(rows, jnp.eye(3)[chosen, None], log_prob).sum()

        return jax.grad(loss)(np.log(chances))

    unknown, first = np.full(10, np.nan, "f"), np.zeros(10, int)
    np.testing.assert_allclose(gradient(np.repeat(range(3), [7, 2, 1]), unknown), 0, atol=1e-4)
    np.testing.assert_allclose(gradient(first, np.log(chances[first])), 0, atol=1e-4)
    np.testing.assert_allclose(gradient(first, unknown), [-3, 2, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("cloning", "wanted"), [(0, [1, 1, 1, 0]), (1, [1, 1, 0, 0]), (1000, [1, 0, 0, 0])]
)
def test_only_legal_choices_that_the_controller_tried_are_open(cloning, wanted):
    logits, legal = np.log(np.float32([0.97, 0.02, 0.01, 1e-30])), np.array([1, 1, 1, 0], bool)
    assert jax.jit(losses.tried)(logits, legal, np.ones(4), float(cloning)).tolist() == wanted
