"""The one owner of acting during training, in compiled and host environments alike."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.masks import nearest_legal
from sparring.acting.rollouts import Actors, Rollout, StepKeys, step_keys, swap_leading
from sparring.common.seeds import Seed
from sparring.envs.base import MASK, Environment, Observation, Transition, VectorEnv
from sparring.envs.spaces import choices
from sparring.learner.programs import SMALL_KERNELS
from sparring.learner.state import Tree
from sparring.learner.transforms import transform_state
from sparring.recipe.sections.rules import StateRule


class Gathered(NamedTuple):
    """One rollout, with a row for each environment, as a `Learner` that asks for `Rollouts` gets
    it."""

    rollout: Rollout
    """The steps [B, T, ...]. For a `Learner`, their `extras` have the `log_prob` and the `value`
    that its policy gave."""
    memory: Tree
    """The agent's memory [B, chunks, ...] before each chunk's first step."""
    last_value: Any
    """The value [B] of the observation after the rollout, or None without a critic."""


Unrolling = Generator[None, None, Gathered]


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

        `first` [B] marks an episode's first observation, at which the agent clears its own memory.
        `extras`, such as values and log-probabilities, are kept in the rollout.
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

        jit = partial(jax.jit, compiler_options=SMALL_KERNELS if self.on_host else None)
        self._act = jit(act_legally if self._replaces else act)
        self._value = jit(value) if value else None

    def start(self, key: jax.Array, count: int) -> Actors:
        """Pure. All fields are None for environments on the host, whose state the actor keeps."""
        if self.on_host:
            return Actors(None, None, None, None, None, None)
        return start_actors(self._env, self._initial_memory(count), key, count)

    def step(self, params: Tree, actors: Actors, keys: StepKeys) -> tuple[Actors, Rollout]:
        """Pure: one step [B, ...] in a compiled environment, which may be differentiated."""
        act_key, env_keys = keys
        acted = self._act(params, actors.memory, actors.observation, actors.first, act_key)
        env_state, then = self._env.as_compiled().step_all(actors.env_state, acted[0], env_keys)
        final_value = zeros = jnp.zeros_like(then.reward)
        if value := self._value:

            def appraised() -> jax.Array:
                return value(params, acted[1], then.final_observation).astype(zeros.dtype)

            # Time limits are rare, and appraising costs as much as acting. But to branch, all
            # accelerators would have to agree and then wait for the host.
            if jax.default_backend() == "cpu":
                final_value = jax.lax.cond(then.truncated.any(), appraised, lambda: zeros)
            else:
                final_value = appraised()
        return self._advance(actors, acted, env_state, then, final_value)

    def unroll(self, params: Tree, actors: Actors, keys: StepKeys) -> tuple[Actors, Gathered]:
        """Pure: one rollout in a compiled environment. Fields that are not used cost nothing."""

        def chunk(before: Actors, keys: StepKeys) -> tuple[Actors, tuple[Rollout, Tree]]:
            after, rollout = jax.lax.scan(partial(self.step, params), before, keys)
            return after, (rollout, before.memory)

        actors, stacked = jax.lax.scan(chunk, actors, keys)
        chunks, memories = stacked
        whole = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), chunks)
        return self._finish(params, actors, whole, memories)

    def unroll_on_host(self, params: Tree, rows: range, keys: Any) -> Gathered:
        """One rollout, in NumPy arrays, of this host's `rows` of the environments."""
        return in_turns([self.unrolling_on_host(params, rows, keys)])

    def unrolling_on_host(self, params: Tree, rows: range, keys: Any) -> Unrolling:
        """The same rollout, which pauses whenever it has asked the device for actions."""
        # A step is too short to be worth spreading over devices.
        arrays = [leaf for leaf in jax.tree.leaves(params) if isinstance(leaf, jax.Array)]
        device = arrays[0].addressable_shards[0].device if arrays else jax.local_devices()[0]
        params = jax.device_put(params, device)
        if self._copies is None:
            self._copies = self._env.open_for_training(len(rows))
            first = self._copies.reset([self._seed.child("environment", n).integer() for n in rows])
            memory = jax.device_put(self._initial_memory(len(rows)), device)
            self._actors = _fresh_actors(self._env, None, first, memory, len(rows))
        steps, memories = [], []
        for chunk_keys in keys:
            memories.append(self._actors.memory)
            for key in chunk_keys:
                now = self._actors
                acted = self._act(params, now.memory, now.observation, now.first, key)
                yield
                steps.append(self._step_on_host(params, self._copies, *acted))
        self._actors, gathered = self._finish(params, self._actors, _stack(steps), _stack(memories))
        return gathered

    def close(self) -> None:
        """Ends the environments on the host, and their processes."""
        if self._copies is not None:
            self._copies.close()
            self._copies = None

    def _step_on_host(
        self, params: Tree, copies: VectorEnv, action: Any, memory: Tree, extras: Tree
    ) -> Rollout:
        action, extras = jax.tree.map(np.asarray, (action, extras))
        idle, then = copies.idle(), copies.step(action)
        idle = copies.lost() if idle is None else idle
        final_value = np.zeros_like(then.reward)
        if self._value and then.truncated.any():
            final_value = np.asarray(self._value(params, memory, then.final_observation))
        acted = action, memory, extras
        self._actors, step = self._advance(self._actors, acted, None, then, final_value, idle)
        return step

    def _advance(
        self,
        before: Actors,
        acted: tuple[Any, Tree, Tree],
        env_state: Tree,
        transition: Transition,
        final_value: Any,
        idle: np.ndarray | None = None,
    ) -> tuple[Actors, Rollout]:
        """The book-keeping of one step, in NumPy on the host and otherwise in JAX."""
        action, memory, extras = acted
        if self._replaces:
            action, extras = extras
        ended = transition.terminated | transition.truncated
        counted = ended if idle is None else ended & ~idle

        def where(rows: Any, these: Any, others: Any) -> Any:
            rows = rows.reshape(-1, *[1] * (these.ndim - 1))
            return (np if self.on_host else jnp).where(rows, these, others)

        total, length = before.episode_return + transition.reward, before.episode_length + 1
        scores = {"return": total, "length": length, "success": transition.success}
        after = before._replace(
            env_state=env_state,
            observation=transition.observation,
            first=ended,
            memory=memory,
            episode_return=where(~ended, total, 0),
            episode_length=where(~ended, length, 0),
        )
        return after, Rollout(
            observation=before.observation,
            first=before.first,
            action=action,
            reward=transition.reward,
            terminated=transition.terminated,
            truncated=transition.truncated,
            final_observation=transition.final_observation if self._final_observations else None,
            final_value=final_value,
            extras=extras,
            episodes={name: where(counted, score, np.nan) for name, score in scores.items()},
            idle=idle,
        )

    def _finish(
        self, params: Tree, actors: Actors, rollout: Rollout, memories: Tree
    ) -> tuple[Actors, Gathered]:
        last_value = self._value(params, actors.memory, actors.observation) if self._value else None
        if self._memory_rules:
            now, fresh = (
                {"memory": m} for m in (actors.memory, self._initial_memory(len(actors.first)))
            )
            actors = actors._replace(**transform_state(self._memory_rules, now, fresh, "keep"))
        return actors, Gathered(swap_leading(rollout), swap_leading(memories), last_value)


