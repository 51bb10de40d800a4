"""The optimiser that a recipe asks for."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from sparring.recipe.training import Optimisation


def build_optimiser(
    settings: Optimisation, *, root_epsilon: float = 0.0
) -> optax.GradientTransformation:
    """Its state's structure depends on `settings.optimiser_shape()` alone.

    Adam adds `root_epsilon` inside its square root. Gradients through the update itself need
    one: the root has no slope at zero, which is the second moment of any unused weight.
    """

    def learning_rate(count: Any) -> jax.Array:
        return settings.learning_rate * jnp.minimum(1.0, (count + 1) / (settings.warmup_steps + 1))

    scaling = {
        "adam": optax.scale_by_adam(eps_root=root_epsilon),
        "rmsprop": optax.scale_by_rms(decay=0.9, eps=1e-8, eps_in_sqrt=True),
        "sgd": optax.identity(),
    }
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        scaling[settings.optimizer],
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )
