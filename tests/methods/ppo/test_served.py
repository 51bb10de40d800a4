"""What is served is what was scored, whatever the spaces and wrappers."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparring.acting.episodes import EpisodeRunner
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.host.observations import empty_rows, encode, parts_of
from sparring.methods.base import build_method
from sparring.serving.policy import LoadedPolicy
from tests.support import agents
from tests.support.own_envs import Sampled, own, ppo

starts = st.integers(-3, 3)
discrete = st.one_of(
    st.builds(spaces.Discrete, st.integers(2, 5), start=starts),
    st.builds(
        lambda low: spaces.MultiDiscrete([[2, 3], [4, 2]], start=np.full((2, 2), low)), starts
    ),
    st.sampled_from([spaces.MultiBinary(3), spaces.MultiBinary([2, 2])]),
)
boxes = st.builds(
    spaces.Box,
    st.sampled_from([-np.inf, -0.1, 0.05]),
    st.sampled_from([0.1, 300, np.inf]),
    st.sampled_from([(1,), (3,), (2, 2)]),
    st.sampled_from([np.float32, np.float64]),
)
counts = st.sampled_from([spaces.Box(0, 255, (5, 6), np.uint8), spaces.Box(-9, 9, (2,), np.int64)])
observations = st.recursive(
    discrete | boxes | counts,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=2))
        | st.builds(lambda z, a: spaces.Dict([("z", z), ("a", a)]), inner, inner)
    ),
    max_leaves=3,
)
STACK = {"name": "FrameStackObservation", "options": {"stack_size": 2}}
wrappers = st.sampled_from([None, STACK, {"name": "FlattenObservation", "options": {}}])


def agent_of(recipe):
    """With parameters that make every input count."""
    method = build_method(recipe)
    params = agents.random_params(lambda key: method.initial_state(key).params, scale=1)
    checkpoint = SimpleNamespace(name="own@1", recipe=recipe, params=params)
    return method, LoadedPolicy(checkpoint, method.policy())


def require_same_actions(recipe, env):
    method, agent = agent_of(recipe)
    Sampled.taken = scored = []
    with closing(EpisodeRunner(method.acting(True), method.test_env, 1, 10)) as runner:
        runner.score(agent.params, 1, Seed(0))
    Sampled.taken = served = []
    observation, _ = env.reset(seed=Seed(0, "episode", 0).integer())
    for _ in range(4):
        observation, *_ = env.step(agent(observation))
    np.testing.assert_allclose(served, scored, rtol=1e-4, atol=1e-5)
    return agent


@pytest.mark.slow
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(observations, discrete | boxes | counts, wrappers)
@example(spaces.Box(0, 255, (5, 6), np.uint8), spaces.Discrete(3, start=-1), STACK)
@example(spaces.Box(0, 255, (5, 6, 3), np.uint8), spaces.Box(0, 0.1, (2, 2), np.float64), STACK)
def test_the_served_agent_takes_the_actions_that_were_scored(observation, action, wrapper):
    Sampled.spaces = observation, action
    env = Sampled()
    if wrapper:
        env = getattr(gym.wrappers, wrapper["name"])(env, **wrapper["options"])
    require_same_actions(ppo(own("Sampled") | {"wrappers": [wrapper] * bool(wrapper)}), env)


def test_a_memory_line_takes_its_own_observation():
    Sampled.spaces = spaces.Discrete(5, start=2), spaces.Discrete(3, start=-1)
    recipe = agents.recipe(own("Sampled"), model={"kind": "none"}, evaluate={"actions": "greedy"})
    agent = require_same_actions(recipe, Sampled())
    assert agent.observation.shape == ()


def test_blackjacks_tuple_goes_into_the_export_as_it_is():
    _, agent = agent_of(ppo({"id": "Blackjack-v1"}, model={"memory": "gru", "memory_width": 4}))
    (batch,) = jax.export.symbolic_shape("batch")
    arguments = (
        (jax.ShapeDtypeStruct((batch, 4), "float32"),),
        dict.fromkeys("012", jax.ShapeDtypeStruct((batch,), "int32")),
        key := jax.random.key(0),
    )
    exported = jax.export.export(jax.jit(agent.step))(*arguments)
    hands = [(total, 10, 0) for total in range(4, 22)]
    columns = dict(zip("012", np.int32(hands).T, strict=True))
    actions, _ = exported.call(agent.initial_carry(len(hands)), columns, key)
    assert actions.tolist() == agent(tuple(zip(*hands, strict=True))).tolist()
    with pytest.raises(InputError, match="observation/1 is outside its space: 11"):
        agent((12, 11, 0))


@pytest.mark.parametrize("mask", ["info", "observation"])
def test_a_served_agent_keeps_to_the_mask_and_refuses_what_it_cannot_act_on(mask):
    _, agent = agent_of(ppo(own("Shelves", mask=mask), evaluate={"actions": "sampled"}))

    def seen(prices):
        return {"prices": prices} if mask == "observation" else prices

    assert agent(seen(np.ones((4, 4))), np.eye(4, dtype=np.int8)).tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="action_mask"):
        agent(seen(np.ones(4)))
    with pytest.raises(InputError, match="allows no action"):
        agent(seen(np.ones(4)), action_mask=[0, 0, 0, 0])
    with pytest.raises(InputError, match=r"\[2\] is not finite: nan"):
        agent(seen([0, 0, np.nan, 0]), action_mask=[1, 1, 1, 1])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(discrete | boxes)
def test_vectors_are_what_gymnasium_flattens(space):
    part, value = parts_of(space, True, False), space.sample()
    rows = empty_rows(part, 1)
    rows[0] = value
    np.testing.assert_array_equal(encode(part, rows)[0], np.float32(spaces.flatten(space, value)))


@pytest.mark.parametrize("shape", [(4, 40, 36), (2, 40, 36, 3)])
def test_stacked_frames_become_channels(shape):
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    Sampled.spaces = spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2)
    for recipe in (ppo(own("Sampled")), agents.recipe(own("Sampled"), model={"encoder": "atari"})):
        method = build_method(recipe)
        assert method.learner.network.settings.encoder == "atari"
        image = encode(method.env.interface.parts, frames[None])[0]
        np.testing.assert_array_equal(image, np.dstack(list(frames)))
