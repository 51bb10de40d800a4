"""The record of an environment that a checkpoint carries."""

import json
from contextlib import closing

import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from sparring import load_recipe
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.stored import StoredEnvironment, differences, record
from sparring.methods.base import build_method
from tests.support.own_envs import Sampled, own, ppo

BOX, TWO = spaces.Box(0, 1, (2,)), spaces.Discrete(2)
SEEN = spaces.Dict(
    [
        ("z", spaces.Box(np.float32([-np.inf, 0]), np.float32([0.1, np.inf]))),
        ("picture", spaces.Box(0, 255, (210, 160, 3), np.uint8)),
        ("grid", spaces.Box(0, 2, (40, 40), np.uint8)),
        ("pair", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
    ]
)
DONE = spaces.Dict(
    [
        ("speed", spaces.Box(-2, 5, (2,), np.float64)),
        ("gear", spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-2, 2, (2,), np.int8)])),
        ("order", spaces.Box(0, 1000, (), np.int64)),
    ]
)


def built(observation=BOX, action=TWO, **keys):
    Sampled.spaces = observation, action
    return ppo(own("Sampled") | keys).env.with_defaults(grids="auto").build(Seed(0), False)


def through_json(env):
    return json.loads(json.dumps(record(env), allow_nan=False))


def test_a_record_is_short_strict_json_that_gives_the_spaces_back():
    env = built(SEEN, DONE)
    kept = through_json(env)
    assert len(json.dumps(kept)) < 2500
    stored = StoredEnvironment(kept)
    assert (stored.interface.observation_space, stored.interface.action_space) == (SEEN, DONE)
    assert list(stored.interface.action_space) == ["speed", "gear", "order"]
    assert (stored.observation, stored.actions) == (env.observation, env.actions)
    assert stored.interface.parts == env.interface.parts
    assert record(stored) == kept
    assert differences(kept, record(env)) == []
    with pytest.raises(InputError, match="cannot play"):
        stored.open(1)


@pytest.mark.parametrize(
    "name", ["memory-tmaze", "memory-cartpole", "plasticity-match", "meta-chain"]
)
def test_each_method_builds_the_same_policy_from_a_record(name, monkeypatch):
    recipe = load_recipe(name, smoke=True)
    real = build_method(recipe)
    kept, key = through_json(real.env), jax.random.key(0)
    params = jax.eval_shape(real.initial_state, key).params
    monkeypatch.setattr(type(recipe.env), "build", lambda *_: pytest.fail("It was built."))
    stored = build_method(recipe.model_copy(update={"env": recipe.env.recorded(kept)}))

    def program(policy):
        seen = jax.tree.map(lambda x: np.zeros((2, *x.shape), x.dtype), policy.observation)
        return str(jax.make_jaxpr(policy.act)(params, policy.initial_carry(2), seen, key))

    assert program(stored.policy()) == program(real.policy())
    assert stored.policy().description == real.policy().description


def test_the_real_environment_is_built_once_for_what_is_not_recorded():
    env, calls = built(), []
    env.prices = [1, 2]
    stored = StoredEnvironment(record(env), lambda: calls.append(1) or env)
    assert (stored.actions.count, stored.masked, calls) == (2, False, [])
    assert (stored.prices, stored.prices, calls) == ([1, 2], [1, 2], [1])
    assert not hasattr(StoredEnvironment(record(env)), "prices")


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ((BOX,), (spaces.Box(0, 15, (2,)),), "observation had the upper bound 1.0, and now has 15"),
        ((BOX,), (spaces.Box(0, 1, (1, 2)),), "had the shape [2], and now has [1, 2]"),
        ((BOX,), (TWO,), "observation was Box, and is now Discrete"),
        ((spaces.Dict(a=BOX),), (spaces.Dict(a=BOX, b=BOX),), "observation/b is new"),
        ((BOX, TWO), (BOX, spaces.Discrete(2, start=1)), "action had the start 0, and now has 1"),
        ((BOX, TWO), (BOX, spaces.Discrete(3)), "action had the count 2, and now has 3"),
        ((BOX, BOX), (BOX, spaces.Box(-np.inf, 1, (2,))), "lower bound 0.0, and now has -inf"),
        (
            (BOX, spaces.Dict([("a", TWO), ("b", TWO)])),
            (BOX, spaces.Dict([("b", TWO), ("a", TWO)])),
            "action had its keys in the order ['a', 'b']",
        ),
    ],
)
def test_a_change_of_meaning_is_put_into_words(before, after, said):
    [found] = differences(through_json(built(*before)), through_json(built(*after)))
    assert said in found


def test_only_a_change_of_meaning_counts():
    narrow, wide = (spaces.Box(0, 0.1, (2,), dtype) for dtype in (np.float32, np.float64))
    assert differences(record(built(narrow, narrow)), record(built(wide, wide))) == []
    grid = spaces.Box(0, 2, (5, 5), np.uint8)
    assert differences(record(built(grid, grids="bytes")), record(built(grid))) == [
        "observation was read as image, and is now read as values"
    ]
    masks = (ppo(own("Shelves") | {"action_mask": how}).env for how in ("none", "info"))
    assert differences(*(record(each.build(Seed(0), False)) for each in masks)) == [
        "there is now a mask of legal actions"
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_served_copies_give_and_take_the_environments_own_values(workers):
    env = ppo(own("Shelves") | {"action_mask": "info", "workers": workers}).env.build(
        Seed(0), False
    )
    with closing(env.open(2)) as batch:
        batch.use(env.interface.for_rules())
        rows = batch.reset([0, 1])
        seen = [env.interface.own_observation(rows, row) for row in range(2)]
        best = [np.where(mask, prices, 0).argmax() + 1 for prices, mask in seen]
        actions = np.stack([env.interface.served_action(each) for each in best])
        assert batch.step(actions).reward.tolist() == [100, 100]


def test_nested_values_come_back_as_the_environment_gave_them():
    env = built(SEEN, DONE)
    with closing(env.open(1)) as batch:
        batch.use(env.interface.for_rules())
        seen, mask = env.interface.own_observation(batch.reset([3]), 0)
    given = Sampled().reset(seed=3)[0]
    assert mask is None
    assert data_equivalence(seen, given | {"pair": (int(given["pair"][0]), given["pair"][1])})
    action = {"speed": [0.5, 5], "gear": (3, [-2, 2]), "order": 7}
    served = env.interface.served_action(action)
    assert jax.tree.map(np.ndarray.tolist, served) == action
    for wrong in ({"order": 7.5}, {"order": 1001}, {"speed": [0, np.nan]}, {"gear": (3,)}):
        with pytest.raises(ValueError, match="not in the action space"):
            env.interface.served_action(action | wrong)
