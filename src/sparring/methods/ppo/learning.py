"""An update that also keeps the running statistics of returns."""

import jax
import jax.numpy as jnp

from sparring.acting.rollouts import Rollout
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step
from sparring.methods.memory.learning import Gathered, Learner
from sparring.methods.ppo.network import PpoNetwork
from sparring.methods.ppo.settings import PpoRecipe
from sparring.networks.moments import merged, scaled


def discounted_so_far(
    before: jax.Array,  # [B]
    rows: Rollout,  # [B, T, ...]
    discount: float,
) -> tuple[jax.Array, jax.Array]:
    """R = γR + r within an episode: what goes on to the next rollout, and each step's [B, T]."""

    def step(earlier: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, ended = now
        total = discount * earlier + reward
        return jnp.where(ended, 0, total), total

    after, totals = jax.lax.scan(
        step, before, (rows.reward.T, (rows.terminated | rows.truncated).T)
    )
    return after, totals.T


class NormalisingLearner(Learner):
    def __init__(self, recipe: PpoRecipe, network: PpoNetwork) -> None:
        super().__init__(recipe, network)
        self._scales = recipe.algorithm.normalize_returns

    def begin(self) -> jax.Array:
        return jnp.zeros(self._train.batch_size)

    def learn(
        self, state: State, kept: Tree, gathered: Gathered, step: Step
    ) -> tuple[State, Tree, Metrics]:
        rows = gathered.rollout
        if self._scales:
            kept, totals = discounted_so_far(kept, rows, self._algorithm.discount)
            returns = merged(state.extra["returns"], totals)
            state = state._replace(extra={"returns": returns})
            gathered = gathered._replace(rollout=rows._replace(reward=scaled(returns, rows.reward)))
        return super().learn(state, kept, gathered, step)
