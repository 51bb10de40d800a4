"""A learner acts at the gate as it did in training."""

from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring import api
from sparring.export import flat
from sparring.recipe.loading import load_recipe


class Opener(api.Learner):
    """Takes the action 1 where it is told that an episode begins, and otherwise 0."""

    def asks_for(self):
        return api.Rollouts(6)

    def init(self, key):
        return api.State({}, None)

    def policy(self, params, memory, observation, first):
        logits = 1000 * jax.nn.one_hot(first.astype(int), 2)
        return memory, api.Categorical(logits), jnp.zeros(len(first))

    def update(self, state, batch, step):
        return state, {"actions": batch.rollout.action[0]}


class RememberingOpener(Opener):
    def initial_memory(self, count):
        return jnp.zeros((count, 1))


@pytest.mark.parametrize(
    ("learner", "episode"), [(RememberingOpener, [1, 0, 0]), (Opener, [0, 0, 0])]
)
def test_first_is_the_same_in_training_at_the_gate_and_when_served(learner, episode):
    class Method(api.LearnerMethod):
        learner_class = learner

    env = {"name": "cartpole", "time_limit": 3}
    method, key = Method(load_recipe({"method": "ppo", "env": env})), jax.random.key(0)
    trainer, state = method.trainer(None, api.Seed(0)), method.initial_state(key)

    @jax.jit
    def trained():
        return trainer.update(state, trainer.begin(state, key), None, api.Step(key, 0))[2]

    assert trained()["actions"].tolist() == 2 * episode
    with closing(api.EpisodeRunner(method.contest_policy(True), method.env, 1, None)) as runner:
        (records,) = zip(*[r["action"] for r in runner.decisions({}, 1, api.Seed(0))], strict=True)
    assert list(records) == episode

    policy, served = method.policy(), []
    act, answer = jax.jit(flat.by_name(policy)), flat.first_carry(policy)
    for _ in episode:
        answer = act({}, answer | {"observation": np.zeros((1, 4), "f")}, key)
        served.append(answer.pop("action").item())
    assert served == episode
