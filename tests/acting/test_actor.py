"""The actor, in compiled and host environments."""

from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring import api
from sparring.acting.rollouts import step_keys


class Pair(api.CompiledEnvironment):
    """Two agents are each paid their own action, for three steps."""

    actions = api.MultiDiscrete((3, 3))
    reward_shape = (2,)

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, count, action, key):
        return count + 1, api.Outcome(count[None] + 1, action, False, truncated=count == 2)


class HostPair(api.Environment):
    actions, observation, reward_shape = Pair.actions, Pair().observation, Pair.reward_shape

    def open(self, count, *, render=False):
        return Pair().open(count)


@pytest.mark.parametrize("env", [Pair, HostPair])
def test_it_keeps_final_observations_memories_and_each_agents_return(env):
    def act(params, memory, observation, first, key):
        return jnp.tile(params, (4, 1)), jnp.where(first, 0, memory) + 1, None

    key, params = jax.random.key(0), np.array([1, 2])
    with closing(api.Actor(env(), api.Seed(0), act, initial_memory=jnp.zeros)) as actor:
        if actor.on_host:
            gathered = actor.unroll_on_host(params, range(4), np.zeros((2, 2)))
        else:
            keys = jax.vmap(lambda key: step_keys(key, 2, 4))(jax.random.split(key))
            gathered = jax.jit(lambda: actor.unroll(params, actor.start(key, 4), keys)[1])()
    rollout, memory, _ = jax.tree.map(lambda leaf: np.asarray(leaf)[3], gathered)
    assert rollout.observation[:, 0].tolist() == [0, 1, 2, 0]
    assert rollout.final_observation[:, 0].tolist() == [1, 2, 3, 1]
    assert memory.tolist() == [0, 2]
    none = [np.nan, np.nan]
    np.testing.assert_equal(rollout.episodes["return"], [none, none, [3, 6], none])
