"""Episodes in a compiled environment, many steps to one call.

A step of a small agent costs far less than calling the device twice and fetching its answers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.base import Observation, Transition
from sparring.envs.compiled import CompiledEnvironment, reported_info, require_finite
from sparring.learner.programs import Program, shared_jit
from sparring.learner.state import Tree

_MOST_STEPS = 128
_MOST_OBSERVED_NUMBERS = 2**22


class _Playing(NamedTuple):
    """B episodes between two steps."""

    step: Any  # []
    live: Any  # [B]
    carry: Tree
    env_keys: jax.Array
    env_state: Tree
    observation: Observation


class Bursts:
    """Takes the steps that the environment's `VectorEnv` would take, with the same random keys."""

    def __init__(
        self, env: CompiledEnvironment, act: Callable[..., tuple[Tree, Tree]], program: Program
    ) -> None:
        """`act` is pure: `(params, carry, observation, key, step) -> (action, carry)`."""
        self._env, self._act = env, act
        self._compiled = shared_jit(self._burst, (program, env))

    def steps(
        self,
        params: Tree,
        carry: Tree,
        seeds: Sequence[int],
        key: jax.Array,
        live: np.ndarray,
        most: int,
        info_keys: Sequence[str],
    ) -> Iterator[tuple[Observation, np.ndarray, Transition, dict[str, np.ndarray]]]:
        """Goes on until the `live` episodes have ended, or for `most` steps."""
        now = _Playing(np.int32(0), live, carry, *self._env.seeded_reset(np.asarray(seeds, "u4")))
        observation, done = require_finite(jax.device_get(now.observation)), 0
        while done < most and np.asarray(now.live).any():
            now, record = self._compiled(params, now, key, np.int32(min(most, 2**31 - 1)))
            count, (actions, transitions, info) = int(now.step) - done, jax.device_get(record)
            require_finite(transitions.observation)
            leaves, layout = jax.tree.flatten(
                (actions, transitions, reported_info(info, info_keys))
            )
            for index in range(count):
                action, transition, info = jax.tree.unflatten(layout, [x[index] for x in leaves])
                yield observation, action, transition, info
                observation = transition.observation
            done += count

    def _burst(
        self, params: Tree, first: _Playing, key: jax.Array, most: jax.Array
    ) -> tuple[_Playing, Tree]:
        """The record [T, B, ...] is zero after the last step that was taken."""

        @jax.jit  # It is then traced once, for its shapes and for the loop.
        def step(now: _Playing) -> tuple[_Playing, Tree]:
            action, carry = self._act(params, now.carry, now.observation, key, now.step)
            keys, state, then, info = self._env.seeded_step(now.env_keys, now.env_state, action)
            live = now.live & ~(then.terminated | then.truncated)
            after = _Playing(now.step + 1, live, carry, keys, state, then.observation)
            return after, (action, then, info)

        def recorded_step(both: tuple[_Playing, Tree]) -> tuple[_Playing, Tree]:
            (after, new), index = step(both[0]), both[0].step - first.step
            return after, jax.tree.map(lambda rows, row: rows.at[index].set(row), both[1], new)

        size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(first.observation))
        length = int(np.clip(_MOST_OBSERVED_NUMBERS // max(size, 1), 1, _MOST_STEPS))
        end, shapes = jnp.minimum(first.step + length, most), step.eval_shape(first)[1]
        empty = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), shapes)
        return jax.lax.while_loop(
            lambda both: (both[0].step < end) & both[0].live.any(), recorded_step, (first, empty)
        )
