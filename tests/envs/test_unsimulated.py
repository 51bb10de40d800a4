"""`env.name: spaces`, against the Gymnasium spaces that it stands for."""

import numpy as np
import pytest
from gymnasium import spaces

import sparring
from sparring.common.errors import InputError
from sparring.envs.stored import differences, record
from sparring.recipe.loading import recipe_from_json
from tests.support.own_envs import Sampled, own

BOX = {"box": {"low": 0, "high": 1, "shape": [4]}}
ENV = {"name": "spaces", "observation": BOX, "action": {"discrete": 3}}


def load(*overrides, method="sac", **env):
    written = {"method": method, "env": ENV | env, "data": {"sources": ["logs"]}}
    return sparring.load_recipe(written, overrides)


def spaces_of(recipe):
    return record(recipe.environment(False).build_for_line(0, False))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (BOX, spaces.Box(0, 1, (4,))),
        ({"box": {"low": -1, "high": 1}}, spaces.Box(-1, 1, (1,))),
        ({"box": {"shape": [2, 3]}}, spaces.Box(-np.inf, np.inf, (2, 3))),
        (
            {"box": {"low": [0, None], "high": 5.5}},
            spaces.Box(np.float32([0, -np.inf]), np.float32([5.5, 5.5])),
        ),
        ({"box": {"low": -2, "high": 9, "dtype": "int32"}}, spaces.Box(-2, 9, (1,), np.int32)),
        (
            {"box": {"shape": [36, 36, 3], "dtype": "uint8"}},
            spaces.Box(0, 255, (36, 36, 3), np.uint8),
        ),
        ({"multi_discrete": [2, 5]}, spaces.MultiDiscrete([2, 5])),
        ({"discrete": 3, "start": -1}, spaces.Discrete(3, start=-1)),
        ({"multi_discrete": [2, 5], "start": 1}, spaces.MultiDiscrete([2, 5], start=[1, 1])),
        ({"multi_discrete": [2, 5], "start": [0, -2]}, spaces.MultiDiscrete([2, 5], start=[0, -2])),
        ({"start": {"discrete": 7}}, spaces.Dict({"start": spaces.Discrete(7)})),
        (
            {"stock": BOX, "box": {"discrete": 7}},
            spaces.Dict({"stock": spaces.Box(0, 1, (4,)), "box": spaces.Discrete(7)}),
        ),
    ],
)
def test_spaces_are_read_as_a_simulators_are(written, meant, monkeypatch):
    monkeypatch.setattr(Sampled, "spaces", (meant, meant))
    simulated = sparring.load_recipe({"method": "sac", "env": own("Sampled")})
    stored = recipe_from_json(load(observation=written, action=written).to_json())
    assert differences(spaces_of(simulated), spaces_of(stored)) == []
    assert differences(spaces_of(load(action={"discrete": 4})), spaces_of(stored))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            {"action": {"discreet": 3}},
            r"env\.action\.discreet is not a setting. Did you mean .*discrete",
        ),
        ({"action": {"discrete": 0}}, r"env\.action\.discrete must be greater than 0"),
        ({"action": {"discrete": 3} | BOX}, "exactly one of"),
        ({"action": {}}, "exactly one of"),
        ({"action": BOX | {"start": 1}}, "begins at its `low`"),
        ({"action": {"discrete": 3, "start": [1]}}, "give one number"),
        ({"action": 3}, r"env\.action must be a mapping"),
        ({"action": BOX, "action_mask": True}, "continuous actions have no mask"),
        ({"observation": {"box": {"low": 2, "high": 1}}}, r"box\.low: it is above high"),
        ({"observation": {"box": {"low": [0, 0], "shape": [3]}}}, "a list of 3"),
        ({"observation": {"box": {"high": 256, "dtype": "uint8"}}}, "uint8 cannot hold it"),
        ({"observation": {"box": {"low": 0.5, "dtype": "int32"}}}, "int32 cannot hold it"),
        ({"observation": {"box": {"shape": [2**20, 2**20]}}}, "at most 16,777,216"),
        ({"observation": {"day": {"discreet": 7}}}, r"day\.discreet is not a setting"),
        ({"observation": {"dict": {"day": BOX}}}, "without `dict`"),
        ({"observation": {"action_mask": BOX}}, r"env\.action_mask=true"),
    ],
)
def test_a_bad_space_is_named(env, message):
    with pytest.raises(InputError, match=message):
        load(**env)


@pytest.mark.parametrize("method", ["ppo", "memory", "goal", "metagradient", "plasticity"])
def test_a_method_that_must_act_refuses_them(method):
    with pytest.raises(InputError, match=r"env\.name: 'spaces' has no simulator.*method: sac"):
        load(method=method)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.sources=[]", "needs logs"),
        ("train.env_steps=100", r"train\.env_steps: there is no simulator"),
        ("collect.episodes=4", r"collect\.episodes: there is no simulator"),
        ("evaluate.floors=[{score: return, at_least: 0}]", r"floors: nothing .* evaluate\.command"),
        ("evaluate.gate.kind=threshold", r"gate\.kind: nothing gives"),
        ("evaluate.data=held", r"evaluate\.data: only a scorer"),
        ("sweep={settings: {algorithm.cloning: [0, 1]}}", "nothing can rank"),
    ],
)
def test_what_needs_a_simulator_or_a_score_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        load(override)
