"""One episode in each of B environments, padded to a common length."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting.actor import Actor, start_actors
from sparring.acting.rollouts import Actors
from sparring.common.seeds import Seed
from sparring.envs.base import Environment, Observation
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics
from sparring.methods.plasticity.agent import PlasticAgent
from sparring.networks.distributions import Categorical
from sparring.networks.sequence import Memory


class Steps(NamedTuple):
    """Each field is [B, ...] for one step, and [T, B, ...] for episodes."""

    live: Any
    asked: Any  # live, and the action counts
    action: Any
    reward: Any
    terminated: Any
    truncated: Any
    following: Observation  # where the action led
    success: Any  # NaN unless the episode ends here


class EpisodeActor:
    """An `Actor` whose agents rest after one episode. Their `learner_state` is `live` [B]."""

    def __init__(self, env: Environment, agent: PlasticAgent) -> None:
        def act(params: Tree, memory: Memory, seen: Observation, _: Any, given: Tree) -> Any:
            key, live = given
            memory, policy, value = agent.step(params, memory, seen, live)
            return policy.sample(key), memory, (policy, value)

        self._env, self._agent, self._actor = env, agent, Actor(env, Seed(0), act)

    def start(self, memory: Memory, key: jax.Array, count: int) -> Actors:
        actors = start_actors(self._env, memory, key, count)
        return actors._replace(learner_state=jnp.ones(count, bool))

    def step(
        self, params: Tree, actors: Actors, key: jax.Array
    ) -> tuple[Actors, Steps, Categorical, jax.Array]:
        """One step, with the policy and the values that it was taken on."""
        keys, live = jax.random.split(key, len(actors.first) + 1), actors.learner_state
        actors, taken = self._actor.step(params, actors, ((keys[0], live), keys[1:]))
        steps = Steps(
            live=live,
            asked=live & self._agent.asks(taken.observation),
            action=taken.action,
            reward=jnp.where(live, taken.reward, 0),
            terminated=taken.terminated,
            truncated=taken.truncated,
            following=taken.final_observation,
            success=jnp.where(live, taken.episodes["success"], jnp.nan),
        )
        policy, value = taken.extras
        return actors._replace(learner_state=live & ~actors.first), steps, policy, value


def episode_means(steps: Steps) -> Metrics:
    return {
        "return": steps.reward.sum(0).mean(),
        "length": steps.live.sum(0).mean(),
        "success": jnp.nanmean(steps.success),
    }
