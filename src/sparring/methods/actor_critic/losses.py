"""The objectives of A2C (Mnih et al. 2016) and PPO (Schulman et al. 2017)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.learner.trainer import Metrics, Numbers
from sparring.methods.actor_critic.settings import Algorithm
from sparring.networks.distributions import Distribution

_VALUE_WEIGHT = {"a2c": 0.5, "ppo": 0.25}


class Targets(NamedTuple):
    """What the loss holds constant."""

    action: Any  # [T, B, ...]
    log_prob: Any  # [T, B], before the update
    advantage: Any  # [T, B]
    value: Any  # [T, B], the λ-return
    weight: Any = None  # [T, B], by importance, if an older policy than `log_prob`'s has acted


def actor_critic_loss(
    policy: Distribution,
    value: jax.Array,  # [T, B]
    targets: Targets,
    algorithm: Algorithm,
    numbers: Numbers,
) -> tuple[jax.Array, Metrics]:
    """`numbers` has `entropy_weight`, and PPO's `least_ratio` and `most_ratio`."""
    log_prob = policy.log_prob(targets.action)
    metrics = {}
    if algorithm.kind == "a2c":
        gain = targets.advantage * log_prob
    else:
        log_ratio = log_prob - targets.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, numbers["least_ratio"], numbers["most_ratio"])
        gain = jnp.minimum(ratio * targets.advantage, clipped * targets.advantage)
        # An estimate of KL(old ‖ new) that is never negative.
        metrics = {"kl": (ratio - 1 - log_ratio).mean(), "clipped": (ratio != clipped).mean()}
    if targets.weight is not None:
        gain *= targets.weight
    policy_loss, value_loss = -gain.mean(), ((targets.value - value) ** 2).mean()
    entropy, weight = policy.entropy().mean(), algorithm.value_weight
    weight = _VALUE_WEIGHT[algorithm.kind] if weight is None else weight
    loss = policy_loss + weight * value_loss - numbers["entropy_weight"] * entropy
    means = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    return loss, means | metrics
