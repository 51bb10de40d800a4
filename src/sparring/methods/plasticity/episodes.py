"""One episode in each of B environments, padded to a common length."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation
from sparring.envs.compiled import CompiledEnvironment
from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics
from sparring.methods.plasticity.agent import PlasticAgent
from sparring.networks.distributions import Categorical
from sparring.networks.sequence import Memory


class Walk(NamedTuple):
    """B agents between two steps."""

    env_state: Tree
    observation: Observation  # [B, ...]
    memory: Memory
    live: jax.Array  # [B], False once the episode is over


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


def start(env: CompiledEnvironment, memory: Memory, key: jax.Array, count: int) -> Walk:
    return Walk(*env.reset_all(jax.random.split(key, count)), memory, jnp.ones(count, bool))


def advance(
    env: CompiledEnvironment, agent: PlasticAgent, params: Tree, walk: Walk, key: jax.Array
) -> tuple[Walk, Steps, Categorical, jax.Array]:
    """One step, with the policy and the values that it was taken on."""
    live = walk.live
    keys = jax.random.split(key, live.shape[0] + 1)
    memory, policy, value = agent.step(params, walk.memory, walk.observation, live)
    action = policy.sample(keys[0])
    env_state, outcome = env.step_all(walk.env_state, action, keys[1:])
    ended = live & (outcome.terminated | outcome.truncated)
    steps = Steps(
        live=live,
        asked=live & agent.asks(walk.observation),
        action=action,
        reward=jnp.where(live, outcome.reward, 0),
        terminated=outcome.terminated,
        truncated=outcome.truncated,
        following=outcome.final_observation,
        success=jnp.where(ended, outcome.success, jnp.nan),
    )
    return Walk(env_state, outcome.observation, memory, live & ~ended), steps, policy, value


def episode_means(steps: Steps) -> Metrics:
    return {
        "return": steps.reward.sum(0).mean(),
        "length": steps.live.sum(0).mean(),
        "success": jnp.nanmean(steps.success),
    }
