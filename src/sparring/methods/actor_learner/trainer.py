"""Joins an `Actor` to a `Learner`: each update acts for one rollout, and then learns."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.actor import Actor, Gathered, in_turns
from sparring.acting.rollouts import Actors, StepKeys, episode_metrics, step_keys
from sparring.common.seeds import Seed
from sparring.envs.base import Observation
from sparring.learner.operations import operations
from sparring.learner.programs import WIDE_VECTORS
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.actor_learner.learner import Acted, Learner
from sparring.methods.actor_learner.settings import Rollouts

_FEW_OPERATIONS = 10**6
"""In a step of fewer, starting the critic's kernels costs more than a second pass afterwards."""


class LearnerTrainer(Trainer):
    """The carry is the `Actors`, whose `learner_state` is the `running` of `Learner.observe`."""

    compiler_options: Mapping[str, Any] = WIDE_VECTORS

    def __init__(
        self, learner: Learner, wanted: Rollouts, seed: Seed, replaces_illegal: bool
    ) -> None:
        self._learner, self._seed, self._train = learner, seed, learner.recipe.train
        self._chunks, self._chunk_steps = wanted.chunks, wanted.steps // wanted.chunks
        self._remembers = remembers(learner)
        self._new_actor = partial(
            Actor,
            learner.env,
            seed,
            initial_memory=learner.initial_memory,
            memory_rules=self._train.transforms.state,
            final_observations=wanted.final_observations,
            replaces_illegal=replaces_illegal,
        )
        actor = partial(self._new_actor, self._act, partial(_value, learner))
        self._actor = actor()
        self.on_host, self.steps_per_row = self._actor.on_host, wanted.steps
        self.overlaps = self.on_host and wanted.overlap
        self._on_host = [self._actor, actor()] if self.overlaps else [self._actor]
        self.useful_devices = learner.useful_devices()
        self.untrained = learner.untrained

    def numbers(self) -> dict[str, float]:
        return self._learner.numbers()

    def begin(self, state: State, key: jax.Array) -> Actors:
        count = self._train.batch_size
        return self._actor.start(key, count)._replace(learner_state=self._learner.begin(count))

    def batch(self, step: int, rows: range, state: State | None) -> Gathered | None:
        if state is None or not self.on_host:
            return None
        unrollings, each = [], -(-len(rows) // len(self._on_host))
        for actor, start in zip(self._on_host, range(0, len(rows), each), strict=False):
            own = rows[start : start + each]
            generator = self._seed.child("actions", step, own.start).numpy()
            words = generator.integers(2**32, size=(self._chunks, self._chunk_steps, 2))
            unrollings.append(actor.unrolling_on_host(state.params, own, words.astype(np.uint32)))
        return in_turns(unrollings)

    def rollout_without_weights(self, shapes: Tree) -> Gathered:
        """For `sparring estimate`: one copy's rollout, in which the network answers with zeros.

        The weights are never made, since a network for accelerators may not fit this machine.
        """

        def zeros(function: Any, _: None, *given: Any) -> Tree:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, shapes, *given))

        act, value = partial(zeros, self._act), partial(zeros, partial(_value, self._learner))
        words = np.zeros((self._chunks, self._chunk_steps, 2), np.uint32)
        with closing(self._new_actor(act, value, replaces_illegal=True)) as actor:
            return actor.unroll_on_host(None, range(1), words)

    def update(
        self, state: State, carry: Actors, batch: Gathered | None, step: Step
    ) -> tuple[State, Actors, Metrics]:
        state, carry, batch, step = self._observed(state, carry, batch, step)
        state, metrics = self._learner.update(state, batch, step)
        return state, carry, metrics | episode_metrics(batch.rollout)

    def close(self) -> None:
        with ExitStack() as stack:
            for actor in self._on_host:
                stack.callback(actor.close)

    def _observed(
        self, state: State, carry: Actors, batch: Gathered | None, step: Step
    ) -> tuple[State, Actors, Gathered, Step]:
        """Acts, unless the host has done so, and shows the rollout to the learner."""
        step = step._replace(numbers=step.numbers or self.numbers())
        if batch is None:
            act_key, learn_key = jax.random.split(step.key)
            carry, batch = self._unroll(state.params, carry, act_key)
            step = step._replace(key=learn_key)
        state, running, batch = self._learner.observe(state, carry.learner_state, batch, step)
        return state, carry._replace(learner_state=running), batch, step

    def _act(
        self, params: Tree, memory: Tree, observation: Observation, first: jax.Array, drawn: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        """`drawn` is a key's two words on the host, and otherwise the distribution's noise."""
        first = first if self._remembers else going_on(observation)
        memory, policy, value = self._learner.policy(params, memory, observation, first)
        if not self.on_host:
            return policy.perturbed(drawn), memory, (policy, value)
        action = policy.sample(jax.random.wrap_key_data(drawn, impl="threefry2x32"))
        return action, memory, Acted(policy.log_prob(action), value)

    def _unroll(self, params: Tree, actors: Actors, key: jax.Array) -> tuple[Actors, Gathered]:
        # A step of a few environments costs little more than its number of operations. So random
        # numbers are drawn before the loop, and log-probabilities are taken after it.
        now = params, actors.memory, actors.observation, actors.first
        policy = jax.eval_shape(self._learner.policy, *now)[1]

        def draw(key: jax.Array) -> StepKeys:
            act_keys, env_keys = step_keys(key, self._chunk_steps, len(actors.first))
            return jax.vmap(policy.noise)(act_keys), env_keys

        keys = jax.vmap(draw)(jax.random.split(key, self._chunks))
        actors, gathered = self._actor.unroll(params, actors, keys)
        rollout = gathered.rollout
        policies, values = rollout.extras
        if not self._remembers and operations(self._learner.policy, *now) < _FEW_OPERATIONS:
            # The compiler then drops the critic from the loop.
            rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout.observation)
            values = _value(self._learner, params, actors.memory, rows).reshape(values.shape)
        extras = Acted(policies.log_prob(rollout.action), values)
        return actors, gathered._replace(rollout=rollout._replace(extras=extras))


def _value(learner: Learner, params: Tree, memory: Tree, observation: Observation) -> jax.Array:
    """Looks one observation ahead, and discards the memory of it."""
    return learner.policy(params, memory, observation, going_on(observation))[2]


def remembers(learner: Learner) -> bool:
    """Whether the learner's agent has a memory."""
    return bool(jax.tree.leaves(jax.eval_shape(partial(learner.initial_memory, 1))))


def going_on(observation: Observation) -> jax.Array:
    """The `first` [B] of observations that begin no episode."""
    return jnp.zeros(jax.tree.leaves(observation)[0].shape[0], bool)