def in_turns(unrollings: Sequence[Unrolling]) -> Gathered:
    """Joins the rows of equally long rollouts. One steps while the device acts for the others."""
    parts: list[Gathered] = []
    while not parts:
        for unrolling in unrollings:
            try:
                next(unrolling)
            except StopIteration as end:
                parts.append(end.value)
    if len(parts) == 1:
        return parts[0]
    joined: Gathered = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    return joined


def start_actors(env: Environment, memory: Tree, key: jax.Array, count: int) -> Actors:
    """Pure: begins an episode in each of `count` copies of a compiled environment."""
    states, observation = env.as_compiled().reset_all(jax.random.split(key, count))
    fresh = _fresh_actors(env, states, observation, memory, count)
    actors: Actors = jax.tree.map(jnp.asarray, fresh)
    return actors


def roll_out(
    env: Environment,
    act: Callable[..., tuple[jax.Array, Tree, Tree]],
    actors: Actors,
    key: jax.Array,
    steps: int,
    appraise: Callable[[Tree, Observation], jax.Array] | None = None,
) -> tuple[Actors, Rollout]:
    """Pure: an `Actor`'s rollout [T, B, ...], for an `act` and a `value` that take no `params`."""
    value = (lambda _, *now: appraise(*now)) if appraise else None
    actor = Actor(env, Seed(0), lambda _, *now: act(*now), value)
    return jax.lax.scan(partial(actor.step, None), actors, step_keys(key, steps, len(actors.first)))


def _fresh_actors(
    env: Environment, env_state: Tree, observation: Observation, memory: Tree, count: int
) -> Actors:
    """Agents at the first observations of their episodes."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    returns, lengths = np.zeros((count, *env.reward_shape), dtype), np.zeros(count, dtype)
    return Actors(env_state, observation, np.ones(count, bool), memory, returns, lengths)


def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
