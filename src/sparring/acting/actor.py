"""The one owner of acting during training, in compiled and host environments alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from sparring.acting import rollouts
from sparring.acting.masks import nearest_legal
from sparring.acting.rollouts import Actors, Rollout, StepKeys, swap_leading
from sparring.common.seeds import Seed
from sparring.envs.base import MASK, Environment, Observation, VectorEnv
from sparring.envs.spaces import choices
from sparring.learner.state import Tree
from sparring.learner.transforms import transform_state
from sparring.recipe.sections.rules import StateRule


class Gathered(NamedTuple):
    """One rollout, with a row for each environment."""

    rollout: Rollout  # [B, T, ...]
    memory: Tree  # [B, chunks, ...], before each chunk's first step
    last_value: Any  # [B], of the observation after the rollout; None without a critic


class Actor:
    """Steps copies of an environment, across the ends of their episodes.

    A compiled environment is stepped inside the update, by `unroll`. Any other is stepped before
    the update, by `unroll_on_host`. Both take keys [chunks, L, ...] for chunks × L steps.
    """

    def __init__(
        self,
        env: Environment,
        seed: Seed,
        act: Callable[..., tuple[jax.Array, Tree, Tree]],
        value: Callable[[Tree, Tree, Observation], jax.Array] | None = None,
        *,
        initial_memory: Callable[[int], Tree] = lambda count: (),
        memory_rules: Sequence[StateRule] = (),
        final_observations: bool = True,
        replaces_illegal: bool = False,
    ) -> None:
        """`act` is pure: `(params, memory, observation, first, key) -> (action, memory, extras)`.

        `value(params, memory, observation)` appraises what follows a time limit or a rollout.
        `memory_rules` are applied between rollouts. With `replaces_illegal`, the environment gets
        the nearest legal action, and the rollout holds the action that was chosen.
        """
        self.on_host = not env.compiled
        self._env, self._seed, self._initial_memory = env, seed, initial_memory
        self._memory_rules, self._final_observations = memory_rules, final_observations
        self._replaces = bool(replaces_illegal and env.masked and choices(env.actions))
        self._copies: VectorEnv | None = None

        def act_legally(params: Tree, memory: Tree, observation: Tree, *rest: Any) -> Tree:
            chosen, memory, extras = act(params, memory, observation, *rest)
            return nearest_legal(env.actions, chosen, observation[MASK]), memory, (chosen, extras)

        self._act = jax.jit(act_legally if self._replaces else act)
        self._value = jax.jit(value) if value else None

    def start(self, key: jax.Array, count: int) -> Actors:
        """Pure. All fields are None for environments on the host, whose state the actor keeps."""
        if self.on_host:
            return Actors(None, None, None, None, None, None)
        return rollouts.start_actors(self._env, self._initial_memory(count), key, count)

    def unroll(self, params: Tree, actors: Actors, keys: StepKeys) -> tuple[Actors, Gathered]:
        """Pure: one rollout in a compiled environment."""
        env, (act, value) = self._env.as_compiled(), self._with(params)

        def chunk(before: Actors, keys: StepKeys) -> tuple[Actors, tuple[Rollout, Tree]]:
            after, rollout = rollouts.roll_out_with_keys(env, act, before, keys, value)
            return after, (rollout, before.memory)

        actors, stacked = jax.lax.scan(chunk, actors, keys)
        chunks, memories = stacked
        whole = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), chunks)
        return self._finish(actors, whole, memories, value)

    def unroll_on_host(self, params: Tree, rows: range, keys: Any) -> Gathered:
        """One rollout, in NumPy arrays, of this host's `rows` of the environments."""
        device = jax.local_devices()[0]  # A step is too short to be worth spreading over devices.
        act, value = self._with(jax.device_put(params, device))
        if self._copies is None:
            self._copies = self._env.open_for_training(len(rows))
            first = self._copies.reset([self._seed.child("environment", n).integer() for n in rows])
            memory = jax.device_put(self._initial_memory(len(rows)), device)
            self._actors = rollouts.fresh_actors(self._env, None, first, memory, len(rows))
        steps, memories = [], []
        for chunk_keys in keys:
            memories.append(self._actors.memory)
            steps += [self._step_on_host(self._copies, act, value, key) for key in chunk_keys]
        self._actors, gathered = self._finish(self._actors, _stack(steps), _stack(memories), value)
        return gathered

    def close(self) -> None:
        """Ends the environments on the host, and their processes."""
        if self._copies is not None:
            self._copies.close()
            self._copies = None

    def _with(self, params: Tree) -> tuple[rollouts.Act, rollouts.Appraise | None]:
        return partial(self._act, params), partial(self._value, params) if self._value else None

    def _step_on_host(
        self, copies: VectorEnv, act: rollouts.Act, value: rollouts.Appraise | None, key: Any
    ) -> Rollout:
        before = self._actors
        action, memory, extras = act(before.memory, before.observation, before.first, key)
        action, extras = jax.tree.map(np.asarray, (action, extras))
        idle, transition = copies.idle(), copies.step(action)
        final_value = np.zeros_like(transition.reward)
        if value and transition.truncated.any():
            final_value = np.asarray(value(memory, transition.final_observation))
        if not self._final_observations:
            transition = transition._replace(final_observation=None)
        acted = action, memory, extras
        self._actors, step = rollouts.advance(before, acted, None, transition, final_value, idle)
        return step

    def _finish(
        self, actors: Actors, rollout: Rollout, memories: Tree, value: rollouts.Appraise | None
    ) -> tuple[Actors, Gathered]:
        if self._replaces:
            rollout = rollout._replace(action=rollout.extras[0], extras=rollout.extras[1])
        if not self._final_observations:
            rollout = rollout._replace(final_observation=None)
        last_value = value(actors.memory, actors.observation) if value else None
        if self._memory_rules:
            now, fresh = (
                {"memory": m} for m in (actors.memory, self._initial_memory(len(actors.first)))
            )
            actors = actors._replace(**transform_state(self._memory_rules, now, fresh, "keep"))
        return actors, Gathered(swap_leading(rollout), swap_leading(memories), last_value)


def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
