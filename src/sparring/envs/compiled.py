"""Environments written in JAX, which are compiled together with the update."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.errors import InputError
from sparring.envs.base import (
    BadValueError,
    Environment,
    Observation,
    Question,
    Transition,
    VectorEnv,
    unknown_score,
)
from sparring.envs.spaces import Discrete, choices, limits


class Outcome(NamedTuple):
    """What one action led to in one environment. All but the observation are scalars."""

    observation: Observation
    """What the agent sees next, with the shapes and types of `reset`'s observation."""
    reward: Any
    """The reward for the action."""
    terminated: Any
    """Whether the episode has truly ended, so that no reward could follow."""
    truncated: Any = False
    """Whether a time limit cuts the episode off. Learning then still counts on later rewards."""
    success: Any = np.nan
    """How well the task was done, from 0 to 1. It is read when the episode ends."""
    info: dict[str, Any] | None = None
    """Further numbers for gates and floors, by name. The settings must set `reports_info`."""


def where_rows(chosen: jax.Array, these: Any, others: Any) -> Any:
    """Takes the rows for which `chosen` [B] is set from one tree, and the rest from the other."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(chosen, tuple(range(1, a.ndim))), a, b),
        these,
        others,
    )


def _require_alike(first: Observation, later: Observation) -> None:
    """Batches from `reset` and `step` are merged, which would broadcast and cast in silence."""
    ours, theirs = (
        {
            jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape[1:])}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }
        for tree in (first, later)
    )
    for path in ours | theirs:
        if ours.get(path) != theirs.get(path):
            raise InputError(
                f"In the environment, observation{path} is {ours.get(path, 'missing')} from "
                f"reset(), but {theirs.get(path, 'missing')} from step(). Give both one shape "
                "and dtype."
            )


class CompiledEnvironment(Environment):
    """An environment written in JAX, as pure functions of one copy's state.

    A subclass sets `actions`, and defines `reset` and `step`. The state is any tree of arrays.
    Sparring batches the copies, and resets those whose episode has ended.
    """

    compiled = True

    @classmethod
    @lru_cache(maxsize=16)
    def shared(cls, *arguments: Any) -> Self:
        """One instance for equal arguments, so that later steps find its functions compiled."""
        return cls(*arguments)

    @abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        """Pure: the state and the observation at the start of an episode."""

    @abstractmethod
    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]:
        """Pure: the next state, and what the action led to. It never gets an ended episode's
        state."""

    def picture(self, state: Any) -> np.ndarray | None:
        """A state, in NumPy arrays, as uint8 RGB [height, width, 3]."""
        return None

    def text(self, state: Any) -> str | None:
        """A state, in NumPy arrays, for a terminal."""
        return None

    def question(self, state: Any) -> Question | None:
        """What a state asks, if the task has right answers. Pure."""
        return None

    @cached_property
    def observation(self) -> Any:
        shapes = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1])
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)

    def as_compiled(self) -> "CompiledEnvironment":
        return self

    def reset_all(self, keys: jax.Array) -> tuple[Any, Observation]:
        """One environment for each of `keys` [B]."""
        return jax.vmap(self.reset)(keys)

    def step_all(self, states: Any, actions: jax.Array, keys: jax.Array) -> tuple[Any, Transition]:
        """Steps B environments, and resets those whose episode ends.

        `keys` [B] may come already split, as [B, 2].
        """
        return self._step_all(states, actions, keys)[:2]

    def _step_all(
        self, states: Any, actions: jax.Array, keys: jax.Array
    ) -> tuple[Any, Transition, dict[str, Any]]:
        if (bounds := limits(self.actions)) is not None:
            actions = jnp.clip(actions, *bounds)
        step_keys, reset_keys = (keys if keys.ndim == 2 else jax.vmap(jax.random.split)(keys)).T
        states, outcome = jax.vmap(self.step)(states, actions, step_keys)
        terminated = outcome.terminated.astype(bool)
        truncated = outcome.truncated.astype(bool) & ~terminated
        ended, stepped = terminated | truncated, (states, outcome.observation)

        def restart() -> Any:
            fresh = self.reset_all(reset_keys)
            _require_alike(fresh[1], outcome.observation)
            return where_rows(ended, fresh, stepped)

        if jax.default_backend() == "cpu":  # An accelerator would wait longer for the branch.
            states, observation = jax.lax.cond(ended.any(), restart, lambda: stepped)
        else:
            states, observation = restart()
        transition = Transition(
            observation=observation,
            final_observation=outcome.observation,
            reward=outcome.reward.astype(float),
            terminated=terminated,
            truncated=truncated,
            success=outcome.success.astype(float),
        )
        return states, transition, outcome.info or {}

    def require_info(self, keys: Collection[str]) -> None:
        def reported(key: jax.Array) -> dict[str, Any]:
            shape = () if isinstance(self.actions, Discrete) else (len(choices(self.actions)),)
            bounds = limits(self.actions)
            action = jnp.zeros(shape, int) if bounds is None else jnp.zeros(bounds.shape[1:])
            return self.step(self.reset(key)[0], action, key)[1].info or {}

        found = jax.eval_shape(reported, jax.random.key(0))
        if missing := set(keys) - found.keys():
            raise unknown_score(min(missing), found)

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        return _CompiledVectorEnv(self)

    @cached_property
    def seeded_reset(self) -> Any:
        """Compiled: from seeds [B] to the copies' keys, states and first observations."""

        def start(seeds: jax.Array) -> tuple[jax.Array, Any, Observation]:
            keys, reset_keys = jax.vmap(
                lambda seed: jax.random.split(jax.random.key(seed)), out_axes=1
            )(seeds)
            return keys, *self.reset_all(reset_keys)

        return jax.jit(start)

    @cached_property
    def seeded_step(self) -> Any:
        """Compiled: `(keys, states, actions) -> (keys, states, transition, info)`."""

        def advance(keys: jax.Array, states: Any, actions: jax.Array) -> tuple[Any, ...]:
            keys, step_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            return keys, *self._step_all(states, actions, step_keys)

        return jax.jit(advance)

    @cached_property
    def _questions(self) -> Any:
        return jax.jit(jax.vmap(self.question))


