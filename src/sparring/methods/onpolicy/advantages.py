"""Generalised advantage estimation (Schulman et al. 2016)."""

import chex
import jax
import jax.numpy as jnp


def advantages(
    rewards: jax.Array,  # [T, B]
    values: jax.Array,  # [T, B], of the observation acted on
    next_values: jax.Array,  # [T, B], of the observation that the action led to, before any reset
    terminated: jax.Array,  # [T, B]
    truncated: jax.Array,  # [T, B]
    discount: jax.Array | float,
    trace_decay: jax.Array | float,
) -> jax.Array:
    """A = δ + γλA′ within an episode. Adding `values` gives the λ-return.

    A time limit bootstraps from the final observation and a true end does not. No gradient is
    stopped here, so the result is differentiable in γ (`discount`) and λ (`trace_decay`).
    """
    chex.assert_equal_shape([rewards, values, next_values, terminated, truncated])
    errors = rewards + discount * jnp.where(terminated, 0, next_values) - values
    return accumulated(errors, terminated | truncated, discount * trace_decay)


def accumulated(
    errors: jax.Array,  # [T, B], δ
    ended: jax.Array,  # [T, B]
    decay: jax.Array | float,  # γλ
) -> jax.Array:
    """Each step's sum of its episode's later errors, weighted by powers of `decay`."""
    decays = jnp.where(ended, 0, decay).astype(errors.dtype)

    def step(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, decay = now
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]


def next_values(
    values: jax.Array,  # [T, B]
    last_value: jax.Array,  # [B], of the observation after the rollout
    final_values: jax.Array,  # [T, B], of the final observation, read where `truncated`
    truncated: jax.Array,  # [T, B]
) -> jax.Array:
    """The `next_values` of `advantages`, without a second pass of the critic over the rollout."""
    following = jnp.concatenate([values[1:], last_value[None]])
    return jnp.where(truncated, final_values, following)
