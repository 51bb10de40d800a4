"""The optimiser that a recipe asks for."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from sparring.recipe.training import Train


def build_optimiser(train: Train) -> optax.GradientTransformation:
    """AdamW. Its state has the same structure for all settings, so they may change along a line."""

    def learning_rate(count: Any) -> jax.Array:
        return train.learning_rate * jnp.minimum(1.0, (count + 1) / (train.warmup_steps + 1))

    return optax.chain(
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        optax.adamw(learning_rate, weight_decay=train.weight_decay),
    )