def require_finite(observation: Observation) -> Observation:
    for path, leaf in jax.tree.leaves_with_path(observation):
        if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
            raise BadValueError(
                f"In the environment, observation{jax.tree_util.keystr(path)} is not finite."
            )
    return observation


def reported_info(info: dict[str, Any], keys: Sequence[str]) -> dict[str, np.ndarray]:
    """As `VectorEnv.info` gives it, where NaN would mean that nothing was reported."""
    found = {key: np.asarray(info[key], float) for key in keys if key in info}
    return {key: np.where(np.isnan(values), np.inf, values) for key, values in found.items()}


class _CompiledVectorEnv(VectorEnv):
    def __init__(self, environment: CompiledEnvironment) -> None:
        self._environment = environment

    def reset(self, seeds: Sequence[int]) -> Observation:
        self._keys, self._states, observation = self._environment.seeded_reset(
            np.asarray(seeds, "u4")
        )
        return require_finite(jax.device_get(observation))

    def step(self, actions: np.ndarray) -> Transition:
        self._keys, self._states, transition, self._info = self._environment.seeded_step(
            self._keys, self._states, actions
        )
        on_host: Transition = jax.device_get(transition)
        require_finite(on_host.observation)
        return on_host

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        return reported_info(self._info, keys)

    def picture(self) -> np.ndarray | None:
        return self._environment.picture(self._first())

    def text(self) -> str | None:
        return self._environment.text(self._first())

    def question(self) -> Question | None:
        on_host: Question | None = jax.device_get(self._environment._questions(self._states))
        return on_host

    def _first(self) -> Any:
        return jax.tree.map(lambda leaf: leaf[0, ...], jax.device_get(self._states))
