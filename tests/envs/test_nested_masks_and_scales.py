"""Masks in Gymnasium's nesting, and measurements whose bounds do not tell their scale."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.host.environment import GymnasiumEnvironment
from sparring.envs.host.masks import flat_mask
from sparring.envs.meter import Meter
from sparring.envs.stored import record

GRID = spaces.MultiDiscrete([[3, 3], [3, 3]])
PAIR = spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))])


class Shows(gym.Env):
    """Shows `seen(step, coin)`."""

    def __init__(self, space, seen, actions=PAIR):
        self.observation_space, self.action_space, self.seen = space, actions, seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.seen(0, 0), {}

    def step(self, action):
        self.count += 1
        return self.seen(self.count, int(self.np_random.integers(2))), 0.0, False, False, {}


def showing(*arguments):
    make = lambda render: Shows(*arguments)  # noqa: E731
    return GymnasiumEnvironment(make, "shows", 0, None, action_mask="auto", watched=True)


def one_hot(*places):
    return tuple(np.eye(3, dtype="int8")[list(places)])


def test_a_nested_mask_allows_what_gymnasium_samples():
    mask = one_hot(0, 1), one_hot(2, 2)
    assert (flat_mask(GRID, mask).reshape(2, 2, 3).argmax(-1) == GRID.sample(mask)).all()
    assert flat_mask(PAIR, {"a": [0, 0, 1], "z": None}).tolist() == [1, 1, 0, 0, 1]
    for wrong in ({"a": [0, 1], "z": [1, 1, 1]}, {"b": [0, 0, 1]}):
        with pytest.raises(InputError, match="The action mask has"):
            flat_mask(PAIR, wrong)


def test_a_mask_may_be_nested_in_the_observation_and_in_a_call():
    import jax

    from sparring.acting.episodes import Policy
    from sparring.serving.policy import LoadedPolicy

    nested = spaces.Dict(a=spaces.MultiBinary(3), z=spaces.MultiBinary(2))
    seen = {"x": [0.5], "action_mask": {"a": [0, 0, 1], "z": [1, 0]}}
    env = showing(spaces.Dict(x=spaces.Box(0, 1, (1,)), action_mask=nested), lambda *_: seen)
    with closing(env.open(1)) as copies:
        assert copies.reset([0])["action_mask"].tolist() == [[1, 0, 0, 0, 1]]

    def echo(params, carry, observation, key):
        return observation["action_mask"], carry

    agent = SimpleNamespace(name="a@0", recipe=None, params=(), spaces=record(env))
    policy = LoadedPolicy(agent, Policy(echo, lambda _: (), env.interface.observation, ""))
    assert policy(seen).tolist() == [1, 0, 0, 0, 1]
    twice = jax.tree.map(lambda x: np.array([x, x]), seen, is_leaf=lambda x: isinstance(x, list))
    assert policy({"x": twice["x"]}, twice["action_mask"]).tolist() == [[1, 0, 0, 0, 1]] * 2


def played(copies):
    with closing(copies):
        copies.reset([0, 1])
        return [copies.step(np.zeros((2, 2), "int32")).observation for _ in range(70)]


@pytest.mark.parametrize(
    ("dtype", "seen", "cause"),
    [
        (np.int64, lambda step, coin: [10**8 + coin, 0], "100000001. A policy works in float32"),
        (np.float32, lambda step, coin: [1e-5 * coin, 0], "too little"),
        (np.float64, lambda step, coin: [1e-7 * coin, 1.7e9 + step], "float32"),
        (np.float32, lambda step, coin: [1e20 * coin, coin], "overflows"),
        (np.float32, lambda step, coin: [1e18 * coin, coin], "overflows"),
    ],
)
def test_training_refuses_what_no_network_can_learn_from(dtype, seen, cause):
    env = showing(spaces.Box(0, np.inf, (2,), dtype), seen)
    with pytest.raises(InputError, match=cause):
        played(env.open_for_training(2))
    assert len(played(env.open(2))) == 70


@pytest.mark.parametrize(
    ("high", "seen"),
    [
        (np.inf, lambda step, coin: [0.1 + coin / 3, 1e-9 * coin]),
        (np.inf, lambda step, coin: [coin, 1.7e18 + 1e9 * step]),
        (np.inf, lambda step, coin: [step > 66, 1.7e9 + step]),
        (np.inf, lambda step, coin: [0, 0]),
        (1e-7, lambda step, coin: [1e-7 * coin, 0]),
    ],
)
def test_training_sees_other_measurements_as_the_gate_does(high, seen):
    env = showing(spaces.Box(0, high, (2,), np.float64), seen)
    np.testing.assert_array_equal(
        played(env.open_for_training(2)), played(env.open(2)), strict=True
    )


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (lambda coin: 1e-6 * coin, "[1] ranges from 0 to 1e-06, which is too little"),
        (lambda coin: 1e8 + coin, "[1] ranges from 100000000 to 100000001. A policy works in"),
        (lambda coin: 0.4 + 1e-15 * coin, None),
        (lambda coin: 0.01 * coin, None),
    ],
)
def test_an_entry_that_is_lost_beside_a_readable_one_is_named(other, said):
    env = showing(spaces.Box(0, np.inf, (2,), np.float64), lambda _, coin: [coin, other(coin)])
    meter, doubts = Meter(), []
    meter.note_doubt = doubts.append
    with meter.counting():
        played(env.open_for_training(2))
    assert [said in each for each in doubts] == [True] * bool(said)
