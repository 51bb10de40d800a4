"""The objectives of A2C (Mnih et al. 2016) and PPO (Schulman et al. 2017)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.learner.trainer import Metrics
from sparring.methods.memory.settings import Algorithm
from sparring.networks.distributions import Distribution

_VALUE_WEIGHT = {"a2c": 0.5, "ppo": 0.25}


class Targets(NamedTuple):
    """What the loss holds constant."""

    action: Any  # [T, B, ...]
    log_prob: Any  # [T, B], when the action was taken
    advantage: Any  # [T, B]
    value: Any  # [T, B], the λ-return


def actor_critic_loss(
    policy: Distribution,
    value: jax.Array,  # [T, B]
    targets: Targets,
    algorithm: Algorithm,
    entropy_weight: jax.Array | float,
) -> tuple[jax.Array, Metrics]:
    log_prob = policy.log_prob(targets.action)
    metrics = {}
    if algorithm.kind == "a2c":
        gain = targets.advantage * log_prob
    else:
        log_ratio = log_prob - targets.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - algorithm.clip, 1 + algorithm.clip)
        gain = jnp.minimum(ratio * targets.advantage, clipped * targets.advantage)
        # An estimate of KL(old ‖ new) that is never negative.
        metrics = {"kl": (ratio - 1 - log_ratio).mean(), "clipped": (ratio != clipped).mean()}
    policy_loss, value_loss = -gain.mean(), ((targets.value - value) ** 2).mean()
    entropy = policy.entropy().mean()
    weight = algorithm.value_weight
    weight = _VALUE_WEIGHT[algorithm.kind] if weight is None else weight
    loss = policy_loss + weight * value_loss - entropy_weight * entropy
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
    } | metrics
