"""Masks, vector entry points and final observations reach every method and plug-in."""

from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring import api
from sparring.acting.masks import nearest_legal
from sparring.methods.base import build_method
from sparring.recipe.loading import load_recipe
from tests.support import agents
from tests.support.own_envs import own

KEY = jax.random.key(0)


class Linear(api.OnPolicyMethod):
    """Knows nothing of masks, and prefers the first action."""

    def initial_state(self, key):
        weights = jnp.zeros((*self.shapes().shape, self.env.actions.count))
        return api.State(weights.at[:, 0].set(1), ())

    def shapes(self):
        return self.env.observation

    def choose(self, params, seen):
        return (seen @ params).argmax(-1)

    def acting(self, greedy):
        def act(params, carry, seen, key):
            return self.choose(params, seen), carry

        return api.Policy(act, lambda count: (), self.env.observation, "")

    def trainer(self, experience, seed):
        trainer = Watching(self.recipe, self.env, seed)
        trainer.choose = self.choose
        return trainer


class Nested(Linear):
    """Takes the dictionary that holds the mask, but ignores the mask."""

    def shapes(self):
        return self.env.observation["observation"]

    def choose(self, params, seen):
        return super().choose(params, seen["observation"])


class Watching(api.RolloutTrainer):
    steps_per_row = 6

    def act(self, params, observation, key):
        return self.choose(params, observation)

    def learn(self, state, rollout, step):
        self.rollout = rollout
        return state, {}


def trained(kind, env):
    method = kind(api.OnPolicyRecipe.model_validate({"name": "own", "method": "own", "env": env}))
    state = method.initial_state(KEY)
    with closing(method.trainer(None, api.Seed(0))) as trainer:
        trainer.update(state, None, trainer.batch(0, range(4), state), api.Step(KEY, 0))
    return method, state.params, trainer.rollout


@pytest.mark.parametrize(("kind", "sees_mask"), [(Linear, False), (Nested, True)])
@pytest.mark.parametrize("source", ["info", "method"])
def test_a_plug_in_without_masks_takes_only_legal_actions(kind, sees_mask, source):
    """The shop asserts that each action is in stock."""
    method, params, rollout = trained(kind, own("Shelves", mask=source))
    assert method.env.masked == sees_mask
    assert not rollout.action.any(), "it learns from what it chose"
    served = method.network_policy()
    seen = {"observation": np.ones((4, 4), "float32"), "action_mask": np.eye(4, dtype=bool)}
    assert served.act(params, (), seen, KEY)[0].tolist() == [1, 2, 3, 4]
    with closing(api.EpisodeRunner(method.contest_policy(True), method.test_env, 4, 9)) as runner:
        assert runner.score(params, 4, api.Seed(0))["length"].tolist() == [3] * 4


def test_a_plug_in_trains_in_the_vector_entry_point_and_sees_where_actions_led():
    options = {"mode": "NextStep", "ending": "truncated"}
    env = {"id": "tests.support.own_envs:Counters-v0", "options": options}
    _, _, rollout = trained(Linear, env | {"vectorized": True})
    assert rollout.idle[:, 0].tolist() == [0, 0, 0, 1, 0, 0]
    _, _, rollout = trained(Linear, env)
    assert rollout.observation[:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert rollout.final_observation[:, 0, 0].tolist() == [1, 2, 3, 1, 2, 3]


def test_the_nearest_legal_choice_is_taken_for_each_entry():
    space = api.Mixed(api.MultiDiscrete((4, 2)), api.Continuous((0,), (1,)))
    actions, mask = np.float32([[3, 0, 0.5], [0, 1, 0.25]]), np.array([[1, 1, 0, 0, 0, 1]] * 2)
    assert nearest_legal(space, actions, mask, np).tolist() == [[1, 1, 0.5], [0, 1, 0.25]]


def test_memory_finds_a_mask_unless_its_line_began_without():
    assert build_method(recipe := agents.recipe(own("Shelves"))).learner.network.masked
    assert not build_method(recipe.model_copy(update={"spaces_version": 1})).learner.network.masked


def test_plasticity_keeps_to_a_compiled_environments_mask():
    class Shut(api.CompiledEnvironment):
        actions, masked = api.Discrete(3), True

        def reset(self, key):
            return 0, {"x": jnp.ones(2), "action_mask": jnp.ones(3, bool)}

        step = None

    method = build_method(load_recipe("plasticity-match", smoke=True))
    method.whole_env = Shut()
    params, policy = agents.random_params(method.initial_state).params, method.acting(False)
    seen = {"x": jnp.ones((9, 2)), "action_mask": jnp.tile(jnp.eye(3, dtype=bool), (3, 1))}
    action, _ = jax.jit(policy.act)(params, policy.initial_carry(9), seen, KEY)
    assert action.tolist() == [0, 1, 2] * 3
