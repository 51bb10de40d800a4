"""A trainer for agents without memory, which works in compiled and host environments alike."""

from abc import abstractmethod
from typing import Any

import jax

from sparring.acting.actor import Actor
from sparring.acting.rollouts import Rollout, episode_metrics, step_keys, swap_leading
from sparring.common.seeds import Seed
from sparring.envs.base import Environment, Observation
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer


class RolloutTrainer(Trainer):
    """A trainer that acts for an agent without memory. A subclass defines `act` and `learn`.

    Each update acts for `steps_per_row` steps in `train.batch_size` environments, and then learns.
    """

    def __init__(self, recipe: Any, env: Environment, seed: Seed) -> None:
        """Keeps the recipe as `self.recipe`, and the environment as `self.env`."""
        self.recipe, self.env, self._seed = recipe, env, seed

        def act(params: Tree, memory: Tree, seen: Observation, first: Any, key: jax.Array) -> Any:
            return self.act(params, seen, key), memory, None

        # The name is private, since a subclass may well call its own network `_actor`.
        self.__actor = Actor(
            env, seed, act, replaces_illegal=getattr(recipe, "spaces_version", 2) > 1
        )
        self.on_host = self.__actor.on_host

    @abstractmethod
    def act(self, params: Tree, observation: Observation, key: jax.Array) -> jax.Array:
        """Pure: the actions for a batch."""

    @abstractmethod
    def learn(self, state: State, rollout: Rollout, step: Step) -> tuple[State, Metrics]:
        """Pure: the next state and the metrics, after learning from a rollout [T, B, ...].

        The rollout's `final_value` is zero. Its `idle` steps, if any, must not be learned from.
        """

    def begin(self, state: State, key: jax.Array) -> Tree:
        return self.__actor.start(key, self.recipe.train.batch_size)

    def batch(self, step: int, rows: range, state: State | None) -> Tree:
        if state is None or not self.on_host:
            return None
        keys = jax.random.split(self._seed.child("act", step, rows.start).key(), self.steps_per_row)
        return self.__actor.unroll_on_host(state.params, rows, [keys])

    def update(
        self, state: State, carry: Tree, batch: Tree, step: Step
    ) -> tuple[State, Tree, Metrics]:
        act_key, learn_key = jax.random.split(step.key)
        if not self.on_host:
            keys = step_keys(act_key, self.steps_per_row, self.recipe.train.batch_size)
            carry, batch = self.__actor.unroll(state.params, carry, (keys[0][None], keys[1][None]))
        rollout = swap_leading(batch.rollout)
        state, metrics = self.learn(state, rollout, step._replace(key=learn_key))
        return state, carry, metrics | episode_metrics(rollout)

    def close(self) -> None:
        self.__actor.close()
