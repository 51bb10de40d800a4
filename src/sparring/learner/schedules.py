"""A recipe's schedules as functions of the number of updates made."""

from typing import Any

import jax
import jax.numpy as jnp

from sparring.recipe.sections.schedules import Decay, Schedule
from sparring.recipe.sections.training import Optimisation


def multiplier(decay: Decay, count: Any) -> jax.Array:
    elapsed = jnp.maximum(count - decay.delay, 0) / decay.steps
    if decay.kind == "exponential":
        return jnp.power(decay.factor, elapsed)
    done = jnp.minimum(elapsed, 1)
    left = 1 - done if decay.kind == "linear" else (1 + jnp.cos(jnp.pi * done)) / 2
    return decay.factor + (1 - decay.factor) * left


def value_at(value: float | Schedule, count: Any) -> Any:
    return value.start * multiplier(value, count) if isinstance(value, Schedule) else value


def learning_rate(settings: Optimisation, step: Any, steps_per_update: int = 1) -> jax.Array:
    """The rate of the optimiser's `step`-th step, with warm-up and decay."""
    warmup = settings.warmup_steps * steps_per_update
    rate = settings.learning_rate * jnp.minimum(1.0, (step + 1) / (warmup + 1))
    return rate * multiplier(settings.decay, step // steps_per_update) if settings.decay else rate
