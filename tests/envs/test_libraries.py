"""Environments of gymnax, Brax and MuJoCo Playground, beside the libraries' own steps."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.envs.libraries.physics import _Physics
from sparring.methods.base import build_method
from sparring.store.generations import read_rows
from tests.support.loop import run_generations, start
from tests.support.own_envs import ppo

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


def needs(package):
    return pytest.importorskip(package, reason=f"{package} is an extra that `dev` leaves out")


def test_gymnax_takes_parameters_and_tells_a_time_limit_from_an_end():
    theirs, params = needs("gymnax").make("Pendulum-v1")
    settings = {"name": "gymnax", "id": "Pendulum-v1", "options": {"g": 3.0}, "time_limit": 1}
    env, action = build_method(ppo(settings)).env, np.float32([0.5])
    state, _ = env.reset(KEY)
    _, outcome = env.step(state, action, KEY)
    expected, _, reward, *_ = theirs.step(KEY, state, action, params.replace(g=3.0))
    np.testing.assert_allclose(outcome.observation, expected, rtol=1e-5)
    assert outcome.reward == pytest.approx(float(reward))
    assert (outcome.terminated, outcome.truncated) == (False, True)


@pytest.mark.parametrize(
    ("package", "env", "score"),
    [
        ("gymnax", {"name": "gymnax", "id": "Breakout-MinAtar"}, "discount"),
        (
            "brax",
            {"name": "brax", "id": "reacher", "options": {"backend": "spring"}},
            "reward_dist",
        ),
        ("mujoco_playground", {"name": "playground", "id": "CartpoleBalance"}, "reward/upright"),
    ],
)
def test_a_generation_trains_and_is_scored_on_info(package, env, score, tmp_path):
    needs(package)
    env = env | {"time_limit": 5}
    with pytest.raises(InputError, match=r"cannot make env\.id=Nope"):
        start(ppo(env | {"id": "Nope"}), tmp_path)
    with pytest.raises(InputError, match=f"no score 'kost'.*{score}"):
        start(ppo(env, evaluate={"info": ["kost"]}), tmp_path)
    line = run_generations(ppo(env, evaluate={"info": [f"sum/{score}"]}), tmp_path)
    first, second = read_rows(line, line.registry())
    assert second.scores["length"] == 5
    assert second.scores[f"sum/{score}"] != 0
    assert first.params_sha256 != second.params_sha256


def test_an_action_is_repeated_until_the_episode_ends():
    class State(NamedTuple):
        obs: Any
        reward: Any
        done: Any
        metrics: dict

    class Walker:
        """Pays its new position, and falls at the fifth step."""

        action_size = 1

        def reset(self, key):
            return State(*jax.numpy.zeros(3), {})

        def step(self, state, action):
            return State(at := state.obs + 1, at, (at == 5).astype("float32"), {})

    env, action = _Physics(Walker(), time_limit=6, repeats=3), np.zeros(1)
    state, first = env.step(env.reset(KEY)[0], action, KEY)
    _, second = env.step(state, action, KEY)
    assert first[:4] == (3, 1 + 2 + 3, False, False)
    assert second[:4] == (5, 4 + 5, True, True)
