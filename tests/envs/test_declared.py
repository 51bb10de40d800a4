"""What an environment returns is held to what it declares."""

from contextlib import closing

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import BadValueError
from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.host.environment import GymnasiumEnvironment
from sparring.envs.spaces import Discrete
from tests.support.agents import build

PICTURE, PAIR = spaces.Box(0, 255, (2, 3, 1), np.uint8), spaces.Box(0, 1, (2,))


class Scripted(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, stepped):
        self.observation_space, self.stepped = space, stepped

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {"action_mask": [1, 1]}

    def step(self, action):
        return self.stepped


class Copies(gym.vector.VectorEnv):
    def __init__(self, one):
        self.one, self.single_action_space = one, one.action_space

    def reset(self, *, seed=None, options=None):
        return np.array([self.one.reset()[0]]), {}

    def step(self, actions):
        return *(np.array([each]) for each in self.one.stepped[:4]), {}


def step(space, seen, reward=0.0, ended=False, mask=None, vectorized=False):
    one = Scripted(space, (seen, reward, ended, False, {"action_mask": mask}))
    env = GymnasiumEnvironment(
        lambda _: one,
        "toy",
        0,
        None,
        action_mask="none" if mask is None else "auto",
        make_vector=(lambda _: Copies(one)) if vectorized else None,
    )
    with closing(env.open_for_training(1)) as batch:
        batch.reset([0])
        return batch.step(np.zeros(1, int))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            (PICTURE, np.full((2, 3, 1), 0.9)),
            r"observation\[0, 0, 0\] is 0.9, .*Box\(0, 255.*uint8",
        ),
        ((PICTURE, np.full((2, 3, 1), 300)), "is 300, which does not fit its space"),
        ((PICTURE, np.full((2, 3, 1), -1)), "is -1, which does not fit"),
        ((PICTURE, np.zeros((3, 2, 1), np.uint8)), r"has the shape \[.*3, 2, 1\]"),
        ((spaces.Discrete(3), 1.5), r"observation is 1.5, .*Discrete\(3\)"),
        ((spaces.Discrete(3), 2**32 + 1), "is 4294967297"),
        ((spaces.Discrete(3), 3), r"outside its space: 3.*Discrete\(3\)"),
        ((PAIR, 0.5), "has the shape"),
        ((PAIR, ["0.5", "1"]), "observation is .*'0.5'"),
        ((PAIR, [0, 0], [1, 2]), "reward is"),
        ((PAIR, [0, 0], None), "reward is"),
        ((PAIR, [0, 0], 0.0, 0.5), "terminated is .*0.5"),
        ((PAIR, [0, 0], 0.0, "False"), "terminated is"),
    ],
)
def test_no_value_is_cast_into_another(given, message, vectorized):
    with pytest.raises(BadValueError, match=f"In the environment toy, .*{message}"):
        step(*given, vectorized=vectorized)


def test_a_missing_part_and_a_mask_of_logits_are_named():
    with pytest.raises(BadValueError, match="observation/b is missing"):
        step(spaces.Dict(a=PAIR, b=PAIR), {"a": [0, 0]})
    with pytest.raises(BadValueError, match=r"action_mask\[1\] is -inf.*0 or 1"):
        step(PAIR, [0, 0], mask=np.array([0, -np.inf]))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("space", "seen"),
    [
        (PAIR, np.float64([1.25, -0.5])),
        (PAIR, [[0, 1]]),
        (PAIR, np.array([0.5, 1], object)),
        (PICTURE, np.full((2, 3), 200.0)),
        (spaces.Box(0, 9, (2,), np.int64), [0.5, 10]),
    ],
)
def test_what_keeps_its_value_is_taken(space, seen, vectorized):
    taken = step(space, seen, np.float64([2]), np.int64(0), vectorized=vectorized)
    assert taken.observation.ravel().tolist() == np.ravel(seen).tolist()
    assert (taken.reward.tolist(), taken.terminated.tolist()) == ([2], [False])


def test_a_compiled_environment_keeps_to_the_type_of_its_first_observation():
    class Fading(CompiledEnvironment):
        actions = Discrete(2)

        def reset(self, key):
            return 0, {"lamp": jnp.ones((2, 2, 1), "uint8")}

        def step(self, state, action, key):
            return state, Outcome({"lamp": jnp.full((2, 2, 1), 0.5)}, 0.0, False)

    keys = jax.random.split(jax.random.key(0), 1)
    with pytest.raises(InputError, match=r"'lamp'.* is uint8.* from reset.*float32"):
        jax.eval_shape(Fading().step_all, jnp.zeros(1, int), jnp.zeros(1, int), keys)


class Kiln(Scripted):
    def __init__(self, config):
        super().__init__(PAIR, ([0, 0], config.pop("pay", 0), False, False, {}))


class Bonus(gym.Wrapper):
    def __init__(self, env, config):
        super().__init__(env)
        self.bonus = config.pop("bonus", 0)

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward + self.bonus, *rest


def test_every_copy_has_its_own_options():
    bonus = {"name": f"{__name__}:Bonus", "options": {"config": {"bonus": 10}}}
    env = build({"id": f"{__name__}:Kiln", "options": {"config": {"pay": 9}}, "wrappers": [bonus]})
    with closing(env.open(3)) as batch:
        batch.reset([0, 1, 2])
        assert batch.step(np.zeros(3, int)).reward.tolist() == [19] * 3


class Table:
    """Like PettingZoo's classes, it is no `gymnasium.Env`."""

    possible_agents = ("north", "south")


class OldGym(Kiln):
    def __init__(self):
        super().__init__({})

    def reset(self, *, seed=None, options=None):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        (f"{__name__}:Table", "Wrap a PettingZoo environment"),
        ("tictactoe_v3", "Wrap a PettingZoo environment"),
        ("Mine-v0", "does not know what your program has registered.*module:Class"),
    ],
)
def test_what_is_no_environment_here_gets_advice(name, advice):
    with pytest.raises(InputError, match=advice):
        build({"id": name})


def test_a_reset_without_info_is_not_taken_apart():
    with pytest.raises(BadValueError, match=r"reset\(\) returned array.*not \(observation, info\)"):
        build({"id": f"{__name__}:OldGym", "action_mask": "auto"})
