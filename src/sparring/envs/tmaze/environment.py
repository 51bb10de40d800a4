"""The T-Maze (Bakker 2001): only the first observation says which way to turn at the far end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Discrete

UP, DOWN, LEFT, RIGHT = range(4)
_NOISE_BITS = 6


class MazeState(NamedTuple):
    position: jax.Array
    goal: jax.Array  # UP or DOWN
    steps: jax.Array


class TMaze(CompiledEnvironment):
    actions = Discrete(4, ("up", "down", "left", "right"))

    def __init__(self, length: int, time_limit: int) -> None:
        self.length = length
        self.time_limit = time_limit

    def signal(self, state: MazeState) -> jax.Array:
        """The bits of an observation that are not noise."""
        raise NotImplementedError

    def reset(self, key: jax.Array) -> tuple[MazeState, jax.Array]:
        goal = jax.random.bernoulli(key).astype(jnp.int32)
        state = MazeState(position=jnp.int32(0), goal=goal, steps=jnp.int32(0))
        return state, self._observe(state, jnp.zeros(_NOISE_BITS, bool))

    def step(
        self, state: MazeState, action: jax.Array, key: jax.Array
    ) -> tuple[MazeState, Outcome]:
        at_junction = state.position == self.length - 1
        turned = at_junction & (action <= DOWN)
        correct = turned & (action == state.goal)
        move = (action == RIGHT).astype(jnp.int32) - (action == LEFT)
        position = jnp.maximum(state.position + jnp.where(at_junction, 0, move), 0)
        state = MazeState(position, state.goal, state.steps + 1)
        return state, Outcome(
            observation=self._observe(state, jax.random.bernoulli(key, shape=(_NOISE_BITS,))),
            reward=jnp.where(turned, jnp.where(correct, 4.0, -1.0), -0.1),
            terminated=turned,
            truncated=state.steps >= self.time_limit,
            success=correct,
        )

    def text(self, state: MazeState) -> str:
        up, down = ("*", ".") if state.goal == UP else (".", "*")
        corridor = "".join("@" if cell == state.position else "." for cell in range(self.length))
        return "\n".join(row.rjust(self.length) for row in (up, corridor, down))

    def _observe(self, state: MazeState, noise: jax.Array) -> jax.Array:
        return jnp.concatenate([self.signal(state), noise]).astype(jnp.float32)


class TMazeV1(TMaze):
    description = (
        "An observation is 9 bits: 011 (turn up) or 110 (turn down) at first, then 101 in the "
        "corridor or 010 at the junction; and six bits of noise."
    )

    def signal(self, state: MazeState) -> jax.Array:
        cue = jnp.where(state.goal == UP, 0b011, 0b110)
        place = jnp.where(state.position == self.length - 1, 0b010, 0b101)
        return _bits(jnp.where(state.steps == 0, cue, place), 3)


class TMazeV2(TMaze):
    description = (
        "An observation is 16 bits: 01 (turn up) or 10 (turn down) at first and 00 later; the "
        "position as an 8-bit Gray code; and six bits of noise."
    )

    def signal(self, state: MazeState) -> jax.Array:
        cue = jnp.where(state.steps == 0, jnp.where(state.goal == UP, 0b01, 0b10), 0)
        return jnp.concatenate([_bits(cue, 2), _bits(state.position ^ (state.position >> 1), 8)])


def _bits(number: jax.Array, count: int) -> jax.Array:
    """High bit first."""
    return (number >> jnp.arange(count - 1, -1, -1)) & 1
