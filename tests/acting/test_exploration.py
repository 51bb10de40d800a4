import itertools

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from sparring.acting.exploration import Exploration, by_name, declared_parts, recorded_parts
from sparring.common.errors import InputError
from sparring.envs.host.actions import Decoder
from sparring.envs.spaces import Continuous, Mixed, MultiDiscrete, actions_to_json
from sparring.recipe.sections.production import Production

DRAWS = 40_000


def exploring(space, **settings):
    return Exploration(declared_parts(space), Production(**{"explore": 0.3} | settings))


def rows(count, action):
    return {name: np.array([value] * count) for name, value in by_name("action", action).items()}


def drawn(exploration, own, mask=None):
    masks = None if mask is None else np.array([mask] * DRAWS)
    actions, chances = exploration.act(rows(DRAWS, own), masks, np.random.default_rng(0))
    assert np.array_equal(chances, exploration.probability(rows(DRAWS, own), masks, actions))
    assert (chances >= exploration.least(masks)).all()
    return actions, chances


@pytest.mark.parametrize(
    ("space", "own", "mask", "legal"),
    [
        (spaces.Discrete(4), 2, None, [range(4)]),
        (spaces.Discrete(4, start=-1), 1, [1, 0, 1, 1], [[-1, 1, 2]]),
        (spaces.Discrete(3), 1, [0, 1, 0], [[1]]),
        (spaces.MultiDiscrete([2, 3]), [1, 0], [1, 1, 1, 0, 1], [[0, 1], [0, 2]]),
        (spaces.MultiBinary(2), [0, 1], None, [[0, 1], [0, 1]]),
        (spaces.Box(10, 60, (1,), np.int64), [60], None, [range(10, 61)]),
    ],
)
def test_a_probability_is_the_frequency_of_its_action(space, own, mask, legal):
    actions, chances = drawn(exploring(space), own, mask)
    flat = actions["action"].reshape(DRAWS, -1)
    values, places, counts = np.unique(flat, axis=0, return_index=True, return_counts=True)
    assert list(map(tuple, values)) == list(itertools.product(*legal))
    expected = 0.3 / len(values) + 0.7 * (values == own).all(1)
    assert chances[places] == pytest.approx(expected)
    assert len(values) == 1 or stats.chisquare(counts, DRAWS * expected).pvalue > 1e-3


@pytest.mark.parametrize("own", [0.3, -2.0, 1.0, 9.0])
@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_a_density_integrates_to_the_distribution_of_the_actions(own, noise):
    exploration = exploring(spaces.Box(-2, 1, (1,)), noise=noise)
    grid = np.linspace(-2, 1, 6001)
    density = exploration.probability(rows(len(grid), [own]), None, {"action": grid[:, None]})
    integral = np.append(0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2))
    assert integral[-1] == pytest.approx(1, abs=1e-4)
    kernel = stats.logistic(min(own, 1), noise * 3 / stats.logistic.std())
    near = kernel.pdf(grid) / (kernel.cdf(1) - kernel.cdf(-2))
    assert density == pytest.approx(0.3 / 3 + 0.7 * near)
    values = drawn(exploration, [own])[0]["action"][:, 0]
    assert stats.kstest(values, lambda x: np.interp(x, grid, integral)).pvalue > 1e-3
    assert np.unique(values, return_counts=True)[1].max() < 10


