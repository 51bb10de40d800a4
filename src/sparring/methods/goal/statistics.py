"""The one normaliser of a line. It is measured on training data and kept among the parameters."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.experience.columns import ColumnChunk
from sparring.methods.goal.data_settings import Actions
from sparring.methods.goal.signature import Signature, is_picture

Statistics = dict[str, Any]
"""`mean`, `std`, `min` and `max`, each [D]."""

_CONSTANT = 1e-8  # An entry that varies less is left at its own scale.
_GRIPPER, _GRIPPER_NOISE = 0.5, 0.1


def neutral(signature: Signature) -> dict[str, Statistics]:
    """What stands for a line that starts without data."""
    values = {"mean": 0.0, "std": 1.0, "min": -1.0, "max": 1.0}
    found = {
        name: {key: jnp.full(shape, value, jnp.float32) for key, value in values.items()}
        for name, shape in signature.shapes.items()
        if name in ("action", "state", "achieved") and not is_picture(shape)
    }
    if signature.amounts:
        bounds = [(-1.0, 1.0)] * sum(signature.choices) + list(signature.amounts)
        found["action"] = of_bounds(*np.array(bounds).T)
    return found


def of_bounds(low: np.ndarray, high: np.ndarray) -> Statistics:
    bounded = np.isfinite(low) & np.isfinite(high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return _stored((low + high) / 2, (high - low) / 2, low, high)


def pooled(chunks: Sequence[ColumnChunk], name: str) -> Statistics:
    count, mean, variance, low, high = (
        np.array([chunk.moments[name][key] for chunk in chunks])
        for key in ("count", "mean", "variance", "min", "max")
    )
    centre = np.average(mean, axis=0, weights=count)
    spread = np.average(variance + (mean - centre) ** 2, axis=0, weights=count)
    return _stored(centre, np.sqrt(spread), low.min(axis=0), high.max(axis=0))


def _stored(mean: np.ndarray, std: np.ndarray, low: np.ndarray, high: np.ndarray) -> Statistics:
    values = {"mean": mean, "std": std, "min": low, "max": high}
    return {key: value.astype(np.float32) for key, value in values.items()}


def _affine(kind: str, statistics: Statistics) -> tuple[Any, Any]:
    """The value that becomes 0, and the distance that becomes 1."""
    mean, std, low, high = (statistics[key] for key in ("mean", "std", "min", "max"))
    centre, scale = {
        "normal": (mean, std),
        "tanh-normal": (mean, 4 * std),
        "bounds": (low, high - low),
        "tanh": ((low + high) / 2, (high - low) / 2),
        "none": (0.0, jnp.ones_like(std)),
    }[kind]
    return centre, jnp.where(scale > _CONSTANT, scale, 1.0)


def normalise(kind: str, statistics: Statistics, values: jax.Array) -> jax.Array:
    centre, scale = _affine(kind, statistics)
    values = (values - centre) / scale
    if kind in ("bounds", "tanh"):
        return jnp.clip(values, 0 if kind == "bounds" else -1, 1)
    return values


def to_targets(
    settings: Actions, statistics: Statistics, actions: jax.Array, key: jax.Array | None
) -> jax.Array:
    """Without a key the gripper gets no noise."""
    targets = normalise(settings.normalise, statistics, actions)
    limit = 1 - settings.margin
    if settings.normalise in ("bounds", "tanh"):
        targets = jnp.clip(targets, -limit, limit)
    if not settings.gripper:
        return targets
    gripper = jnp.where(actions[..., -1] > 0.5, _GRIPPER, -_GRIPPER)
    if key is not None:
        gripper += _GRIPPER_NOISE * jax.random.normal(key, gripper.shape)
    return targets.at[..., -1].set(jnp.clip(gripper, -limit, limit))


def to_actions(settings: Actions, statistics: Statistics, targets: jax.Array) -> jax.Array:
    centre, scale = _affine(settings.normalise, statistics)
    actions = targets * scale + centre
    if not settings.gripper:
        return actions
    return jnp.concatenate([actions[..., :-1], targets[..., -1:] > 0], axis=-1)
