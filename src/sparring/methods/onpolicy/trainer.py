"""A trainer for agents without memory, which works in compiled and host environments alike."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from sparring.acting import rollouts
from sparring.acting.masks import nearest_legal
from sparring.acting.rollouts import Rollout, episode_metrics, swap_leading
from sparring.envs.base import MASK, Environment, Observation, VectorEnv
from sparring.envs.compiled import CompiledEnvironment
from sparring.envs.spaces import choices
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.seeds import Seed


class RolloutTrainer(Trainer):
    """Each update acts for `steps_per_row` steps in `train.batch_size` environments, and learns."""

    def __init__(self, recipe: Any, env: Environment, seed: Seed) -> None:
        self.recipe, self.env, self._seed = recipe, env, seed
        self.on_host = not isinstance(env, CompiledEnvironment)
        self._copies: VectorEnv | None = None

    @abstractmethod
    def act(self, params: Tree, observation: Observation, key: jax.Array) -> jax.Array:
        """Pure: the actions for a batch."""

    @abstractmethod
    def learn(self, state: State, rollout: Rollout, step: Step) -> tuple[State, Metrics]:
        """Pure. The rollout's `final_value` is zero. Its `idle` steps, if any, taught nothing."""

    def begin(self, state: State, key: jax.Array) -> Tree:
        if not isinstance(self.env, CompiledEnvironment):
            return None
        return rollouts.start_actors(self.env, (), key, self.recipe.train.batch_size)

    def batch(self, step: int, rows: range, state: State | None) -> Tree:
        if state is None:
            return None
        if self._copies is None:
            self._copies = self.env.open_for_training(len(rows))
            seeds = [self._seed.child("environment", row).integer() for row in rows]
            self._actors = rollouts.start_host_actors(self._copies, (), seeds)
        keys = jax.random.split(self._seed.child("act", step, rows.start).key(), self.steps_per_row)
        act, nothing = partial(self._acting, state.params), jnp.zeros(len(rows))
        self._actors, rollout = rollouts.roll_out_on_host(
            self._copies, act, self._actors, keys, lambda *_: nothing, keep_final=True
        )
        return swap_leading(rollout)

    def update(
        self, state: State, carry: Tree, batch: Tree, step: Step
    ) -> tuple[State, Tree, Metrics]:
        act_key, learn_key = jax.random.split(step.key)
        if isinstance(self.env, CompiledEnvironment):
            act = partial(self._acting, state.params)
            carry, rollout = rollouts.roll_out(self.env, act, carry, act_key, self.steps_per_row)
        else:
            rollout = swap_leading(batch)
        rollout = rollout._replace(action=rollout.extras, extras=None)
        state, metrics = self.learn(state, rollout, step._replace(key=learn_key))
        return state, carry, metrics | episode_metrics(rollout)

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close()
            self._copies = None

    @cached_property
    def _acting(self) -> Any:
        guards = (
            self.env.masked
            and choices(self.env.actions)
            and getattr(self.recipe, "spaces_version", 2) > 1
        )

        def act(params: Tree, memory: Tree, seen: Observation, first: Any, key: jax.Array) -> Any:
            """The environment gets a legal action, and `learn` the one that was chosen."""
            chosen = self.act(params, seen, key)
            legal = nearest_legal(self.env.actions, chosen, seen[MASK]) if guards else chosen
            return legal, (), chosen

        return jax.jit(act)