def test_weights_recover_the_volume_of_any_region_of_a_mixed_space():
    price = spaces.Box(np.array([0.1, 5, 7]), np.array([0.7, 9, 7]), dtype=np.float64)
    space = spaces.Dict([("price", price), ("offer", spaces.Tuple([spaces.Discrete(3)]))])
    own = {"price": [0.1, 8, 7], "offer": (2,)}
    actions, chances = drawn(exploring(space), own, [1, 0, 1])
    prices, offers = actions["action/price"].astype(float), actions["action/offer/0"]
    assert ((prices >= price.low) & (prices <= price.high)).all()
    assert set(offers) == {0, 2}
    logged = exploring(space).to_policy_form(actions)
    for back in (
        by_name("action", Decoder(space)(logged)),
        exploring(space).from_policy_form(logged),
    ):
        assert all(np.array_equal(back[name], actions[name]) for name in actions)
    assert np.mean(1 / chances) == pytest.approx(2 * 0.6 * 4, rel=0.03)
    region = (offers == 2) & (prices[:, 0] < 0.15) & (prices[:, 1] > 7.5)
    assert np.mean(region / chances) == pytest.approx(0.05 * 1.5, rel=0.06)


def test_a_compiled_environments_mixed_action_is_one_vector():
    actions = actions_to_json(Mixed(MultiDiscrete((3,)), Continuous((0.0,), (2.0,))))
    parts = recorded_parts({"interface": None, "actions": actions})
    taken, chances = drawn(Exploration(parts, Production(explore=0.5)), [1.0, 0.5])
    assert set(taken["action"][:, 0]) == {0, 1, 2}
    assert np.mean(1 / chances) == pytest.approx(6, rel=0.03)


def test_a_forbidden_choice_becomes_the_nearest_legal_one_and_has_no_probability():
    exploration, mask = exploring(spaces.Discrete(4)), np.array([[1, 0, 0, 1]] * 6)
    logged = {"action": np.arange(-1, 5)}
    chances = exploration.probability(rows(6, 2), mask, logged)
    assert chances == pytest.approx([0, 0.15, 0, 0, 0.85, 0])
    with pytest.raises(InputError, match="allows no action"):
        exploration.act(rows(6, 2), 0 * mask, np.random.default_rng(0))


def test_an_unbounded_action_is_served_only_without_exploration():
    space = spaces.Box(0, np.inf, (1,))
    with pytest.raises(InputError, match="Give it both bounds"):
        exploring(space)
    actions, chances = exploring(space, explore=0).act(rows(2, [3.5]), None, None)
    assert (actions["action"].tolist(), chances.tolist()) == ([[3.5]] * 2, [1, 1])


@pytest.mark.parametrize(
    ("space", "flags"),
    [
        (spaces.Discrete(5, start=-1), 5),
        (spaces.Discrete(3), 0),
        (spaces.Box(-2, 1, (3,)), 0),
        (spaces.Box(10, 60, (2, 1), np.int64), 0),
        (
            spaces.Dict(
                price=spaces.Box(np.array([0.1, 7]), np.array([0.7, 7]), dtype=np.float64),
                offers=spaces.MultiDiscrete([2, 4]),
                on=spaces.MultiBinary(1),
            ),
            8,
        ),
    ],
)
def test_a_single_row_gets_what_it_would_get_in_a_batch(space, flags):
    exploration, random = exploring(space), np.random.default_rng(1)
    chosen = {
        name: random.uniform(part.low - 1, part.high + 1, (300, len(part.low)))
        .astype(part.dtype)
        .reshape(300, *part.shape)
        for name, part in exploration.parts.items()
    }
    mask = (
        (random.random((300, flags)) < 0.5) | (np.arange(flags) % 4 == 0) | (np.arange(flags) == 7)
    )
    mask = mask if flags else None
    actions, chances = exploration.act(chosen, mask, np.random.default_rng(0))
    random = np.random.default_rng(0)
    for row in (slice(n, n + 1) for n in range(300)):
        own = {name: array[row] for name, array in chosen.items()}
        alone, chance = exploration.act(own, mask[row] if flags else None, random)
        assert chance == pytest.approx(chances[row], rel=1e-5)
        for name, array in actions.items():
            np.testing.assert_allclose(alone[name], array[row], rtol=1e-6, strict=True)
    if flags:
        with pytest.raises(InputError, match="allows no action"):
            exploration.act(own, np.zeros((1, flags)), random)
