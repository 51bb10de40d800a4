"""The Discounting Chain (Osband et al. 2020): only a far-sighted agent picks the best reward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Discrete

LENGTH = 100
DELAYS = (1, 3, 10, 30, 100)
"""The step, counted from 1, on which each chain pays."""
REWARDS = (1.0, 1.0, 1.0, 1.1, 1.0)


class ChainState(NamedTuple):
    chain: jax.Array  # -1 until the first action
    steps: jax.Array


class DiscountingChain(CompiledEnvironment):
    actions = Discrete(len(DELAYS))
    description = (
        "The first action picks one of five chains, which pay once, on step 1, 3, 10, 30 or 100; "
        "later actions change nothing. Chain 3 pays 1.1 and the others 1. An observation is the "
        "chain (-1 at first) and the share of the episode's 100 steps that has passed."
    )

    def reset(self, key: jax.Array) -> tuple[ChainState, jax.Array]:
        state = ChainState(chain=jnp.int32(-1), steps=jnp.int32(0))
        return state, _observe(state)

    def step(
        self, state: ChainState, action: jax.Array, key: jax.Array
    ) -> tuple[ChainState, Outcome]:
        state = ChainState(jnp.where(state.steps == 0, action, state.chain), state.steps + 1)
        due = state.steps == jnp.array(DELAYS)[state.chain]
        reward = jnp.where(due, jnp.array(REWARDS)[state.chain], 0)
        return state, Outcome(_observe(state), reward, terminated=state.steps >= LENGTH)

    def text(self, state: ChainState) -> str:
        if state.chain < 0:
            return "no chain yet"
        return f"chain {state.chain} pays {REWARDS[state.chain]:g} on step {DELAYS[state.chain]}"

    def exact_value(
        self,
        observation: jax.Array,  # [..., 2]
        first_choice: jax.Array,  # [A], the policy's probabilities at the start
        discount: jax.Array | float,
    ) -> jax.Array:  # [...]
        """The expected discounted return. A reward on the very next step is not discounted."""
        # One power for each chain and step, instead of one for each observation.
        wait = jnp.array(DELAYS)[:, None] - jnp.arange(LENGTH + 1) - 1
        table = jnp.where(wait < 0, 0, discount ** jnp.maximum(wait, 0).astype(float))
        table *= jnp.array(REWARDS)[:, None]
        chain = observation[..., 0].astype(jnp.int32)
        steps = jnp.round(observation[..., 1] * LENGTH).astype(jnp.int32)
        return jnp.where(steps == 0, first_choice @ table[:, 0], table[chain, steps])

    def first_observation(self) -> jax.Array:
        return _observe(ChainState(jnp.int32(-1), jnp.int32(0)))


def _observe(state: ChainState) -> jax.Array:
    return jnp.stack([state.chain, state.steps / LENGTH]).astype(jnp.float32)
